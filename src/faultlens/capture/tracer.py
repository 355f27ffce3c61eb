"""The set of traced threads, and their stops."""

from __future__ import annotations

import os
import time

from faultlens.capture import ptrace
from faultlens.capture.interruptions import Interruptions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from faultlens.arch.protocol import Processor

_HALT_TIMEOUT = 2.0


class Tracer:
    """Events that arrive while `halt` waits are kept, in order, for `next_event`."""

    def __init__(self, processor: Processor) -> None:
        self.processor = processor
        self.interruptions = Interruptions(processor)
        self.process_of: dict[int, int] = {}
        self.root: int | None = None
        self.root_usage = (0.0, 0)
        """Processor seconds and peak bytes, once the root has ended."""
        self._waiting: list[tuple[int, int]] = []
        self._interrupted: set[int] = set()

    def threads_of(self, pid: int) -> list[int]:
        return [tid for tid, process in self.process_of.items() if process == pid]

    def _poll(self, tid: int = -1) -> tuple[int, int] | None:
        try:
            tid, status, usage = os.wait4(tid, os.WNOHANG | os.WUNTRACED | ptrace.WAIT_ALL)
        except ChildProcessError:
            return None
        if tid == self.root and not os.WIFSTOPPED(status):
            self.root_usage = (usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
        return (tid, status) if tid else None

    def next_event(self) -> tuple[int, int] | None:
        """A thread and its wait status, or None when nothing has happened."""
        return self._waiting.pop(0) if self._waiting else self._poll()

    def take_events(self, tids: set[int]) -> list[tuple[int, int]]:
        """Remove and return the events that `halt` kept for these threads."""
        taken = [event for event in self._waiting if event[0] in tids]
        self._waiting = [event for event in self._waiting if event[0] not in tids]
        return taken

    def halt(self, tids: list[int], timeout: float = _HALT_TIMEOUT) -> None:
        """Stop these threads until their events are handled. One in an uninterruptible wait is left."""
        stopped = {tid for tid, _ in self._waiting}
        self._await_events({tid for tid in tids if tid not in stopped and self.interrupt(tid)}, timeout)

    def await_exit_stops(self, tids: set[int], handled: int) -> None:
        """Of these threads that cannot be read, wait for those that had stopped.

        Only their process's death wakes those, and they stop again as they exit. `handled` has no event kept.
        """
        stopped = {tid for tid, status in dict(self._waiting).items() if os.WIFSTOPPED(status)}
        self._await_events(tids & {*stopped, handled}, _HALT_TIMEOUT)

    def _await_events(self, running: set[int], timeout: float) -> None:
        deadline = time.monotonic() + timeout
        while running and time.monotonic() < deadline:
            events = [event for tid in running if (event := self._poll(tid))]
            self._waiting += events
            running -= {tid for tid, _ in events}
            if not events:
                time.sleep(0.0005)

    def put_back(self, tid: int, status: int) -> None:
        self._waiting.append((tid, status))

    def interrupt(self, tid: int) -> bool:
        self.interruptions.before_halt(tid)
        return ptrace.interrupt(tid)

    def keep_interrupted(self, tid: int) -> None:
        """The call that `halt` broke off is to fail with EINTR: a restart would wait its whole time again."""
        self._interrupted.add(tid)

    def undo_halt(self, tid: int) -> None:
        if tid in self._interrupted:
            self._interrupted.remove(tid)
        else:
            self.interruptions.undo(tid)

    def release(self, tid: int, status: int) -> bool:
        """Stop tracing a thread, passing on the signal that it was about to get. False if it has ended."""
        self.process_of.pop(tid, None)
        if not os.WIFSTOPPED(status):
            return False
        signal = os.WSTOPSIG(status)
        if status >> 16 == ptrace.EVENT_STOP:
            self.undo_halt(tid)
        ptrace.detach(tid, 0 if status >> 16 or signal == ptrace.SYSCALL_STOP else signal)
        return True
