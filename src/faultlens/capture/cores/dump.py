"""The memory that a core holds, and the map of the process that it came from."""

from bisect import bisect_right
from collections.abc import Mapping

from msgspec.structs import replace

from faultlens.binary.elf import Elf, Segment
from faultlens.capture.cores.notes import Notes
from faultlens.capture.memory import Memory
from faultlens.capture.modules import mapped_elf
from faultlens.model.failure import Region


class Dump:
    def __init__(self, core: Elf, notes: Notes) -> None:
        self._core, self._notes = core, notes
        self._loads = sorted(core.loads, key=lambda load: load.address)
        self.headers = self._headers()
        """By path, each library as far as the core has it: its first page holds its layout and build id."""
        self.alone = Memory(self._regions({}), self._read, notes.page_size)
        """With nothing from any other file."""

    def _headers(self) -> dict[str, Elf]:
        by_path: dict[str, list[Region]] = {}
        for region in self._notes.files:
            by_path.setdefault(region.path or "", []).append(region)
        found = {path: mapped_elf(path, regions, self._read) for path, regions in by_path.items()}
        return {path: elf for path, elf in found.items() if elf and elf.loads}

    def _load_with(self, address: int) -> Segment | None:
        """The segment in which the address was meant to be stored, though the file may end before it."""
        index = bisect_right(self._loads, address, key=lambda load: load.address)
        load = self._loads[index - 1] if index else None
        return load if load and address - load.address < load.file_size else None

    def _read(self, address: int, size: int) -> bytes:
        data = b""
        while len(data) < size and (load := self._load_with(address + len(data))):
            inside = address + len(data) - load.address
            wanted = min(size - len(data), load.file_size - inside)
            data += (piece := self._core.read(load.offset + inside, wanted))
            if len(piece) < wanted:
                break
        return data

    def with_code(self, libraries: Mapping[str, Elf]) -> Memory:
        """What the process had not changed is left out of a core, and is read from the `libraries`."""

        def read(address: int, size: int) -> bytes:
            data = self._read(address, size)
            address, region = address + len(data), memory.region(address + len(data))
            library = libraries.get(region.path or "") if region else None
            if len(data) == size or region is None or library is None:
                return data
            if "w" in region.permissions and self._load_with(address):
                return data  # it was cut off, and the file has only the first values
            offset = address - region.start + region.file_offset
            return data + library.read(offset, min(size - len(data), region.end - address))

        memory = Memory(self._regions(libraries), read, self._notes.page_size)
        return memory

    def _regions(self, libraries: Mapping[str, Elf]) -> list[Region]:
        regions = {}
        for file in self._notes.files:
            # gdb writes no segment at all for unchanged code.
            end = file.file_offset + file.end - file.start
            library = self.headers.get(file.path or "") or libraries.get(file.path or "")
            loads = library.loads if library else ()
            code = any(
                s.flags & 1 and s.offset < end and file.file_offset < s.offset + s.file_size for s in loads
            )
            regions[file.start] = replace(file, permissions="r-xp" if code else "r--p")
        for load in self._loads:
            allowed = "".join(c if load.flags & bit else "-" for c, bit in zip("rwx", (4, 2, 1), strict=True))
            name = "[vdso]" if load.address == self._notes.kernel_code else None
            known = regions.get(load.address) or Region(
                load.address, load.address + load.memory_size, "", name
            )
            regions[load.address] = replace(known, permissions=allowed + "p")
        return sorted(regions.values(), key=lambda region: region.start)
