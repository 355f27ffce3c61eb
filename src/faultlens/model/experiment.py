"""Something to run, and what one run of it gave."""

from typing import Literal

from msgspec.structs import replace

from faultlens.command_line import split_variables
from faultlens.model.failure import Failure
from faultlens.model.mismatch import CheckedCalls
from faultlens.model.record import Record

TIMED_OUT = 124
"""The exit status of a run that reached its time limit."""

Caches = Literal["empty", "filled", "user"]
"""The compiler caches that a trial starts with. `filled`: the command runs twice, from empty ones, and the
second run counts. `user`: the real ones and the real TMPDIR, whose changes are private like any other."""


class Experiment(Record, frozen=True):
    command: tuple[str, ...]
    directory: str | None = None
    env: dict[str, str | None] = {}
    """Changes to the caller's environment; None unsets a variable."""
    files: dict[str, str] = {}
    """Text files, by relative name, to write into the trial's scratch directory."""
    packages: tuple[str, ...] = ()
    """Requirements that replace the installed ones, in a throw-away environment."""
    timeout: float | None = None
    memory_limit: int | None = None
    stack_limit: int | None = None
    stdin: bytes | None = None
    """What every run reads from standard input. A case keeps it beside this record; see `stored_input`."""
    stdin_is_pipe: bool = False
    stdin_file: str | None = None
    """The file to read where `stdin` is None, for input that is too large to keep."""
    client: tuple[str, ...] = ()
    """Runs once the command listens. When it ends the server is ended, and the run has its exit status."""
    caches: Caches | None = None
    """What the failure needs. None until a trial has shown that."""

    def parsed(self) -> "Experiment":
        """With the variables that lead its command moved to `env`."""
        variables, command = split_variables(self.command)
        return replace(self, command=command, env=self.env | variables)


class FileAccess(Record, frozen=True):
    """What a confined run did with the files outside its scratch space. Paths are absolute."""

    read: tuple[str, ...] | None = None
    """Files that it opened or ran, by the names that it used. None when they were not recorded."""
    folders: tuple[str, ...] = ()
    """Existing folders that it listed, entered or wrote into. Recorded along with `read`."""
    changed: tuple[str, ...] = ()
    """Existing files that it would have overwritten, renamed or removed, had it not been confined."""
    refused: tuple[str, ...] = ()
    """Changes that could not be made private, and so failed."""


class Outcome(Record, frozen=True):
    status: int | None
    """As a shell gives it (128 + the signal; 124 after a timeout). None when the command never started."""
    failures: tuple[Failure, ...] = ()
    """The root cause first."""
    timed_out: bool = False
    output: str = ""
    """The tail of standard output and standard error."""
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_bytes: int = 0
    python: str | None = None
    """The first Python interpreter that the command ran, as it was invoked (a venv's own path)."""
    missing: tuple[str, ...] = ()
    """What could not be observed, and why."""
    access: FileAccess = FileAccess()
    script_status: int | None = None
    """That of the criterion's script. None when there is none, or it did not finish."""
    files: dict[str, bytes] = {}
    """Those of `Trial.collect` that existed at its end."""
    traced: bool = False
    """Every process was traced, so none can have died of a signal unseen."""
    launch_error: int = 0
    """The errno with which the command could not be started."""
    caches: Caches | None = None
    """Those that it started with, if it was a trial."""
    caches_written: tuple[str, ...] = ()
    """The variables whose empty folders it wrote to."""
    warm: bool = False
    """It was forked from a warm process, or started with other trials' compiled code."""
    numbers: CheckedCalls | None = None
    """None when its compiled calls were not watched."""
    in_container: bool = False
    """Some of its programs had files of their own, so a path in its output may not be ours."""

    @property
    def succeeded(self) -> bool:
        """It exited 0, and at most printed something that reads like a failure."""
        seen = (each.signal or each.mismatch or each.kind == "data-race" for each in self.failures)
        return self.status == 0 and not any(seen)


def recorded_outcome(status: int | None, failures: tuple[Failure, ...], seconds: float | None) -> Outcome:
    """The run that a case or a bundle describes. An attached process has no status."""
    hung = status == TIMED_OUT or any(failure.kind == "hang" for failure in failures[:1])
    return Outcome(status, failures, timed_out=hung, wall_seconds=seconds or 0)
