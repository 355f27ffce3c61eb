"""Keep installs from filling a disk: one release of a GPU framework takes gigabytes."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from faultlens.errors import FaultlensError
from faultlens.model.quantities import binary_size

_LEFT_FREE = 5 << 30


class DiskReserve:
    """Of each folder's disk, 5 GiB stay free, or half of what is free now if that is less."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._least = {folder: min(_LEFT_FREE, _free(folder) // 2) for folder in folders}

    def check(self) -> None:
        for folder, least in self._least.items():
            if (free := _free(folder)) < least:
                raise FaultlensError(
                    f"installing stopped before it filled the disk of {folder}: {binary_size(free)} are left",
                    "`uv cache prune` removes the unfinished downloads. Free more, or set UV_CACHE_DIR and"
                    " TMPDIR to a larger disk; the same command then goes on.",
                )


def _free(folder: Path) -> int:
    return shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free
