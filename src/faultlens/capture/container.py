"""Read what a report needs of a container's files now: they go with its last process."""

import os
import re
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from faultlens.capture import procfs
from faultlens.capture.file_view import FileView
from faultlens.capture.memory import DELETED, Memory
from faultlens.capture.tree import python_as_invoked
from faultlens.model.failure import Container
from faultlens.model.stack import Frame
from faultlens.packages.installed import installed_in, site_of
from faultlens.text import decode

_LARGEST_SOURCE = 8 << 20
_LONGEST_LINE = 200
_MOST_FILES, _MOST_WORDS = 50, 100
_NOT_THE_USERS = re.compile(r"^<|-packages/|/lib(?:64)?/python[\d.]+t?/|^/usr/(?!src/app)|^/rustc/")


def as_seen_inside(memory: Memory, files: FileView) -> tuple[Memory, frozenset[str]]:
    """The map with the process's own names, and those names that lead to another file than was mapped.

    A runtime's helper, for one, was loaded from the host before it entered the container.
    """
    regions = [replace(region, path=region.path and files.inside(region.path)) for region in memory.regions]
    code = {region.path for region in regions if "x" in region.permissions}
    others = set()
    for region in regions:
        path = region.path or ""
        is_file = path.startswith("/") and not path.startswith("/dev/") and not path.endswith(DELETED)
        if is_file and path in code and region.file_offset == 0 and "w" not in region.permissions:
            # The first page has the headers and the build id.
            mapped, stored = memory.read(region.start, memory.page_size), _read(files, path, memory.page_size)
            if mapped and not (stored and mapped.startswith(stored)):
                others.add(path)
    return Memory(regions, memory.read, memory.page_size), frozenset(others)


def container_of(
    tid: int, files: FileView, libraries: Sequence[str], version: str | None
) -> Container | None:
    """None if its directory, libraries and arguments are files of ours, as when only /tmp is private."""
    if not files.root:
        return None
    words = procfs.command(tid)[1:_MOST_WORDS]
    if not any(map(files.differs_at, (".", *libraries, *words))):
        return None
    sites = [site for path in libraries if (site := site_of(path))]
    if (python := python_as_invoked(tid, files)) and version:
        folder = f"{os.path.dirname(os.path.dirname(python))}/lib/python{'.'.join(version.split('.')[:2])}"
        sites += [f"{folder}/site-packages", f"{folder}t/site-packages"]
    packages: dict[str, str] = {}
    for site in dict.fromkeys(sites):
        packages = installed_in(site, files.locate) | packages
    system = re.search(r'(?m)^PRETTY_NAME="?([^"\n]+)', decode(_read(files, "/etc/os-release", 4096)))
    return Container(system[1] if system else None, dict(sorted(packages.items())))


def source_texts(files: FileView, paths: Iterable[str | None]) -> dict[str, list[str]]:
    """The lines of those source files that are not the same for us."""
    named = (path for path in dict.fromkeys(paths) if path and not _NOT_THE_USERS.search(path))
    return {
        path: decode(_read(files, path, _LARGEST_SOURCE)).split("\n") if number < _MOST_FILES else []
        for number, path in enumerate(filter(files.differs_at, named))
    }


def quoted(frame: Frame, texts: dict[str, list[str]]) -> Frame:
    """A line that cannot be read is empty, which keeps diagnosis from quoting our file of that name."""
    if not frame.line or (lines := texts.get(frame.file or "")) is None:
        return frame
    return replace(frame, source="".join(lines[frame.line - 1 : frame.line]).strip()[:_LONGEST_LINE])


def _read(files: FileView, path: str, size: int) -> bytes:
    located = files.locate(path)
    return procfs.read(located, size) if os.path.isfile(located) else b""
