"""64-bit Arm. The supervisor imports this at start-up: keep it light."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container, Iterator, Mapping, Sequence

    from faultlens.arch.protocol import Processor, ReadNumber, ReadWord, Registers

_DWARF_REGISTERS = (*(f"x{number}" for number in range(31)), "sp", "pc")
_FP, _LINK = 29, 30
_NT_PRSTATUS, _NT_ARM_TLS, _NT_ARM_SYSTEM_CALL = 1, 0x401, 0x404

# In words from the start of the kernel's rt_sigframe.
_SAVED_FAULT_ADDRESS, _SAVED_REGISTERS, _SAVED_RECORDS = 38, 39, 74
_SYNDROME_RECORD = 0x45535201
# By exception class: instruction abort, misaligned pc, data abort, misaligned sp.
_SIGNALS_OF_EXCEPTIONS = {0x20: (11, 7), 0x22: (7,), 0x24: (11, 7), 0x26: (7,)}

_SYSCALLS = {
    5: "setxattr", 6: "lsetxattr", 7: "fsetxattr", 8: "getxattr", 9: "lgetxattr", 11: "listxattr",
    12: "llistxattr", 14: "removexattr", 15: "lremovexattr", 16: "fremovexattr", 22: "epoll_pwait",
    25: "fcntl", 27: "inotify_add_watch", 32: "flock", 33: "mknodat", 34: "mkdirat", 35: "unlinkat",
    36: "symlinkat", 37: "linkat", 38: "renameat", 39: "umount2", 40: "mount", 41: "pivot_root", 43: "statfs",
    45: "truncate", 46: "ftruncate", 47: "fallocate", 48: "faccessat", 49: "chdir", 51: "chroot",
    52: "fchmod", 53: "fchmodat", 54: "fchownat", 55: "fchown", 56: "openat", 63: "read", 64: "write",
    65: "readv", 66: "writev", 67: "pread64", 68: "pwrite64", 72: "pselect6", 73: "ppoll", 78: "readlinkat",
    79: "newfstatat", 88: "utimensat", 95: "waitid", 98: "futex", 101: "nanosleep", 115: "clock_nanosleep",
    117: "ptrace", 128: "restart_syscall", 133: "rt_sigsuspend", 137: "rt_sigtimedwait", 192: "semtimedop",
    193: "semop", 200: "bind", 202: "accept", 203: "connect", 206: "sendto", 207: "recvfrom", 211: "sendmsg",
    212: "recvmsg", 215: "munmap", 216: "mremap", 221: "execve", 222: "mmap", 226: "mprotect", 233: "madvise",
    242: "accept4", 243: "recvmmsg", 260: "wait4", 265: "open_by_handle_at", 276: "renameat2", 277: "seccomp",
    281: "execveat", 288: "pkey_mprotect", 291: "statx", 425: "io_uring_setup", 426: "io_uring_enter",
    428: "open_tree", 429: "move_mount", 430: "fsopen", 437: "openat2", 439: "faccessat2",
    441: "epoll_pwait2", 442: "mount_setattr", 452: "fchmodat2", 463: "setxattrat", 466: "removexattrat",
    469: "file_setattr",
}  # fmt: skip
_SVC = 0xD4000001

_THREAD_ID_OFFSET, _FUTEX_OFFSET_OFFSET = 208, 232
_FUTEX_OFFSET = (1 << 64) - 32
_LARGEST_DESCRIPTOR = 4096
_LARGEST_GUESSED_FRAME = 512

_UNTAGGED = (1 << 56) - 1
_UNSIGNED = (1 << 39) - 1  # no kernel puts a signature lower
_ACCESS = r"(?P<mnemonic>\w+) (?P<register>[a-z]|\{)[^\[]*(?:\[\d+\], )?\[(?P<base>x\d+|sp)"
_REGISTER_SIZES = {"b": 1, "h": 2, "w": 4, "s": 4, "x": 8, "d": 8, "q": 16}
_UPDATES = ("ldadd", "ldclr", "ldeor", "ldset", "ldsm", "ldum", "swp", "cas")


class _AArch64:
    name = label = "aarch64"
    elf_machine = 183
    relative_relocation = 1027
    smallest_page = 4096
    address_limit = 1 << 52

    register_sets: Mapping[int, tuple[str, ...]] = {
        _NT_PRSTATUS: (*_DWARF_REGISTERS, "pstate"),
        _NT_ARM_TLS: ("tpidr",),
        _NT_ARM_SYSTEM_CALL: ("syscallno",),
    }
    register_requests: tuple[int, int] | None = None
    pc, sp = "pc", "sp"

    dwarf_registers: tuple[str, ...] = _DWARF_REGISTERS
    dwarf_fp = _FP
    dwarf_link: int | None = _LINK
    signs_return_addresses = True
    signal_trampoline: bytes | None = b"\x68\x11\x80\xd2\x01\x00\x00\xd4"  # mov x8, #139; svc #0
    saved_registers_offset = 8 * _SAVED_REGISTERS

    syscall_names: Mapping[int, str] = _SYSCALLS
    syscall_instruction = _SVC.to_bytes(4, "little")
    syscall_selector, syscall_number, syscall_result = "x8", "syscallno", "x0"
    syscall_arguments: tuple[str, ...] = _DWARF_REGISTERS[:6]
    syscall_stop_marker: str | None = "x7"
    leaves_call_before_stop = True
    audit_architecture = 0xC00000B7
    first_foreign_syscall = 0x40000000
    red_zone = 0

    thread_descriptor_alignment = 16
    longest_instruction, longest_call = 20, 4

    def caller_at_entry(self, sp: int, dwarf: Sequence[int | None], word: ReadWord) -> tuple[int | None, int]:
        return dwarf[_LINK], sp

    def callers_at_slot(
        self, slot: int, fp: int | None, word: ReadWord, saves_fp_at: int | None
    ) -> Iterator[tuple[int, int | None]]:
        # A frame record is the caller's frame pointer and then the return address, anywhere in the frame.
        above = [each for each in (fp, word(slot - 8)) if each and 0 < each - slot < 1 << 24]
        for each in above if saves_fp_at is not None else ():
            if (sp := each - (saves_fp_at or 0)) > slot:
                yield sp, each
        for sp in range(slot + 16 & -16, slot + _LARGEST_GUESSED_FRAME, 16):
            yield sp, above[0] if above else fp

    def read_signal_context(self, words: Sequence[int]) -> tuple[Registers, tuple[int, ...], int | None]:
        registers = dict(zip(_DWARF_REGISTERS, words[_SAVED_REGISTERS:], strict=False))
        place = _SAVED_RECORDS
        while place + 1 < len(words) and (size := words[place] >> 32) >= 8:
            if words[place] & 0xFFFFFFFF == _SYNDROME_RECORD:
                signals = _SIGNALS_OF_EXCEPTIONS.get(words[place + 1] >> 26 & 0x3F, ())
                return registers, signals, words[_SAVED_FAULT_ADDRESS] & _UNTAGGED
            place += size // 8
        # An undefined instruction leaves no syndrome.
        return registers, (4,) if "pc" in registers else (), registers.get("pc")

    def is_syscall_entry(self, registers: Registers) -> bool:
        return registers["x7"] == 0

    def stopped_call(
        self, registers: Registers, number: ReadNumber
    ) -> tuple[int, tuple[int, ...], bool] | None:
        # A call that will be restarted has already been set back to its instruction.
        if number(registers["pc"], 4) != _SVC:
            return None
        return registers["x8"], tuple(registers[name] for name in self.syscall_arguments), True

    def pthread_of(self, registers: Registers, known: Container[int]) -> int | None:
        # The descriptor ends at the thread pointer, and its size differs between C libraries.
        end = registers.get("tpidr", 0)
        return next((start for start in range(end, end - _LARGEST_DESCRIPTOR, -8) if start in known), None)

    def thread_id(self, pthread: int, number: ReadNumber) -> int | None:
        # Nothing points at a descriptor's start, but its list of robust mutexes holds a constant.
        is_descriptor = number(pthread + _FUTEX_OFFSET_OFFSET, 8) == _FUTEX_OFFSET
        return number(pthread + _THREAD_ID_OFFSET, 4) if is_descriptor else None

    def direct_call_target(self, before: bytes, return_address: int) -> int | None:
        last = _last(before)
        return return_address - 4 + 4 * _signed(last, 26) if last >> 26 == 0b100101 else None

    def ends_with_indirect_call(self, before: bytes) -> bool:
        return _called_register(_last(before)) is not None

    def calls_through_slot(self, before: bytes, slot: int) -> bool:
        *earlier, last = _instructions(before[len(before) % 4 :]) or [0]
        called = _called_register(last)
        loads = [load for each in earlier if (load := _pointer_load(each)) and load[0] == called]
        return bool(loads) and loads[-1][2] == slot

    def jump_slot(self, code: bytes, address: int) -> int | None:
        first, second, *_ = *_instructions(code.removeprefix(b"\x5f\x24\x03\xd5")), 0, 0  # bti c
        page, load = _page_load(first, address), _pointer_load(second)
        return page[1] + load[2] if page and load and page[0] == load[1] == 16 else None

    def addresses_loaded(self, code: bytes, address: int) -> Iterator[int]:
        pages: dict[int, int] = {}
        for index, each in enumerate(_instructions(code)):
            if page := _page_load(each, address + 4 * index):
                pages[page[0]] = page[1]
            elif each >> 22 == 0b1001000100 and (source := each >> 5 & 31) in pages:  # add
                yield pages[source] + (each >> 10 & 0xFFF)
                pages.pop(each & 31, None)
            elif load := _pointer_load(each):
                pages.pop(load[0], None)

    def disassemble(self, code: bytes, address: int) -> tuple[str, int] | None:
        import capstone

        decoder = capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)
        for _, size, mnemonic, operands in decoder.disasm_lite(code, address, 1):
            return f"{mnemonic} {operands}".strip(), size
        return None

    def memory_operand(self, instruction: str, registers: Registers, following: int) -> int | None:
        return None  # the kernel reports every fault's address

    def operand_size(self, instruction: str) -> int | None:
        import re

        if not (access := re.match(_ACCESS, instruction)):
            return None
        mnemonic = access["mnemonic"]
        if access["register"] == "{" or mnemonic.startswith(("stx", "stlx", "prf")):
            return None
        size = 4 if mnemonic.endswith("sw") else {"b": 1, "h": 2}.get(mnemonic[-1])
        size = size or _REGISTER_SIZES.get(access["register"])
        is_pair = mnemonic.removesuffix("sw").endswith("p") and mnemonic != "swp"
        return size and size * (2 if is_pair or mnemonic.startswith("casp") else 1)

    def writes_memory(self, instruction: str) -> bool | None:
        if instruction.startswith(("st", "dc zva", "setp", "setm", "sete", *_UPDATES)):
            return True
        return False if instruction.startswith("ld") else None

    def is_virtual_call(self, instruction: str, code: bytes) -> bool:
        first, *later = _instructions(code) or [0]
        # A pointer in a local variable or in the global table is called in the same way.
        if not (load := _pointer_load(first)) or load[1] in (16, 17, _FP, 31) or load[0] != load[1]:
            return False
        branch = next((each for each in later if each >> 26 & 7 == 0b101), 0)
        return _called_register(branch) == load[0]

    def is_bad_return(self, instruction: str, registers: Registers, address: int | None) -> bool:
        if instruction:
            return instruction in ("autiasp", "autibsp", "retaa", "retab") and address is None
        if "pc" not in registers or "x30" not in registers or address is None:
            return False
        # A call would have left its own return address in the link register.
        return registers["x30"] & _UNSIGNED == registers["pc"] & _UNSIGNED == address & _UNSIGNED

    def is_integer_division(self, instruction: str) -> bool:
        return False  # none traps

    def divisor(
        self, instruction: str, registers: Registers, following: int, number: ReadNumber
    ) -> int | None:
        return None

    def is_canonical(self, address: int) -> bool:
        return address & _UNTAGGED < self.address_limit or address >= (1 << 64) - self.address_limit

    def is_refused(self, address: int, instruction: str) -> bool:
        return False


def _instructions(code: bytes) -> list[int]:
    return memoryview(code)[: len(code) & -4].cast("I").tolist()


def _last(before: bytes) -> int:
    return int.from_bytes(before[-4:], "little") if len(before) >= 4 else 0


def _signed(value: int, bits: int) -> int:
    return (value & (1 << bits) - 1 ^ 1 << bits - 1) - (1 << bits - 1)


def _called_register(instruction: int) -> int | None:
    """For blr, and its forms that check a signature."""
    is_call = instruction & 0xFFFFFC1F == 0xD63F0000 or instruction & 0xFEFFF800 == 0xD63F0800
    return instruction >> 5 & 31 if is_call else None


def _pointer_load(instruction: int) -> tuple[int, int, int] | None:
    """For `ldr xT, [xN, #offset]`: T, N and the offset."""
    if instruction >> 22 != 0b1111100101:
        return None
    return instruction & 31, instruction >> 5 & 31, 8 * (instruction >> 10 & 0xFFF)


def _page_load(instruction: int, address: int) -> tuple[int, int] | None:
    """For adrp: the register, and the address that it gets."""
    if instruction & 0x9F000000 != 0x90000000:
        return None
    pages = _signed((instruction >> 5 & 0x7FFFF) << 2 | instruction >> 29 & 3, 21)
    return instruction & 31, (address & -4096) + (pages << 12)


PROCESSOR: Processor = _AArch64()
