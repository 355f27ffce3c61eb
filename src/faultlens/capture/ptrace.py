"""The ptrace calls. Each returns nothing useful, rather than raising, when the thread has gone."""

from __future__ import annotations

import ctypes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from faultlens.arch.protocol import Processor

EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC = 1, 2, 3, 4
EVENT_EXIT, EVENT_SECCOMP, EVENT_STOP = 6, 7, 128
SYSCALL_STOP = 0x85
MARK_SYSCALLS, KILL_WITH_TRACER = 1, 1 << 20
FOLLOW_TREE = MARK_SYSCALLS | sum(
    1 << e for e in (EVENT_FORK, EVENT_VFORK, EVENT_CLONE, EVENT_EXEC, EVENT_EXIT)
)
WAIT_ALL = 0x40000000

_POKEDATA, _CONT, _DETACH, _SYSCALL, _GETREGSET, _SETREGSET = 5, 7, 17, 24, 0x4204, 0x4205
_GETEVENTMSG, _GETSIGINFO, _SEIZE, _INTERRUPT, _LISTEN = 0x4201, 0x4202, 0x4206, 0x4207, 0x4208
_WRAP = 1 << 64

_libc = ctypes.CDLL(None, use_errno=True)
_ptrace = _libc.ptrace
_ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_ptrace.restype = ctypes.c_long
_Span = ctypes.c_size_t * 2
_NONE, _ONE = ctypes.c_ulong(0), ctypes.c_ulong(1)


def seize(tid: int, options: int) -> int:
    """0, or the errno of the refusal."""
    return ctypes.get_errno() if _ptrace(_SEIZE, tid, None, options) else 0


def interrupt(tid: int) -> bool:
    return not _ptrace(_INTERRUPT, tid, None, None)


def resume(tid: int, signal: int = 0, *, until_syscall: bool = False) -> None:
    _ptrace(_SYSCALL if until_syscall else _CONT, tid, None, signal)


def listen(tid: int) -> None:
    """Leave a thread in its job-control stop, from which SIGCONT wakes it."""
    _ptrace(_LISTEN, tid, None, None)


def detach(tid: int, signal: int = 0) -> None:
    _ptrace(_DETACH, tid, None, signal)


def event_message(tid: int) -> int:
    message = ctypes.c_ulong()
    _ptrace(_GETEVENTMSG, tid, None, ctypes.byref(message))
    return message.value


def signal_info(tid: int) -> bytes:
    info = ctypes.create_string_buffer(128)
    _ptrace(_GETSIGINFO, tid, None, info)
    return info.raw


def is_at_exit(tid: int) -> bool:
    """Whether it is in its exit stop, to which its process's death moves it from any other."""
    info = signal_info(tid)
    return int.from_bytes(info[8:12], "little") == EVENT_EXIT << 8 | int.from_bytes(info[:4], "little")


def registers(processor: Processor, tid: int) -> dict[str, int]:
    found: dict[str, int] = {}
    for kind, names in processor.register_sets.items():
        words = (ctypes.c_uint64 * len(names))()
        if not _move_registers(processor, tid, kind, words, writing=False):
            return {}
        found.update(zip(names, words[:], strict=True))
    return found


def set_registers(processor: Processor, tid: int, values: dict[str, int]) -> None:
    for kind, names in processor.register_sets.items():
        words = (ctypes.c_uint64 * len(names))(*[values[name] % _WRAP for name in names])
        _move_registers(processor, tid, kind, words, writing=True)


def _move_registers(
    processor: Processor, tid: int, kind: int, words: ctypes.Array[ctypes.c_uint64], *, writing: bool
) -> bool:
    if processor.register_requests:
        return not _ptrace(processor.register_requests[writing], tid, None, words)
    span = _Span(ctypes.addressof(words), ctypes.sizeof(words))
    return not _ptrace(_SETREGSET if writing else _GETREGSET, tid, kind, span)


def write_words(tid: int, address: int, data: bytes) -> bool:
    """Slow, but gVisor has it. The last word is filled with zeros."""
    words = ((at, int.from_bytes(data[at : at + 8], "little")) for at in range(0, len(data), 8))
    return not any(_ptrace(_POKEDATA, tid, address + at, word) for at, word in words)


def read_memory(tid: int, address: int, size: int) -> bytes:
    """Up to `size` bytes. Empty where they cannot be read this way, which is quicker than /proc."""
    buffer = ctypes.create_string_buffer(size)
    ours, theirs = _Span(ctypes.addressof(buffer), size), _Span(address, size)
    count = _libc.process_vm_readv(tid, ours, _ONE, theirs, _ONE, _NONE)
    return buffer.raw[: max(0, count)]
