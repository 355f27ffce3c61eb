"""Restart a call such as epoll_wait that failed with EINTR only because its thread is traced."""

from __future__ import annotations

import errno

from faultlens.capture import procfs, ptrace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from faultlens.arch.protocol import Processor, Registers

_RESTART_UNLESS_HANDLED = -514  # ERESTARTNOHAND
_INTERRUPTED = (1 << 64) - errno.EINTR


class Interruptions:
    """Where the kernel leaves the call before the stop, its result has replaced its first argument.

    Such a call is made again only if it was seen just before, so a signal that is ignored may break it off.
    """

    def __init__(self, processor: Processor) -> None:
        self._processor = processor
        self._seen: dict[int, tuple[int, ...]] = {}
        self._set_back: dict[int, Registers] = {}

    def before_halt(self, tid: int) -> None:
        if self._processor.leaves_call_before_stop:
            self._seen[tid] = procfs.syscall(tid)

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
        processor, seen = self._processor, self._seen.pop(tid, ())
        pc, result, size = processor.pc, processor.syscall_result, len(processor.syscall_instruction)
        if signal and procfs.has_signal(procfs.status(tid).get("SigCgt"), signal):
            if self._set_back.pop(tid, None) == now:  # the handler would have broken it off anyway
                ptrace.set_registers(processor, tid, now | {pc: now[pc] + size, result: _INTERRUPTED})
            return
        kept = (processor.syscall_selector, *processor.syscall_arguments[1:], processor.sp, pc)
        if now[result] == _INTERRUPTED and (*seen[:1], *seen[2:]) == tuple(now[name] for name in kept):
            self._set_back[tid] = now | {pc: now[pc] - size, result: seen[1]}
            ptrace.set_registers(processor, tid, self._set_back[tid])
