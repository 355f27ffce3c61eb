"""The libraries that are mapped into a process."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from faultlens.binary.call_frames import UnwindRow, row_at
from faultlens.binary.elf import PT_DYNAMIC, Elf, Reader
from faultlens.binary.resolve import Binary
from faultlens.capture import procfs
from faultlens.capture.memory import DELETED, Memory
from faultlens.errors import FaultlensError
from faultlens.model.failure import Region

_LARGEST_DYNAMIC_SECTION = 4096
_DT_DEBUG = 21
_MOST_LIBRARIES = 4096


class Module:
    """`bias` is what loading added to the library's own addresses."""

    def __init__(self, binary: Binary, bias: int) -> None:
        self.binary = binary
        self.bias = bias

    def row(self, address: int) -> UnwindRow | None:
        function = self.binary.call_frames.function_at(address - self.bias)
        return row_at(function, address - self.bias) if function else None

    def function_start(self, address: int) -> int | None:
        function = self.binary.call_frames.function_at(address - self.bias)
        return function.start + self.bias if function else None

    def exported(self, name: str) -> int | None:
        symbol = self.binary.symbols.exported(name)
        return symbol.address + self.bias if symbol else None


class Modules:
    """`root` is where the process's own view of the file system is found, and `proc` its folder in /proc.

    For a core, `files` has all that may be used, by the names that the process knew.
    """

    def __init__(
        self,
        memory: Memory,
        root: str = "",
        proc: str | None = None,
        changed: frozenset[str] = frozenset(),
        files: Mapping[str, Elf] | None = None,
    ) -> None:
        self._files = files
        self._proc = proc
        self._memory = memory
        self._root = root
        self._changed = changed
        self._loaded: dict[int, Module | None] = {}

    @cached_property
    def _images(self) -> dict[int, list[Region]]:
        """For the start of each region that maps a file, all the regions of that one load of it."""
        latest: dict[str, list[Region]] = {}
        images = {}
        for region in self._memory.regions:
            if region.path and (region.path.startswith("/") or region.path == "[vdso]"):
                image = latest.get(region.path)
                # The first page is mapped once for each small segment, and again for a second load.
                if image is None or (region.file_offset == 0 and not self._continues(image, region)):
                    image = latest[region.path] = []
                image.append(region)
                images[region.start] = image
        return images

    def _continues(self, image: list[Region], region: Region) -> bool:
        page, last = self._memory.page_size, image[-1]
        header = mapped_elf("", image[:1], self._memory.read)
        if header is None or not header.loads:
            return last.end == region.start and last.file_offset == 0 and last.end - last.start <= page
        first, *later = [load.address // page * page for load in header.loads if load.offset < page] or [0]
        return image[0].end <= region.start and region.start - image[0].start + first in later

    def at(self, address: int) -> Module | None:
        region = self._memory.region(address)
        image = region and self._images.get(region.start)
        if not image:
            return None
        if image[0].start not in self._loaded:
            self._loaded[image[0].start] = self._load(image)
        return self._loaded[image[0].start]

    def named(self, *prefixes: str) -> Iterator[Module]:
        for region in self._code():
            if os.path.basename(region.path or "").startswith(prefixes) and (module := self.at(region.start)):
                yield module

    def _code(self) -> list[Region]:
        regions = (r for r in self._memory.regions if "x" in r.permissions and r.start in self._images)
        return list({self._images[region.start][0].start: region for region in regions}.values())

    def paths(self, executable: Module | None) -> list[str]:
        """Every file with mapped code: in load order, as far as the loader's own list can be read."""
        linked = [self._memory.region(address) for address in self._link_map(executable)]
        paths = (region.path or "" for region in (*linked, *self._code()) if region)
        return list(dict.fromkeys(path.removesuffix(DELETED) for path in paths if path.startswith("/")))

    def _link_map(self, executable: Module | None) -> Iterator[int]:
        """The address of each library's dynamic section."""
        segment = executable and executable.binary.elf.segment(PT_DYNAMIC)
        if not executable or not segment:
            return
        words = self._memory.words(
            segment.address + executable.bias, min(segment.file_size, _LARGEST_DYNAMIC_SECTION)
        )
        debug = dict(zip(words[::2], words[1::2], strict=False)).get(_DT_DEBUG, 0)
        entry = self._memory.pointer(debug + 8)
        for _ in range(_MOST_LIBRARIES):
            if not entry:
                return
            yield self._memory.pointer(entry + 16)
            entry = self._memory.pointer(entry + 24)

    def _load(self, image: list[Region]) -> Module | None:
        mapped = image[0].path or ""
        if mapped.startswith("/dev/") and not mapped.startswith("/dev/shm/"):
            return None  # opening a device can have effects
        elf = self._from_disk(image[0]) or mapped_elf(mapped, image, self._memory.read)
        if (
            elf is None
            or not elf.loads
            or image[0].file_offset >= elf.loads[0].offset + self._memory.page_size
        ):
            return None
        bias = image[0].start - image[0].file_offset + elf.loads[0].offset - elf.loads[0].address
        return Module(Binary(elf, mapped.removesuffix(DELETED), bias), bias)

    def _from_disk(self, region: Region) -> Elf | None:
        mapped = region.path or ""
        if self._files is not None:
            return self._files.get(mapped)
        if not mapped.startswith("/") or mapped in self._changed:
            return None
        if not mapped.endswith(DELETED):
            path = self._root + mapped
        elif procfs.link(f"{self._proc}/exe") == mapped:
            path = f"{self._proc}/exe"
        else:
            path = f"{self._proc}/map_files/{region.start:x}-{region.end:x}"  # only root may open it
        try:
            return Elf(path)
        except FaultlensError:
            return None


def mapped_elf(path: str, regions: Sequence[Region], read_memory: Reader) -> Elf | None:
    """A library as it lies in memory. A deleted one still has its unwind tables and exported names there."""

    def read(offset: int, size: int) -> bytes:
        # Two regions may map one page of the file, and only the later one holds the relocated data.
        for region in reversed(regions):
            inside, length = offset - region.file_offset, region.end - region.start
            if 0 <= inside < length and (
                data := read_memory(region.start + inside, min(size, length - inside))
            ):
                return data
        return b""

    try:
        return Elf(path, read)
    except FaultlensError:
        return None
