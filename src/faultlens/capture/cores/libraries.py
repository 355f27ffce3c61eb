"""Find the very files that a core's process ran. One that differs gives wrong names, and is never used."""

import os
from collections.abc import Iterable, Sequence
from signal import SIGBUS, SIGSEGV

from faultlens.arch.protocol import Processor
from faultlens.binary.elf import Elf
from faultlens.capture.cores.dump import Dump
from faultlens.capture.cores.places import Places
from faultlens.capture.fault import SignalEvent
from faultlens.capture.memory import DELETED
from faultlens.model.failure import Region
from faultlens.model.record import Record

_HEADER_BYTES = 4096
_CACHE_INSTRUCTIONS = ("dc ", "ic ")
_WIDEST_ACCESS = 1 << 14
"""Saving the vector registers takes this much."""


class Libraries(Record, frozen=True):
    """Each by the path that the core gives."""

    found: dict[str, Elf]
    unchecked: set[str]
    """Of those found, the ones whose header the core lacks. Only their layout could be compared."""
    different: dict[str, str]
    """Not found, but for a file of that name from another build."""
    absent: set[str]


def find_libraries(dump: Dump, machine: int, places: Places, written: float | None) -> Libraries:
    """`written` is when the core was last changed, if that is known."""
    mapped: dict[str, list[Region]] = {}
    for region in dump.alone.regions:
        mapped.setdefault(region.path or "", []).append(region)
    code = [path for path, regions in mapped.items() if _is_library(dump, path, regions)]
    libraries = Libraries({}, set(), {}, set())
    for path in code:
        if header := dump.headers.get(path):
            # A later mapping of the same page may have been relocated.
            size = _HEADER_BYTES if "w" not in mapped[path][0].permissions else header.headers_end
            _find(libraries, path, header, dump.alone.read(mapped[path][0].start, size), places)

    # This machine's own files may stand in unchecked only if it is, as far as can be told, the same one.
    checked = libraries.found.items()
    is_here = checked and all(path == elf.path for path, elf in checked)
    is_here = is_here and not libraries.different and not libraries.absent
    for path in code:
        if path in dump.headers:
            continue
        unchanged = is_here and written and os.path.isfile(path) and os.stat(path).st_ctime <= written
        candidates = [] if path.endswith(DELETED) else [*places.in_sysroots(path), *[path] * bool(unchanged)]
        fitting = (
            elf
            for elf in places.opened(candidates)
            if elf.machine == machine and _has_layout(elf, mapped[path], dump.alone.page_size)
        )
        if library := next(fitting, None):
            libraries.found[path] = library
            libraries.unchecked.add(path)
        else:
            libraries.absent.add(path)
    return libraries


def reject_if_disproved(libraries: Libraries, dump: Dump, processor: Processor, event: SignalEvent) -> None:
    """An unchecked file is another build if its instruction at the fault cannot have touched that address."""
    pc, _ = event.position(processor)
    region = dump.alone.region(pc)
    path = (region and region.path) or ""
    if not (path in libraries.unchecked and event.number in (SIGSEGV, SIGBUS) and event.has_address):
        return
    code = dump.with_code(libraries.found).read(pc, processor.longest_instruction)
    # A vector instruction may be newer than the decoder, so no instruction at all proves nothing.
    if (decoded := processor.disassemble(code, pc)) and _cannot_fault(processor, event, *decoded):
        libraries.unchecked.remove(path)
        libraries.different[path] = libraries.found.pop(path).path


def _cannot_fault(processor: Processor, event: SignalEvent, instruction: str, size: int) -> bool:
    pc, sp = event.position(processor)
    operand = processor.memory_operand(instruction, event.registers, pc + size)
    if operand is None and ("[" in instruction or instruction.startswith(_CACHE_INSTRUCTIONS)):
        return False  # its address cannot be worked out
    # Fetching it may fault too, and some use the stack without naming it.
    touched = (pc, sp) if operand is None else (pc, sp, operand)
    return all(abs(event.address - each) >= _WIDEST_ACCESS for each in touched)


def _is_library(dump: Dump, path: str, regions: Sequence[Region]) -> bool:
    """Not a data file, nor generated code in shared memory."""
    if not path.startswith("/") or not any("x" in region.permissions for region in regions):
        return False
    return path in dump.headers or not path.startswith(("/dev/", "/memfd:", "/SYSV"))


def _find(libraries: Libraries, path: str, header: Elf, start: bytes, places: Places) -> None:
    name = path.removesuffix(DELETED)
    other = None
    for candidate in places.opened(places.with_name(name)):
        if _is_same_build(header, start, candidate):
            libraries.found[path] = candidate
            return
        other = other or (candidate.path if candidate.machine == header.machine else None)
    renamed: Iterable[Elf] = places.opened(places.with_build_id(header.build_id)) if header.build_id else ()
    if library := next((each for each in renamed if _is_same_build(header, start, each)), None):
        libraries.found[path] = library
    elif other:
        libraries.different[path] = other
    else:
        libraries.absent.add(path)


def _is_same_build(header: Elf, start: bytes, candidate: Elf) -> bool:
    """A separate debug file has the build id too, and so has a copy that patchelf laid out anew."""
    if header.loads != candidate.loads or header.machine != candidate.machine:
        return False
    last = max(load.offset + load.file_size for load in candidate.loads)
    if not candidate.read(last - 1, 1):
        return False  # its copying was broken off
    if header.build_id:
        return header.build_id == candidate.build_id
    return bool(start) and start.startswith(candidate.read(0, len(start)))


def _has_layout(library: Elf, regions: Sequence[Region], page_size: int) -> bool:
    """Each of its segments starts and ends in the page where one of the process's mappings does."""
    if not library.loads:
        return False
    bias = regions[0].start - library.loads[0].address // page_size * page_size
    starts = {(region.start, region.file_offset) for region in regions}
    ends = {region.end for region in regions}
    return all(
        ((bias + load.address) // page_size * page_size, load.offset // page_size * page_size) in starts
        and -(-(bias + load.address + load.file_size) // page_size) * page_size in ends
        for load in library.loads
        if load.file_size
    )
