"""Let go of programs that tracing would break."""

from __future__ import annotations

import os
import stat

from faultlens.capture import log, procfs, ptrace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from faultlens.arch.protocol import Processor

_TRACERS = (
    "gdb", "cuda-gdb", "rocgdb", "lldb", "lldb-server", "strace", "ltrace", "rr", "valgrind.bin", "valgrind",
    "runsc",
)  # fmt: skip
_LEAK_CHECKERS = (b"libasan.so", b"liblsan.so", b"libclang_rt.asan", b"__asan_init", b"__lsan_")
_DYNAMIC_STRINGS_END = 1 << 17


def reason_to_detach(pid: int, executable: str) -> str | None:
    """Called when `pid` has just replaced its program."""
    name = os.path.basename(executable)
    if name.rstrip("0123456789.-") in _TRACERS or name.startswith("memcheck-"):
        return f"{name} needs to trace programs itself"
    return f"{name} uses LeakSanitizer, which fails when traced" if checks_for_leaks(pid) else None


def checks_for_leaks(pid: int) -> bool:
    environment = procfs.read(f"/proc/{pid}/environ")
    if b"detect_leaks=0" in environment:
        return False
    preloaded = environment.partition(b"LD_PRELOAD=")[2].partition(b"\0")[0]
    # Every checker's name holds this, and one search is quicker than five.
    names = preloaded + procfs.read(f"/proc/{pid}/exe", _DYNAMIC_STRINGS_END)
    return b"san" in names and any(checker in names for checker in _LEAK_CHECKERS)


def lost_privileges(executable: str) -> bool:
    """The kernel ignores set-user-ID bits for a program that an ordinary user traces."""
    if os.geteuid() == 0:
        return False
    try:
        info = os.stat(executable)
    except OSError:
        return False
    as_user = info.st_mode & stat.S_ISUID and info.st_uid != os.geteuid()
    return bool(as_user or (info.st_mode & stat.S_ISGID and info.st_gid != os.getegid()))


def exec_again_untraced(processor: Processor, pid: int) -> None:
    """Have a process that is stopped at exec repeat it without us, so that it gains its privileges."""
    ptrace.resume(pid, until_syscall=True)
    os.waitpid(pid, ptrace.WAIT_ALL)
    registers = ptrace.registers(processor, pid)
    auxiliary = memoryview(procfs.read(f"/proc/{pid}/auxv")).cast("Q")
    given = dict(zip(auxiliary[::2], auxiliary[1::2], strict=True))
    word = auxiliary.itemsize
    execve = next(number for number, name in processor.syscall_names.items() if name == "execve")
    path, kernel_code = given.get(31), given.get(33)  # AT_EXECFN, AT_SYSINFO_EHDR
    try:
        if not (registers and path and kernel_code):
            return
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            stack = registers[processor.sp]
            count = int.from_bytes(os.pread(memory.fileno(), word, stack), "little")
            place = os.pread(memory.fileno(), 8192, kernel_code).index(processor.syscall_instruction)
        arguments = (path, stack + word, stack + word * (count + 2))
        registers.update(zip(processor.syscall_arguments, arguments, strict=False))
        registers.update({processor.pc: kernel_code + place, processor.syscall_selector: execve})
        ptrace.set_registers(processor, pid, registers)
    except (OSError, ValueError):
        log(__name__, "process %d runs without its privileges", pid, exc_info=True)
    finally:
        ptrace.detach(pid)
