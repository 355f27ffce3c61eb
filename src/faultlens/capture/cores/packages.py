"""Which wheel each library of a core came from. What is installed here says nothing of another machine."""

import os
import re
from functools import cached_property

from faultlens.capture.cores.libraries import Libraries
from faultlens.capture.cores.places import IN_WHEEL
from faultlens.capture.memory import DELETED, Memory
from faultlens.model.failure import Library
from faultlens.packages.installed import installed_on, normalised, owner_of, site_of

_ENDING = b".dist-info\0"
_NAME_AND_VERSION = re.compile(rb"\0([A-Za-z0-9][\w.]*)-(\d[\w.+!]*)$")
_PER_REGION, _IN_ALL = 16 << 20, 256 << 20


class Owners:
    def __init__(self, memory: Memory, libraries: Libraries) -> None:
        self._memory = memory
        self._files = {path.removesuffix(DELETED): elf.path for path, elf in libraries.found.items()}

    def of(self, path: str) -> Library:
        if (site := site_of(path)) is None:
            return Library(path)
        relative, file = path.removeprefix(site), self._files.get(path, "")
        package, version = _owner_of_copy(file, relative)
        if package and file.endswith(path):
            return Library(path, package, version)
        # Two releases may have one library alike, so the process's own word goes first.
        package = package or self._named_like(relative)
        listed = self._listed.get(package or "", set())
        return Library(path, package, min(listed) if len(listed) == 1 else version)

    def _named_like(self, relative: str) -> str | None:
        """`numpy.libs/…` is numpy's, and `nvidia/cudnn/…` is nvidia-cudnn-cu12's."""
        folders = [normalised(each.removesuffix(".libs")) for each in relative.split("/")[1:-1]]
        for depth in range(min(len(folders), 2), 0, -1):
            if (stem := "-".join(folders[:depth])) in self._listed:
                return stem
            if len(longer := [name for name in self._listed if name.startswith(f"{stem}-")]) == 1:
                return longer[0] if _is_variant(longer[0].removeprefix(f"{stem}-")) else None
        return None

    @cached_property
    def _listed(self) -> dict[str, set[str]]:
        """Versions by name. Python keeps a listing of each folder that it imports from.

        That is made early, and so lies at the top of the highest anonymous mappings.
        """
        found: dict[str, set[str]] = {}
        left = _IN_ALL
        for region in reversed(self._memory.regions):
            if region.path or "w" not in region.permissions or left <= 0:
                continue
            size = min(region.end - region.start, _PER_REGION)
            data, end = self._memory.read(region.end - size, size), 0
            left -= size
            while (end := data.find(_ENDING, end + 1)) > 0:
                if entry := _NAME_AND_VERSION.search(data, max(0, end - 200), end):
                    found.setdefault(normalised(entry[1].decode()), set()).add(entry[2].decode())
        return found


def _is_variant(ending: str) -> bool:
    return bool(re.fullmatch(r"gpu|cpu|cu\d+|rocm\d*", ending))


def _owner_of_copy(file: str, relative: str) -> tuple[str | None, str | None]:
    if IN_WHEEL in file:
        name, version, *_ = [*os.path.basename(file.partition(IN_WHEEL)[0]).split("-"), ""]
        return (normalised(name), version) if version else (None, None)
    if site_of(file):
        owner = owner_of(file)
        return owner.package, owner.version
    # `pip install --target` makes a site of any folder.
    installed = installed_on([file.removesuffix(relative)]).values() if file.endswith(relative) else ()
    return next(((each.name, each.version) for each in installed if each.owns(relative[1:])), (None, None))
