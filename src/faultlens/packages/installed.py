"""The distributions in an environment, their files, and which of them owns a file.

A crash report needs only names, versions and owners. Those come from folder names and `RECORD`.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING

from faultlens.model.failure import Library
from faultlens.text import decode

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_SITE = re.compile(r"(.*/(?:site|dist)-packages)/(.+)")
# A `_` in the version stands for a character that only the metadata gives.
_NAME_AND_VERSION = re.compile(r"([^-]+)-(\d[^-_]*)(?:-py\d.*)?\.(?:dist|egg)-info")

Locate = Callable[[str], str]
"""Where a path can be opened, for the packages of a container."""


class Distribution:
    """One installed package. Its files are read when first needed."""

    def __init__(self, site: str, entry: str, locate: Locate = str) -> None:
        """`entry` is the name of its `.dist-info` or `.egg-info` in the folder `site`."""
        self.site = site
        self._entry = entry
        self._locate = locate
        found = _NAME_AND_VERSION.fullmatch(entry)
        name, version = found.groups() if found else self._declared()
        self.name = normalised(name)
        self.version: str = version

    @property
    def folder(self) -> Path:
        return Path(self.site, self._entry)

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"

    def path(self, relative: str) -> str:
        return os.path.normpath(os.path.join(self.site, relative))

    def read(self, relative: str) -> str:
        """The text of a file under `site`. Empty when it cannot be read."""
        return decode(_read_bytes(self._locate(self.path(relative))))

    def owns(self, relative: str) -> bool:
        name = os.fsencode(relative)
        return (b'\n"%s",' if b"," in name else b"\n%s,") % name in self._record

    @cached_property
    def files(self) -> tuple[str, ...]:
        """Relative to `site`."""
        listed = tuple(row[0] for row in self._rows(""))
        top_level = self.read(f"{self._entry}/top_level.txt").split()
        return listed or tuple(f"{name}/__init__.py" for name in top_level)

    @cached_property
    def libraries(self) -> dict[str, int | None]:
        """Its shared objects, by path under `site`, with the size that the installer recorded."""
        rows = (row for row in self._rows(".so") if re.search(r"\.so(\.[\d.]+)?$", row[0]))
        return {row[0]: int(row[-1]) if row[-1].isdecimal() else None for row in rows}

    def library(self, patterns: str | None) -> str | None:
        """The first shared object that matches one of the space-separated `patterns`."""
        matches = (name for p in (patterns or "").split() for name in self.libraries if fnmatchcase(name, p))
        return next(map(self.path, matches), None)

    @cached_property
    def modules(self) -> frozenset[str]:
        """Its outermost importable names: `jax`, or `iree.compiler` in a namespace package."""
        packages = {file.removesuffix("/__init__.py") for file in self.files if file.endswith("/__init__.py")}
        found = set()
        for file in self.files:
            if file.endswith((".py", ".so")):
                *folders, leaf = file.split("/")
                parts = [*folders, leaf.partition(".")[0]]
                depth = next((n for n in range(1, len(parts)) if "/".join(parts[:n]) in packages), len(parts))
                if all(part.isidentifier() for part in parts[:depth]):
                    found.add(".".join(parts[:depth]))
        return frozenset(found)

    @cached_property
    def scripts(self) -> dict[str, Path]:
        paths = (Path(self.path(file)) for file in self.files if file.startswith("../"))
        return {path.name: path for path in paths if path.parent.name == "bin"}

    @property
    def from_index(self) -> bool:
        """False for what was installed from a checkout, a file or a URL."""
        by_conda = self.read(f"{self._entry}/INSTALLER").startswith("conda")
        return by_conda or not (self.folder / "direct_url.json").exists()

    @property
    def editable(self) -> bool:
        return bool(re.search(r'"editable":\s*true', self.read(f"{self._entry}/direct_url.json")))

    @cached_property
    def requires(self) -> tuple[str, ...]:
        """Its requirements as written, whatever their markers."""
        from faultlens.packages.requirements import declared

        return declared(self.folder)

    def requirements(self, python_version: str, extras: Iterable[str] = ()) -> "list[Requirement]":
        """Those that apply to that Python and those extras, with normalised names."""
        from faultlens.packages.requirements import applicable

        found = applicable(self.requires, python_version, tuple(extras))
        for requirement in found:
            requirement.name = normalised(requirement.name)
        return found

    def _declared(self) -> list[str]:
        """The name and version in the metadata. An `.egg-info` may itself be that file."""
        files = (self.read(f"{self._entry}/{name}") for name in ("METADATA", "PKG-INFO", ""))
        text = next(filter(None, files), "")
        fields = (re.search(rf"(?m)^{field}: *(\S+)", text) for field in ("Name", "Version"))
        return [found[1] if found else "" for found in fields]

    @cached_property
    def _record(self) -> bytes:
        return b"\n" + _read_bytes(self._locate(f"{self.site}/{self._entry}/RECORD"))

    def _rows(self, containing: str) -> Iterator[list[str]]:
        import csv

        lines = decode(self._record[1:]).split("\n")
        return csv.reader(line for line in lines if line and containing in line)


Installed = dict[str, Distribution]


def installed_on(search_path: Iterable[str], locate: Locate = str) -> Installed:
    """By normalised name. Of two with one name, the one that Python finds first."""
    found: Installed = {}
    for site in search_path:
        for distribution in _distributions(site, locate):
            found.setdefault(distribution.name, distribution)
    return found


def installed_in(site: str, locate: Locate = str) -> dict[str, str]:
    """Versions by normalised name, for one site-packages folder."""
    return {name: each.version for name, each in sorted(installed_on([site], locate).items())}


def installer(installed: Installed, python: str) -> str:
    """How a command that changes this environment starts. One that uv made has no pip."""
    import shlex
    import shutil

    path = shlex.quote(python)
    return f"UV_PYTHON={path} uv pip" if "pip" not in installed and shutil.which("uv") else f"{path} -m pip"


def site_of(path: str) -> str | None:
    found = _SITE.fullmatch(path)
    return found[1] if found else None


def owner_of(path: str, locate: Locate = str) -> Library:
    found = _SITE.fullmatch(path)
    if found is None:
        return Library(path)
    site, relative = found.groups()
    try:
        candidates = _likely_owners(
            site, os.stat(locate(site)).st_mtime_ns, relative.partition("/")[0], locate
        )
    except OSError:
        return Library(path)
    for distribution in candidates:
        if distribution.owns(relative):
            return Library(path, distribution.name, distribution.version)
    return Library(path)


def normalised(name: str) -> str:
    """The same as packaging's `canonicalize_name`, whose import would delay every crash report."""
    return re.sub(r"[-_.]+", "-", name).lower()


@lru_cache(maxsize=64)
def _likely_owners(site: str, modified: int, top_folder: str, locate: Locate) -> list[Distribution]:
    """The owner is nearly always named like the file's top folder, which saves reading every list."""
    prefixes = list(accumulate(normalised(top_folder)))
    return sorted(_cached(site, modified, locate), key=lambda each: -sum(map(each.name.startswith, prefixes)))


@lru_cache(maxsize=16)
def _cached(site: str, _modified: int, locate: Locate) -> list[Distribution]:
    return _distributions(site, locate)


def _distributions(site: str, locate: Locate) -> list[Distribution]:
    try:
        entries = sorted(os.listdir(locate(site)))
    except OSError:
        return []
    found = (Distribution(site, entry, locate) for entry in entries if _is_metadata(site, entry, locate))
    return [each for each in found if each.name and each.version]


def _is_metadata(site: str, entry: str, locate: Locate) -> bool:
    """An interrupted uninstall leaves an empty folder, or one that pip renamed to start with `~`."""
    if entry.endswith(".dist-info") and entry[0] != "~":
        return os.path.exists(locate(f"{site}/{entry}/METADATA"))
    return entry.endswith(".egg-info") and entry[0] != "~"


def _read_bytes(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""
