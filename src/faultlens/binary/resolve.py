"""Name the addresses of one library."""

import os
import time
from collections.abc import Iterable
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from faultlens import arch
from faultlens.binary.call_frames import CallFrames
from faultlens.binary.demangle import demangle
from faultlens.binary.elf import Elf
from faultlens.binary.hints import mentions, read_relocations, virtual_slot
from faultlens.binary.symbols import Symbols
from faultlens.errors import FaultlensError
from faultlens.model.stack import Frame

if TYPE_CHECKING:
    from faultlens.binary.lines import SourceLines

_DEBUG_ROOT = "/usr/lib/debug"
SOURCE_SECONDS = 5.0


class Binary:
    """A library or executable, with the separate debug file of the same build if one is installed."""

    def __init__(self, elf: Elf, path: str | None = None, bias: int = 0) -> None:
        self.elf = elf
        self.path = path or elf.path
        self.name = os.path.basename(self.path)
        self.processor = arch.of_elf(elf.machine)
        self.call_frames = CallFrames(elf)
        self.symbols = Symbols(elf, bias if elf.descriptor is None else 0)

    @cached_property
    def _debug_file(self) -> Elf | None:
        build_id = self.elf.build_id
        if build_id is None:
            return None
        candidates = [f"{_DEBUG_ROOT}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"]
        if link := self.elf.section(".gnu_debuglink"):
            folder, name = os.path.dirname(self.path), self.elf.string(link.offset)
            candidates += [f"{folder}/{name}", f"{folder}/.debug/{name}", f"{_DEBUG_ROOT}{folder}/{name}"]
        if root := self.elf.path.removesuffix(self.path) if self.elf.path.endswith(self.path) else "":
            candidates = [*(root + each for each in candidates), *candidates]  # a container's own
        for candidate in candidates:
            try:
                if (debug := Elf(candidate)).build_id == build_id:
                    return debug
            except FaultlensError:
                continue
        return None

    @cached_property
    def _fullest_symbols(self) -> Symbols:
        if self.symbols.stripped and self._debug_file and not (full := Symbols(self._debug_file)).stripped:
            return full
        return self.symbols

    def frames(self, offsets: Iterable[int], hints: bool = True) -> dict[int, Frame]:
        """The frame at each offset, which must lie inside an instruction: for a caller, its call."""
        functions = {offset: self.call_frames.function_at(offset) for offset in offsets}
        by_start = self._fullest_symbols.starting_at({f.start for f in functions.values() if f})
        symbols = {
            offset: symbol
            for offset, function in functions.items()
            if function and (symbol := by_start.get(function.start)) and offset < symbol.address + symbol.size
        }
        # Hand-written code may have no unwind entry, or one for several functions.
        unsure = [
            offset
            for offset, function in functions.items()
            if offset not in symbols and (function is None or function.start in by_start)
        ]
        symbols |= self._fullest_symbols.covering(unsure)
        nameless = {(f.start, f.end) for offset, f in functions.items() if f and offset not in symbols}
        processor = self.processor if hints else None
        labels = {start: mentions(processor, self.elf, start, end) for start, end in nameless if processor}

        frames = {}
        for offset, function in functions.items():
            symbol = symbols.get(offset)
            start = symbol.address if symbol else function.start if function else None
            frames[offset] = Frame(
                function=demangle(symbol.name) if symbol else None,
                module=self.name,
                path=self.path,
                offset=offset,
                function_offset=start,
                build_id=self.elf.build_id,
                hint=None if symbol or start is None else labels.get(start),
            )
        return frames

    @cached_property
    def _relocations(self) -> bytes:
        return read_relocations(self.elf)

    def with_class(self, frame: Frame, call: bytes) -> Frame:
        """A nameless `frame` with its class, if the bytes that end in its `call` show a virtual call."""
        if frame.function or frame.function_offset is None or not (processor := self.processor):
            return frame
        if not processor.ends_with_indirect_call(call[-processor.longest_call :]):
            return frame
        found = virtual_slot(processor, self.elf, self._relocations, frame.function_offset)
        if found is None or not processor.calls_through_slot(call, found[1]):
            return frame
        return replace(frame, hint="; ".join(filter(None, (f"a virtual method of {found[0]}", frame.hint))))

    @cached_property
    def _lines(self) -> "SourceLines | None":
        holder = self.elf if self.elf.section(".debug_info") else self._debug_file
        if holder is None or holder.descriptor is None or not holder.section(".debug_info"):
            return None
        from faultlens.binary.lines import SourceLines

        return SourceLines(holder)

    def with_source(self, frame: Frame, deadline: float) -> tuple[Frame, ...] | None:
        """`frame` with its file and line, after the calls inlined there. None when time has run out."""
        if frame.offset is None or self._lines is None:
            return (frame,)
        if not (locations := self._lines.locations(frame.offset, deadline)):
            return (frame,) if time.monotonic() < deadline else None
        *inlined, own = locations
        return (
            *(replace(frame, function=p.function, file=p.file, line=p.line, inlined=True) for p in inlined),
            replace(frame, function=frame.function or own.function, file=own.file, line=own.line),
        )


@lru_cache(maxsize=64)
def _opened(path: str) -> Binary:
    return Binary(Elf(path))


def resolve_frame(path: str, offset: int) -> tuple[Frame, ...]:
    """The frames at an offset in a library, innermost first. For a return address, pass one less."""
    binary = _opened(path)
    frame = binary.frames([offset])[offset]
    return binary.with_source(frame, time.monotonic() + SOURCE_SECONDS) or (frame,)
