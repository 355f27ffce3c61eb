"""From a log's text to its failures."""

import re
from collections.abc import Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from faultlens.logs.cleaning import clean
from faultlens.logs.formats import markers, observations_in
from faultlens.logs.formats.macos import read_ips
from faultlens.logs.incidents import Incident, find_incidents
from faultlens.logs.last_words import last_words_of
from faultlens.logs.observation import Observation
from faultlens.logs.signals import KINDS
from faultlens.logs.stream import Stream
from faultlens.logs.threads import failed_thread_first, kind_of_stack, signal_in
from faultlens.model.failure import Consequence, Failure, Fault, Kind, Process
from faultlens.model.record import Record
from faultlens.model.stack import Frame, Thread

_ONLY_A_PLACE = r"\.\w{1,3}:\d+:$"
_ASSERTED = r'\bassertion=(?:assertion@entry=)?0x\w+ "((?:[^"\\]|\\.)+)"'
_AROUND = 40
_MOST_EXCERPT = 200
_LONGEST_QUOTE = 1000
_MOST_CONSEQUENCES = 64

T = TypeVar("T")


class ParsedLog(Record, frozen=True):
    failures: tuple[Failure, ...]
    """Undiagnosed, the root cause first."""
    lines: tuple[str, ...]
    """The whole log, cleaned."""


def read_text(text: str) -> tuple[Failure, ...]:
    """The failures that `text` tells of, undiagnosed, the root cause first. No text makes it raise."""
    return read_log(text).failures


def read_log(text: str) -> ParsedLog:
    streams = clean(text, markers())
    if not streams:
        return ParsedLog((), ())
    if text.lstrip().startswith("{") and (reports := list(read_ips(text, streams[0]))):
        observations = reports
    else:
        observations = [observation for stream in streams for observation in observations_in(stream)]
    lines = _in_order(streams)
    frame_lines = {
        p for a in observations if a.role == "stack" and a.end > a.start for p in range(a.start, a.end + 1)
    }
    failures = (_failure(incident, streams, lines, frame_lines) for incident in find_incidents(observations))
    return ParsedLog(tuple(filter(None, failures)), lines)


def _in_order(streams: Sequence[Stream]) -> tuple[str, ...]:
    placed = (pair for stream in streams for pair in zip(stream.positions, stream.lines, strict=True))
    return tuple(line for _, line in sorted(placed))


def _first(values: Iterable[T | None]) -> T | None:
    return next((value for value in values if value is not None), None)


def _failure(
    incident: Incident, streams: Sequence[Stream], lines: Sequence[str], frame_lines: set[int]
) -> Failure | None:
    primary = incident.primary
    observations = [
        primary,
        *(observation for observation in incident.observations if observation is not primary),
    ]
    threads = _threads(incident, observations)
    frames = threads[0].frames if threads else ()
    if not frames and _is_unexplained(primary, incident.signal):
        return None
    signal = incident.signal or _implied_signal(observations, frames)
    excerpt = _excerpt(incident, lines, frame_lines)
    kind, likely = _kind(primary, signal, frames, excerpt)
    message, exception = _message_and_exception(observations)
    message = message or _assertion_in(frames)
    words = last_words_of(incident, streams, deliberate=kind == "abort")
    return Failure(
        kind=kind,
        signal=signal,
        likely=likely,
        threads=threads,
        message=message,
        exception=exception,
        fault=_with_jump(_first(observation.fault for observation in observations), frames, kind),
        process=_process(incident, lines),
        related=tuple(related for observation in incident.observations for related in observation.related)[
            :8
        ],
        consequences=tuple(map(_consequence, incident.consequences[:_MOST_CONSEQUENCES])),
        sources=tuple(dict.fromkeys(observation.source for observation in incident.observations)),
        excerpt=excerpt,
        missing=_missing(primary, signal, frames),
        last_words=words,
        device=_first(observation.device for observation in observations),
    )


def _threads(incident: Incident, observations: Sequence[Observation]) -> tuple[Thread, ...]:
    stacks = [thread for observation in incident.observations for thread in observation.threads]
    site, failed_id = _first(each.site for each in observations), _first(each.thread for each in observations)
    return failed_thread_first(stacks, site, failed_id, hang=observations[0].kind in ("hang", None))


def _is_unexplained(primary: Observation, signal: str | None) -> bool:
    """There is only a stack, and nothing says what stopped the process."""
    return primary.role == "stack" and not signal and (primary.likely or not primary.kind)


def _implied_signal(observations: Sequence[Observation], frames: Sequence[Frame]) -> str | None:
    return signal_in(frames) or (
        "SIGABRT" if any(observation.aborts for observation in observations) else None
    )


def _process(incident: Incident, lines: Sequence[str]) -> Process | None:
    origin = incident.origin
    test = _pytest_test(lines[max(incident.start - 2, 0) : incident.start + 1])
    process = Process(origin.pid, rank=origin.rank, test=test, host=origin.host)
    return process if process != Process() else None


def _message_and_exception(observations: Sequence[Observation]) -> tuple[str | None, str | None]:
    message = _first(observation.message for observation in observations)
    if message and re.search(_ONLY_A_PLACE, message):
        said = (each.message for each in observations if not re.search(_ONLY_A_PLACE, each.message or ""))
        message = " ".join(filter(None, (message, _first(said))))
    return message, _first(
        observation.exception for observation in observations if _may_carry(observation, message)
    )


def _assertion_in(frames: Sequence[Frame]) -> str | None:
    """A debugger shows the failed condition as an argument, where the paste lacks the line itself."""
    found = _first(re.search(_ASSERTED, frame.arguments or "") for frame in frames[:8])
    return f"Assertion `{found[1]}' failed.".replace('\\"', '"') if found else None


def _may_carry(observation: Observation, message: str | None) -> bool:
    """An exception with other words is a later effect, and its type does not belong before this message."""
    return (
        not (observation.message and message)
        or message in observation.message
        or observation.message in message
    )


def _with_jump(fault: Fault | None, frames: Sequence[Frame], kind: Kind) -> Fault | None:
    """Tools call a jump through a null pointer a read, or say nothing. The top frame's address shows it."""
    top = frames[0] if frames else Frame()
    if kind != "segfault" or top.address is None or top.function or top.module or top.omitted:
        return fault
    is_jump = top.address == fault.address if fault and fault.address is not None else top.address == 0
    return replace(fault or Fault(), address=top.address, access="execute") if is_jump else fault


def _kind(
    primary: Observation, signal: str | None, frames: Sequence[Frame], excerpt: Sequence[str]
) -> tuple[Kind, bool]:
    """The kind, and whether it is only likely."""
    if primary.kind and primary.role != "stack":
        return primary.kind, primary.likely
    if primary.kind and not primary.likely and not (primary.kind == "hang" and signal):
        return primary.kind, False
    if signal in KINDS:
        return KINDS[signal], False
    return kind_of_stack(frames, "\n".join(excerpt)) or primary.kind or primary.default_kind, True


def _missing(primary: Observation, signal: str | None, frames: Sequence[Frame]) -> tuple[str, ...]:
    missing = []
    if _is_unexplained(primary, signal):
        missing.append(
            "The log does not say what stopped the process, so the kind is inferred from the stack."
        )
    if not frames:
        missing.append("The log holds no stack. `faultlens run -- COMMAND` records one.")
    elif frames[0].omitted:
        missing.append(f"The stack's {frames[0].omitted:,} innermost frames are not in the log.")
    elif all(frame.language == "python" for frame in frames):
        missing.append("The log holds no native frames. `faultlens run -- COMMAND` records them.")
    return tuple(missing)


def _pytest_test(lines: Sequence[str]) -> str | None:
    return _first(
        found[0] if (found := re.match(r"\S+\.py::\S+", line)) else None for line in reversed(lines)
    )


def _consequence(incident: Incident) -> Consequence:
    primary = incident.primary
    summary = primary.message or (
        f"ended by {incident.signal}" if incident.signal else f"{primary.kind or 'stopped'} too"
    )
    return Consequence(incident.origin.pid, summary[:200], incident.origin.rank, incident.origin.host)


def _excerpt(incident: Incident, lines: Sequence[str], frame_lines: set[int]) -> tuple[str, ...]:
    """The lines around the failure, without its frames, which are kept as frames."""
    span = range(max(incident.start - _AROUND, 0), min(incident.end + _AROUND + 1, len(lines)))
    kept = list(dict.fromkeys(lines[place][:_LONGEST_QUOTE] for place in span if place not in frame_lines))
    if len(kept) > _MOST_EXCERPT:
        kept[_MOST_EXCERPT - _AROUND * 2 : -_AROUND * 2] = []
    return tuple(kept)
