"""Read a fault: the signal's details, the instruction and the memory map around the address."""

import os
import signal
import struct

from msgspec.structs import replace

from faultlens.arch.protocol import Processor
from faultlens.capture.memory import DELETED, Memory
from faultlens.model.failure import Access, Fault, Kind, Region
from faultlens.model.record import Record

KINDS: dict[int, Kind] = {
    signal.SIGSEGV: "segfault",
    signal.SIGBUS: "bus-error",
    signal.SIGILL: "illegal-instruction",
    signal.SIGFPE: "arithmetic",
    signal.SIGABRT: "abort",
    signal.SIGTRAP: "abort",
    signal.SIGSYS: "abort",
}
_CODES: dict[int, tuple[str, ...]] = {
    signal.SIGSEGV: ("SEGV_MAPERR", "SEGV_ACCERR", "SEGV_BNDERR", "SEGV_PKUERR"),
    signal.SIGBUS: ("BUS_ADRALN", "BUS_ADRERR", "BUS_OBJERR", "BUS_MCEERR_AR", "BUS_MCEERR_AO"),
    signal.SIGILL: ("ILL_ILLOPC", "ILL_ILLOPN", "ILL_ILLADR", "ILL_ILLTRP", "ILL_PRVOPC"),
    signal.SIGFPE: (
        "FPE_INTDIV", "FPE_INTOVF", "FPE_FLTDIV", "FPE_FLTOVF", "FPE_FLTUND", "FPE_FLTRES", "FPE_FLTINV",
    ),
    signal.SIGTRAP: ("TRAP_BRKPT",),
}  # fmt: skip
_FROM_KERNEL = 0x80
_OTHER_CODES = {0: "SI_USER", -1: "SI_QUEUE", -6: "SI_TKILL", _FROM_KERNEL: "SI_KERNEL"}
_STACK_REACH = 1 << 16
_FAR = 1 << 16
"""Any small number in a register would explain an address that is nearer to a mapping."""


class SignalEvent(Record, frozen=True):
    """A signal as it reached one thread."""

    tid: int
    info: bytes
    """The kernel's siginfo_t."""
    registers: dict[str, int]
    time: float = 0.0

    @property
    def number(self) -> int:
        return int.from_bytes(self.info[:4], "little")

    @property
    def code(self) -> int:
        return int.from_bytes(self.info[8:12], "little", signed=True)

    @property
    def has_address(self) -> bool:
        """Not a signal that was sent, nor the kernel's own when it has no room to run a handler."""
        return 0 < self.code < _FROM_KERNEL

    @property
    def address(self) -> int:
        return int.from_bytes(self.info[16:24], "little")

    def position(self, processor: Processor) -> tuple[int, int]:
        """The program counter and the stack pointer."""
        return self.registers.get(processor.pc, 0), self.registers.get(processor.sp, 0)


def read_fault(
    processor: Processor, event: SignalEvent, memory: Memory, outer_stack_pointer: int, root: str | None
) -> Fault:
    """`outer_stack_pointer` is that of a frame further out, which is surely on the thread's stack.

    `root` is where the process's files are. Once it has gone, a file's size says nothing of the fault.
    """
    pc, sp = event.position(processor)
    names = _CODES.get(event.number, ())
    fault = Fault(
        code=names[event.code - 1] if 0 < event.code <= len(names) else _OTHER_CODES.get(event.code),
        registers={n: event.registers[n] for n in processor.dwarf_registers if n in event.registers},
        stack=_stack_region(memory, sp, outer_stack_pointer),
        stack_pointer=sp,
    )
    if event.code <= 0:
        return replace(fault, sender=struct.unpack_from("<i", event.info, 16)[0] or None)
    # x86 reports a trap after the instruction, and with another code.
    if event.number not in _CODES or (event.number == signal.SIGTRAP and event.code != 1):
        return fault

    code = memory.read(pc, processor.longest_instruction) if memory.is_code(pc) else b""
    instruction, size = processor.disassemble(code, pc) or (None, len(code))
    fault = replace(fault, instruction=instruction, instruction_bytes=code.hex() or None)
    if event.number == signal.SIGFPE:
        return replace(
            fault, divisor=processor.divisor(instruction or "", event.registers, pc + size, memory.number)
        )
    if event.number in (signal.SIGILL, signal.SIGTRAP):
        return fault
    # A general protection fault reports no address, so it is worked out from the instruction.
    operand = processor.memory_operand(instruction or "", event.registers, pc + size)
    refused = operand is not None and processor.is_refused(operand, instruction or "")
    address = event.address if event.has_address else operand if refused else None
    if address is None:
        return fault
    region = memory.region(address)
    return replace(
        fault,
        address=address,
        access=_access(processor, event, address, instruction, region),
        size=processor.operand_size(instruction or ""),
        region=_with_file_size(region, root) if region and root else region,
        region_before=memory.region_before((region.start if region else address) - 1),
        base=_base(address, fault.registers, memory),
    )


def _base(address: int, registers: dict[str, int], memory: Memory) -> int | None:
    """The compiler may have added the index already, so every register is tried as one."""
    for value in registers.values():
        for index in (value, (value & 0xFFFFFFFF ^ 1 << 31) - (1 << 31)):
            for scale in (1, 2, 4, 8, 16):
                base = (address - index * scale) % (1 << 64)
                region = memory.region(base)
                if region and "r" in region.permissions and abs(address - base) >= _FAR:
                    return base
    return None


def _access(
    processor: Processor, event: SignalEvent, address: int, instruction: str | None, region: Region | None
) -> Access | None:
    # The kernel clears an address's top byte where the processor ignores it.
    if (address ^ event.registers.get(processor.pc, 0)) % (1 << 56) == 0:
        return "execute"
    if region and region.permissions.startswith("r-") and event.number == signal.SIGSEGV and event.code == 2:
        return "write"
    writes = processor.writes_memory(instruction) if instruction else None
    return None if writes is None else "write" if writes else "read"


def _with_file_size(region: Region, root: str) -> Region:
    if not region.path or not region.path.startswith("/") or region.path.endswith(DELETED):
        return region
    try:
        return replace(region, file_size=os.stat(root + region.path).st_size)
    except OSError:
        return region


def _stack_region(memory: Memory, sp: int, outer: int) -> Region | None:
    for address in (outer, sp):
        if (region := memory.region(address)) and "w" in region.permissions:
            return region
    above = memory.region_after(sp)
    return above if above and "w" in above.permissions and above.start - sp < _STACK_REACH else None


def overflowed_stack(fault: Fault) -> bool:
    """The stack pointer reached the end of its stack, and the fault lies there too."""
    stack, sp, address = fault.stack, fault.stack_pointer, fault.address
    if stack is None or sp is None or address is None or fault.access == "execute":
        return False
    return sp - _STACK_REACH <= address < stack.start and sp < stack.start + _STACK_REACH
