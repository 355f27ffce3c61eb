"""What a search works on: the given command, or else a stored case's."""

import logging
import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from faultlens.diagnose.signature import same_bug
from faultlens.environments.installation import named_interpreter
from faultlens.errors import FaultlensError
from faultlens.model.case import Case
from faultlens.model.criterion import Crash, Criterion, Reference
from faultlens.model.experiment import Experiment, Outcome
from faultlens.model.record import Record
from faultlens.store.cases import case_ids, fingerprints_of, load_case, stored_input, update_case
from faultlens.store.outputs import warn
from faultlens.store.secret_names import BARE_REDACTED, REDACTED
from faultlens.workflows.fingerprints import changed_files, file_list
from faultlens.workflows.recording import as_stored, is_switch, record_case
from faultlens.workflows.standard_input import with_own_input


class Subject(Record, frozen=True):
    experiment: Experiment
    case: Case | None = None
    """None for a command that has not been run with the files as they are now."""
    criterion: Criterion = Crash()


def resolve_subject(
    command: Sequence[str] = (),
    case_id: str | None = None,
    criterion: Criterion | None = None,
    client: tuple[str, ...] = (),
    *,
    takes_input: bool = True,
) -> Subject:
    """`command` in the current directory, with our standard input; without one, the named case or the last.

    With a `criterion` or a `client` other than the case's, what is found belongs to a new case.
    """
    if command and case_id:
        raise FaultlensError("both a case and a command were given", "Give one of them.")
    if command:
        experiment = Experiment(tuple(command), os.getcwd(), client=client).parsed()
        return Subject(with_own_input(experiment) if takes_input else experiment, None, criterion or Crash())
    subject = subject_of(load_case(case_id))
    if client and client != subject.experiment.client:
        subject = Subject(replace(subject.experiment, client=client), None, subject.criterion)
    if criterion is None or are_alike(criterion, subject.criterion):
        return subject
    return Subject(subject.experiment, None, criterion)


def are_alike(one: Criterion, other: Criterion) -> bool:
    if one.checks_numbers and other.checks_numbers:
        return True  # a case narrows --numbers to the kind that it found
    return one.with_reference(None) == other.with_reference(None)


def subject_of(case: Case) -> Subject:
    """The case's command. After an edit to its files, what is found belongs to a new case."""
    experiment = runnable_experiment(case)
    if changed := changed_files(case):
        warn(f"{file_list(changed, case)} changed after case {case.id}, so its command starts a new case")
        return Subject(experiment, None, case.criterion)
    return Subject(experiment, case, case.criterion)


def keep_reference(case_id: str, reference: Reference) -> None:
    """Give the case's criterion a way to run the command well, if it is judged against one."""
    case = load_case(case_id)
    if (criterion := case.criterion.with_reference(reference)) != case.criterion:
        update_case(replace(case, criterion=criterion))


def keep_cache_state(experiment: Experiment, outcome: Outcome) -> None:
    """Tell the stored cases of this failure which caches it needs, and why."""
    for case_id in case_ids():
        try:
            case = load_case(case_id)
        except FaultlensError:
            logging.getLogger(__name__).debug("case %s is passed over", case_id, exc_info=True)
            continue
        if not (case.experiment and case.experiment.caches is None and _is_same_failure(case, outcome)):
            continue
        if is_same_command(case, experiment):
            found = [failure.findings[0] for failure in outcome.failures[:1]]
            failures = [replace(each, findings=(*found, *each.findings)) for each in case.failures[:1]]
            stored = replace(case.experiment, caches=outcome.caches)
            update_case(replace(case, experiment=stored, failures=(*failures, *case.failures[1:])))


def runnable_experiment(case: Case) -> Experiment:
    """`experiment_of`, unless a secret of the command itself cannot be had."""
    experiment = experiment_of(case)
    if any(REDACTED in word for word in experiment.command):
        message = f"the command of case {case.id} held a secret, which was not stored"
        raise FaultlensError(message, "Give the command after `--`.")
    return experiment


def refuse_container(case: Case) -> None:
    if case.container:
        raise FaultlensError(
            f"case {case.id} failed in a container, whose files and packages are not those here",
            "Install faultlens in the container, and catch the failure there.",
        )


def experiment_of(case: Case) -> Experiment:
    """The case's command as it ran. Its secrets come from our own variables, or else are dummies."""
    refuse_container(case)
    if not (experiment := case.experiment):
        message = f"case {case.id} holds no command to run: it came from `{case.origin}`"
        raise FaultlensError(message, "Give the command after `--`.")
    sources = fingerprints_of(case.id).secret_arguments
    command = tuple(
        word.replace(REDACTED, os.environ.get(sources.get(position, ""), REDACTED))
        for position, word in enumerate(experiment.command)
    )
    env = {
        name: value and value.replace(REDACTED, BARE_REDACTED)
        for name, value in experiment.env.items()
        if REDACTED not in (value or "") or not (name in os.environ or is_switch(name))
    }
    timeout = experiment.timeout or (case.seconds if case.outcome.timed_out else None)
    client = tuple(word.replace(REDACTED, BARE_REDACTED) for word in experiment.client)
    stdin = stored_input(case.id)
    return replace(experiment, command=command, env=env, timeout=timeout, stdin=stdin, client=client).parsed()


def case_for(subject: Subject, first: Outcome, timeout: float | None = None) -> Case:
    """The case to add results to: the subject's own, the last if it is this very failure, or a new one."""
    if subject.case:
        return subject.case
    experiment = replace(subject.experiment, timeout=timeout or subject.experiment.timeout)
    last = load_case() if case_ids() else None
    if last and are_alike(last.criterion, subject.criterion) and _is_repeat(last, experiment, first):
        return last
    return new_case(replace(subject, experiment=experiment), first)


def new_case(subject: Subject, first: Outcome) -> Case:
    # A timed run is not traced, so nothing has seen which Python it starts.
    python = first.python or (None if first.failures else named_interpreter(subject.experiment))
    return record_case(subject.experiment, replace(first, python=python), criterion=subject.criterion)


def is_same_command(case: Case, experiment: Experiment) -> bool:
    """The same words, variables, input and client, in the same directory."""
    if not (earlier := case.experiment) or earlier.directory != experiment.directory:
        return False
    now = as_stored(
        experiment, Outcome(None, case.failures, python=case.context.python if case.context else None)
    )
    # Files that came later, such as a reproducer, may name more variables.
    kept = {name: value for name, value in now.env.items() if name in earlier.env or is_switch(name)}
    same_input = (stored_input(case.id), earlier.stdin_file) == (now.stdin, now.stdin_file)
    return same_input and (earlier.command, earlier.env, earlier.client) == (now.command, kept, now.client)


def _is_repeat(case: Case, experiment: Experiment, outcome: Outcome) -> bool:
    """The same command, variables, files and packages have failed in the same way."""
    if not (is_same_command(case, experiment) and _is_same_failure(case, outcome)):
        return False
    recorded = datetime.fromisoformat(case.created).timestamp() + 1  # it is kept to the second
    return _packages_changed_at(case) < recorded and not changed_files(case)


def _is_same_failure(case: Case, outcome: Outcome) -> bool:
    if not (case.failures and outcome.failures):
        return case.failures == outcome.failures and case.status == outcome.status
    return same_bug(case.failures[0], outcome.failures[0], strict=True)


def _packages_changed_at(case: Case) -> float:
    python = case.context.python if case.context else None
    sites = Path(python).parent.parent.glob("lib/python*/site-packages") if python else ()
    return max((site.stat().st_mtime for site in sites), default=0)
