"""Tell two bugs in one function apart, by the line, the check and the kind of access.

Lines and offsets move between releases, so they count only where both failures come from one build or one
version of the source. What only one of the two shows never counts.
"""

import re
import zlib
from collections.abc import Sequence
from itertools import takewhile

from faultlens.diagnose.blame import own_frames
from faultlens.diagnose.machinery import is_machinery, plain_name
from faultlens.diagnose.messages import message_site
from faultlens.diagnose.names import bare_name, file_name
from faultlens.model.failure import Failure
from faultlens.model.record import Record
from faultlens.model.stack import Frame

HEADERS = (".h", ".hpp", ".inc", ".cuh")
_NULL_PAGE = 1 << 16
_CALLERS = 4
_REPORTED = ("abort", "check-failure", "uncaught-exception")
_SEEN_BY_CHECKER = ("use-after-free", "buffer-overflow")
# One such bug is caught at another line in each run.
_LINE_VARIES = ("stack-overflow", "data-race", "out-of-memory", "device-error")
_BAD_FREE = r"double[ -]free|invalid pointer|being freed|bad-free"
_ASSERTED = (
    r"[Aa]ssertion [`'\"](.+?)['`\"] failed|Assertion failed: \(?(.+?)\)?, (?:function|file) "
    r"|ASSERT\((.+)\) failed"
)
_OPERATOR = r"[-+*/%<>=!&|^?:]+"
_FAILS_FOR_CALLER = (
    r"(?i)(?:\w+_)?(?:die|fail|fatal|panic|abort|assert|check|require|ensure|expect|error)"
    r"(?:_?(?:if|unless|with|that|true|failed|error))?"
)
_LACKING = {"BUS_ADRERR": "page", "SEGV_MAPERR": "mapping", "SEGV_ACCERR": "mapping"}
_ONLY_WRITES = r"(?:rep )?(?:v?mov|stos|push|call|set|fst|v?p?extr)"


class FailureMode(Record, frozen=True, omit_defaults=True):
    """How the code failed. An empty field is unknown."""

    ending: str = ""
    """The kind, where the stack or a checker confirms it."""
    access: str = ""
    address: str = ""
    """`null` or `other`."""
    lacking: str = ""
    """`page` for a mapped file that is too short, and `mapping` for a bad pointer."""
    silent: bool = False
    """Its output was read, and it said nothing as it aborted."""
    wanders: bool = False
    """The next run may be caught at another line."""


class Point(Record, frozen=True, omit_defaults=True):
    """A frame, as exactly as it is known."""

    name: str = ""
    file: str = ""
    line: int | None = None
    text: int = 0
    """A checksum of the line's source."""
    build: str | None = None
    start: int | None = None
    offset: int | None = None
    has_copies: bool = False
    """One build may hold this function several times, as it does a template."""
    reports_only: bool = False
    """By its name, it fails on behalf of its caller."""


class Spot(Record, frozen=True, omit_defaults=True):
    points: tuple[Point, ...] = ()
    """The innermost frame of the program, and its callers."""
    manner: FailureMode = FailureMode()
    is_reported: bool = False
    has_message: bool = False
    condition: str = ""
    """The failed expression, with its numbers: they are part of the source."""
    site: tuple[str, int] | None = None
    """Where the message says that it comes from."""
    asserter: str = ""
    """The function that an assertion names as its own."""


def spot_of(failure: Failure, frames: Sequence[Frame]) -> Spot:
    """`frames` are the program's own, innermost first."""
    same_language = takewhile(lambda frame: frame.language == frames[0].language, frames[: 1 + _CALLERS])
    is_reported = failure.kind in _REPORTED
    site = message_site(failure.message) if is_reported else None
    return Spot(
        tuple(map(_point, same_language)),
        manner_of(failure),
        is_reported,
        is_reported and bool(failure.message or failure.exception),
        _condition(failure.message or "") if is_reported else "",
        site and (plain_letters(site[0]), site[1]),
        _asserter(failure.message or "") if site else "",
    )


def manner_of(failure: Failure) -> FailureMode:
    fault, is_reported = failure.fault, failure.kind in _REPORTED
    access, address = "", ""
    if fault and not is_reported and failure.kind != "arithmetic":
        # `x += 1` is one instruction that writes in this build, and begins with a read in the next.
        also_reads = fault.access == "write" and not re.match(_ONLY_WRITES, fault.instruction or "mov")
        access = "" if also_reads else fault.access or ""
        address = "" if fault.address is None else "null" if fault.address < _NULL_PAGE else "other"
    return FailureMode(
        ending=_ending(failure) if is_reported else failure.kind if failure.kind in _SEEN_BY_CHECKER else "",
        access=access,
        address=address,
        lacking=_LACKING.get(fault.code or "", "") if fault else "",
        silent=failure.kind == "abort" and not failure.message and "ptrace" in failure.sources,
        wanders=_line_varies(failure),
    )


def _line_varies(failure: Failure) -> bool:
    if failure.kind == "hang":
        is_alone = sum(not thread.idle for thread in failure.threads) == 1
        return not (is_alone and failure.progress in ("deadlock", "stall"))
    if failure.kind == "heap-corruption":
        return not re.search(_BAD_FREE, failure.message or "")
    return failure.kind in _LINE_VARIES


def source_checksum(frame: Frame) -> int:
    """Of the line without its spaces and comment. 0 when the source is unknown."""
    code = re.sub(r"\s+#.*" if frame.language == "python" else r"//.*|/\*.*?\*/", "", frame.source or "")
    return zlib.crc32("".join(code.split()).encode(errors="replace"))


def _ending(failure: Failure) -> str:
    """`abort` when the program called that itself, else the kind of what lies between."""
    above = [plain_name(frame.function or "") for frame in takewhile(is_machinery, own_frames(failure))]
    if "abort" not in above or len(above) == len(own_frames(failure)):
        return ""
    return "abort" if above[-1] == "abort" else "" if failure.kind == "abort" else failure.kind


def _point(frame: Frame) -> Point:
    name = bare_name(frame.function or "")
    return Point(
        plain_letters(name.rpartition("::")[2]),
        plain_letters(file_name(frame.file)),
        frame.line,
        source_checksum(frame),
        frame.build_id,
        frame.function_offset,
        frame.offset,
        has_copies=frame.inlined or bool(re.search(r"::|[<.\[]|^$", frame.function or "")),
        reports_only=bool(re.fullmatch(_FAILS_FOR_CALLER, name.rpartition("::")[2])),
    )


def plain_letters(text: str) -> str:
    """Without the characters that Markdown eats."""
    return re.sub(r"[*_`#]", "", text)


def _asserter(message: str) -> str:
    """Only a plain name: compilers print a C++ function's in different ways."""
    found = re.search(
        r":\d+: (?:[\w *&]+ )?(?:\w+::)*(\w+)(?:\([^<>]*\)(?: const)?)?: Assertion ", message[:1500]
    )
    return plain_letters(found[1]) if found else ""


def _condition(message: str) -> str:
    """Without strings and namespaces, which a release may reword."""
    line = message.strip().partition("\n")[0][:1500]
    if asserted := re.search(_ASSERTED, line):
        expression = asserted[asserted.lastindex or 0]
    else:
        expression = _leading_expression(line.partition("Check failed: ")[2])
    # A known failure keeps only the last part of a word that looks like a path.
    words = map(file_name, re.sub(r'(?:&& *)?".*"', "", expression).split())
    return plain_letters(re.sub(r"<\w[^<>]*>|\w+::|[()]", "", "".join(words)))


def _leading_expression(text: str) -> str:
    """A CHECK's values and explanation follow its expression with no mark between them."""
    kept: list[str] = []
    depth = 0
    for word in text.split():
        if kept and not (depth or re.fullmatch(_OPERATOR, word) or re.fullmatch(_OPERATOR, kept[-1])):
            break
        if word == ":" and not depth:
            break
        kept.append(word)
        depth += word.count("(") - word.count(")")
    return "" if depth else " ".join(kept).rstrip(":.,")


def are_same_point(a: Spot, b: Spot) -> bool:
    """The same instruction of one build, which settles that they are in one function."""
    return bool(a.points and b.points) and _same_instruction(a.points[0], b.points[0])


def spots_differ(a: Spot, b: Spot, *, same_command: bool) -> bool:
    """Whether the evidence shows two bugs. With `same_command`, the source may have been edited freely."""
    if a.condition and b.condition and a.condition != b.condition:
        return True
    if not same_command and {a.manner.lacking, b.manner.lacking} == {"page", "mapping"}:
        return True
    here, there = (spot.points[0] if spot.points else Point() for spot in (a, b))
    same_line = here.name == there.name and _same_line(here, there)
    if not (same_line or _same_instruction(here, there)) and _manners_differ(a, b, same_command):
        return True
    if here.name != there.name or a.manner.wanders or b.manner.wanders:
        return False
    if a.is_reported and _callers_differ(a, b, same_command):
        return True
    if _same_instruction(here, there):
        return False
    # An overrun is stopped at whichever access first leaves the mapping.
    is_exact = a.is_reported or {a.manner.address, b.manner.address} not in ({"other"}, {"other", ""})
    if _one_build(here, there):
        # A search's flags may take the same bad pointer down another path of one function.
        is_sure = a.is_reported or (is_exact and bool(here.line))
        return (is_sure or not same_command) and _differ_in_one_build(a, b, is_exact)
    if same_command:
        return False
    if here.text and there.text and not (a.has_message and b.has_message):
        return here.text != there.text
    return bool(here.line and there.line) and here.line != there.line and _one_source(a, b)


def _manners_differ(a: Spot, b: Spot, same_command: bool) -> bool:
    first, second = a.manner, b.manner
    endings_differ = bool(first.ending and second.ending) and first.ending != second.ending
    if a.is_reported:
        if a.has_message and b.has_message:
            return False
        return endings_differ or (first.silent and b.has_message) or (second.silent and a.has_message)
    if first.wanders or second.wanders:
        return False
    accesses_differ = bool(first.access and second.access) and first.access != second.access
    if same_command:
        return accesses_differ and "null" in (first.address, second.address)
    return accesses_differ or endings_differ


def _differ_in_one_build(a: Spot, b: Spot, is_exact: bool) -> bool:
    here, there = a.points[0], b.points[0]
    if here.line and there.line:
        if (here.file, here.line) != (there.file, there.line):
            return True
        # Within a line, a load and a store are two mistakes, unless a copy has overrun both its ends.
        return is_exact and len({a.manner.access, b.manner.access} - {""}) > 1
    if a.site and b.site:
        return a.site != b.site
    if here.start is None or there.start is None:
        return False
    return is_exact if here.start == there.start else not (here.has_copies or there.has_copies)


def _callers_differ(a: Spot, b: Spot, same_command: bool) -> bool:
    """A function such as `die`, or a check in a header, fails for the line that called it."""
    if min(len(a.points), len(b.points)) < 2:
        return False
    inner, here, there = a.points[0], a.points[1], b.points[1]
    if here.name != there.name or not (inner.file.endswith(HEADERS) or inner.reports_only):
        return False
    if not _one_build(here, there):
        return not same_command and bool(here.text and there.text) and here.text != there.text
    return here.line != there.line if here.line and there.line else here.offset != there.offset


def _one_source(a: Spot, b: Spot) -> bool:
    """A caller further down the same file has not moved, so nothing above it has."""

    def below(spot: Spot) -> set[Point]:
        top = spot.points[0]
        callers = (each for each in spot.points[1:] if each.file == top.file)
        return {
            Point(each.name, each.file, each.line) for each in callers if (each.line or 0) > (top.line or 0)
        }

    return bool(below(a) & below(b))


def _one_build(a: Point, b: Point) -> bool:
    return bool(a.build) and a.build == b.build


def _same_instruction(a: Point, b: Point) -> bool:
    return _one_build(a, b) and a.offset is not None and a.offset == b.offset


def _same_line(a: Point, b: Point) -> bool:
    if a.text and b.text:
        return a.text == b.text
    return bool(a.line) and (a.file, a.line) == (b.file, b.line)
