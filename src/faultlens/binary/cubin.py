"""GPU code as the driver loaded it: an ELF image whose symbols and line table hold device addresses."""

import struct
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from faultlens.binary.cubin_lines import locations
from faultlens.binary.demangle import demangle
from faultlens.binary.elf import SHT_SYMTAB, Elf
from faultlens.binary.sass import INSTRUCTION_BYTES
from faultlens.model.stack import Frame

_SYMBOL = struct.Struct("<IBBHQQ")
_FUNCTION = 2
_ENTRY_POINT = 0x10
_LARGEST_SECTION = 64 << 20


class _Function(NamedTuple):
    start: int
    size: int
    section: int
    name: int
    is_kernel: bool


class Cubin:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._symbols = next((s for s in elf.sections if s.type == SHT_SYMTAB), None)

    def holds(self, address: int) -> bool:
        return bool(self._covering(address))

    def kernel_at(self, address: int) -> str | None:
        """None in a function that was linked apart, which any kernel may have called."""
        return next((self._name(each) for each in self._covering(address) if each.is_kernel), None)

    def frames_at(self, address: int) -> tuple[Frame, ...]:
        """Innermost first. Empty for an address in no function of this image."""
        if not (nested := self._covering(address)):
            return ()
        own = Frame(self._name(nested[0]), address=address)
        found = locations(
            self._content(".debug_line"), self._content(".debug_str"), nested[-1].start, address
        )
        return tuple(
            Frame(
                place.function or own.function,
                file=place.file,
                line=place.line,
                address=address,
                inlined=place is not found[-1],
            )
            for place in found
        ) or (own,)

    def instruction_at(self, address: int) -> bytes:
        nested, sections = self._covering(address), self._elf.sections
        if not nested or nested[-1].section >= len(sections):
            return b""
        section, offset = sections[nested[-1].section], address - nested[-1].start
        if offset % INSTRUCTION_BYTES or section.size != nested[-1].size:
            return b""
        return self._elf.read(section.offset + offset, INSTRUCTION_BYTES)

    def _covering(self, address: int) -> list[_Function]:
        """Smallest first: a kernel's symbol also spans the functions that were compiled into its section."""
        found = [each for each in self._functions if each.start <= address < each.start + each.size]
        # Where two kernels claim one address, nothing says which of them was loaded there.
        is_clear = len({each.section for each in found}) == 1
        return sorted(found, key=lambda each: each.size) if is_clear else []

    @cached_property
    def _functions(self) -> list[_Function]:
        return [
            _Function(start, size, section, name, bool(other & _ENTRY_POINT))
            for name, info, other, section, start, size in self._entries()
            if info & 15 == _FUNCTION and section and start  # One that was never loaded stays at 0.
        ]

    def _entries(self) -> Iterator[tuple[int, ...]]:
        table = self._symbols
        data = self._elf.read(table.offset, min(table.size, _LARGEST_SECTION)) if table else b""
        return _SYMBOL.iter_unpack(data[: len(data) - len(data) % _SYMBOL.size])

    def _name(self, function: _Function) -> str | None:
        sections = self._elf.sections
        if not self._symbols or self._symbols.link >= len(sections):
            return None
        name = self._elf.string(sections[self._symbols.link].offset + function.name)
        # A kernel's private copy of a function is called $kernel$function.
        return demangle(name.rpartition("$")[2] if name.startswith("$") else name) or None

    def _content(self, name: str) -> bytes:
        section = self._elf.section(name)
        return (
            self._elf.read(section.offset, section.size)
            if section and section.size <= _LARGEST_SECTION
            else b""
        )
