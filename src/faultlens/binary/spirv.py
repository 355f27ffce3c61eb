"""What a SPIR-V module says of itself: its compute entry points and its source file."""

from faultlens.model.record import Record

MAGIC = b"\x03\x02\x23\x07"
_HEADER_WORDS = 5
_SOURCE, _STRING, _ENTRY_POINT, _FUNCTION = 3, 7, 15, 54
_COMPUTE = 5


class SpirvModule(Record, frozen=True):
    code: bytes
    entry_points: tuple[str, ...]
    source: str | None
    """As the compiler was given it. Only a build with debugging information records it."""


def read_module(code: bytes) -> SpirvModule | None:
    """None unless it is well formed as far as its first function."""
    if not code.startswith(MAGIC) or len(code) % 4:
        return None
    words, place = memoryview(code).cast("I"), _HEADER_WORDS
    entry_points: list[str] = []
    strings: dict[int, str] = {}
    sources: list[int] = []
    while place < len(words):
        length, operation = divmod(words[place], 1 << 16)
        if not 0 < length <= len(words) - place:
            return None
        operands = words[place + 1 : place + length]
        if operation == _FUNCTION:
            return SpirvModule(code, tuple(entry_points), strings.get(sources[0]) if sources else None)
        if operation == _ENTRY_POINT and len(operands) > 2 and operands[0] == _COMPUTE:
            entry_points.append(_text(operands[2:]))
        elif operation == _STRING and len(operands) > 1:
            strings[operands[0]] = _text(operands[1:])
        elif operation == _SOURCE and len(operands) > 2:
            sources.append(operands[2])
        place += length
    return None


def _text(words: memoryview) -> str:
    return words.tobytes().partition(b"\0")[0].decode(errors="replace")
