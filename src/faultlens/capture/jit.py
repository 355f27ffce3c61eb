"""Name code that lies in no library, by asking the frameworks that put it there."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

from faultlens.capture.image import Image
from faultlens.capture.memory import Memory
from faultlens.model.failure import Region
from faultlens.model.record import Record
from faultlens.model.stack import Frame
from faultlens.plugins import Source, exported, results_of

_CHUNK = 4 << 20
_MOST_SEARCHED = 1 << 30


class Namer(Record, frozen=True):
    """An entry of `NAMERS` in a framework's `jit.py`."""

    name: Callable[[Image, Region, Sequence[Frame]], Iterable[Frame]]
    """Given the nameless frames in one executable region, it yields those that it can name, filled in."""


def named_by_frameworks(image: Image, frames: Iterable[Frame]) -> Iterator[Frame]:
    by_region: dict[Region, list[Frame]] = {}
    for frame in frames:
        region = image.memory.region(frame.address or 0)
        if region and "x" in region.permissions and not frame.function:
            by_region.setdefault(region, []).append(frame)
    for region, inside in by_region.items():
        for source, namer in _namers():
            yield from results_of(source, partial(namer.name, image, region, inside), Frame)


@cache
def _namers() -> list[tuple[Source, Namer]]:
    return exported("jit", "NAMERS", Namer)


def is_heap(region: Region) -> bool:
    return region.permissions.startswith("rw") and region.path in (None, "[heap]")


def occurrences(memory: Memory, regions: Iterable[Region], *needles: bytes) -> Iterator[int]:
    """The addresses of the needles. Small regions come first, so that tensors do not use up the limit."""
    overlap, left = max(map(len, needles)) - 1, _MOST_SEARCHED
    for region in sorted(regions, key=lambda region: region.end - region.start):
        for start in range(region.start, region.end, _CHUNK):
            data = memory.read(start, min(_CHUNK + overlap, region.end - start))
            for needle in needles:
                place = -1
                while 0 <= (place := data.find(needle, place + 1)) < _CHUNK:
                    yield start + place
            if (left := left - len(data)) <= 0:
                return
