"""x86-64. Instructions are in Intel syntax. The supervisor imports this at start-up: keep it light."""

from __future__ import annotations

import errno

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator, Mapping, Sequence

    from faultlens.arch.protocol import Processor, ReadNumber, ReadWord, Registers

# The kernel's user_regs_struct.
_REGISTERS = (
    "r15", "r14", "r13", "r12", "rbp", "rbx", "r11", "r10", "r9", "r8", "rax", "rcx", "rdx", "rsi", "rdi",
    "orig_rax", "rip", "cs", "eflags", "rsp", "ss", "fs_base", "gs_base", "ds", "es", "fs", "gs",
)  # fmt: skip
_DWARF_REGISTERS = (
    "rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp",
    "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rip",
)  # fmt: skip
_CALLEE_SAVED_COUNT = 6

_CONTEXT = (
    "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "rdi", "rsi", "rbp", "rbx", "rdx", "rax", "rcx",
    "rsp", "rip", "eflags", "segments", "error", "trapno", "mask", "cr2",
)  # fmt: skip
_PROTECTION_FAULT, _PAGE_FAULT = 13, 14
_SIGNALS_OF_TRAPS = {0: (8,), 6: (4,), _PROTECTION_FAULT: (11,), _PAGE_FAULT: (11, 7), 19: (8,)}

_SYSCALLS = {
    0: "read", 1: "write", 2: "open", 4: "stat", 6: "lstat", 7: "poll", 9: "mmap", 10: "mprotect",
    11: "munmap", 17: "pread64", 18: "pwrite64", 19: "readv", 20: "writev", 21: "access", 23: "select",
    25: "mremap", 28: "madvise", 34: "pause", 35: "nanosleep", 42: "connect", 43: "accept", 44: "sendto",
    45: "recvfrom", 46: "sendmsg", 47: "recvmsg", 49: "bind", 58: "vfork", 59: "execve", 61: "wait4",
    65: "semop", 72: "fcntl", 73: "flock", 76: "truncate", 77: "ftruncate", 80: "chdir", 82: "rename",
    83: "mkdir", 84: "rmdir", 85: "creat", 86: "link", 87: "unlink", 88: "symlink", 89: "readlink",
    90: "chmod", 91: "fchmod", 92: "chown", 93: "fchown", 94: "lchown", 101: "ptrace", 128: "rt_sigtimedwait",
    130: "rt_sigsuspend", 132: "utime", 133: "mknod", 137: "statfs", 155: "pivot_root", 161: "chroot",
    165: "mount", 166: "umount2", 188: "setxattr", 189: "lsetxattr", 190: "fsetxattr", 191: "getxattr",
    192: "lgetxattr", 194: "listxattr", 195: "llistxattr", 197: "removexattr", 198: "lremovexattr",
    199: "fremovexattr", 202: "futex", 219: "restart_syscall", 220: "semtimedop", 230: "clock_nanosleep",
    232: "epoll_wait", 235: "utimes", 247: "waitid", 254: "inotify_add_watch", 257: "openat", 258: "mkdirat",
    259: "mknodat", 260: "fchownat", 261: "futimesat", 262: "newfstatat", 263: "unlinkat", 264: "renameat",
    265: "linkat", 266: "symlinkat", 267: "readlinkat", 268: "fchmodat", 269: "faccessat", 270: "pselect6",
    271: "ppoll", 280: "utimensat", 281: "epoll_pwait", 285: "fallocate", 288: "accept4", 299: "recvmmsg",
    304: "open_by_handle_at", 316: "renameat2", 317: "seccomp", 322: "execveat", 329: "pkey_mprotect",
    332: "statx", 425: "io_uring_setup", 426: "io_uring_enter", 428: "open_tree", 429: "move_mount",
    430: "fsopen", 437: "openat2", 439: "faccessat2", 441: "epoll_pwait2", 442: "mount_setattr",
    452: "fchmodat2", 463: "setxattrat", 466: "removexattrat", 469: "file_setattr",
}  # fmt: skip

# EINTR, and the kernel's own codes for a call that it will restart.
_BROKEN_OFF = (errno.EINTR, 512, 513, 514, 516)

_THREAD_ID_OFFSET = 720

# `lea reg, [rip + displacement]`
_ADDRESS_LOAD = rb"(?s)[\x48\x4c]\x8d[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](....)"
_VIRTUAL_CALL = r"call qword ptr \[r(?!ip|sp|bp)\w+(?: \+ (?:0x\w+|\d+))?\]$"
_READS_FIRST_OPERAND = ("cmp", "test", "push", "call", "jmp", "div", "idiv", "mul", "imul", "bt", "fld")


class _X86_64:
    name, label = "x86_64", "x86-64"
    elf_machine = 62
    relative_relocation = 8
    smallest_page = 4096
    address_limit = 1 << 47

    register_sets: Mapping[int, tuple[str, ...]] = {1: _REGISTERS}
    # PTRACE_GETREGS and PTRACE_SETREGS. Unlike a register set, they keep this layout for a 32-bit program.
    register_requests: tuple[int, int] | None = (12, 13)
    pc, sp = "rip", "rsp"

    dwarf_registers: tuple[str, ...] = _DWARF_REGISTERS
    dwarf_fp = 6
    dwarf_link: int | None = None
    signs_return_addresses = False
    signal_trampoline: bytes | None = None
    saved_registers_offset = 0

    syscall_names: Mapping[int, str] = _SYSCALLS
    syscall_instruction = b"\x0f\x05"
    syscall_selector, syscall_number, syscall_result = "rax", "orig_rax", "rax"
    syscall_arguments: tuple[str, ...] = ("rdi", "rsi", "rdx", "r10", "r8", "r9")
    syscall_stop_marker: str | None = None
    leaves_call_before_stop = False
    audit_architecture = 0xC000003E
    first_foreign_syscall = 0x40000000  # x32
    red_zone = 128

    thread_descriptor_alignment = 64
    longest_instruction, longest_call = 15, 7

    def caller_at_entry(self, sp: int, dwarf: Sequence[int | None], word: ReadWord) -> tuple[int | None, int]:
        return word(sp), sp + 8

    def callers_at_slot(
        self, slot: int, fp: int | None, word: ReadWord, saves_fp_at: int | None
    ) -> Iterator[tuple[int, int | None]]:
        # The frame pointer is either untouched or among the first words that the callee pushed.
        yield slot + 8, fp
        for pushed in range(1, _CALLEE_SAVED_COUNT + 1):
            yield slot + 8, word(slot - 8 * pushed)

    def read_signal_context(self, words: Sequence[int]) -> tuple[Registers, tuple[int, ...], int | None]:
        saved = dict(zip(_CONTEXT, words[5:], strict=False))
        trap = saved.get("trapno", -1)
        address = None if trap == _PROTECTION_FAULT else saved.get("cr2" if trap == _PAGE_FAULT else self.pc)
        registers = {name: saved[name] for name in _DWARF_REGISTERS if name in saved}
        return registers, _SIGNALS_OF_TRAPS.get(trap, ()), address

    def is_syscall_entry(self, registers: Registers) -> bool:
        return registers["rax"] == (1 << 64) - errno.ENOSYS

    def stopped_call(
        self, registers: Registers, number: ReadNumber
    ) -> tuple[int, tuple[int, ...], bool] | None:
        if registers["orig_rax"] >> 31:
            return None
        arguments = tuple(registers[name] for name in self.syscall_arguments)
        return registers["orig_rax"], arguments, (1 << 64) - registers["rax"] in _BROKEN_OFF

    def pthread_of(self, registers: Registers, known: Container[int]) -> int | None:
        return registers["fs_base"] if registers.get("fs_base") in known else None

    def thread_id(self, pthread: int, number: ReadNumber) -> int | None:
        # A descriptor starts with a pointer to itself.
        return number(pthread + _THREAD_ID_OFFSET, 4) if number(pthread, 8) == pthread else None

    def direct_call_target(self, before: bytes, return_address: int) -> int | None:
        if len(before) < 5 or before[-5] != 0xE8:
            return None
        return return_address + int.from_bytes(before[-4:], "little", signed=True)

    def ends_with_indirect_call(self, before: bytes) -> bool:
        for length in range(2, len(before) + 1):
            opcode, modrm = before[-length], before[-length + 1]
            if opcode != 0xFF or modrm >> 3 & 7 != 2:
                continue
            mode, base = modrm >> 6, modrm & 7
            indexed = mode != 3 and base == 4
            if indexed and length > 2:
                base = before[-length + 2] & 7
            displacement = (4 if base == 5 else 0, 1, 4, 0)[mode]
            if length == 2 + indexed + displacement:
                return True
        return False

    def calls_through_slot(self, before: bytes, slot: int) -> bool:
        displacement = b"" if slot == 0 else slot.to_bytes(1 if slot < 0x80 else 4, "little")
        mode = {0: 0, 1: 1, 4: 2}[len(displacement)]
        in_register = before[-2:-1] == b"\xff" and before[-1] >> 3 == 0b11010
        for start in range(len(before) - 1 - len(displacement)):
            opcode, modrm, end = before[start], before[start + 1], start + 2 + len(displacement)
            called = opcode == 0xFF and end == len(before)
            fits = modrm >> 6 == mode and before[start + 2 : end] == displacement
            if fits and (called or (opcode == 0x8B and in_register)):
                return True
        return False

    def jump_slot(self, code: bytes, address: int) -> int | None:
        rest = code.removeprefix(b"\xf3\x0f\x1e\xfa").removeprefix(b"\xf2")  # endbr64, bnd
        if not rest.startswith(b"\xff\x25") or len(rest) < 6:
            return None
        return address + len(code) - len(rest) + 6 + int.from_bytes(rest[2:6], "little", signed=True)

    def addresses_loaded(self, code: bytes, address: int) -> Iterator[int]:
        import re

        for load in re.finditer(_ADDRESS_LOAD, code):
            yield address + load.end() + int.from_bytes(load[1], "little", signed=True)

    def disassemble(self, code: bytes, address: int) -> tuple[str, int] | None:
        import capstone

        decoder = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
        for _, size, mnemonic, operands in decoder.disasm_lite(code, address, 1):
            return f"{mnemonic} {operands}".strip(), size
        return None

    def memory_operand(self, instruction: str, registers: Registers, following: int) -> int | None:
        if instruction.count("[") != 1 or ":[" in instruction:
            return None
        total = 0
        for term in instruction.partition("[")[2].partition("]")[0].replace(" - ", " + -").split(" + "):
            name, _, scale = term.partition("*")
            if name[0] in "-0123456789":
                total += int(name, 0)
            elif name in registers:
                total += (following if name == self.pc else registers[name]) * int(scale or 1)
            else:
                return None
        return total % (1 << 64)

    def operand_size(self, instruction: str) -> int | None:
        sizes = {"byte": 1, "word": 2, "dword": 4, "qword": 8, "xmmword": 16, "ymmword": 32, "zmmword": 64}
        return sizes.get(instruction.partition(" ptr")[0].rpartition(" ")[2])

    def writes_memory(self, instruction: str) -> bool | None:
        mnemonic, _, operands = instruction.removeprefix("lock ").removeprefix("rep ").partition(" ")
        if operands.count("[") != 1:
            return True if mnemonic in ("push", "call") and "[" not in operands else None
        return "[" in operands.partition(",")[0] and mnemonic not in _READS_FIRST_OPERAND

    def is_virtual_call(self, instruction: str, code: bytes) -> bool:
        import re

        return bool(re.match(_VIRTUAL_CALL, instruction))

    def is_bad_return(self, instruction: str, registers: Registers, address: int | None) -> bool:
        # With no address, the processor refused the target itself; the stack was readable.
        return instruction == "ret" and address is None

    def is_integer_division(self, instruction: str) -> bool:
        return instruction.partition(" ")[0] in ("div", "idiv")

    def divisor(
        self, instruction: str, registers: Registers, following: int, number: ReadNumber
    ) -> int | None:
        if not self.is_integer_division(instruction):
            return None
        address = self.memory_operand(instruction, registers, following)
        if address is not None and (size := self.operand_size(instruction)):
            return number(address, size)
        return _register_value(instruction.partition(" ")[2], registers)

    def is_canonical(self, address: int) -> bool:
        return address < self.address_limit or address >= (1 << 64) - self.address_limit

    def is_refused(self, address: int, instruction: str) -> bool:
        # A general protection fault: the address is garbage, or misaligned for a vector.
        size = self.operand_size(instruction) or 1
        return not self.is_canonical(address) or (size >= 16 and address % size != 0)


def _register_value(name: str, registers: Registers) -> int | None:
    """The value of a register by any of its names: rcx, ecx, cx, cl, r8d."""
    for full in _DWARF_REGISTERS:
        if full[1].isdigit():
            parts = (full, f"{full}d", f"{full}w", f"{full}b")
        else:
            parts = (full, f"e{full[1:]}", full[1:], f"{full[1:].removesuffix('x')}l")
        if name in parts and full in registers:
            return registers[full] % (1 << (64 >> parts.index(name)))
    return None


PROCESSOR: Processor = _X86_64()
