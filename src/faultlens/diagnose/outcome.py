"""Join what was captured from a process with what it printed, and diagnose the result."""

import os
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from faultlens.diagnose.device import with_device_fault
from faultlens.diagnose.kernels import with_kernel
from faultlens.diagnose.notebook_frames import with_notebook_frames
from faultlens.diagnose.rules import findings_in
from faultlens.diagnose.rules.evidence import is_local
from faultlens.diagnose.rules.steps import with_given_command
from faultlens.diagnose.user_line import with_source_text
from faultlens.diagnose.verdict import diagnose
from faultlens.logs.last_words import last_words
from faultlens.logs.reader import ParsedLog, read_log
from faultlens.logs.signals import meaning_of_status
from faultlens.model.experiment import Experiment, Outcome
from faultlens.model.failure import Container, Failure, Finding, Process

_EXCERPT_LINES = 100
_LONGEST_QUOTE = 1000
# A program that reports its own failure ends with one of these; the other signals come unannounced.
_DELIBERATE = ("SIGABRT", "SIGTRAP", "SIGILL")
_CHECKER_KINDS = ("use-after-free", "buffer-overflow", "data-race")
_KERNEL_KINDS = (
    "segfault",
    "bus-error",
    "stack-overflow",
    "arithmetic",
    "illegal-instruction",
    "out-of-memory",
)


def conclude(outcome: Outcome, locate: Callable[[str], str] = str) -> Outcome:
    """The outcome with diagnosed failures. A run that succeeded has none but those that were captured.

    `locate` says where a source file lies that the program saw in a private view.
    """
    if not outcome.failures and not outcome.status:
        return outcome
    reading = read_log(outcome.output)
    captured = (each for each in outcome.failures if not each.mismatch)
    failures = [_with_last_words(each, reading.failures, reading.lines) for each in captured]
    failures[:1] = [_with_final_lines(first, outcome.status, reading) for first in failures[:1]]
    if not failures and outcome.status:
        failures = [
            replace(each, missing=outcome.missing)
            for each in reading.failures
            if _stands_alone(each, outcome)
        ]
    failures += [each for each in outcome.failures if each.mismatch]
    quoted = (_with_files(failure, outcome, locate) for failure in failures)
    return replace(outcome, failures=tuple(map(diagnose, quoted)))


def _with_files(failure: Failure, outcome: Outcome, locate: Callable[[str], str]) -> Failure:
    """What a container's files said was read during the capture. Ours of the same names say nothing."""
    if outcome.in_container and not (is_local(failure) or failure.mismatch):
        failure = replace(failure, process=replace(failure.process or Process(), container=Container()))
    if failure.container:
        locate = _nowhere
    return with_kernel(with_source_text(with_notebook_frames(failure, locate), locate), locate)


def _nowhere(path: str) -> str:
    return ""


def causes_in_output(outcome: Outcome, experiment: Experiment, env: Mapping[str, str]) -> tuple[Finding, ...]:
    """For a run that ended in an ordinary error: what its words show, such as two builds that do not fit."""
    lines = read_log(outcome.output).lines[-_EXCERPT_LINES:] if outcome.status else ()
    causes = [finding for finding in findings_in(lines) if finding.role == "cause"] if lines else []
    if not causes:
        return ()
    from faultlens.diagnose.rules.loader import from_files

    experiment = experiment.parsed()
    variables = {name: value for name, value in {**env, **experiment.env}.items() if value is not None}
    seen = {
        each.id: each
        for each in from_files(lines, outcome.python, variables, experiment.directory or os.getcwd())
        if not outcome.in_container
    }
    return tuple(with_given_command(seen.get(cause.id, cause), experiment.command) for cause in causes)


def _stands_alone(logged: Failure, outcome: Outcome) -> bool:
    """Had a traced process died of a signal we would have seen it, so such a line is only a quotation."""
    from_checker = logged.kind in _CHECKER_KINDS or "sanitizer" in logged.sources
    return not outcome.traced or logged.signal is None or from_checker


def _with_last_words(live: Failure, logged: Sequence[Failure], lines: Sequence[str]) -> Failure:
    if live.excerpt:
        diverted = read_log("\n".join(live.excerpt))
        logged, lines = (*logged, *diverted.failures), (*lines, *diverted.lines)
    live = replace(live, excerpt=tuple(line[:_LONGEST_QUOTE] for line in lines[-_EXCERPT_LINES:]))
    accounts = [each for each in logged if _tells_of(each, live)]
    if not accounts:
        return live
    if state := next((each.device for each in accounts if each.device and each.device.exception), None):
        return with_device_fault(replace(live, message=live.message or accounts[0].message), state)
    # Of one process's messages the last is its dying one; where no process is named, ranks echo the first.
    told = accounts[0] if live.process and live.process.rank is not None else accounts[-1]
    better_kind = told.kind in _CHECKER_KINDS or (not live.threads and told.kind != "abort")
    return replace(
        live,
        kind=told.kind if better_kind else live.kind,
        likely=told.likely if better_kind else live.likely,
        message=live.message or told.message,
        exception=told.exception,
        last_words=told.last_words,
        related=live.related or told.related,
        threads=live.threads or told.threads,
        fault=live.fault or told.fault,
        sources=(*live.sources, *told.sources),
    )


def _with_final_lines(live: Failure, status: int | None, reading: ParsedLog) -> Failure:
    """Where the command itself died and nothing reported that, its output stops at its last words."""
    ended_it = live.signal and status and meaning_of_status(str(status))[0] == live.signal
    if not ended_it or live.message or live.last_words or live.kind in ("hang", "out-of-memory"):
        return live
    reported = next((each for each in reversed(reading.failures) if each.signal == live.signal), None)
    words = reported.last_words if reported else last_words(reversed(reading.lines), live.kind == "abort")
    return replace(live, last_words=words)


def _tells_of(logged: Failure, live: Failure) -> bool:
    ours, theirs = live.process, logged.process
    if ours and theirs:
        if (
            None not in (ours.pid, theirs.pid)
            and theirs.pid not in (ours.pid, ours.inner_pid)
            and live.threads
        ):
            return False
        if None not in (ours.rank, theirs.rank) and theirs.rank != ours.rank:
            return False
    if live.kind in ("hang", "out-of-memory"):
        return False
    if not live.threads:
        return logged.signal in (None, live.signal)
    if live.signal in _DELIBERATE:
        return logged.kind not in _KERNEL_KINDS or (
            logged.kind == "out-of-memory" and logged.signal != "SIGKILL"
        )
    return logged.kind in _CHECKER_KINDS
