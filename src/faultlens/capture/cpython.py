"""Read Python's threads and frames out of another process's memory."""

import re
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import islice, pairwise

from faultlens.binary.elf import WORD
from faultlens.capture.cpython_offsets import (
    GIL_HOLDER,
    GIL_LOCKED,
    GIL_SIZE,
    OFFSETS_COOKIE,
    Offsets,
    offsets_of,
    tabulated,
)
from faultlens.capture.memory import Memory
from faultlens.capture.modules import Module
from faultlens.model.record import Record
from faultlens.model.stack import Frame

_MOST_LINKS = 200_000
_LONGEST_TEXT, _LARGEST_TABLE, _LARGEST_DATA = 4096, 1 << 22, 1 << 24
_FIRST_SHIM_OWNER = 3  # the interpreter's own entry frames, which live on the C stack
_TAG_BITS = 7
_MOST_HASHED_FRAMES, _MOST_HASHED_ITEMS, _HASHED_BYTES = 200, 400, 512
_KEYS_LOG2_INDEX_BYTES, _KEYS_USED, _KEYS_HEADER = 9, 24, 32
_TYPE_ITER, _ITERATOR_SLOTS = 25 * WORD, 32  # tp_iter, from a type's size field; tp_iternext follows
_COUNTERS = (
    "int", "float", "range_iterator", "list_iterator", "tuple_iterator", "enumerate", "itertools.count",
)  # fmt: skip


class Evaluation(Record, frozen=True):
    """The Python frames that one native call of the interpreter's loop is running, innermost first."""

    frames: tuple[Frame, ...]
    anchor: int | None
    """An address within that call's native frame, where the release keeps one."""


class CPython:
    def __init__(self, memory: Memory, module: Module, runtime: int, version: str, offsets: Offsets) -> None:
        self.module = module
        self.version = version
        self._memory = memory
        self._runtime = runtime
        self._minor = int(version.split(".")[1])
        self._offsets = offsets
        self.joins_by_lock = bool(offsets.thread_join_lock)
        self._frame_at = cache(self._describe)
        self._name_of_type = lru_cache(4096)(self._read_type_name)

    def _walk(self, first: int, link: int) -> Iterator[int]:
        """Follow a linked list, which a crash may have damaged."""
        seen: set[int] = set()
        while first and first not in seen and len(seen) < _MOST_LINKS:
            seen.add(first)
            yield first
            first = self._memory.pointer(first + link)

    def _interpreters(self) -> Iterator[int]:
        first = self._memory.pointer(self._runtime + self._offsets.interpreters)
        return self._walk(first, self._offsets.next_interpreter)

    def thread_states(self) -> dict[int, int]:
        """By pthread id, which is the thread pointer register. Of several, the one that runs code."""
        states: dict[int, int] = {}
        for interpreter in self._interpreters():
            first = self._memory.pointer(interpreter + self._offsets.threads)
            for state in self._walk(first, self._offsets.next_thread):
                ident = self._memory.pointer(state + self._offsets.thread_ident)
                if ident not in states or not self._top_frame(states[ident]):
                    states[ident] = state
        return states

    def gil(self) -> range:
        """The addresses of the main interpreter's lock, on which its waiters sleep."""
        start = self._runtime + self._offsets.runtime_gil
        if not self._offsets.runtime_gil:
            main = [0, *self._interpreters()][-1]
            start = self._memory.pointer(main + self._offsets.interpreter_gil)
        return range(start, start + GIL_SIZE)

    def gil_holder(self) -> int | None:
        """The pthread id of the thread that holds the GIL."""
        gil = self.gil().start
        if self._memory.number(gil + GIL_LOCKED, 4) != 1:
            return None
        return self._memory.word(self._memory.pointer(gil + GIL_HOLDER) + self._offsets.thread_ident)

    def join_lock(self, state: int) -> int | None:
        """Up to 3.12, the semaphore that `Thread.join` waits on: the state holds a weak reference to it."""
        reference = self._memory.pointer(state + self._offsets.thread_join_lock)
        return self._memory.word(self._memory.pointer(reference + 2 * WORD) + 2 * WORD)

    def _top_frame(self, state: int) -> int:
        offsets, pointer = self._offsets, self._memory.pointer
        if offsets.thread_frame:
            return pointer(state + offsets.thread_frame)
        return pointer(pointer(state + offsets.thread_c_frame) + offsets.c_frame_current)

    def _frames(self, state: int) -> Iterator[int]:
        return self._walk(self._top_frame(state), self._offsets.previous_frame)

    def evaluations(self, state: int) -> list[Evaluation]:
        offsets, memory = self._offsets, self._memory
        c_frames: Iterator[int] = iter(())
        if offsets.thread_c_frame:
            c_frames = self._walk(memory.pointer(state + offsets.thread_c_frame), offsets.c_frame_previous)
        found: list[Evaluation] = []
        frames: list[Frame] = []
        for address in self._frames(state):
            if (
                self._minor >= 12
                and (memory.number(address + offsets.frame_owner, 1) or 0) >= _FIRST_SHIM_OWNER
            ):
                anchor: int | None = address
            else:
                frames += self._frame(address)
                if self._minor >= 12 or (
                    self._minor == 11 and not memory.number(address + offsets.frame_is_entry, 1)
                ):
                    continue
                anchor = next(c_frames, None)
            if frames:
                found.append(Evaluation(tuple(frames), anchor))
            frames = []
        return [*found, Evaluation(tuple(frames), None)] if frames else found

    def _frame(self, address: int) -> tuple[Frame, ...]:
        offsets, memory = self._offsets, self._memory
        code = memory.pointer(address + offsets.frame_code) & ~_TAG_BITS
        if self._minor < 11:
            return self._frame_at(code, memory.number(address + offsets.frame_position, 4, signed=True) or 0)
        start = code + offsets.code_instructions
        # Without the GIL each thread runs its own copy of the bytecode.
        if offsets.code_copies and (copy := memory.number(address + offsets.frame_copy_index, 4)):
            start = memory.pointer(memory.pointer(code + offsets.code_copies) + WORD * (copy + 1))
        return self._frame_at(code, (memory.pointer(address + offsets.frame_position) - start) // 2)

    def _describe(self, code: int, instruction: int) -> tuple[Frame, ...]:
        offsets, memory = self._offsets, self._memory
        name, file = (
            self._text(memory.pointer(code + field)) for field in (offsets.code_name, offsets.code_file)
        )
        if not name or not file:
            return ()
        table = memory.pointer(code + offsets.code_lines)
        size = min(memory.pointer(table + offsets.bytes_size), _LARGEST_TABLE)
        first_line = memory.number(code + offsets.code_first_line, 4) or 0
        line = line_at(self._minor, memory.read(table + offsets.bytes_data, size), first_line, instruction)
        return (Frame(name, "python", file=file, line=line),)

    def _text(self, address: int) -> str | None:
        offsets, memory = self._offsets, self._memory
        length = memory.pointer(address + offsets.text_length)
        state = memory.number(address + offsets.text_state, 4) or 0
        state >>= 8 if offsets.free_threaded and self._minor >= 14 else 2
        width, compact, ascii_only = state & 7, state & 8, state & 16
        encoding = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}.get(width)
        if not compact or encoding is None or length > _LONGEST_TEXT:
            return None
        data = address + offsets.text_ascii_data + (0 if ascii_only else offsets.text_wide_header)
        return memory.read(data, length * width).decode(encoding, errors="replace")

    def _argument(self, state: int, function: str, file_ending: str, position: int, kind: str) -> int | None:
        """Of the innermost call of a function, if its type has the name `kind`."""
        for address in self._frames(state):
            if any(
                f.function == function and (f.file or "").endswith(file_ending) for f in self._frame(address)
            ):
                value = self._memory.pointer(address + self._offsets.frame_locals + WORD * position)
                return value & ~_TAG_BITS if self._type_name(value & ~_TAG_BITS) == kind else None
        return None

    def integer_argument(self, state: int, function: str, file_ending: str, position: int) -> int | None:
        """A small non-negative one."""
        offsets, memory = self._offsets, self._memory
        if (number := self._argument(state, function, file_ending, position, "int")) is None:
            return None
        digits = memory.pointer(number + offsets.integer_size) >> (3 if self._minor >= 12 else 0)
        return {0: 0, 1: memory.number(number + offsets.integer_digits, 4)}.get(digits)

    def text_argument(self, state: int, function: str, file_ending: str, position: int) -> str | None:
        address = self._argument(state, function, file_ending, position, "str")
        return self._text(address) if address else None

    def _type_name(self, address: int) -> str:
        header = self._offsets.bytes_size  # a type is an object of variable size too, with its name next
        return self._name_of_type(self._memory.pointer(address + header - WORD), header + WORD)

    def _read_type_name(self, address: int, offset: int) -> str:
        return self._memory.text(self._memory.pointer(address + offset), 32)

    def fingerprints(self, state: int) -> list[tuple[Frame, tuple[int, ...]]]:
        """A thread's frames, outermost first, each with a hash of every variable and loop counter.

        Two visits to one line differ in those, which tells a thread that stays from one that returns.
        """
        offsets, memory, found = self._offsets, self._memory, []
        for callee, address in pairwise([0, *islice(self._frames(state), _MOST_HASHED_FRAMES)]):
            for frame in self._frame(address):
                start = address + offsets.frame_locals
                end = callee if start <= callee < start + _HASHED_BYTES else start + _HASHED_BYTES
                if self._minor < 11:  # an object of variable size
                    end = min(end, start + WORD * memory.pointer(address + offsets.bytes_size))
                slots = memory.words(start, end - start)
                values = {word: self._value(word & ~_TAG_BITS) for word in set(slots) if word >> 16}
                hashes = [hash((word, values.get(word) or None)) for word in slots]
                if frame.function == "<module>":  # whose variables are in a dict that its header points to
                    header = set(memory.words(address, offsets.frame_locals))
                    dicts = (word for word in header if word >> 16 and self._type_name(word) == "dict")
                    hashes += map(hash, map(self._contents, dicts))
                found.append((frame, tuple(hashes)))
        return found[::-1]

    def holds_iterator(self, state: int) -> bool:
        """The innermost frame may have one whose progress `fingerprints` cannot see."""
        offsets, memory = self._offsets, self._memory
        slots = memory.words(self._top_frame(state) + offsets.frame_locals, _ITERATOR_SLOTS * WORD)
        for address in {word & ~_TAG_BITS for word in slots if word >> 16}:
            kind = memory.pointer(address + offsets.bytes_size - WORD)
            methods = memory.words(kind + offsets.bytes_size + _TYPE_ITER, 2 * WORD)
            name = self._type_name(address)
            if methods and all(methods) and name not in _COUNTERS and re.fullmatch(r"[\w.]+", name):
                return True
        return False

    def _value(self, address: int) -> bytes:
        name = self._type_name(address)
        size = WORD if name in ("float", "range_iterator") else WORD + 4
        return self._memory.read(address + self._offsets.bytes_size, size) if name in _COUNTERS else b""

    def _contents(self, address: int) -> bytes:
        """What changes with any item of a dict: up to 3.13 its version, and since then only its entries."""
        memory, fields = self._memory, address + self._offsets.bytes_size
        if self._minor < 14:
            return memory.read(fields, 2 * WORD)
        keys = memory.pointer(fields + 2 * WORD)
        start = keys + _KEYS_HEADER + (1 << min(memory.number(keys + _KEYS_LOG2_INDEX_BYTES, 1) or 0, 32))
        entries = memory.words(start, 2 * WORD * min(memory.pointer(keys + _KEYS_USED), _MOST_HASHED_ITEMS))
        return bytes(entries) + b"".join(map(self._value, entries[1::2]))


def find_interpreter(memory: Memory, candidates: list[Module]) -> CPython | str | None:
    """The running interpreter, only its version when its offsets are unknown, or None if there is none."""
    for module in candidates:
        runtime = module.exported("_PyRuntime") or _runtime_without_symbols(memory, module)
        version = runtime and _version(memory, module, runtime)
        if not runtime or not version:
            continue
        offsets = offsets_of(int(version.split(".")[1]), memory, runtime)
        if offsets is None:
            return version
        if memory.pointer(runtime + offsets.interpreters):
            return CPython(memory, module, runtime, version, offsets)
    return None


def _runtime_without_symbols(memory: Memory, module: Module) -> int | None:
    """A core holds the interpreter's data even where its file is not at hand."""
    if module.binary.elf.descriptor is not None or not re.match(r"(lib)?python", module.binary.name):
        return None
    named = _version_in_paths(memory, module)
    offsets = tabulated(int(named.split(".")[1])) if named else None
    for load in (load for load in module.binary.elf.loads if load.flags & 2):
        start = (module.bias + load.address) // WORD * WORD
        data = memory.read(start, min(load.memory_size, _LARGEST_DATA))
        if offsets is None:
            if (found := data.find(OFFSETS_COOKIE)) >= 0:
                return start + found
            continue
        # The first interpreter, the main one, and the next one's number. A thread points back to its own.
        for match in re.finditer(rb"(?s)\x01\0{7}", data):
            place = start + match.start() - 2 * WORD
            first = memory.pointer(place) if place % WORD == 0 else 0
            if first and first == memory.pointer(place + WORD):
                thread = memory.pointer(first + offsets.threads)
                if thread and memory.pointer(thread + 2 * WORD) == first:
                    return place - offsets.interpreters
    return None


def _version(memory: Memory, module: Module, runtime: int) -> str | None:
    published = memory.read(runtime, len(OFFSETS_COOKIE)) == OFFSETS_COOKIE
    if (place := runtime + WORD if published else module.exported("Py_Version")) is not None:
        number = memory.number(place, 4) or 0
        return f"{number >> 24}.{number >> 16 & 255}.{number >> 8 & 255}"
    return _version_in_paths(memory, module)


def _version_in_paths(memory: Memory, module: Module) -> str | None:
    paths = (module.binary.name, *(region.path or "" for region in memory.regions))
    return next((found[1] for path in paths if (found := re.search(r"python(3\.\d+)", path))), None)


def line_at(minor: int, table: bytes, first_line: int, instruction: int) -> int | None:
    """From a line table. `instruction` counts bytes before 3.10, and two-byte units since."""
    if instruction < 0:
        return first_line
    if minor < 10:
        return _lnotab_line(table, first_line, instruction)
    end = 0
    for units, line in (_line_table if minor == 10 else _location_table)(table, first_line):
        end += units
        if instruction < end:
            return line
    return None


def _pairs(table: bytes) -> Iterator[tuple[int, int]]:
    return zip(table[::2], memoryview(table).cast("b")[1::2], strict=False)


def _lnotab_line(table: bytes, line: int, offset: int) -> int:
    for size, step in _pairs(table):
        offset -= size
        if offset < 0:
            break
        line += step
    return line


def _line_table(table: bytes, line: int) -> Iterator[tuple[int, int | None]]:
    no_line = -128
    for size, step in _pairs(table):
        line += 0 if step == no_line else step
        yield size // 2, None if step == no_line else line


def _location_table(table: bytes, line: int) -> Iterator[tuple[int, int | None]]:
    """Only an entry's first byte has its top bit set, so the columns that follow need no decoding."""
    for position, byte in enumerate(table):
        if byte < 0x80:
            continue
        form = byte >> 3 & 15
        if form in (13, 14):
            line += _signed_varint(table[position + 1 : position + 7])
        elif form in (11, 12):
            line += form - 10
        yield (byte & 7) + 1, None if form == 15 else line


def _signed_varint(data: bytes) -> int:
    value = 0
    for index, byte in enumerate(data):
        value |= (byte & 63) << 6 * index
        if not byte & 64:
            break
    return -(value >> 1) if value & 1 else value >> 1
