"""A dump of a live process is one snapshot. That cannot show a stall, but it can a cycle of waits."""

from collections.abc import Mapping

from msgspec.structs import replace

from faultlens.capture.culprit import find_culprit, is_idle
from faultlens.capture.image import Image
from faultlens.capture.waits import WaitReader, call_at
from faultlens.model.failure import Failure
from faultlens.model.stack import Thread
from faultlens.model.wait_graph import wait_cycle


def with_deadlock(failure: Failure, image: Image, registers: Mapping[int, dict[str, int]]) -> Failure:
    reader = WaitReader(image, ())
    reader.learn_ids(registers)

    def with_wait(thread: Thread) -> Thread:
        call = call_at(image, registers[thread.id or 0])
        # The other calls name descriptors and processes, of which a core knows nothing.
        if not call or call.name != "futex":
            return replace(thread, failed=False)
        wait = reader.wait_in(thread.id or 0, call)
        name = reader.lock_name(wait.address) if wait.kind == "mutex" and wait.address else None
        return replace(thread, failed=False, wait=replace(wait, name=name), activity="blocked")

    threads = list(map(with_wait, failure.threads))
    if not wait_cycle(threads):
        return failure
    threads = [replace(thread, idle=is_idle(thread, threads, image.pid)) for thread in threads]
    culprit, progress = find_culprit(threads)
    others = (thread for thread in threads if thread is not culprit)
    return replace(failure, threads=(replace(culprit, failed=True), *others), progress=progress, likely=False)
