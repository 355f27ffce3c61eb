"""What the rest of faultlens needs to know of a 64-bit little-endian processor, and of Linux on it."""

from collections.abc import Callable, Container, Hashable, Iterator, Mapping, Sequence
from typing import Protocol

Registers = dict[str, int]
ReadWord = Callable[[int], int | None]
ReadNumber = Callable[[int, int], int | None]
"""Takes an address and a size in bytes."""


class Processor(Hashable, Protocol):
    name: str
    """As `uname -m` and `Failure.machine` give it."""
    label: str
    """As messages give it."""
    elf_machine: int
    relative_relocation: int
    smallest_page: int
    """The real page size is a process's own: see `Memory.page_size`."""
    address_limit: int
    """A program's addresses lie below this."""

    # Registers.
    register_sets: Mapping[int, tuple[str, ...]]
    """The words in each ELF note of registers, by its type, for core files and PTRACE_GETREGSET."""
    register_requests: tuple[int, int] | None
    """ptrace requests that get and set all of them at once, where there are such."""
    pc: str
    sp: str

    # Unwinding. The column of the return address comes from each unwind table.
    dwarf_registers: tuple[str, ...]
    """In the order of their DWARF numbers, including `pc` and `sp`."""
    dwarf_fp: int
    dwarf_link: int | None
    """The register in which a call leaves its return address, if it is not pushed."""
    signs_return_addresses: bool
    """Whether a saved one may hold a signature, in the bits that the process's addresses do not use."""
    signal_trampoline: bytes | None
    """The code that a handler returns to, where it has no unwind table."""
    saved_registers_offset: int
    """From the stack pointer in that code to `dwarf_registers`, as they were when the signal came."""

    def caller_at_entry(self, sp: int, dwarf: Sequence[int | None], word: ReadWord) -> tuple[int | None, int]:
        """The return address and the caller's stack pointer, right after a call instruction."""

    def callers_at_slot(
        self, slot: int, fp: int | None, word: ReadWord, saves_fp_at: int | None
    ) -> Iterator[tuple[int, int | None]]:
        """Possible stack and frame pointers of a caller whose return address was found at `slot`.

        `saves_fp_at` is how far above its stack pointer that caller saves a frame pointer.
        """

    def read_signal_context(self, words: Sequence[int]) -> tuple[Registers, tuple[int, ...], int | None]:
        """From a signal frame: the registers, the signals that its trap can raise, and the address."""

    # System calls.
    syscall_names: Mapping[int, str]
    """The kernel's names, for every call that `capture` or `sandbox` names and that exists here."""
    syscall_instruction: bytes
    syscall_selector: str
    """The register in which a program asks for a call."""
    syscall_number: str
    """The register that names the call in progress. It is -1 outside of one."""
    syscall_arguments: tuple[str, ...]
    syscall_result: str
    syscall_stop_marker: str | None
    """A register that the kernel overwrites for the length of a system-call stop."""
    leaves_call_before_stop: bool
    """Whether the kernel has settled a broken-off call, to fail or restart, before the tracer sees it."""
    audit_architecture: int
    """How a seccomp filter knows this processor's calls."""
    first_foreign_syscall: int
    """Numbers from here on belong to another ABI."""
    red_zone: int
    """Bytes below the stack pointer that a function may be using."""

    def is_syscall_entry(self, registers: Registers) -> bool:
        """Whether a thread in a system-call stop is at the call's start."""

    def stopped_call(
        self, registers: Registers, number: ReadNumber
    ) -> tuple[int, tuple[int, ...], bool] | None:
        """The system call in which PTRACE_INTERRUPT found a thread: its number and six arguments, and
        whether the stop broke it off, as opposed to finding it finished.

        None outside of one, and for a finished call whose result has replaced an argument.
        """

    # glibc's thread descriptor, whose address is the thread's pthread_t.
    thread_descriptor_alignment: int

    def pthread_of(self, registers: Registers, known: Container[int]) -> int | None:
        """The one among `known` that is this thread's."""

    def thread_id(self, pthread: int, number: ReadNumber) -> int | None:
        """The kernel's id of a thread. None if `pthread` is no descriptor."""

    # Machine code. `before` is the bytes that end at a return address.
    longest_instruction: int
    """Or the longest run of them that is read as one, such as a linker's stub."""
    longest_call: int

    def direct_call_target(self, before: bytes, return_address: int) -> int | None: ...

    def ends_with_indirect_call(self, before: bytes) -> bool: ...

    def calls_through_slot(self, before: bytes, slot: int) -> bool:
        """Whether the call took its target from `slot` bytes into a table."""

    def jump_slot(self, code: bytes, address: int) -> int | None:
        """The pointer through which a linker's stub at `address` jumps."""

    def addresses_loaded(self, code: bytes, address: int) -> Iterator[int]:
        """The addresses, such as those of strings, that position-independent code at `address` computes."""

    def disassemble(self, code: bytes, address: int) -> tuple[str, int] | None:
        """The first instruction and its length. The methods below take this text."""

    def memory_operand(self, instruction: str, registers: Registers, following: int) -> int | None:
        """The address that its one memory operand names. `following` is the next instruction's address."""

    def operand_size(self, instruction: str) -> int | None: ...

    def writes_memory(self, instruction: str) -> bool | None:
        """None when it both reads and writes, at different addresses, or does neither."""

    def is_virtual_call(self, instruction: str, code: bytes) -> bool:
        """Whether it reads an object's table of methods for a call. `code` starts with it."""

    def is_bad_return(self, instruction: str, registers: Registers, address: int | None) -> bool:
        """Whether a fault, at this `address`, came of returning to an overwritten address."""

    def is_integer_division(self, instruction: str) -> bool: ...

    def divisor(
        self, instruction: str, registers: Registers, following: int, number: ReadNumber
    ) -> int | None:
        """None unless it is an integer division."""

    def is_canonical(self, address: int) -> bool:
        """Whether the value can be an address at all."""

    def is_refused(self, address: int, instruction: str) -> bool:
        """Whether this operand explains a fault for which the kernel reports no address."""
