"""Source lines of GPU code. NVIDIA tells of inlined calls in opcodes of its own, which pyelftools skips."""

import logging
import posixpath
import struct
from collections.abc import Iterator
from typing import NamedTuple

from faultlens.binary.demangle import demangle

_COPY, _ADVANCE_PC, _ADVANCE_LINE, _SET_FILE, _CONST_ADD_PC, _FIXED_ADVANCE_PC = 1, 2, 3, 4, 8, 9
_END_SEQUENCE, _SET_ADDRESS, _INLINED_CALL, _FUNCTION_NAME = 1, 2, 0x90, 0x91
_SETS_ADDRESS = bytes((0, 9, _SET_ADDRESS))
_LONGEST_NUMBER = 10
_MOST_ROWS = 1 << 20


class SourceLocation(NamedTuple):
    function: str | None
    """Only of an inlined one."""
    file: str
    line: int | None


class _Row(NamedTuple):
    address: int
    file: int
    line: int
    caller: int
    """For inlined code, the row of its call, counting from 1 within the sequence."""
    name: int


class _Cursor:
    def __init__(self, data: bytes, position: int) -> None:
        self.data, self.position = data, position

    def fixed(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(layout, self.data, self.position)
        self.position += struct.calcsize(layout)
        return values

    def number(self, signed: bool = False) -> int:
        value = 0
        for shift in range(0, 7 * _LONGEST_NUMBER, 7):
            byte = self.data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value - (1 << shift + 7) if signed and byte & 0x40 else value
        raise ValueError("a number has no end")

    def text(self) -> str:
        start, self.position = self.position, self.data.index(0, self.position) + 1
        return self.data[start : self.position - 1].decode(errors="replace")


class _Unit:
    """The header of one line program, in DWARF 2 to 4."""

    def __init__(self, table: bytes, start: int) -> None:
        cursor = _Cursor(table, start)
        _, version, header_length = cursor.fixed("<IHI")
        if not 2 <= version <= 4:
            raise ValueError(f"DWARF {version}")
        program = cursor.position + header_length
        self.step = cursor.fixed("<BB" if version == 4 else "<B")[0]
        _, self.line_base, self.line_range, self.opcode_base = cursor.fixed("<BbBB")
        self.operands = cursor.fixed(f"<{self.opcode_base - 1}B")
        folders = ["", *iter(cursor.text, "")]
        self.files: dict[int, str] = {}
        for number, name in enumerate(iter(cursor.text, ""), 1):
            folder, _, _ = cursor.number(), cursor.number(), cursor.number()
            self.files[number] = posixpath.normpath(posixpath.join(folders[folder], name))
        self.names_start = cursor.fixed("<I")[0] if cursor.position + 4 <= program else 0

    def sequence(self, cursor: _Cursor) -> Iterator[_Row]:
        """The rows of one function. The last marks its end."""
        address, file, line, caller, name = 0, 1, 1, 0, 0
        for _ in range(_MOST_ROWS * 8):
            (opcode,) = cursor.fixed("B")
            if opcode >= self.opcode_base:
                steps, lines = divmod(opcode - self.opcode_base, self.line_range)
                address, line = address + steps * self.step, line + self.line_base + lines
            elif opcode == 0:
                end = cursor.number() + cursor.position
                (extended,) = cursor.fixed("B")
                if extended == _END_SEQUENCE:
                    yield _Row(address, 0, 0, 0, 0)
                    return
                if extended == _SET_ADDRESS:
                    (address,) = cursor.fixed("<Q")
                elif extended == _INLINED_CALL:
                    caller, name = cursor.number(), cursor.number()
                elif extended == _FUNCTION_NAME:
                    name = cursor.number()
                cursor.position = end
            elif opcode == _ADVANCE_PC:
                address += cursor.number() * self.step
            elif opcode == _ADVANCE_LINE:
                line += cursor.number(signed=True)
            elif opcode == _SET_FILE:
                file = cursor.number()
            elif opcode == _CONST_ADD_PC:
                address += (255 - self.opcode_base) // self.line_range * self.step
            elif opcode == _FIXED_ADVANCE_PC:
                address += cursor.fixed("<H")[0]
            else:
                for _ in range(self.operands[opcode - 1]):
                    cursor.number()
            if opcode == _COPY or opcode >= self.opcode_base:
                yield _Row(address, file, line, caller, name)


def locations(table: bytes, names: bytes, start: int, address: int) -> list[SourceLocation]:
    """The inlined calls at `address`, innermost first, then the line in the function that begins at `start`.

    Empty when unknown. Only that function's rows are decoded, since one table may cover thousands of kernels.
    """
    position = table.find(_SETS_ADDRESS + start.to_bytes(8, "little"))
    if position < 0:
        return []
    try:
        unit = _Unit(table, _unit_holding(table, position))
        rows = list(unit.sequence(_Cursor(table, position)))
        index = max(index for index, row in enumerate(rows) if row.address <= address)
        found = []
        while (row := rows[index]).file:
            name = demangle(_Cursor(names, unit.names_start + row.name).text()) if row.caller else None
            found.append(SourceLocation(name, unit.files[row.file], row.line if row.line > 0 else None))
            if not 0 < row.caller <= index:
                break
            index = row.caller - 1
        return found
    except (LookupError, ValueError, ArithmeticError, struct.error):
        logging.getLogger(__name__).debug("no source line for %#x", address, exc_info=True)
        return []


def _unit_holding(table: bytes, position: int) -> int:
    start = 0
    while (end := start + 4 + struct.unpack_from("<I", table, start)[0]) <= position:
        start = end
    return start
