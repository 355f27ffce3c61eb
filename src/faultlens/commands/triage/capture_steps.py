"""The first steps: catch the failure, count how often it shows, and look at it a second time."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from faultlens.commands.triage import numbers
from faultlens.commands.triage.state import StepResult, TriageState
from faultlens.errors import FaultlensError, OutOfTime
from faultlens.model.criterion import Criterion, WrongNumbers
from faultlens.model.experiment import Outcome
from faultlens.model.quantities import counted
from faultlens.model.trial import Trial
from faultlens.oracles.factory import make_oracle
from faultlens.oracles.first_failure import (
    FirstRun,
    run_until_failure,
    unread_input_hint,
)
from faultlens.report.headline import title
from faultlens.report.numerics import checked_lines
from faultlens.trials.outcome_text import describe
from faultlens.trials.stalls import activity_phrase
from faultlens.workflows.fingerprints import note_opened
from faultlens.workflows.narrowing import narrow
from faultlens.workflows.searching import open_runner
from faultlens.workflows.subject import new_case

_LAST_LINES = 5


def capture(state: TriageState) -> StepResult:
    given = state.given
    if not (case := given.case):
        runs: list[FirstRun] = []
        found = None
        with (
            open_runner("triage", given.experiment, state.settings, state.on_progress) as runner,
            suppress(OutOfTime),
        ):
            runner.report("running the command")
            if given.criterion.checks_numbers:
                found = numbers.find(state, runs)
            else:
                found = run_until_failure(
                    runner,
                    given.criterion,
                    {None: Trial(given.experiment)},
                    runs,
                    snapshot_at_deadline=True,
                    after_first=partial(numbers.after_clean_exit, state),
                )
        if not found:
            return _no_failure(state, given.criterion, [each.outcome for each in runs])
        state.found(runs=len(runs))
        outcome = found.outcome
        if outcome.numbers:
            given = replace(given, criterion=WrongNumbers())
        timeout = state.settings.timeout or (outcome.wall_seconds if outcome.timed_out else None)
        case = new_case(replace(given, experiment=replace(given.experiment, timeout=timeout)), outcome)
        note_opened(case, outcome)
    if not case.can_be_reproduced:
        raise FaultlensError(f"case {case.id} holds no crash or hang", "Give the command after `--`.")
    state.folder.claim(case.id)
    state.found(case=case.id, failures=case.failures, failed=1, runs=state.result.runs or 1)
    return (
        "done",
        title(case.failures[0]) if case.failures else f"looking for {case.criterion.description}",
        (),
    )


def _no_failure(state: TriageState, criterion: Criterion, outcomes: list[Outcome]) -> StepResult:
    # The runs that ended say more than one that the budget cut short.
    ended = [each for each in outcomes if not each.timed_out]
    state.found(runs=len(ended or outcomes[:1]))
    if not ended:
        doing = activity_phrase(outcomes[0] if outcomes else Outcome(None))
        advice = "If that is too long, give --timeout. If it needs longer, raise --budget."
        return "unfinished", f"the time ran out with the command {doing}", (advice,)
    if (last := ended[-1]).status is None:
        raise FaultlensError(describe(last))
    sought = "crash or hang" if criterion.by_signature else f"sign of {criterion.description}"
    summary = f"no {sought} in {counted(len(ended), 'run')}; the last {describe(last)}"
    checked = checked_lines(state.result.numbers) if state.result.numbers else ()
    if last.status:
        return (
            "failed",
            summary,
            (*last.output.splitlines()[-_LAST_LINES:], *filter(None, [unread_input_hint()])),
        )
    return (
        "failed",
        summary,
        (
            *checked,
            unread_input_hint() or "For a rare failure, raise --attempts.",
        ),
    )


def find_shorter_command(state: TriageState) -> StepResult:
    if not (found := narrow(state.whole, state.settings, state.on_progress)):
        return "skipped", "how to run a part of it is not known", ()
    state.found(failures=state.case.failures)
    return "done", found.summary, found.details


def rate(state: TriageState) -> StepResult:
    case, experiment = state.case, state.whole.experiment
    if any(finding.id == "test-order" for failure in case.failures for finding in failure.findings):
        return "skipped", "it depends on the order of the tests", ()
    if state.result.call and state.result.failed == state.result.runs > 1:
        return "done", f"failed in {state.result.failed} of {counted(state.result.runs, 'run')}", ()
    if state.is_programs_own_result:
        return "skipped", "the reference makes it too, from the same inputs", ()
    if case.criterion.is_graded:
        state.found(failed=0, runs=0)
        return "skipped", "each search times it in pairs of runs", ()
    state.require_time(case.seconds)
    with open_runner("triage rate", experiment, state.settings, state.on_progress) as runner:
        runner.report("measuring how often it fails")
        oracle = make_oracle(
            case.criterion,
            runner,
            Trial(experiment),
            "workaround",
            first=case.outcome,
            runs=state.result.runs - max(state.result.failed - 1, 0),  # those up to the first failure
        )
        try:
            oracle.measure_rate()
            finished = True
        except OutOfTime:
            finished = False
    state.found(failed=oracle.failures, runs=oracle.runs)
    summary = f"failed in {oracle.failures} of {counted(oracle.runs, 'run')}"
    return "done" if finished else "unfinished", summary, ()
