"""Restart a call such as epoll_wait that failed with EINTR only because its thread is traced."""

from __future__ import annotations

import errno

from faultlens.capture import procfs, ptrace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from faultlens.arch.protocol import Processor, Registers

_RESTART_UNLESS_HANDLED = -514  # ERESTARTNOHAND
_INTERRUPTED = (1 << 64) - errno.EINTR
_OUTSIDE_A_CALL = -1


class Interruptions:
    """Where the kernel has left the call before the stop, nothing marks an EINTR that a handler caused.

    A restart must then not undo such a one, so any doubt leaves the EINTR in place.
    """

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._handled_at: set[tuple[int, int]] = set()
        """The calls, by program counter and stack pointer, that a handled signal has ever broken off."""
        self._set_back: dict[int, Registers] = {}
        self._doubtful: set[int] = set()

    def on_seized(self, tid: int) -> None:
        """A thread that is not asleep may be leaving a handler that we did not see it enter."""
        if self._processor.leaves_call_before_stop:
            (self._doubtful.discard if procfs.syscall(tid) else self._doubtful.add)(tid)

    def undo(self, tid: int, signal: int = 0) -> None:
        """In a stop that we asked for, or one for a `signal` that is about to be delivered."""
        processor, now = self._processor, ptrace.registers(self._processor, tid)
        if not now:
            return
        if processor.leaves_call_before_stop:
            self._undo_by_hand(tid, now, signal)
        elif now[processor.syscall_number] < 1 << 31 and now[processor.syscall_result] == _INTERRUPTED:
            ptrace.set_registers(processor, tid, now | {processor.syscall_result: _RESTART_UNLESS_HANDLED})

    def _undo_by_hand(self, tid: int, now: Registers, signal: int) -> None:
        processor = self._processor
        pc, result, call = now[processor.pc], processor.syscall_result, processor.syscall_instruction
        was_set_back = self._set_back.get(tid) == now
        if not was_set_back and (
            now[result] != _INTERRUPTED or ptrace.read_memory(tid, pc - len(call), len(call)) != call
        ):
            return
        if signal and procfs.has_signal(procfs.status(tid).get("SigCgt"), signal):
            if was_set_back:
                pc += len(call)
                ptrace.set_registers(processor, tid, now | {processor.pc: pc, result: _INTERRUPTED})
            self._handled_at.add((pc, now[processor.sp]))
        elif not (was_set_back or tid in self._doubtful or (pc, now[processor.sp]) in self._handled_at):
            # The result has replaced the first argument, which /proc shows only for a thread in a call.
            number = processor.syscall_number
            ptrace.set_registers(processor, tid, now | {number: now[processor.syscall_selector]})
            if words := procfs.syscall(tid):
                now = self._set_back[tid] = now | {processor.pc: pc - len(call), result: words[1]}
            ptrace.set_registers(processor, tid, now | {number: _OUTSIDE_A_CALL})
