"""What a core's notes say: the threads and their registers, the signal, and the mapped files."""

import os
import signal
import struct

from faultlens.arch.protocol import Processor
from faultlens.binary.elf import WORD, Elf
from faultlens.capture.fault import KINDS
from faultlens.model.failure import Region
from faultlens.model.record import Record

_THREAD, _PROCESS, _AUXILIARY, _SIGNAL, _FILES = 1, 3, 6, 0x53494749, 0x46494C45
_PROGRAM_HEADERS, _PAGE_SIZE, _KERNEL_CODE = 3, 6, 33  # AT_PHDR, AT_PAGESZ, AT_SYSINFO_EHDR
_RANDOM_BYTES, _EXECUTABLE_NAME = 25, 31  # AT_RANDOM, AT_EXECFN
_THREAD_ID_OFFSET, _REGISTERS_OFFSET = 32, 112  # in prstatus, on every 64-bit processor
_SIGNAL_INFO_SIZE = 128
_LEAST_PAGE, _LARGEST_PAGE = 1 << 12, 1 << 16


class Notes(Record, frozen=True):
    registers: dict[int, dict[str, int]]
    """By thread, the signalled one first."""
    signal_info: bytes
    pid: int
    parent: int
    command: str
    files: list[Region]
    page_size: int
    program_headers: int
    kernel_code: int
    random_bytes: int
    executable_name: int


def read_notes(processor: Processor, core: Elf) -> Notes | None:
    """None when no thread is listed. A note that is cut short is left out."""
    notes = [(kind, data) for owner, kind, data in core.notes() if owner in (b"CORE", b"LINUX")]
    first = dict(reversed(notes))
    try:
        registers = _thread_registers(processor, notes)
        tid = next(iter(registers))
        number = struct.unpack_from("<h", first[_THREAD], 12)[0]
        info = first.get(_SIGNAL) or struct.pack("<i", number if number in KINDS else signal.SIGSTOP)
        process = first.get(_PROCESS)
        pid, parent = struct.unpack_from("<ii", process, 24) if process else (tid, 0)
        auxiliary = dict(struct.iter_unpack("<QQ", first.get(_AUXILIARY, b"")))
        files = _mapped_files(first[_FILES]) if _FILES in first else []
    except (struct.error, ValueError, StopIteration):
        return None
    return Notes(
        registers,
        info.ljust(_SIGNAL_INFO_SIZE, b"\0"),
        pid,
        parent,
        process[56:].partition(b"\0")[0].decode(errors="replace") if process else "",
        sorted(files, key=lambda region: region.start),
        min(max(auxiliary.get(_PAGE_SIZE, 0), _LEAST_PAGE), _LARGEST_PAGE),
        auxiliary.get(_PROGRAM_HEADERS, 0),
        auxiliary.get(_KERNEL_CODE, 0),
        auxiliary.get(_RANDOM_BYTES, 0),
        auxiliary.get(_EXECUTABLE_NAME, 0),
    )


def _thread_registers(processor: Processor, notes: list[tuple[int, bytes]]) -> dict[int, dict[str, int]]:
    """A thread's other register sets follow its status note."""
    threads: dict[int, dict[str, int]] = {}
    registers: dict[str, int] = {}
    for kind, data in notes:
        names = processor.register_sets.get(kind, ())
        if kind == _THREAD:
            registers = threads[struct.unpack_from("<i", data, _THREAD_ID_OFFSET)[0]] = {}
            values = struct.unpack_from(f"<{len(names)}Q", data, _REGISTERS_OFFSET)
        else:
            values = struct.unpack_from(f"<{len(names)}Q", data.ljust(WORD * len(names), b"\0"))
        registers.update(zip(names, values, strict=True))
    return threads


def _mapped_files(note: bytes) -> list[Region]:
    count, unit = struct.unpack_from("<QQ", note)
    ranges = struct.iter_unpack("<QQQ", note[16 : 16 + 24 * count])
    names = note[16 + 24 * count :].split(b"\0")
    files = zip(ranges, map(os.fsdecode, names), strict=False)
    return [Region(start, end, "r--p", name, offset * unit) for (start, end, offset), name in files]
