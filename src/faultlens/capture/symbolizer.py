"""Turn raw stacks into frames: fold recursion first, then name only the addresses that remain."""

import os
import re
import time
from collections.abc import Hashable, Sequence
from itertools import pairwise

from msgspec.structs import replace

from faultlens.binary.resolve import SOURCE_SECONDS
from faultlens.capture import procfs
from faultlens.capture.image import Image, RawStack
from faultlens.capture.jit import named_by_frameworks
from faultlens.capture.modules import Module
from faultlens.model.cycles import find_runs
from faultlens.model.record import Record
from faultlens.model.stack import Cycle, Frame

INNER_FRAMES, OUTER_FRAMES = 1500, 500
_CALL_BYTES = 32
_RUNTIMES = ("libc.so", "libc-2", "ld-linux", "libpthread", "libstdc++", "libgcc_s", "libm.so", "libffi")

# A native frame is its address, negated when it was guessed.
_Entry = int | Frame


class _Run(Record, frozen=True):
    entries: Sequence[_Entry]
    count: int = 1
    omitted: int = 0


def _key(stack: RawStack) -> Hashable:
    native = stack.native
    if stack.python or len(native.addresses) > INNER_FRAMES:
        return id(stack)
    return tuple(native.addresses), tuple(native.guessed)


class Symbolizer:
    """Names the stacks of one process. `brief` leaves out what is slow: source lines and hints."""

    def __init__(self, image: Image, brief: bool = False) -> None:
        self._image = image
        self._brief = brief
        self._frames: dict[int, tuple[Frame, ...]] = {}
        self._starts: dict[int, int] = {}
        self.missing: tuple[str, ...] = ()

    def name(self, stacks: Sequence[RawStack]) -> list[tuple[Frame, ...]]:
        """Source lines have a time limit, which the first stacks get first."""
        keys = [_key(stack) for stack in stacks]
        distinct = dict(zip(keys, stacks, strict=True))  # a pool's threads are named once
        folded = {key: _shorten(self._fold(stack)) for key, stack in distinct.items()}
        entries = (entry for runs in folded.values() for run in runs for entry in run.entries)
        addresses = dict.fromkeys(abs(entry) for entry in entries if isinstance(entry, int))
        callers = dict(
            pair for each in distinct.values() for pair in pairwise(each.native.addresses[:INNER_FRAMES])
        )
        self._resolve([address for address in addresses if address not in self._frames], callers)
        named = {key: tuple(f for run in runs for f in self._expand(run)) for key, runs in folded.items()}
        if self._image.files and not self._brief:
            from faultlens.capture.container import quoted, source_texts

            texts = source_texts(self._image.files, (f.file for frames in named.values() for f in frames))
            named = {key: tuple(quoted(frame, texts) for frame in frames) for key, frames in named.items()}
        return [named[key] for key in keys]

    def _fold(self, stack: RawStack) -> list[_Run]:
        native = stack.native
        entries: list[_Entry] = list(native.addresses)
        for index in native.guessed:
            if index < len(entries):
                entries[index] = -native.addresses[index]
        if stack.python:
            merged: list[_Entry] = []
            done = 0
            for index, evaluations in sorted(stack.python.items()):
                merged += entries[done:index]
                merged += [frame for evaluation in evaluations for frame in evaluation.frames]
                done = index
            entries = merged + entries[done:]

        keys: dict[_Entry, Hashable] = {
            e: self._function_of(e) if isinstance(e, int) else e for e in set(entries)
        }
        runs, done = [], 0
        for start, cycle in find_runs(list(map(keys.__getitem__, entries))):
            end = start + cycle.length * cycle.count
            # The innermost frame is kept apart when it stopped elsewhere in its function than the rest.
            start += entries[start] != entries[start + cycle.length]
            turns = (end - start) // cycle.length
            end = start + turns * cycle.length
            runs += [_Run(entries[done:start]), _Run(entries[start : start + cycle.length], turns)]
            done = end
        return [run for run in (*runs, _Run(entries[done:])) if run.entries]

    def _function_of(self, entry: int) -> int:
        address = abs(entry)
        if address not in self._starts:
            module = self._image.modules.at(address)
            self._starts[address] = (module and module.function_start(address)) or address
        return self._starts[address]

    def _resolve(self, addresses: list[int], callers: dict[int, int]) -> None:
        by_module: dict[Module | None, list[int]] = {}
        for address in addresses:
            by_module.setdefault(self._image.modules.at(address), []).append(address)
        deadline = time.monotonic() + SOURCE_SECONDS
        for module, inside in by_module.items():
            if module is None:
                outside = [self._outside_libraries(address) for address in inside]
                outside += () if self._brief else list(named_by_frameworks(self._image, outside))
                self._frames |= {frame.address or 0: (frame,) for frame in outside}
                continue
            detailed = not self._brief and not self._is_runtime(module)
            frames = module.binary.frames([address - module.bias for address in inside], hints=detailed)
            for address in inside:
                frame = replace(frames[address - module.bias], address=address)
                if detailed and address in callers:
                    call = self._image.memory.read(callers[address] + 1 - _CALL_BYTES, _CALL_BYTES)
                    frame = module.binary.with_class(frame, call)
                expanded = module.binary.with_source(frame, deadline) if detailed else (frame,)
                if expanded is None:
                    self.missing = (f"some source lines: reading them took over {SOURCE_SECONDS:.0f} s",)
                self._frames[address] = expanded or (frame,)

    def _is_runtime(self, module: Module) -> bool:
        """Nobody needs lines inside libc or the interpreter, and their debug information is large."""
        python = self._image.python
        is_launcher = module is self._image.executable and module.binary.name.startswith("python")
        is_python = bool(python and (module is python.module or is_launcher))
        is_python = is_python or "/lib-dynload/" in module.binary.path
        return is_python or module.binary.name.startswith(_RUNTIMES)

    def _outside_libraries(self, address: int) -> Frame:
        region = self._image.memory.region(address)
        if not self._image.memory.regions:
            return Frame(address=address)
        if region is None or "x" not in region.permissions:
            return Frame(address=address, hint="not code: reached through a bad pointer")
        if not self._image.live and region.path and re.search(r"\.so(?:\.|$)", region.path):
            # A cut core lacks the library's first page.
            return Frame(address=address, module=os.path.basename(region.path), path=region.path)
        where = f"in {region.path}" if region.path else "in anonymous executable memory"
        return Frame(self._jit_name(address), address=address, hint=f"generated code {where}")

    def _jit_name(self, address: int) -> str | None:
        """From the map that compilers write for perf when asked to."""
        pid, files = self._image.pid, self._image.files
        path = f"/tmp/perf-{[pid, *procfs.ids_of(pid)][-1]}.map"
        rows = procfs.read(files.locate(path) if files else path, 1 << 24) if self._image.live else b""
        for row in reversed(rows.decode(errors="replace").splitlines()):
            try:
                start, size, name = row.split(None, 2)
                if 0 <= address - int(start, 16) < int(size, 16):
                    return name
            except ValueError:
                continue
        return None

    def _expand(self, run: _Run) -> list[Frame]:
        frames: list[Frame] = []
        for entry in run.entries:
            if isinstance(entry, Frame):
                frames.append(entry)
            elif entry < 0:
                frames += [replace(frame, guessed=True) for frame in self._frames[-entry]]
            else:
                frames += self._frames[entry]
        if run.count > 1 or run.omitted:
            cycle = Cycle(len(frames), run.count) if run.count > 1 else None
            frames[0] = replace(frames[0], cycle=cycle, omitted=run.omitted)
        return frames


def _shorten(runs: list[_Run]) -> list[_Run]:
    """Recursion with no regular cycle does not fold, so only its two ends are kept."""
    if sum(len(run.entries) for run in runs) <= INNER_FRAMES + OUTER_FRAMES:
        return runs
    pieces = [
        piece for run in runs for piece in ([run] if run.count > 1 else [_Run([e]) for e in run.entries])
    ]
    inner = _pieces_within(pieces, INNER_FRAMES)
    outer = len(pieces) - _pieces_within(pieces[::-1], OUTER_FRAMES)
    omitted = sum(len(piece.entries) * piece.count for piece in pieces[inner:outer])
    return [*pieces[:inner], replace(pieces[outer], omitted=omitted), *pieces[outer + 1 :]]


def _pieces_within(pieces: list[_Run], frames: int) -> int:
    for index, piece in enumerate(pieces):
        frames -= len(piece.entries)
        if frames < 0:
            return index
    return len(pieces)
