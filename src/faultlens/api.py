"""The public Python interface, which `faultlens` exports. Any thread may call it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from faultlens.commands.explain import files as explaining
from faultlens.commands.replay import environment as replaying
from faultlens.commands.triage import schedule as triaging
from faultlens.diagnose import signature
from faultlens.diagnose.verdict import diagnose
from faultlens.environments.installation import variables_of
from faultlens.errors import FaultlensError
from faultlens.logs.reader import read_text
from faultlens.model.experiment import Experiment
from faultlens.model.failure import Failure, Finding
from faultlens.model.record import Record
from faultlens.model.replay import Replay
from faultlens.model.stack import Frame, Thread
from faultlens.model.triage import Triage
from faultlens.model.trial import Settings, Trial
from faultlens.report.style import Style
from faultlens.report.terminal import render_failures
from faultlens.store.secrets import without_secrets
from faultlens.trials.outcome_text import describe
from faultlens.workflows.recording import record_case
from faultlens.workflows.searching import open_runner
from faultlens.workflows.subject import Subject
from faultlens.workflows.wrong_call import run_checked

__all__ = ["Failure", "FaultlensError", "Finding", "Frame", "Replay", "Thread", "Triage"]

_Path = str | os.PathLike[str]


class Run(Record, frozen=True):
    status: int
    """As a shell gives it: 128 + the signal, and 124 after a timeout."""
    failures: tuple[Failure, ...]
    """The root cause first."""
    output: str
    """The tail of standard output and standard error, without secrets."""
    case: str | None
    """The id of the stored case, when something failed."""
    checked: int = 0
    """With `numbers`: how many compiled calls were compared."""


def run(
    command: Sequence[_Path],
    *,
    timeout: float | None = None,
    cwd: _Path | None = None,
    env: Mapping[str, str | None] | None = None,
    numbers: bool = False,
) -> Run:
    """Run `command` with no input, and store how it crashed or hung. No process of it outlives the call.

    `env` changes this process's variables; None unsets one. `numbers` is as `run --numbers`.
    """
    experiment = _experiment(command, cwd, env, timeout)
    with open_runner("run", experiment, Settings(in_place=True)) as runner:
        outcome = (
            run_checked(runner, experiment) if numbers else runner.run(Trial(experiment, journalled=False))
        )
    if outcome.status is None:
        raise FaultlensError(describe(outcome))
    checked = outcome.numbers.checked if outcome.numbers else 0
    if not outcome.failures:
        return Run(
            outcome.status, (), without_secrets(outcome.output, variables_of(experiment)), None, checked
        )
    case = record_case(experiment, outcome)
    return Run(outcome.status, case.failures, case.output, case.id, checked)


def explain_text(text: str) -> tuple[Failure, ...]:
    """The failures in a log or a paste, the root cause first. Nothing is stored."""
    return without_secrets(tuple(map(diagnose, read_text(text))))


def explain_file(path: _Path, *, sysroot: _Path | None = None) -> tuple[Failure, ...]:
    """The failures in a log file or a core file, the root cause first. Nothing is stored."""
    sysroots = [] if sysroot is None else [os.fspath(sysroot)]
    explaining.check_sysroots(sysroots)
    return explaining.explain_file(os.path.abspath(path), sysroots).failures


def same_bug(first: Failure, second: Failure) -> bool:
    """Whether two failures look like one bug, though the tool, the machine or the release may differ."""
    return signature.same_bug(first, second, strict=False)


def render(failures: Sequence[Failure], *, full: bool = False) -> str:
    """The report that the command line prints, as plain text."""
    return render_failures(failures, full=full, style=Style())


def triage(
    command: Sequence[_Path],
    output: _Path,
    *,
    budget: float = triaging.DEFAULT_BUDGET,
    timeout: float | None = None,
    cwd: _Path | None = None,
    env: Mapping[str, str | None] | None = None,
    in_place: bool = False,
) -> Triage:
    """As `faultlens triage`, writing into the folder `output`. `budget` and `timeout` are in seconds."""
    subject = Subject(_experiment(command, cwd, env, timeout))
    return triaging.triage(subject, Path(output), budget, Settings(timeout=timeout, in_place=in_place))


def replay(
    bundle: _Path,
    *,
    trusted: bool,
    latest: bool = False,
    packages: Sequence[str] = (),
    in_place: bool = False,
) -> Replay:
    """As `faultlens replay`. A bundle is code, so nothing is installed or run unless `trusted` is true."""
    options = replaying.ReplayOptions(latest=latest, packages=tuple(packages), in_place=in_place)
    return replaying.replay(Path(bundle), options, lambda *_: trusted)


def _experiment(
    command: Sequence[_Path], cwd: _Path | None, env: Mapping[str, str | None] | None, timeout: float | None
) -> Experiment:
    if isinstance(command, str) or not command:
        raise FaultlensError("the command must be a list of words", 'For example: ["python", "train.py"]')
    if timeout is not None and not timeout > 0:
        raise FaultlensError(f"the timeout must be a positive number of seconds, not {timeout}")
    words = tuple(os.fspath(word) for word in command)
    return Experiment(words, os.path.realpath(cwd or os.curdir), dict(env or {}), timeout=timeout).parsed()
