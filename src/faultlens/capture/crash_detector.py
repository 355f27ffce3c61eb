"""Decide which of the signals in a traced tree are failures, and capture those in time."""

import logging
import os
import signal
import time
from collections import deque
from collections.abc import Callable

from msgspec.structs import replace

from faultlens.capture import procfs, ptrace
from faultlens.capture.crash import crash_of, first_unhandled
from faultlens.capture.fault import SignalEvent
from faultlens.capture.image import Image, live_image
from faultlens.capture.namespace_ids import NamespaceIds
from faultlens.capture.process import describe_live
from faultlens.capture.relay import file_tail
from faultlens.capture.summary import killed_for_memory
from faultlens.capture.tracer import Tracer
from faultlens.model.failure import Failure, Fault, MemoryKill

MOST_FAILURES = 8
_REMEMBERED = 6
_REPEATS_BEFORE_WATCHING = 100
_REPEATS_THAT_PROVE = 50
_CAN_FIX_A_FAULT = (
    "mmap", "mprotect", "pkey_mprotect", "munmap", "mremap", "madvise", "ftruncate", "fallocate", "futex",
    "nanosleep", "clock_nanosleep", "pause", "rt_sigsuspend", "rt_sigtimedwait",
)  # fmt: skip
_EXCERPT_LINES = 200

_log = logging.getLogger(__name__)


class _History:
    """The signals that one thread has handled, and how often the last has come again unchanged."""

    def __init__(self) -> None:
        self.events: deque[SignalEvent] = deque(maxlen=_REMEMBERED)
        self.repeats = 0
        self.futile_returns = 0
        self.next_watch = _REPEATS_BEFORE_WATCHING

    def add(self, event: SignalEvent) -> None:
        last = self.events[-1] if self.events else None
        if last and (last.registers, last.info) == (event.registers, event.info):
            self.repeats += 1
            self.events.pop()
        else:
            self.repeats = self.futile_returns = 0
        self.events.append(event)

    @property
    def watched(self) -> bool:
        return self.next_watch <= self.repeats < self.next_watch + 2 * _REPEATS_THAT_PROVE


class CrashDetector:
    """`failures` holds each crash with the time of its first fault."""

    def __init__(self, tracer: Tracer, inspect: Callable[[Failure], Failure] | None) -> None:
        self.failures: dict[int, tuple[float, Failure]] = {}
        self.latest = 0.0
        """When the last capture was finished."""
        self._tracer, self._processor = tracer, tracer.processor
        self._inspect = inspect
        self._histories: dict[int, _History] = {}
        self._ending: set[int] = set()

    def on_signal(self, tid: int, number: int) -> bool:
        """A thread is about to get a crash signal. True asks for its system calls to be reported."""
        pid = self._tracer.process_of[tid]
        event = SignalEvent(tid, ptrace.signal_info(tid), self._registers(tid), time.monotonic())
        status = procfs.status(tid)
        _log.debug("thread %d of process %d gets signal %d, code %d", tid, pid, number, event.code)
        if event.number != number:
            return False  # the process is dying, and the thread has left that stop
        if not event.registers or not self._wanted(pid) or procfs.has_signal(status.get("SigIgn"), number):
            return False
        history = self._histories.setdefault(tid, _History())
        history.add(event)
        # Where handlers are not shown, only the process's death tells that there was none.
        if "SigCgt" in status and not procfs.has_signal(status["SigCgt"], number):
            self._capture(pid, tid, fallback=event)
        elif history.futile_returns >= _REPEATS_THAT_PROVE:
            self._capture(pid, tid, fallback=event, endless=True)
        else:
            return history.watched
        return False

    def on_syscall(self, tid: int) -> bool:
        """Count the times that a handler returns to the same fault having changed nothing."""
        history, registers = self._histories.get(tid), self._registers(tid)
        if history is None or not registers or not history.watched:
            return False
        number = registers[self._processor.syscall_number]
        if self._processor.syscall_names.get(number) in _CAN_FIX_A_FAULT:
            history.futile_returns, history.next_watch = 0, history.repeats * 10
            return False
        before = history.events[-1].registers
        names = set(self._processor.dwarf_registers) - {self._processor.syscall_stop_marker}
        if all(registers[name] == before[name] for name in names):
            history.futile_returns += 1
            return False
        return number < 1 << 16

    def on_exit(self, tid: int, status: int) -> None:
        """A handler may end the process itself, and then no signal ever looks fatal."""
        pid, history = self._tracer.process_of[tid], self._histories.get(tid)
        if status and pid not in self._ending and self._wanted(pid):
            self._ending.add(pid)
            self._capture_before_any_leaves(pid, tid)
        if history and self._wanted(pid):
            registers = {tid: self._registers(tid)}
            if first_unhandled(live_image(pid, tid), history.events, registers):
                self._capture(pid, tid, fallback=history.events[0])
        if os.WIFSIGNALED(status) and self._wanted(pid) and (fatal := self._last(pid, os.WTERMSIG(status))):
            self._capture(pid, tid, fallback=fatal)
        self.forget(tid)

    def _capture_before_any_leaves(self, pid: int, tid: int) -> None:
        """A dying process's threads stop in any order, and one that is let go takes its stack with it."""
        histories = filter(None, map(self._histories.get, self._tracer.threads_of(pid)))
        handled = [event for history in histories for event in history.events]
        if handled and (first := first_unhandled(live_image(pid, tid), handled, self._halt(pid, tid))):
            self._capture(pid, tid, fallback=first)

    def _last(self, pid: int, number: int) -> SignalEvent | None:
        histories = filter(None, map(self._histories.get, self._tracer.threads_of(pid)))
        events = (event for each in histories for event in each.events if event.number == number)
        return max(events, key=lambda event: event.time, default=None)

    def forget(self, tid: int) -> None:
        self._histories.pop(tid, None)

    def on_memory_kill(self, tid: int, kill: MemoryKill) -> None:
        """This thread is dying of SIGKILL."""
        if not self._wanted(pid := self._tracer.process_of[tid]):
            return
        image = live_image(pid, tid)
        info = signal.SIGKILL.to_bytes(4, "little") + bytes(124)
        failure = self._describe(image, SignalEvent(tid, info, self._registers(tid)), self._halt(pid, tid))
        self.failures[pid] = (time.monotonic(), killed_for_memory(failure, kill))

    def _registers(self, tid: int) -> dict[str, int]:
        return ptrace.registers(self._processor, tid)

    def _wanted(self, pid: int) -> bool:
        return pid not in self.failures and len(self.failures) < MOST_FAILURES

    def _halt(self, pid: int, stopped: int) -> dict[int, dict[str, int]]:
        threads = self._tracer.threads_of(pid)
        self._tracer.halt(
            [tid for tid in threads if tid != stopped and (tid != pid or procfs.state(tid) != "Z")]
        )
        found = {tid: self._registers(tid) for tid in threads}
        if unread := {tid for tid in threads if not found[tid]}:
            self._tracer.await_exit_stops(unread, stopped)
        return {tid: values for tid in threads if (values := found[tid] or self._registers(tid))}

    def _capture(self, pid: int, tid: int, fallback: SignalEvent, endless: bool = False) -> None:
        registers = self._halt(pid, tid)
        image = live_image(pid, tid)
        handled = [s for each in registers if each in self._histories for s in self._histories[each].events]
        first = first_unhandled(image, handled, registers) or fallback
        failure = self._describe(image, first, registers)
        if endless:
            failure = replace(failure, fault=replace(failure.fault or Fault(), endless=True))
        self.failures[pid] = (first.time, self._inspect(failure) if self._inspect else failure)

    def _describe(self, image: Image, event: SignalEvent, registers: dict[int, dict[str, int]]) -> Failure:
        names = {t: procfs.thread_name(t) for t in registers}
        failure = crash_of(image, event, registers, names, describe_live(image, event.tid), "ptrace")
        if failure.fault and (inner := failure.fault.sender):
            sender = NamespaceIds(image.pid).anywhere(inner, set(self._tracer.process_of.values()))
            failure = replace(failure, fault=replace(failure.fault, sender=sender))
        self.latest = time.monotonic()
        return replace(failure, excerpt=diverted_output(event.tid))


def diverted_output(tid: int) -> tuple[str, ...]:
    """What the process wrote to a file in place of our standard error, as under pytest."""
    path = f"/proc/{tid}/fd/2"
    try:
        if os.path.samestat(os.stat(path), os.fstat(2)):
            return ()
    except OSError:
        return ()
    return tuple(file_tail(path).decode(errors="replace").splitlines()[-_EXCERPT_LINES:])
