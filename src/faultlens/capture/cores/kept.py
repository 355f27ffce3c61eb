"""The cores that systemd and Apport keep."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress

from faultlens.model.record import Record

# Folder, who fills it, and how a file's name gives the program and the process.
KEEPERS = (
    (
        "/var/lib/systemd/coredump",
        "systemd",
        r"core\.(?P<program>.+)\.\d+\.\w{32}\.(?P<pid>\d+)\.\d+(\.\w+)?",
    ),
    ("/var/lib/apport/coredump", "Apport", r"core\.(?P<program>.+)\.\d+\.[\w-]{36}\.(?P<pid>\d+)\.\d+"),
    ("/var/crash", "Apport", r"(?P<program>.+)\.\d+\.crash"),
)


class KeptCore(Record, frozen=True):
    path: str
    keeper: str
    program: str
    pid: int | None
    written: float


def kept_cores() -> list[KeptCore]:
    """Those that this user may read, the newest first."""
    return sorted(_found(), key=lambda core: -core.written)


def _found() -> Iterator[KeptCore]:
    for folder, keeper, form in KEEPERS:
        for path in glob.glob(f"{glob.escape(folder)}/*"):
            if (name := re.fullmatch(form, os.path.basename(path))) and os.access(path, os.R_OK):
                pid = name.groupdict().get("pid")
                program = re.sub(r"\\x([0-9a-f]{2})", lambda code: chr(int(code[1], 16)), name["program"])
                with suppress(OSError):
                    if os.path.getsize(path):
                        yield KeptCore(
                            path, keeper, program, int(pid) if pid else None, os.path.getmtime(path)
                        )
