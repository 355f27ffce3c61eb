"""The tables of a CUDA core file, as NVIDIA's `cudacoredump.h` lays them out.

Each table is a section, which names its parent's section and row. Newer drivers lengthen the rows, so only
a row's start is read, and a field that an older driver lacks is 0. Memory and registers are never read.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

from faultlens.binary.elf import Elf, Reader
from faultlens.errors import FaultlensError


class Gpu(NamedTuple):
    name: int
    number: int
    architecture: int


class Module(NamedTuple):
    handle: int


class Grid(NamedTuple):
    id: int
    entry: int
    module: int
    x: int
    y: int
    z: int
    block_x: int
    block_y: int
    block_z: int


class Multiprocessor(NamedTuple):
    exception: int
    has_error_pc: int
    error_pc: int
    detail: int


class Block(NamedTuple):
    grid: int
    x: int
    y: int
    z: int


class Warp(NamedTuple):
    error_pc: int
    active_lanes: int
    has_error_pc: int


class Lane(NamedTuple):
    pc: int
    number: int
    x: int
    y: int
    z: int
    exception: int


class Call(NamedTuple):
    return_address: int
    level: int


class _Layout(NamedTuple):
    type: int
    fields: struct.Struct
    shortest: int
    """The size of a row from the first driver that wrote it."""


class _Table(NamedTuple):
    section: int
    offset: int
    size: int
    row_size: int


Key = tuple[int, int]
"""A row: its section's index, and its place there."""
ROOT: Key = (0, 0)
Row = TypeVar("Row", Gpu, Module, Grid, Multiprocessor, Block, Warp, Lane, Call)

_USER = 0x80000000
_LAYOUTS: dict[type, _Layout] = {
    Call: _Layout(_USER + 8, struct.Struct("<8xQI"), 20),
    Gpu: _Layout(_USER + 9, struct.Struct("<Q16xI28xI"), 72),
    Multiprocessor: _Layout(_USER + 11, struct.Struct("<8xIIQ16xQ"), 4),
    Grid: _Layout(_USER + 12, struct.Struct("<Q16xQQ32x6I"), 96),
    Block: _Layout(_USER + 13, struct.Struct("<Q3I"), 20),
    Warp: _Layout(_USER + 14, struct.Struct("<Q8xI4xI"), 28),
    Lane: _Layout(_USER + 15, struct.Struct("<Q8x5I"), 36),
    Module: _Layout(_USER + 16, struct.Struct("<Q"), 8),
}
_STRINGS, _LOADED_IMAGE, _CONTEXTS = 3, _USER + 7, _USER + 10
_CALLS = _LAYOUTS[Call].type
# There is a table of calls for each thread, so those are looked up only when one is wanted.
_INDEXED = {layout.type for layout in _LAYOUTS.values()} - {_CALLS} | {_LOADED_IMAGE, _CONTEXTS}
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SECTIONS_AT_ONCE = 16384
_MOST_TABLES = 400_000
_LARGEST_TABLE = 4 << 20
_LARGEST_READ = 64 << 20
_NAMES_ELSEWHERE = 0xFFFF


class CudaTables:
    def __init__(self, elf: Elf) -> None:
        self._elf, self.path = elf, elf.path
        self.is_cut = False
        """Something that the file lists lies beyond its end."""
        self._tables: dict[tuple[int, Key], _Table] = {}
        self._strings: _Table | None = None
        self._start, entry_size, self._count, names = struct.unpack("<Q10xHHH", elf.read(40, 24))
        first = elf.read(self._start, _SECTION.size) if self._start else b""
        if len(first) < _SECTION.size:
            raise self.damaged("it ends before its list of sections")
        if entry_size != _SECTION.size:
            raise self.damaged("its list of sections is garbled")
        # A busy GPU has more sections than the header's 16 bits can count.
        self._count = self._count or _SECTION.unpack(first)[5]
        names = _SECTION.unpack(first)[6] if names == _NAMES_ELSEWHERE else names
        end = 0
        for index, (_, kind, _, _, offset, size, link, info, _, row_size) in self._sections():
            if index and size and offset + size > end:
                end = offset + size
            if kind in _INDEXED:
                self._tables[kind, (link, info)] = _Table(index, offset, size, row_size)
                if len(self._tables) > _MOST_TABLES:
                    raise self.damaged("it lists more tables than any GPU has")
            elif kind == _STRINGS and index != names:
                self._strings = _Table(index, offset, size, 0)
        self.is_cut |= end > 0 and not elf.read(end - 1, 1)

    def damaged(self, why: str) -> FaultlensError:
        hint = "It may have been cut short by a full disk, or by a kill while the driver wrote it."
        return FaultlensError(f"{self.path} is a CUDA core file that cannot be read: {why}", hint)

    def rows(self, kind: type[Row], parent: Key) -> Iterator[tuple[Key, Row]]:
        layout = _LAYOUTS[kind]
        table = self._calls(parent) if layout.type == _CALLS else self._tables.get((layout.type, parent))
        if table is None or not table.size:
            return
        if table.row_size < layout.shortest or table.size % table.row_size or table.size > _LARGEST_TABLE:
            raise self.damaged(f"the table in section {table.section} is garbled")
        data = self._elf.read(table.offset, table.size)
        for place in range(len(data) // table.row_size):
            row = data[place * table.row_size : (place + 1) * table.row_size]
            yield (
                (table.section, place),
                kind(*layout.fields.unpack_from(row.ljust(layout.fields.size, b"\0"))),
            )

    def images(self, gpu: Key) -> Iterator[tuple[int, Reader]]:
        """The handle and code of each module on a GPU. An image that is no ELF file is left out."""
        contexts = self._tables.get((_CONTEXTS, gpu))
        parents = [key for kind, key in self._tables if kind == _LAYOUTS[Module].type]
        for context in (key for key in parents if contexts and key[0] == contexts.section):
            for key, module in self.rows(Module, context):
                if (table := self._tables.get((_LOADED_IMAGE, key))) and (image := self._image(table)):
                    yield module.handle, image

    def text(self, place: int) -> str | None:
        strings = self._strings
        return (
            self._elf.string(strings.offset + place) or None if strings and 0 < place < strings.size else None
        )

    def _image(self, table: _Table) -> Reader | None:
        def read(offset: int, size: int) -> bytes:
            return self._elf.read(
                table.offset + offset, max(0, min(size, table.size - offset, _LARGEST_READ))
            )

        try:
            Elf(self.path, read)
        except FaultlensError:
            return None
        return read

    def _calls(self, lane: Key) -> _Table | None:
        for index, (_, kind, _, _, offset, size, link, info, _, row_size) in self._sections():
            if kind == _CALLS and (link, info) == lane:
                return _Table(index, offset, size, row_size)
        return None

    def _sections(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        for first in range(0, self._count, _SECTIONS_AT_ONCE):
            wanted = min(_SECTIONS_AT_ONCE, self._count - first) * _SECTION.size
            data = self._elf.read(self._start + first * _SECTION.size, wanted)
            yield from enumerate(_SECTION.iter_unpack(data[: len(data) - len(data) % _SECTION.size]), first)
            if len(data) < wanted:
                self.is_cut = True
                return
