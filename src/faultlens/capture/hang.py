"""Snapshot a process tree several times over, to tell blocked from spinning from advancing."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence

from msgspec.structs import replace

from faultlens.capture import procfs
from faultlens.capture.culprit import find_culprit, is_idle
from faultlens.capture.gvisor import is_gvisor, without_guests
from faultlens.capture.image import Image, live_image
from faultlens.capture.process import describe_live, rank_of
from faultlens.capture.sampling import UNREAD, ThreadSample, sample_threads
from faultlens.capture.symbolizer import Symbolizer
from faultlens.capture.tracer import Tracer
from faultlens.capture.waits import WaitReader
from faultlens.capture.wakeups import Descriptors, wakeup
from faultlens.model.failure import Failure, Progress
from faultlens.model.stack import Activity, Frame, Thread
from faultlens.model.wait_graph import is_abandoned

SAMPLES = 5
MOST_PROCESSES = 64
_GROWTH = 1 << 20


class _Watched:
    """One process over all the looks."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.image = live_image(pid)
        self.samples: dict[int, list[ThreadSample]] = {}
        self._before = self._counters()
        self.is_sandbox = is_gvisor(pid)
        self._sleeps = {tid: _sleeps(tid) for tid in procfs.threads(pid)}
        self.woke: set[int] = set()

    def _counters(self) -> tuple[int, int]:
        return procfs.transferred(self.pid), procfs.resident_bytes(self.pid)

    def look(self, tree: Sequence[int], tracer: Tracer) -> None:
        if self.is_sandbox:
            self.samples = {self.pid: [UNREAD]}
            return
        tids = [tid for tid in procfs.threads(self.pid) if procfs.state(tid) not in "ZX"]
        seen = sample_threads(self.image, tids, tree, tracer)
        running = (pc for each in seen.values() for pc in each.stack.native.addresses[:1])
        if not all(map(self.image.memory.is_code, running)):
            self.image = live_image(self.pid)  # it has compiled or loaded code since the first look
        self.samples = {tid: [*self.samples.get(tid, ()), each] for tid, each in seen.items()}

    def count_wakeups(self) -> None:
        """Each look puts a thread to sleep twice: as it is stopped, and as it goes back to its wait."""
        self.woke = {tid for tid in self.samples if _sleeps(tid) - self._sleeps.get(tid, 0) > 2 * SAMPLES + 2}

    def descriptors(self, tree: Sequence[int]) -> dict[int | None, Descriptors]:
        reader = WaitReader(self.image, tree)
        return {tid: reader.descriptors(tid, _typical(seen).call) for tid, seen in self.samples.items()}

    def has_worked(self) -> bool:
        """It read, wrote or allocated since the first look."""
        transferred, resident = self._counters()
        return transferred != self._before[0] or abs(resident - self._before[1]) > _GROWTH


def _sleeps(tid: int) -> int:
    return int(procfs.status(tid).get("voluntary_ctxt_switches", 0))


def snapshot(
    pids: Sequence[int],
    tracer: Tracer,
    resume: Callable[[], None],
    span: float,
    wrote_recently: bool = False,
) -> Failure | None:
    """What the tree, whose root is first, does over `span` seconds. None when it has gone.

    `resume` must answer the stops of the threads that `tracer` follows.
    """
    pids = without_guests(pids)
    if not (watched := _watch(pids, tracer, resume, span)):
        return None
    worked = {process.pid: wrote_recently or process.has_worked() for process in watched}
    threads = [thread for process in watched for thread in _threads(process, pids, worked[process.pid])]
    threads = [replace(thread, idle=is_idle(thread, threads, pids[0])) for thread in threads]
    culprit, progress = find_culprit(threads)
    waiting_for = None
    if progress == "waiting" and wrote_recently and culprit.wait and culprit.wait.kind != "input":
        progress = "advancing"
    elif _may_end(culprit, progress) and (waiting_for := _waiting_for(watched, pids, threads)):
        progress = "waiting"
    home = next(process for process in watched if process.pid == culprit.pid)
    source, missing = _evidence(watched, pids)
    if progress == "stall" and not is_abandoned(culprit) and not procfs.shows_timers():
        missing += ("this kernel or sandbox shows no timers, and one may yet end the wait",)
    if progress == "spinning" and not procfs.counts_transfers():
        missing += ("this kernel does not count what goes through pipes, sockets and terminals",)
    return Failure(
        "hang",
        threads=(replace(culprit, failed=True), *(thread for thread in threads if thread is not culprit)),
        process=describe_live(home.image, culprit.id or home.pid),
        sources=(source,),
        missing=missing,
        progress=progress,
        waiting_for=waiting_for,
        machine=tracer.processor.name,
    )


class Glance:
    """One look at some processes. Naming their frames is the slow part, and waits for `threads`."""

    def __init__(self, pids: Sequence[int], tracer: Tracer) -> None:
        self._pids = pids
        self._watched = [_Watched(pid) for pid in pids]
        for process in self._watched:
            process.look(pids, tracer)
        self.process = describe_live(self._watched[0].image, pids[0])

    def threads(self) -> list[Thread]:
        threads = [thread for process in self._watched for thread in _threads(process, self._pids, True)]
        return [replace(thread, idle=is_idle(thread, threads, self._pids[0])) for thread in threads]


def _watch(pids: Sequence[int], tracer: Tracer, resume: Callable[[], None], span: float) -> list[_Watched]:
    """The processes that were still there at the last look."""
    watched = [_Watched(pid) for pid in pids[:MOST_PROCESSES]]
    for look in range(SAMPLES):
        until = time.monotonic() + (span / (SAMPLES - 1) if look else 0)
        while time.monotonic() < until:
            time.sleep(0.005)
            resume()
        for process in watched:
            process.look(pids, tracer)
            resume()
    for process in watched:
        process.count_wakeups()
    return [process for process in watched if process.samples]


def _may_end(culprit: Thread, progress: Progress) -> bool:
    return progress == "waiting" or (progress == "stall" and not is_abandoned(culprit))


def _waiting_for(watched: list[_Watched], pids: Sequence[int], threads: list[Thread]) -> str | None:
    descriptors = {tid: each for process in watched for tid, each in process.descriptors(pids).items()}
    unseen = "processes that were not looked at" if len(pids) > MOST_PROCESSES else None
    return wakeup(threads, descriptors) or unseen


def _evidence(watched: list[_Watched], pids: Sequence[int]) -> tuple[str, tuple[str, ...]]:
    """Where the stacks came from, and what could not be seen."""
    stops = {each.stopped for process in watched for seen in process.samples.values() for each in seen}
    missing = [note for process in watched for note in process.image.missing]
    if any(process.is_sandbox for process in watched):
        missing.append("a program in gVisor cannot be seen from outside: use faultlens inside the sandbox")
    if False in stops and True not in stops:
        missing.append("the threads could not be stopped, so running ones have no native frames")
    if len(pids) > MOST_PROCESSES:
        missing.append(f"only the first {MOST_PROCESSES} of {len(pids)} processes were looked at")
    return "ptrace" if True in stops else "proc", tuple(missing)


def _threads(process: _Watched, tree: Sequence[int], worked: bool) -> list[Thread]:
    image, rank = process.image, rank_of(process.image)
    reader = WaitReader(image, tree)
    activities = {tid: _activity(image, seen, worked) for tid, seen in process.samples.items()}
    shown = {
        tid: [_typical(seen)] if activities[tid] != "spinning" else seen
        for tid, seen in process.samples.items()
    }
    named = iter(Symbolizer(image).name([each.stack for seen in shown.values() for each in seen]))
    threads = []
    for tid, seen in shown.items():
        last, wait = seen[-1], seen[-1].wait if activities[tid] == "blocked" else None
        if wait and wait.kind in ("mutex", "abandoned") and wait.address:
            wait = replace(wait, name=reader.lock_name(wait.address))
        threads.append(
            Thread(
                _common_callers([next(named) for _ in seen]),
                id=tid,
                name=procfs.thread_name(tid) or None,
                pid=process.pid,
                rank=rank,
                truncated=not last.stack.native.complete,
                holds_gil=last.holds_gil,
                wait=wait,
                activity=activities[tid],
                woke=tid in process.woke,
            )
        )
    return threads


def _typical(seen: list[ThreadSample]) -> ThreadSample:
    """A thread that wakes now and then is shown in its usual wait."""
    usual = Counter(each.wait for each in seen).most_common(1)[0][0]
    return next(each for each in reversed(seen) if each.wait == usual)


def _activity(image: Image, seen: list[ThreadSample], worked: bool) -> Activity:
    waits = Counter((each.wait.kind, each.wait.owner) if each.wait else None for each in seen)
    usual, times = waits.most_common(1)[0]
    moved = len({_own_position(image, each) for each in seen}) > 1
    # A GIL waiter wakes for an instant every few milliseconds, and may be caught at it.
    if usual is not None and (times == len(seen) or (times > len(seen) // 2 and not moved)):
        return "advancing" if moved and usual[0] != "sleep" else "blocked"
    return "advancing" if worked or moved else "spinning"


def _own_position(image: Image, seen: ThreadSample) -> Hashable:
    """Where the program is, leaving out the innermost loop and the libraries that it calls."""
    python = [f for _, group in sorted(seen.stack.python.items()) for each in group for f in each.frames]
    if python:
        return (python[0].function, *python[1:])
    callers = seen.stack.native.addresses[1:][-256:]
    return tuple(address for address in callers if image.modules.at(address) is image.executable)[-3:]


def _common_callers(stacks: list[tuple[Frame, ...]]) -> tuple[Frame, ...]:
    """The outer frames that every look at a spinning thread shares: the loop is in the innermost."""

    def function(frame: Frame) -> Hashable:
        return frame.function, frame.module, frame.function_offset, frame.hint

    shared = 0
    for frames in zip(*map(reversed, stacks), strict=False):
        if len(set(map(function, frames))) > 1:
            break
        shared += 1
    return stacks[-1][-shared:] if shared else stacks[-1]
