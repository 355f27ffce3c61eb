"""What a second run, under a checker or synchronously, adds to the failure that was seen first."""

import os

from msgspec.structs import replace

from faultlens.diagnose.device import access_phrase, host_frames, is_launching, kernel_phrase, thread_phrase
from faultlens.diagnose.guarded_block import describe_place, history_lines
from faultlens.diagnose.names import bare_name
from faultlens.diagnose.rules.device_faults import STUCK_KERNEL, fault_sentence, fault_steps, state_lines
from faultlens.diagnose.rules.steps import with_command
from faultlens.diagnose.user_line import user_line, with_user_frame
from faultlens.model.failure import Failure, Finding, RelatedStack

_MEMORY_ERRORS = ("buffer-overflow", "use-after-free", "heap-corruption", "device-error")


def with_second_look(first: Failure, again: Failure, checker: str | None) -> Failure:
    """`first` keeps its kind and signature, which searches match against plain runs."""
    if again.device and (again.kind == "device-error" or first.kind == again.kind == "hang"):
        return _with_checked_kernel(first, again, checker) if checker else _with_dumped_kernel(first, again)
    if checker and again.kind in _MEMORY_ERRORS and (again.related or again.kind == "device-error"):
        thread = again.failed_thread
        used = RelatedStack(
            "conflicting", thread.frames if thread else (), f"the {again.kind} in the second run"
        )
        return replace(_adding(first, _memory_finding(again, checker)), related=(used, *again.related))
    if not checker and (line := _users_line(again)):
        before = _users_line(first)
        evidence = [f"that run failed as {again.signature}"]
        if before and before != line:
            evidence.append(f"the first run had gone on to {before}")
        summary = f"With asynchronous execution off, the program fails at {line}."
        return _adding(first, Finding("second-look-sync", summary, tuple(evidence), confidence="likely"))
    return first


def _with_dumped_kernel(first: Failure, again: Failure) -> Failure:
    state = again.device
    assert state
    first = replace(first, findings=tuple(map(_without_advice_to_dump, first.findings)))
    if not (state.exception or state.frames):
        summary = (
            "At the time limit of a second run, no kernel was running: the GPU was not what it waited for."
        )
        evidence = ("a copy, a callback on the host or the driver itself may hold it up",)
        return _adding(first, Finding("second-look-gpu", summary, evidence, confidence="likely"))
    host, line, before = host_frames(again), _users_line(again), _users_line(first)
    summary = (
        fault_sentence(state)
        if state.exception
        else f"At the time limit of a second run, {kernel_phrase(state)} was still running"
    )
    if line and is_launching(host):
        summary += f". It was launched at {line}"
    elif line:
        summary += f". With blocking launches, the program was at {line}"
    went_on = [f"the first run had gone on to {before}"] if line and before and before != line else []
    lines = (*filter(None, [thread_phrase(state)]), *went_on, *state_lines(state))
    steps = fault_steps(state) if state.exception else STUCK_KERNEL
    finding = with_command(Finding("second-look-gpu", f"{summary}.", lines, steps, "likely"), again)
    stack = RelatedStack("launched", (*state.frames, *host), "the kernel and its caller, in the second run")
    return with_user_frame(replace(_adding(first, finding), device=state, related=(stack,)))


def _without_advice_to_dump(finding: Finding) -> Finding:
    taken = ("faultlens run --gpu-dump", "faultlens run --sync")
    return replace(finding, next=tuple(step for step in finding.next if not step.startswith(taken)))


def _with_checked_kernel(first: Failure, again: Failure, checker: str) -> Failure:
    """The checker may stop at an earlier kernel, whose bad access the GPU let pass. Then both are shown."""
    state, dumped = again.device, first.device
    assert state
    what = f"{access_phrase(state.access)} by " if state.access else "an error in "
    summary = f"{checker} stopped at {what}{kernel_phrase(state)}"
    summary += f", launched at {line}." if (line := _users_line(again)) else "."
    lines = tuple(filter(None, (state.detail or again.message, thread_phrase(state))))
    finding = Finding("second-look-memory", summary, lines, confidence="likely")
    used = RelatedStack("conflicting", state.frames, f"the access that {checker} stopped at")
    if dumped and dumped.exception:
        is_same = bare_name(dumped.kernel or "") == bare_name(state.kernel or "")
        state = replace(dumped, access=dumped.access or state.access) if is_same else dumped
        related = (*(each for each in first.related if each.role == "launched"), used)
        findings = sorted(_adding(first, finding).findings, key=lambda each: each.id != "second-look-gpu")
        return replace(first, findings=tuple(findings), device=state, related=related)
    return with_user_frame(replace(_adding(first, finding), device=state, related=(used, *again.related)))


def _memory_finding(again: Failure, checker: str) -> Finding:
    thread = again.failed_thread
    place = describe_place(thread.frames) if thread else None
    line = _users_line(again)
    summary = f"A second run under {checker} stopped at a {again.kind}"
    summary += f" in {place}" if place else ""
    summary += f", called from {line}" if line else ""
    evidence = [finding.summary for finding in again.findings if finding.id.startswith("guard-")]
    evidence += [again.message] if again.message and not evidence else []
    evidence += history_lines(again.related)
    # The error is certain; that it also caused the first run's failure is not.
    return Finding("second-look-memory", f"{summary}.", tuple(evidence), confidence="likely")


def _users_line(failure: Failure) -> str | None:
    found = user_line(failure)
    if not found or (frame := found[1]).language != "python":
        return None
    name = os.path.basename(frame.file or "")
    return f"{name}, cell {frame.cell}, line {frame.line}" if frame.cell else f"{name}:{frame.line}"


def _adding(failure: Failure, finding: Finding) -> Failure:
    return replace(failure, findings=(finding, *(old for old in failure.findings if old.id != finding.id)))
