"""Where the files of a core's process may lie now. Whatever is offered here is compared before use."""

import glob
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import takewhile

from faultlens.binary.elf import ET_CORE, Elf
from faultlens.errors import FaultlensError
from faultlens.packages.installed import site_of

MOST_FILES = 1_000_000
_BY_BUILD_ID = ("/usr/lib/.build-id", "/usr/lib/debug/.build-id")
_NOT_SEARCHED = {"proc", "sys", "dev"}
IN_WHEEL = ".whl/"


class Places:
    """A sysroot is searched in full. Of `beside`, the core's folder, only the top is."""

    def __init__(self, sysroots: Sequence[str] = (), beside: str | None = None) -> None:
        self.sysroots = [os.path.abspath(root).rstrip("/") for root in sysroots]
        self._beside = beside
        self.exhausted = False
        """A sysroot has more files than are searched."""

    def in_sysroots(self, path: str) -> Iterator[str]:
        """Those at the same path, then those of the same name, the most alike in their folders first."""
        yield from (root + path for root in self.sysroots)
        namesakes = self._by_name.get(os.path.basename(path), [])
        yield from sorted(namesakes, key=lambda each: -_shared_ending(each, path))

    def with_name(self, path: str) -> Iterator[str]:
        """The cheap guesses come before any search."""
        yield from (root + path for root in self.sysroots)
        yield path
        yield from self.in_sysroots(path)
        if site := site_of(path):
            yield from (other + path.removeprefix(site) for other in self._sites)
        if self._beside is not None:
            yield os.path.join(self._beside, os.path.basename(path))

    def with_build_id(self, build_id: str) -> Iterator[str]:
        for root in (*self.sysroots, ""):
            yield from (f"{root}{folder}/{build_id[:2]}/{build_id[2:]}" for folder in _BY_BUILD_ID)
        yield os.path.expanduser(f"~/.cache/debuginfod_client/{build_id}/executable")
        yield from self._by_build_id.get(build_id, ())

    def opened(self, paths: Iterable[str]) -> Iterator[Elf]:
        for path in paths:
            with suppress(FaultlensError):
                if os.path.isfile(path):  # opening a device can have effects
                    yield Elf(path)
                elif IN_WHEEL in path:
                    yield _from_wheel(path)

    @cached_property
    def _sites(self) -> list[str]:
        """Those of the Python environments at hand, which may have the same wheel."""
        python = shutil.which("python") or shutil.which("python3") or sys.executable
        prefixes = [
            os.environ.get("VIRTUAL_ENV"),
            os.environ.get("CONDA_PREFIX"),
            ".venv",
            "venv",
            sys.prefix,
        ]
        prefixes.append(os.path.dirname(os.path.dirname(python)))
        patterns = (
            f"{glob.escape(os.path.abspath(each))}/lib/python3*/*-packages" for each in prefixes if each
        )
        return list(dict.fromkeys(site for pattern in patterns for site in glob.glob(pattern)))

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for count, path in enumerate(path for root in self.sysroots for path in _files_under(root)):
            if count == MOST_FILES:
                self.exhausted = True
                break
            for each in _members(path) if path.endswith(".whl") and os.path.isfile(path) else (path,):
                found.setdefault(os.path.basename(each), []).append(each)
        return found

    @cached_property
    def _by_build_id(self) -> dict[str, list[str]]:
        """For files that were renamed."""
        paths = [path for namesakes in self._by_name.values() for path in namesakes if IN_WHEEL not in path]
        if self._beside is not None:
            paths += glob.glob(os.path.join(glob.escape(self._beside), "*"))
        likely = (p for p in paths if ".so" in (name := os.path.basename(p)) or "." not in name or _runs(p))
        found: dict[str, list[str]] = {}
        for elf in self.opened(likely):
            if elf.type != ET_CORE and elf.build_id:
                found.setdefault(elf.build_id, []).append(elf.path)
        return found


def _shared_ending(first: str, second: str) -> int:
    pairs = zip(first.split("/")[::-1], second.split("/")[::-1], strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _runs(path: str) -> bool:
    return os.access(path, os.X_OK)


def _files_under(root: str) -> Iterator[str]:
    for parent, folders, names in os.walk(root or "/"):
        folders[:] = sorted(set(folders) - _NOT_SEARCHED if parent == (root or "/") else folders)
        yield from (os.path.join(parent, name) for name in names)


def _members(wheel: str) -> list[str]:
    import zipfile

    try:
        with zipfile.ZipFile(wheel) as archive:
            return [f"{wheel}/{name}" for name in archive.namelist()]
    except (OSError, zipfile.BadZipFile):
        return []


def _from_wheel(path: str) -> Elf:
    import zipfile
    import zlib

    from faultlens.capture.cores.unpacking import spooled

    wheel, _, member = path.partition(IN_WHEEL)
    try:
        with zipfile.ZipFile(f"{wheel}.whl") as archive, archive.open(member) as file:
            return spooled(file, path)
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise FaultlensError(f"cannot read {path}: {error}") from error
