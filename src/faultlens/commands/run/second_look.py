"""Run a command under a memory checker, or synchronously, and add what that shows to its case."""

import os
import resource
import shutil
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

from msgspec.structs import replace

from faultlens.capture.supervisor import supervise
from faultlens.commands.run.second_look_gpu import with_dumps
from faultlens.diagnose.guarded_block import guard_findings_first, with_guarded_block
from faultlens.diagnose.outcome import conclude
from faultlens.diagnose.second_look import with_second_look
from faultlens.diagnose.user_line import with_source_text
from faultlens.diagnose.verdict import diagnose
from faultlens.errors import FaultlensError
from faultlens.logs.reader import read_text
from faultlens.model.case import Case
from faultlens.model.experiment import Experiment, Outcome
from faultlens.model.failure import Failure
from faultlens.model.record import Record
from faultlens.sandbox import gate
from faultlens.store.cases import FORMAT, load_case, update_case, write_section
from faultlens.store.secrets import without_secrets
from faultlens.text import decode
from faultlens.trials.checkers import CHECKERS, CheckerCommand, checker_logs, guard_gaps, synchronous
from faultlens.trials.gpu_dump import GpuDumps
from faultlens.trials.setup import give_input
from faultlens.workflows.capturing import Capture
from faultlens.workflows.recording import record_case
from faultlens.workflows.subject import Subject

# How many times the case's own time limit a second run may take.
_SLOWDOWN = {None: 4, "guard": 4, "guard-all": 40, "asan": 10, "valgrind": 100, "compute-sanitizer": 100}
_WHAT_IT_MISSES = {
    "guard": "it only samples small blocks: try --checker guard-all, or --checker valgrind",
    "guard-all": "it cannot see into a framework's own pool: try --checker valgrind",
    "asan": "in code that was not built with it, it checks only calls such as memcpy: try --memory",
}
_GUARD_UNREAD = (
    "which block it was: the guard's records are read through ptrace; --checker valgrind needs none"
)


class SecondLook(Record, frozen=True):
    """A case's section `memory`, `sync` or `gpu`."""

    format: int
    checker: str | None
    sync: bool
    failures: tuple[Failure, ...]
    gpu_dump: bool = False


def run_second_look(
    subject: Subject,
    *,
    checker: str | None,
    sync: bool,
    gpu_dump: bool = False,
    timeout: float | None = None,
    in_place: bool = False,
    on_start: Callable[[], None] | None = None,
) -> Outcome:
    """The diagnosed outcome of one run, with this process's streams. `supervise`'s conditions apply.

    A stored case's command is confined, since the user did not type it this time.
    """
    experiment = subject.experiment
    directory = experiment.directory or os.getcwd()
    if not os.path.isdir(directory):
        raise FaultlensError(f"the case ran in {directory}, which is gone", "Give the command after `--`.")
    limit = timeout or (experiment.timeout and experiment.timeout * _SLOWDOWN[checker])
    env = {name: value for name, value in {**os.environ, **experiment.env}.items() if value is not None}
    launch = CheckerCommand(experiment.command, env)
    with gate.scratch_folder() as folder, chdir(directory):
        if not shutil.which(experiment.command[0], path=env.get("PATH")):
            with _environment(env):
                return supervise(experiment.command)  # This says why it cannot start, and a checker may not.
        scratch = Path(folder)
        give_input(experiment, scratch)
        if sync:
            launch = synchronous(launch, scratch)
        if checker:
            launch = CHECKERS[checker](launch, scratch)
        dumps = GpuDumps(scratch, limit) if gpu_dump else None
        if dumps:
            launch = replace(launch, env=dumps.variables(launch.env))
            # The driver ends the process with abort, and the host's core is not wanted.
            resource.setrlimit(resource.RLIMIT_CORE, (0, resource.getrlimit(resource.RLIMIT_CORE)[1]))
        inspect = with_guarded_block if checker in ("guard", "guard-all") else None
        client = _with_variables(experiment.client, env, launch.env)
        with _environment(launch.env):
            if subject.case and not in_place:
                policy = gate.Policy(os.path.realpath(directory), allowed=gate.allowed_places())
                # compute-sanitizer attaches to the program itself.
                outcome = gate.run_once(
                    launch.command,
                    policy,
                    folder,
                    limit,
                    inspect,
                    may_trace=checker == "compute-sanitizer",
                    client=client,
                    companion=dumps,
                )
            else:
                outcome = supervise(
                    launch.command,
                    timeout=limit,
                    inspect=inspect,
                    client=client,
                    on_start=on_start,
                    companion=dumps,
                )
        outcome = conclude(outcome)
        if dumps:
            outcome = with_dumps(outcome, dumps.read())
        # Of a checker that wraps the program, the capture sees only the wrapper.
        failures = _logged_failures(scratch) or tuple(map(guard_findings_first, outcome.failures))
        if inspect and any(note.startswith("not traced: ptrace") for note in outcome.missing):
            failures = tuple(replace(each, missing=(*each.missing, _GUARD_UNREAD)) for each in failures)
        refused = (f"{path} could not be changed; see --allow-write" for path in outcome.access.refused)
        return replace(outcome, failures=failures, missing=(*outcome.missing, *guard_gaps(scratch), *refused))


def _with_variables(
    command: tuple[str, ...], wanted: dict[str, str], given: dict[str, str]
) -> tuple[str, ...]:
    """A client runs without the checker."""
    unset = [word for name in given.keys() - wanted.keys() for word in ("-u", name)]
    changed = [f"{name}={value}" for name, value in wanted.items() if given.get(name) != value]
    return command and ("env", *unset, *changed, *command)


def store_second_look(
    subject: Subject,
    outcome: Outcome,
    *,
    checker: str | None,
    sync: bool,
    gpu_dump: bool = False,
    timeout: float | None = None,
) -> Capture:
    """Add the outcome to the subject's case, or to a new one."""
    outcome = without_secrets(outcome)
    if not outcome.failures:
        return Capture(
            outcome.status, (), subject.case, (*outcome.missing, _nothing_found(outcome, checker, gpu_dump))
        )
    try:
        if case := subject.case or _last_case_of(subject.experiment):
            case = _extend(case, outcome.failures[0], checker)
        else:
            case = record_case(replace(subject.experiment, timeout=timeout), outcome)
        section = SecondLook(FORMAT, checker, sync, outcome.failures, gpu_dump)
        write_section(case.id, "memory" if checker else "gpu" if gpu_dump else "sync", section)
    except (FaultlensError, OSError) as error:
        return Capture(outcome.status, outcome.failures, None, (str(error),))
    return Capture(outcome.status, outcome.failures, case)


def _nothing_found(outcome: Outcome, checker: str | None, gpu_dump: bool) -> str:
    if checker is None:
        return f"no native failure with {'blocking launches' if gpu_dump else 'asynchronous execution off'}"
    advice = _WHAT_IT_MISSES.get(checker) if not outcome.missing else None
    return f"{checker} found no memory error" + (f"; {advice}" if advice else "")


def _extend(case: Case, again: Failure, checker: str | None) -> Case:
    if case.failures:
        first, *others = case.failures
        case = replace(case, failures=(with_second_look(first, again, checker), *others))
        update_case(case)
    return case


def _last_case_of(experiment: Experiment) -> Case | None:
    """The last case, if the user has typed its command again."""
    try:
        case = load_case()
    except FaultlensError:
        return None
    stored = case.experiment
    same = stored and (stored.command, stored.directory) == (experiment.command, experiment.directory)
    return case if same else None


def _logged_failures(scratch: Path) -> tuple[Failure, ...]:
    texts = (decode(log.read_bytes()) for log in checker_logs(scratch))
    return tuple(diagnose(with_source_text(failure)) for text in texts for failure in read_text(text))


@contextmanager
def _environment(env: dict[str, str]) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.clear()
    os.environ.update(env)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
