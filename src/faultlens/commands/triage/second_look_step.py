"""Take the second runs that the findings ask for."""

import subprocess
import sys
import time

from msgspec.structs import replace

from faultlens.commands.triage.state import StepResult, TriageState
from faultlens.diagnose.rules.device_waits import GPU_WAIT
from faultlens.diagnose.rules.steps import second_looks
from faultlens.model.experiment import TIMED_OUT
from faultlens.model.failure import Failure, Finding
from faultlens.oracles.first_failure import SECONDS_TO_SNAPSHOT
from faultlens.trials.checkers import lacks_compute_sanitizer
from faultlens.trials.gpu_dump import LONGEST_WAIT

_GPU_SHARE = 1 / 3
"""Of the time that is left. For a GPU's failure, no search tells as much as these runs."""
_SLOWER_WHEN_BLOCKING = 2


def second_look(state: TriageState) -> StepResult:
    first = next(iter(state.result.failures), None)
    if not first or not (looks := second_looks(first)):
        return "skipped", "nothing points at memory damage or asynchronous execution", ()
    if "sync" in looks and _is_cudas(first):
        return _look_at_gpu(state, first)
    state.require_time(state.case.seconds)
    flags = [f"--{look}" for look in looks]
    return _result(state, flags, _run(state, flags, _time_for_run(state)))


def _is_cudas(failure: Failure) -> bool:
    if failure.kind == "hang":
        return any(finding.id == GPU_WAIT for finding in failure.findings)
    return failure.kind == "device-error" and "nvidia" in failure.platform


def _look_at_gpu(state: TriageState, first: Failure) -> StepResult:
    now, case = time.monotonic(), state.case
    deadline = max(state.settings.deadline or now, now + (state.end - now) * _GPU_SHARE)
    state.settings = replace(state.settings, deadline=deadline)
    state.require_time(case.seconds)
    flags, limit = ["--sync", "--gpu-dump"], _time_for_run(state, LONGEST_WAIT)
    if first.kind == "hang":
        waited = (case.experiment.timeout if case.experiment else None) or case.seconds or limit
        return _result(
            state, flags, _run(state, flags, min(max(limit, waited), waited * _SLOWER_WHEN_BLOCKING))
        )
    status = _run(state, flags, limit)
    notes = [] if state.result.failures[0].device else ["the driver wrote no GPU dump that could be read"]
    env = case.experiment.env if case.experiment else {}
    if why_not := lacks_compute_sanitizer(env):
        note = f"not checked further: {why_not}"
    elif state.seconds_left < (case.seconds or 0):
        note = "no time was left for compute-sanitizer"
    else:
        checked = _run(state, ["--checker", "compute-sanitizer"], _time_for_run(state))
        found = any(finding.id == "second-look-memory" for finding in _seen(state))
        ending = "did not end in time" if checked == TIMED_OUT else "showed nothing more"
        note = "" if found else f"compute-sanitizer {ending}"
    ended, summary, details = _result(state, flags, status)
    return ended, summary, (*details, *notes, *filter(None, [note]))


def _time_for_run(state: TriageState, afterwards: float = 0) -> float:
    left = state.seconds_left
    return max(left - SECONDS_TO_SNAPSHOT - afterwards, left / 2, 0.1)


def _run(state: TriageState, flags: list[str], limit: float) -> int:
    """In a process of its own, as a tracer must be. It adds what it finds to the case."""
    words = ["run", *flags, "--timeout", f"{limit:.1f}s", "--case", state.case.id]
    words += ["--in-place"] if state.settings.in_place else []
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, "-P", "-m", "faultlens", *words], stdin=quiet, stdout=quiet, stderr=quiet
    ) as done:
        try:
            done.wait()
        finally:
            done.terminate()  # killed, it would leave its scratch folder
            done.wait()
    state.found(failures=state.case.failures)
    return done.returncode


def _seen(state: TriageState) -> list[Finding]:
    return [each for each in state.result.failures[0].findings if each.id.startswith("second-look")]


def _result(state: TriageState, flags: list[str], status: int) -> StepResult:
    name = " ".join(["run", *flags])
    if seen := _seen(state):
        later = (line for each in seen[1:] for line in (each.summary, *each.evidence))
        return "done", seen[0].summary, (*seen[0].evidence, *later)
    if status == TIMED_OUT and not ("--gpu-dump" in flags and state.result.failures[0].kind == "hang"):
        return "unfinished", f"`{name}` did not end in time", ()
    return "done", f"`{name}` showed nothing more", ()
