"""From a failing command to a report and a bundle, unattended and within a budget."""

import logging
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from faultlens.commands.triage import call_step, capture_steps, report_steps, search_steps, second_look_step
from faultlens.commands.triage.folder import TriageFolder
from faultlens.commands.triage.state import NoTimeForRun, StepResult, TriageState
from faultlens.errors import FaultlensError, OutOfTime
from faultlens.model.criterion import Crash
from faultlens.model.record import Record
from faultlens.model.triage import StepName, Triage, TriageStep
from faultlens.model.trial import OnProgress, Settings
from faultlens.store.cases import load_case, read_section, secrets_of, write_section
from faultlens.store.outputs import warn
from faultlens.store.secrets import secrets_around
from faultlens.workflows.fingerprints import changed_files, file_list
from faultlens.workflows.narrowing import is_in_test_or_notebook
from faultlens.workflows.subject import Subject, are_alike, is_same_command

DEFAULT_BUDGET = 600.0
SECTION = "triage"
_SHUTDOWN_SECONDS = 3.0
"""Kept back from the budget, for ending the last trials."""
_SECOND_ROUND_SHARE = 0.25
"""With this much of the budget left, the searches that ran out of their share go on."""

_SLOWER_IN_A_TRIAL = 1.5

OnStep = Callable[[TriageStep, Triage], None]


class _Step(Record, frozen=True):
    name: StepName
    act: Callable[[TriageState], StepResult]
    weight: int
    """Its claim on the time that is left. What it does not use goes to the later steps."""
    runs: float = 0
    """The fewest runs that give an answer. Its share is raised to their time, if that much is left."""


_CAPTURE = _Step("capture", capture_steps.capture, 94)
_LATEST = _Step("latest", search_steps.ask_latest, 3, runs=2)
_BISECT = _Step("bisect", search_steps.find_release, 5, runs=3)
_CHEAPENING_STEPS = (
    _Step("narrow", capture_steps.find_shorter_command, 20, runs=2),
    _Step("call", call_step.find_call, 30, runs=2),
)
_SEARCH_STEPS = (
    *_CHEAPENING_STEPS,
    _Step("rate", capture_steps.rate, 2, runs=1),
    _Step("inputs", report_steps.trace, 2),
    _Step("second-look", second_look_step.second_look, 2, runs=1),
    _Step("isolate", search_steps.find_workaround, 16, runs=3),
    _LATEST,
    _Step("reduce", report_steps.find_clean_reproducer, 12, runs=2),
    _BISECT,
)
_REPORT_STEPS = (_Step("report", report_steps.write_outputs, 0), _Step("replay", report_steps.check, 2))


def triage(
    subject: Subject,
    output: Path | None = None,
    budget: float = DEFAULT_BUDGET,
    settings: Settings | None = None,
    on_step: OnStep | None = None,
    on_progress: OnProgress | None = None,
) -> Triage:
    """Take each step that the evidence calls for, writing into `output`. A step that fails ends no other.

    When an earlier triage into the same folder was cut short, this takes only the steps that it left.
    """
    end = time.monotonic() + budget - min(_SHUTDOWN_SECONDS, budget / 10)
    folder = TriageFolder(output, subject.experiment)
    tell = on_step or (lambda _step, _so_far: None)
    settings = settings or Settings()
    settings = replace(settings, outputs=(*settings.outputs, str(folder.path)))
    earlier = _resumable(folder, subject) if settings.resume else None
    state = TriageState(subject, folder, settings, on_progress, earlier or Triage(), end)

    def take(steps: Sequence[_Step], later: Sequence[_Step]) -> None:
        for index, planned in enumerate(steps):
            share = planned.weight / sum(each.weight for each in (*steps[index:], *later))
            now = time.monotonic()
            needed = planned.runs * state.run_seconds * _SLOWER_IN_A_TRIAL if planned.runs else 0
            state.settings = replace(settings, deadline=min(end, now + max((end - now) * share, needed)))
            tell(_run_step(planned, state), state.result)

    if earlier:
        for step in earlier.steps:
            if step.status != "unfinished" and all(step.name != each.name for each in _REPORT_STEPS):
                tell(step, earlier)
    else:
        take([_CAPTURE], (*_SEARCH_STEPS, *_REPORT_STEPS))
    if state.result.case:
        later = _undone(_SEARCH_STEPS[len(_CHEAPENING_STEPS) :], state.result)
        take(_undone(_CHEAPENING_STEPS, state.result), (*later, *_REPORT_STEPS))
        # Installing a release may take minutes, and a call that fails alone is seconds from its answers.
        releases = (_LATEST, _BISECT) if state.result.call else (_BISECT,)
        searches = [planned for planned in later if planned not in releases]
        for steps, after in ((searches, releases), (releases, ())):
            take(_undone(steps, state.result), (*after, *_REPORT_STEPS))
            if end - time.monotonic() > budget * _SECOND_ROUND_SHARE:
                take(_undone(steps, state.result), (*after, *_REPORT_STEPS))
        take(_REPORT_STEPS, ())
    return state.result


def _undone(steps: Sequence[_Step], result: Triage) -> list[_Step]:
    ended = {step.name for step in result.steps if step.status != "unfinished"}
    if not any(map(is_in_test_or_notebook, result.failures[:1])):
        ended.add("narrow")
    return [planned for planned in steps if planned.name not in ended]


def _resumable(folder: TriageFolder, subject: Subject) -> Triage | None:
    """A triage that ended with nothing left to do is not resumed: the user may have changed something."""
    if not folder.case or (subject.case and subject.case.id != folder.case):
        return None
    try:
        case = load_case(folder.case)
        earlier = read_section(case.id, SECTION, Triage)
    except FaultlensError:
        return None  # the case has been removed
    if not (earlier and _undone((*_SEARCH_STEPS, *_REPORT_STEPS), earlier)):
        return None
    if changed := changed_files(case):
        warn(f"{file_list(changed, case)} changed after the earlier triage, so this one starts over")
        return None
    turned_to_numbers = case.criterion.checks_numbers and subject.criterion == Crash()
    is_alike = turned_to_numbers or are_alike(case.criterion, subject.criterion)
    is_same = is_alike and is_same_command(case, subject.experiment)
    return earlier if subject.case or is_same else None


def _run_step(planned: _Step, state: TriageState) -> TriageStep:
    """Take one step, and save the result so far."""
    started = time.monotonic()
    try:
        if planned in _SEARCH_STEPS and (changed := changed_files(state.case)):
            ending: StepResult = "skipped", f"{file_list(changed, state.case)} changed after the failure", ()
        else:
            ending = planned.act(state)
    except NoTimeForRun as reason:
        ending = "unfinished", str(reason), ()
    except OutOfTime:
        ending = "unfinished", "its time ran out", ()
    except Exception as error:  # nobody is watching, so not even our own bug may cost them the report
        if planned is _CAPTURE:
            raise
        logging.getLogger(__name__).debug("the step %s failed", planned.name, exc_info=True)
        expected = isinstance(error, FaultlensError | OSError)
        ending = "failed", str(error) if expected else f"a bug in faultlens: {error!r}", ()
    secrets = secrets_of(state.result.case) if state.result.case else secrets_around()
    step = secrets.clean(TriageStep(planned.name, *ending, seconds=time.monotonic() - started))
    steps = {each.name: each for each in (*state.result.steps, step)}
    state.found(steps=tuple(steps.values()))
    if state.result.case:
        write_section(state.result.case, SECTION, state.result)
    return step
