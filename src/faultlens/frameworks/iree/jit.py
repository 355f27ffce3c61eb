"""Name the dispatches that IREE's own loader has put in anonymous memory."""

import os
import time
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from faultlens.binary.elf import MAGIC, Elf
from faultlens.binary.resolve import SOURCE_SECONDS, Binary
from faultlens.capture.image import Image
from faultlens.capture.jit import Namer, is_heap, occurrences
from faultlens.capture.memory import Memory
from faultlens.errors import FaultlensError
from faultlens.model.failure import Region
from faultlens.model.stack import Frame

_EXPORT = b"iree_hal_executable_library_query"
_HEADER_BYTES = 64
_SECTION_BYTES = 64
_LARGEST = 64 << 20


def _name(image: Image, code: Region, frames: Sequence[Frame]) -> Iterator[Frame]:
    memory = image.memory
    head = memory.region(code.start - 1)
    if head is None or head.path or (start := _start_of_library(memory, head)) is None:
        return
    if not (binary := _original(memory, start, code)):
        return
    deadline = time.monotonic() + SOURCE_SECONDS
    for frame in frames:
        located = binary.with_source(Frame(offset=(frame.address or 0) - start), deadline)
        # Its lines are only those of the whole function, in a file that it calls "-".
        if located and located[-1].function:
            yield replace(frame, function=located[-1].function)


def _start_of_library(memory: Memory, head: Region) -> int | None:
    """Its read-only part lies before its code, and may have merged with the mapping below."""
    if head.permissions[:3] != "r--" or head.end - head.start > _LARGEST:
        return None
    data = memory.read(head.start, head.end - head.start)
    export = data.rfind(_EXPORT)
    pages = reversed(range(0, max(export, 0), memory.page_size))
    return next((head.start + page for page in pages if data.startswith(MAGIC, page)), None)


def _original(memory: Memory, start: int, code: Region) -> Binary | None:
    """The loader leaves out the debugging information, which the module's own copy still has."""
    header = memory.read(start, _HEADER_BYTES)
    size = int.from_bytes(header[40:48], "little") + int.from_bytes(header[60:62], "little") * _SECTION_BYTES
    holders = (r for r in memory.regions if is_heap(r) or ".vmfb" in (r.path or ""))
    for copy in occurrences(memory, holders, header) if size <= _LARGEST else ():
        with open(os.memfd_create("dispatches"), "wb") as file:
            file.write(memory.read(copy, size))
            file.flush()
            try:
                elf = Elf(f"/proc/self/fd/{file.fileno()}")
            except FaultlensError:
                continue
        text = elf.section(".text")
        is_there = text and code.start <= start + text.address < code.end and text.size <= size
        if (
            text
            and is_there
            and elf.read(text.offset, text.size) == memory.read(start + text.address, text.size)
        ):
            return Binary(elf)
    return None


NAMERS = (Namer(_name),)
