"""A stored failure with the circumstances in which it happened."""

from typing import Literal

from msgspec.structs import replace

from faultlens.model.criterion import Crash, Criterion
from faultlens.model.experiment import Experiment, Outcome, recorded_outcome
from faultlens.model.failure import Container, Failure
from faultlens.model.mismatch import CheckedCalls
from faultlens.model.record import Record

Origin = Literal["run", "attach", "explain"]


class Context(Record, frozen=True):
    """The machine and the software that ran the command."""

    os: str | None = None
    cpu: str | None = None
    python: str | None = None
    """The interpreter's path."""
    python_version: str | None = None
    packages: dict[str, str] = {}
    """Versions by normalised distribution name."""
    git_commit: str | None = None


class Case(Record, frozen=True):
    format: int
    id: str
    created: str
    """ISO 8601, in UTC."""
    origin: Origin
    failures: tuple[Failure, ...]
    experiment: Experiment | None = None
    """Its `env` holds the relevant variables, without secrets. None for a log."""
    context: Context | None = None
    status: int | None = None
    seconds: float | None = None
    output: str = ""
    source: str | None = None
    """The log or core file that was read."""
    criterion: Criterion = Crash()
    numbers: CheckedCalls | None = None

    @property
    def outcome(self) -> Outcome:
        python = self.context.python if self.context else None
        recorded = recorded_outcome(self.status, self.failures, self.seconds)
        caches = self.experiment.caches if self.experiment else None
        return replace(recorded, output=self.output, python=python, caches=caches, numbers=self.numbers)

    @property
    def container(self) -> Container | None:
        """Its paths name a container's files, not ours."""
        return next(filter(None, (failure.container for failure in self.failures)), None)

    @property
    def can_be_reproduced(self) -> bool:
        """It says what to look for. A format 1 case with no crash or hang does not."""
        return bool(self.failures) or not self.criterion.by_signature


class Fingerprints(Record, frozen=True):
    """What lets a later command know a run's files and secrets again. It never leaves the store."""

    directory: str | None = None
    files: dict[str, str] = {}
    """A digest of each of the user's files near the run, by absolute path."""
    outputs: tuple[str, ...] = ()
    """Those that the run itself wrote."""
    secrets: tuple[str, ...] = ()
    """A short digest of each secret."""
    secret_arguments: dict[int, str] = {}
    """For each word of the command that lost a variable's secret, that variable."""
    opened: tuple[str, ...] = ()
    """The user's files that a failing run was seen to read."""


class Inputs(Record, frozen=True):
    """What reruns of the command showed it to need; a case's `inputs` section."""

    files: tuple[str, ...] | None = None
    """All that it opened or ran. None when no rerun could be traced."""
    folders: tuple[str, ...] = ()
    reproduced: bool = False
    """The traced run failed as the case did."""
    variables: dict[str, str] | None = None
    """Apart from switches, those without which it does not fail, some with dummy values. None: not tried."""
    secret_variables: tuple[str, ...] = ()
    """Those of `variables` that need their real value, which is a secret."""
    cut_short: bool = False
    """More time would have told more."""
    notes: tuple[str, ...] = ()
    """What was not checked, and why."""
