"""The headers of a 64-bit little-endian ELF file, read on demand so that size costs nothing."""

import os
import struct
import weakref
from collections.abc import Callable, Iterator
from functools import cached_property

from faultlens.errors import FaultlensError
from faultlens.model.record import Record

MAGIC = b"\x7fELF"
WORD = 8
"""The bytes in a pointer. Only 64-bit files and processes are read."""
ET_CORE = 4
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_GNU_EH_FRAME = 1, 2, 4, 0x6474E550
SHT_SYMTAB, SHT_NOBITS, SHT_DYNSYM = 2, 8, 11
DT_NEEDED, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_STRSZ, DT_SONAME = 1, 5, 6, 7, 8, 10, 14

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_LARGEST_READ = 1 << 31
_NT_GNU_BUILD_ID = 3
_MANY_SEGMENTS = 0xFFFF

Reader = Callable[[int, int], bytes]


class Segment(Record, frozen=True):
    type: int
    flags: int
    offset: int
    address: int
    physical_address: int
    file_size: int
    memory_size: int
    alignment: int


class Section(Record, frozen=True):
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


class Elf:
    """`read(offset, size)` stands in for the file when the image is only in a process's memory. So does
    `descriptor` for a file with no name, which is then closed with this object.

    A damaged or truncated file gives fewer sections, segments or bytes, never an exception.
    """

    def __init__(
        self, path: str | os.PathLike[str], read: Reader | None = None, descriptor: int | None = None
    ) -> None:
        self.path = os.fspath(path)
        self.descriptor = descriptor
        self.read = read or self._open()
        header = self.read(0, _HEADER.size)
        if len(header) < _HEADER.size or not header.startswith(MAGIC):
            raise FaultlensError(f"{self.path} is not an ELF file")
        if header[4:6] != b"\x02\x01":
            raise FaultlensError(f"{self.path} is not a 64-bit little-endian ELF file")
        fields = _HEADER.unpack(header)
        self.type: int = fields[1]
        self.machine: int = fields[2]
        self._segment_table = (fields[5], fields[10])
        self.headers_end: int = fields[5] + fields[10] * _SEGMENT.size
        self._section_table = (fields[6], fields[12], fields[13])

    def _open(self) -> Reader:
        try:
            if (descriptor := self.descriptor) is None:
                descriptor = self.descriptor = os.open(self.path, os.O_RDONLY | os.O_NONBLOCK)
        except OSError as error:
            raise FaultlensError(f"cannot read {self.path}: {error.strerror}") from error
        weakref.finalize(self, os.close, descriptor)
        length = os.fstat(descriptor).st_size

        def read(offset: int, size: int) -> bytes:
            try:
                return os.pread(descriptor, max(0, min(size, length - offset, _LARGEST_READ)), offset)
            except (OSError, OverflowError):
                return b""

        return read

    def _table(self, layout: struct.Struct, offset: int, count: int) -> list[tuple[int, ...]]:
        data = self.read(offset, layout.size * count) if offset else b""
        return list(layout.iter_unpack(data[: len(data) - len(data) % layout.size]))

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        offset, count = self._segment_table
        if count == _MANY_SEGMENTS and (first := self._table(_SECTION, self._section_table[0], 1)):
            count = first[0][7]
        return tuple(Segment(*row) for row in self._table(_SEGMENT, offset, count))

    @cached_property
    def loads(self) -> tuple[Segment, ...]:
        return tuple(segment for segment in self.segments if segment.type == PT_LOAD)

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        offset, count, names_index = self._section_table
        rows = self._table(_SECTION, offset, count)
        if names_index >= len(rows):
            return ()
        names = self.read(rows[names_index][4], rows[names_index][5])
        return tuple(Section(_text(names[row[0] : row[0] + 256]), *row[1:7]) for row in rows)

    def section(self, name: str) -> Section | None:
        return next((s for s in self.sections if s.name == name and s.type != SHT_NOBITS), None)

    def segment(self, kind: int) -> Segment | None:
        return next((segment for segment in self.segments if segment.type == kind), None)

    def file_offset(self, address: int) -> int | None:
        for load in self.loads:
            if load.address <= address < load.address + load.file_size:
                return load.offset + address - load.address
        return None

    def read_at(self, address: int, size: int) -> bytes:
        """The bytes that are loaded at `address`, counted from the library's base."""
        offset = self.file_offset(address)
        return b"" if offset is None else self.read(offset, size)

    def string(self, offset: int) -> str:
        """The NUL-terminated string at a file offset."""
        data = self.read(offset, 512)
        return _text(data if b"\0" in data else self.read(offset, 1 << 16))

    def notes(self) -> Iterator[tuple[bytes, int, bytes]]:
        """The owner, type and content of each note."""
        for segment in self.segments:
            if segment.type != PT_NOTE:
                continue
            data, position = self.read(segment.offset, segment.file_size), 0
            step = 8 if segment.alignment == 8 else 4
            while position + 12 <= len(data):
                name_size, size, kind = struct.unpack_from("<III", data, position)
                start = -(-(position + 12 + name_size) // step) * step
                owner = data[position + 12 : position + 12 + name_size].rstrip(b"\0")
                if start + size <= len(data):
                    yield owner, kind, data[start : start + size]
                position = -(-(start + size) // step) * step

    @cached_property
    def build_id(self) -> str | None:
        ids = (data for owner, kind, data in self.notes() if (owner, kind) == (b"GNU", _NT_GNU_BUILD_ID))
        return next(ids, b"").hex() or None

    @cached_property
    def dynamic(self) -> tuple[tuple[int, int], ...]:
        """The (tag, value) pairs of the dynamic section."""
        segment = self.segment(PT_DYNAMIC)
        rows = self._table(struct.Struct("<qQ"), segment.offset, segment.file_size // 16) if segment else []
        return tuple((tag, value) for tag, value in rows if tag)

    def dynamic_strings(self, wanted: int) -> tuple[str, ...]:
        table = self.file_offset(dict(self.dynamic).get(DT_STRTAB, -1))
        if table is None:
            return ()
        return tuple(self.string(table + value) for tag, value in self.dynamic if tag == wanted)

    @property
    def needed(self) -> tuple[str, ...]:
        return self.dynamic_strings(DT_NEEDED)

    @property
    def soname(self) -> str | None:
        return next(iter(self.dynamic_strings(DT_SONAME)), None)


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace")
