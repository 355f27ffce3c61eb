"""Read a file as it was before compression, once from start to end, so that it may be a pipe."""

import io
import sys
from collections.abc import Iterator
from importlib import import_module
from typing import TYPE_CHECKING

from faultlens.errors import FaultlensError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHUNK = 1 << 20
_MODULES = (
    (b"\x1f\x8b", "gzip"),
    (b"BZh91AY", "bz2"),
    (b"\xfd7zXZ\0", "lzma"),
    (b"\x28\xb5\x2f\xfd", "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"),
    (b"\x04\x22\x4d\x18", "lz4.frame"),
)


def decompressed(file: io.BufferedReader, name: str) -> io.BufferedReader:
    """`file` itself if it is not compressed. One that was cut off is read as far as it goes."""
    start = file.peek(8)
    module = next((module for magic, module in _MODULES if start.startswith(magic)), None)
    return joined(_chunks(import_module(module).open(file), name)) if module else file


def _chunks(file: io.BufferedIOBase, name: str) -> Iterator[bytes]:
    chunk = bytearray()
    try:
        while piece := file.read1(CHUNK):
            chunk += piece
            if len(chunk) >= CHUNK:
                yield bytes(chunk)
                chunk.clear()
    except EOFError:
        pass
    except FaultlensError:
        raise
    except Exception as error:  # each library has its own, and lz4's is RuntimeError
        raise FaultlensError(f"{name} is a damaged compressed file: {error}") from error
    yield bytes(chunk)


def joined(chunks: Iterator[bytes]) -> io.BufferedReader:
    """Its `peek` sees no further than the chunk at hand."""
    return io.BufferedReader(_Joined(chunks), CHUNK)


class _Joined(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._left = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        left, target = self._left or memoryview(next(self._chunks, b"")), memoryview(buffer)
        size = min(len(left), len(target))
        target[:size], self._left = left[:size], left[size:]
        return size
