"""Get the text of a log, however it was saved: compressed, in UTF-16, or as a notebook's output."""

import io
import re
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

import msgspec

from faultlens.compression import CHUNK, decompressed
from faultlens.errors import FaultlensError
from faultlens.logs.formats import markers
from faultlens.logs.prefilter import around_markers
from faultlens.model.record import Record
from faultlens.text import decode, decode_chunks

READ_WHOLE = 512 << 10
LARGEST_JSON = 64 << 20

_JSON_KEYS = ('"cells"', '"nbformat', '"metadata"', '"app_name"')  # of a notebook or an .ips file
_BINARY_CONTROLS = r"[\x01-\x06\x0e-\x1a\x1c-\x1f]"
_NOT_LOGS = (
    (b"PK\x03\x04", "a zip archive", "Unpack it, and give the folder."),
    (b"\x7fELF", "a core file or a program", None),
    (b"\x89PNG", "an image", "Paste the text instead."),
    (b"\xff\xd8\xff", "an image", "Paste the text instead."),
    (b"%PDF-", "a PDF", "Paste the text instead."),
    (b"MDMP", "a Windows minidump", "Give the stack that a debugger prints from it."),
)


class NotALogError(FaultlensError):
    """The file is readable, but holds no text."""


class LogText(Record, frozen=True):
    text: str
    complete: bool = True
    """False when the log mentions failures so often that some mentions were not read."""


def read_file(file: io.BufferedReader, name: str) -> LogText:
    """Reads `file` once from start to end, so it may be a pipe."""
    return _read_plain(iter(partial(decompressed(file, name).read, CHUNK), b""), name)


def _read_plain(chunks: Iterator[bytes], name: str) -> LogText:
    start = next(chunks, b"")
    _refuse_other_files(start, name)
    pieces = map(_searchable, decode_chunks(chain([start], chunks)))
    head = next(pieces, b"")
    opening = decode(head[:400]).lstrip()
    if opening.startswith("{") and any(key in opening for key in _JSON_KEYS):
        head = _whole(head, pieces, name)
        if (outputs := _notebook_outputs(decode(head))) is not None:
            head = outputs.encode(errors="replace")
        elif '"app_name"' in opening:
            return LogText(decode(head))
    while len(head) <= READ_WHOLE:
        if (piece := next(pieces, None)) is None:
            return LogText(decode(head))
        head += piece
    data, complete = around_markers(chain([head], pieces), markers())
    return LogText(decode(data), complete)


def _searchable(text: str) -> bytes:
    """UTF-8 without the NULs that a crash can leave. Testing for one is much faster than replacing none."""
    return (text.replace("\0", "") if "\0" in text else text).encode()


def _refuse_other_files(head: bytes, name: str) -> None:
    for magic, what, hint in _NOT_LOGS:
        if head.startswith(magic):
            raise NotALogError(f"{name} is {what}, not a log", hint)
    if head[257:262] == b"ustar":
        raise NotALogError(f"{name} is a tar archive, not a log", "Unpack it, and give the folder.")
    # Unlike other text, a log may hold NUL, so that alone is no reason to refuse it.
    sample = decode(head[: 64 << 10]).replace("\0", "")
    if len(re.findall(_BINARY_CONTROLS, sample)) > max(16, len(sample) // 20):
        raise NotALogError(f"{name} holds binary data, not a log")


def _whole(head: bytes, chunks: Iterator[bytes], name: str) -> bytes:
    data = bytearray(head)
    for chunk in chunks:
        data += chunk
        if len(data) > LARGEST_JSON:
            raise FaultlensError(
                f"{name} is a JSON document larger than {LARGEST_JSON >> 20} MB",
                "Save the output of the failed cell as text, and give that.",
            )
    return bytes(data)


class _Output(msgspec.Struct):
    text: str | list[str] = ""
    traceback: list[str] = []
    data: dict[str, Any] = {}


class _Cell(msgspec.Struct):
    outputs: list[_Output] = []


class _Notebook(msgspec.Struct):
    cells: list[_Cell]


def _notebook_outputs(text: str) -> str | None:
    """What the cells printed and raised. Their source is left out: it may only mention a failure."""
    try:
        notebook = msgspec.json.decode(text, type=_Notebook)
    except (ValueError, RecursionError):
        return None
    printed = []
    for output in (output for cell in notebook.cells for output in cell.outputs):
        shown = output.text or output.data.get("text/plain", "")
        printed += ["".join(map(str, shown)) if isinstance(shown, list) else str(shown), *output.traceback]
    return "\n".join(printed)
