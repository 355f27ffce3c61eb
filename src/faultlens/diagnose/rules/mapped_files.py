"""Faults inside a memory-mapped file, and whether the code was aiming at that file at all."""

import re
from collections.abc import Iterator

from faultlens.diagnose.rules import Rule
from faultlens.model.failure import Failure, Fault, Finding, Region
from faultlens.model.quantities import counted

_LOWEST_POINTER = 1 << 16
_DISPLACEMENT = 1 << 12
"""How far outside an array a compiler may keep its pointer to it."""
_WIDEST_ACCESS = 64
_REWRITE_SAFELY = "write the new file under another name and rename it, or load it without mmap"


def strayed_into_file(failure: Failure) -> bool:
    """A bad index or an overrun led into a file that happened to be mapped there, so the file is no clue."""
    fault = failure.fault
    if not (fault and fault.address and fault.region and fault.region.is_file) or fault.access == "execute":
        return False
    region = fault.region
    if _is_loaded_code(failure, region) and _offset(fault.address, region) < _WIDEST_ACCESS:
        return True  # An ELF header holds no variable.
    # A register that is scaled is an index, and x86's program counter leads only to the module's own data.
    operand = (fault.instruction or "").rpartition("[")[2].partition("]")[0]
    names = re.findall(r"\b(?!rip)\w+\b(?!\*)", operand) if "[" in (fault.instruction or "") else ()
    pointers = [value for name in names if (value := fault.registers.get(name, 0)) >= _LOWEST_POINTER]
    file = range(region.start - region.file_offset - _DISPLACEMENT, region.end + _DISPLACEMENT)
    return bool(pointers) and not any(pointer in file for pointer in pointers)


def _mapped_file(failure: Failure) -> Iterator[Finding]:
    """The file has shrunk, or it is mapped read-only."""
    fault = failure.fault
    region = fault.region if fault else None
    if not (fault and fault.address and region and region.path and region.is_file):
        return
    if strayed_into_file(failure):
        return
    offset = _offset(fault.address, region)
    where = f"the address {fault.address:#x} is byte {offset:,} of that file, mapped {region.permissions}"
    if failure.signal == "SIGBUS" and region.file_size is not None and offset >= region.file_size:
        yield Finding(
            "truncated-file",
            f"{region.path} is mapped into memory but is now {counted(region.file_size, 'byte')} long:"
            " it was truncated or rewritten while in use, or was never complete.",
            (where,),
            (_REWRITE_SAFELY,),
            user_error=True,
        )
    elif fault.code == "BUS_ADRERR" and "core" in failure.sources and not region.path.startswith("/dev/"):
        yield Finding(
            "truncated-file",
            f"{region.path} was mapped into memory, and a page of it was not there:"
            " the file was truncated or never complete, or else its disk was full or failed.",
            (where, "a core does not hold the file's size"),
            (_REWRITE_SAFELY,),
            "likely",
        )
    elif failure.signal == "SIGSEGV" and fault.access == "write" and region.permissions.startswith("r-"):
        yield _write_to_read_only(failure, fault, region, where)
    elif fault.access != "execute":
        yield Finding(
            "mapped-file", f"The fault is inside a memory map of {region.path}.", (where,), role="mechanism"
        )


def _write_to_read_only(failure: Failure, fault: Fault, region: Region, where: str) -> Finding:
    if _is_loaded_code(failure, region):
        return Finding("read-only-mapping", f"A write to the constants or code of {region.path}.", (where,))
    summary = f"A write to a read-only memory map of {region.path}."
    copy = "copy the data before changing it, or map the file copy-on-write"
    # Linux puts a new block right below an older mapping, and a loop that overruns it stops about here.
    before = fault.region_before
    is_at_start = (fault.address or 0) - region.start < _WIDEST_ACCESS
    if not (is_at_start and before and before.end == region.start and "w" in before.permissions):
        return Finding("read-only-mapping", summary, (where,), (copy,), user_error=True)
    is_in_use = any(before.start <= value < before.end for value in fault.registers.values())
    evidence = "writable memory ends where the map starts" + (
        ", and a register points into it" if is_in_use else ""
    )
    return Finding(
        "read-only-mapping",
        f"{summary} Its data was changed in place, or else the memory before it was overrun.",
        (where, evidence),
        (copy, "if the failing call should not write to that file, check the size of its output"),
        "likely",
        user_error=not is_in_use,
    )


def _is_loaded_code(failure: Failure, region: Region) -> bool:
    return any(each.path == region.path for each in (failure.process.libraries if failure.process else ()))


def _offset(address: int, region: Region) -> int:
    return address - region.start + region.file_offset


RULES = (Rule("mapped-file", find=_mapped_file),)
