"""The folder in which private_core.c has a crashing process dump core, away from the user's files."""

import os
import shutil
import tempfile
from pathlib import Path

LIBRARY = Path(__file__).with_name("libfaultlens-core.so")
_LARGE_FILES = "/var/tmp"  # /tmp is often memory


def folder_for_cores() -> str:
    folder = os.environ.get("TMPDIR") or _LARGE_FILES
    return os.path.abspath(folder) if os.access(folder, os.W_OK) else tempfile.gettempdir()


class PrivateFolder:
    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="faultlens-cores-", dir=folder_for_cores())

    def variables(self, largest: int) -> dict[str, str]:
        # The loader splits the list at spaces and colons, which the place of an install may hold.
        (link := Path(self.path, LIBRARY.name)).symlink_to(LIBRARY)
        library = link if {" ", ":"} & set(str(LIBRARY)) else LIBRARY
        return {
            "FAULTLENS_CORES": f"{largest}:{self.path}",
            "LD_PRELOAD": _after("LD_PRELOAD", str(library)),
            # Or else a program that was built with ASan refuses to start.
            "ASAN_OPTIONS": _after("ASAN_OPTIONS", "verify_asan_link_order=0"),
        }

    def cores(self) -> list[str]:
        return [str(path) for path in Path(self.path).glob("*/*")]

    def remove(self) -> None:
        """A process that outlives the run then has nowhere to go, and dumps nothing."""
        shutil.rmtree(self.path, ignore_errors=True)


def _after(name: str, addition: str) -> str:
    return ":".join(filter(None, (os.environ.get(name), addition)))
