"""One look at the threads of a running process, stopping them only for as long as it takes to read them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from faultlens import arch
from faultlens.capture import procfs, ptrace
from faultlens.capture.culprit import FULL_PIPE
from faultlens.capture.image import Image, RawStack, live_image
from faultlens.capture.peers import writes_to_full_pipe
from faultlens.capture.symbolizer import Symbolizer
from faultlens.capture.tracer import Tracer
from faultlens.capture.unwind import NativeStack
from faultlens.capture.waits import BlockedCall, WaitReader, blocked_call, call_at
from faultlens.model.record import Record
from faultlens.model.stack import Thread, Wait

_PERHAPS_WRITING = Wait("unknown", name=FULL_PIPE)


class ThreadSample(Record, frozen=True):
    """One thread at one moment."""

    stack: RawStack
    wait: Wait | None
    holds_gil: bool
    stopped: bool | None
    """False when it could not be stopped, and None when it was left alone: its stack was read from less."""
    call: BlockedCall | None


UNREAD = ThreadSample(RawStack(NativeStack(), {}), Wait("unknown"), False, None, None)


@contextmanager
def _halted(tracer: Tracer, tids: list[int]) -> Iterator[None]:
    """Threads that `tracer` follows resume when their events are handled; others are let go here."""
    borrowed = {tid for tid in tids if tid not in tracer.process_of and not ptrace.seize(tid, 0)}
    try:
        tracer.halt([tid for tid in tids if tid in borrowed or tid in tracer.process_of])
        yield
    finally:
        for tid, status in tracer.take_events(borrowed):
            if not tracer.release(tid, status):
                tracer.put_back(tid, status)


def sample_threads(
    image: Image, tids: Sequence[int], tree: Sequence[int], tracer: Tracer
) -> dict[int, ThreadSample]:
    reader, processor = WaitReader(image, tree), image.processor
    calls = {tid: blocked_call(processor, tid) for tid in tids}
    waits = {tid: reader.wait_of(tid, call) for tid, call in calls.items()}
    unknown = [tid for tid, wait in waits.items() if wait and wait.kind == "unknown"]
    if unknown and writes_to_full_pipe(image.pid):
        waits |= dict.fromkeys(unknown, _PERHAPS_WRITING)
    left = {tid for tid, wait in waits.items() if wait and _is_best_left(wait, calls[tid])}
    from_registers = bool(tids) and not procfs.shows_call(image.pid)
    found = {}
    with _halted(tracer, [tid for tid in tids if tid not in left]):
        every = {tid: ptrace.registers(processor, tid) for tid in tids}
        if from_registers:
            reader.learn_ids(every)
        states, idents = image.thread_states(), reader.idents()
        holder = reader.tid_of(image.python.gil_holder()) if image.python else None
        for tid in tids:
            registers, call = every[tid], calls[tid]
            known = registers or ({processor.sp: call.sp, processor.pc: call.pc} if call else {})
            stack = image.stack(known, states, None if registers else idents.get(tid))
            wait = waits[tid]
            if from_registers and registers and (wait is None or wait.kind == "unknown"):
                call = call_at(image, registers)
                wait = reader.wait_in(tid, call) if call else None
                if call and call.starts_over and _is_called_by_python(image, stack):
                    tracer.keep_interrupted(tid)
            wait = wait or (reader.gil_wait_at(registers) if registers else None)
            stopped = None if tid in left else bool(registers)
            found[tid] = ThreadSample(stack, wait, tid == holder, stopped, call)
    return found


def _is_best_left(wait: Wait, call: BlockedCall | None) -> bool:
    """A stop would cut a write short or prolong some timed waits, and a disk sleep cannot be stopped."""
    if wait.kind == "disk" or wait == _PERHAPS_WRITING:
        return True
    return bool(call and (call.starts_over or call.family == "write"))


def _is_called_by_python(image: Image, stack: RawStack) -> bool:
    """The interpreter answers EINTR by calling again with the time that is left."""
    callers = (image.modules.at(address) for address in stack.native.addresses[:4])
    caller = next((each for each in callers if each and not each.binary.name.startswith("libc.so")), None)
    if not (caller and image.python):
        return False
    return caller is image.python.module or "/lib-dynload/select." in caller.binary.path


class Sampler:
    """Samples the running threads of processes over and over, keeping what it has learned of each."""

    def __init__(self) -> None:
        processor = arch.native()
        self._tracer = Tracer(processor) if processor else None
        self._known: dict[int, tuple[int, Image, Symbolizer]] = {}

    def sample(self, pids: Sequence[int]) -> tuple[Thread, ...]:
        if self._tracer is None:
            return ()
        threads: list[Thread] = []
        for pid in pids:
            if running := [tid for tid in procfs.threads(pid) if procfs.state(tid) == "R"]:
                image, symbolizer = self._image(pid)
                seen = sample_threads(image, running, pids, self._tracer)
                named = symbolizer.name([each.stack for each in seen.values()])
                threads += [Thread(frames, id=tid, pid=pid) for tid, frames in zip(seen, named, strict=True)]
        return tuple(thread for thread in threads if thread.frames)

    def _image(self, pid: int) -> tuple[Image, Symbolizer]:
        code = hash(tuple(line for line in procfs.read(f"/proc/{pid}/maps").splitlines() if b"xp " in line))
        if pid not in self._known or self._known[pid][0] != code:
            image = live_image(pid)
            self._known[pid] = (code, image, Symbolizer(image, brief=True))
        return self._known[pid][1:]
