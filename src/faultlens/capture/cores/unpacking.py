"""Get at a core that cannot be read in place: one that is compressed, in a pipe or in Apport's report."""

import binascii
import io
import os
import shutil
import tempfile
from collections.abc import Iterator
from itertools import chain
from typing import IO

from faultlens.binary.elf import Elf
from faultlens.capture.cores.private_folder import folder_for_cores
from faultlens.compression import CHUNK, decompressed, joined
from faultlens.errors import FaultlensError

_LEFT_FREE = 1 << 30
_HOLE = bytes(1 << 16)
_LONGEST_REPORT = 64 << 20


def spooled(stream: IO[bytes], name: str) -> Elf:
    """A copy in a sparse file that has no name, so that it goes with this process however that ends."""
    folder = folder_for_cores()
    hint = "Set TMPDIR to a folder with more room."
    try:
        with tempfile.TemporaryFile(dir=folder) as copy:
            free = shutil.disk_usage(folder).free
            room = free - min(_LEFT_FREE, free // 10)
            while piece := stream.read(len(_HOLE)):
                if piece == _HOLE:
                    copy.seek(len(piece), os.SEEK_CUR)
                elif (room := room - copy.write(piece)) < 0:
                    raise FaultlensError(f"unpacking {name} would fill {folder}", hint)
            copy.truncate()
            copy.flush()
            return Elf(name, descriptor=os.dup(copy.fileno()))
    except OSError as error:
        raise FaultlensError(f"cannot unpack {name} in {folder}: {error.strerror}", hint) from error


def from_apport(report: io.BufferedReader, name: str) -> io.BufferedReader:
    """The report's core, or its text where it has none."""
    text = bytearray()
    while line := report.readline(CHUNK):
        if line.rstrip() == b"CoreDump: base64":
            return decompressed(joined(_decoded(report, name)), name)
        if len(text) < _LONGEST_REPORT:
            text += line
    return joined(iter([bytes(text)]))


def _decoded(report: io.BufferedReader, name: str) -> Iterator[bytes]:
    """Each line of a value starts with a space, and is encoded on its own. One may be very long."""
    while report.read(1) == b" ":
        pieces = iter(lambda: report.readline(CHUNK), b"")
        for piece in chain(pieces, [b"\n"]):
            letters = piece.rstrip()
            try:
                yield binascii.a2b_base64(letters[: len(letters) - len(letters) % 4], strict_mode=True)
            except binascii.Error as error:
                raise FaultlensError(f"the core in {name} is damaged: {error}") from error
            if piece.endswith(b"\n"):
                break
