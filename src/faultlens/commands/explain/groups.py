"""Turn many logs and core files into a table of distinct bugs."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from functools import partial

from faultlens.commands.explain.files import STANDARD_INPUT, read_evidence, stored_once
from faultlens.diagnose.grouping import group, identity
from faultlens.diagnose.similarity import Traits, traits_of
from faultlens.diagnose.verdict import diagnose, identify
from faultlens.errors import FaultlensError
from faultlens.model.failure import Failure
from faultlens.model.record import Record
from faultlens.model.survey import Group, Survey
from faultlens.store.index import open_index
from faultlens.store.secrets import without_secrets
from faultlens.workflows.history import all_known, remarks_on

MOST_FILES = 200_000
_FILES_PER_TASK = 8
_FEWEST_FOR_WORKERS = 64


class _FileResult(Record, frozen=True):
    """What one file shows."""

    path: str
    failures: tuple[Failure, ...] = ()
    traits: Traits | None = None
    """Those of the root cause."""
    problem: str | None = None
    """Why the file could not be read."""


def survey_files(paths: Sequence[str], workers: int = 1, sysroots: Sequence[str] = ()) -> Survey:
    """Group the root causes of many files and folders, and store one case for each distinct bug."""
    failed: list[tuple[str, Traits]] = []
    examples: dict[Traits, _FileResult] = {}
    quiet, skipped = [], {}
    for result in _read_all(_files(paths), workers, sysroots):
        if result.problem:
            skipped[result.path] = result.problem
        elif result.traits:
            failed.append((result.path, result.traits))
            examples.setdefault(result.traits, result)
        else:
            quiet.append(result.path)
    if not failed and not quiet:
        reason = next(iter(skipped.values()), f"there is no file in {', '.join(paths)}")
        raise FaultlensError(f"nothing could be read: {reason}")

    known, problems = all_known()
    groups, causes = [], []
    with open_index() as index:
        for indices in group([traits for _, traits in failed]):
            members = [failed[member] for member in indices]
            fullest = examples[max((traits for _, traits in members), key=lambda traits: len(traits.native))]
            failures = without_secrets(tuple(map(diagnose, fullest.failures)))
            case = stored_once(index, fullest.path, failures)
            files = tuple(path for path, _ in members)
            causes.append(failures[0])
            groups.append(Group(failures[0].signature, files, case.id, *remarks_on(failures[0], known)))
    first = groups[0].case if groups else None
    return Survey(first, tuple(causes), tuple(groups), tuple(quiet), skipped, tuple(problems))


def _read_all(files: Sequence[str], workers: int, sysroots: Sequence[str]) -> Iterator[_FileResult]:
    read = partial(_read_one, sysroots=sysroots)
    if workers == 1 or len(files) < _FEWEST_FOR_WORKERS or STANDARD_INPUT in files or sys.platform != "linux":
        yield from map(read, files)
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    # Ctrl-C reaches the workers too. Unlike Python's handler, the default one ends them without a traceback.
    pool = ProcessPoolExecutor(workers, get_context("fork"), signal.signal, (signal.SIGINT, signal.SIG_DFL))
    try:
        yield from pool.map(read, files, chunksize=_FILES_PER_TASK)
    finally:
        pool.shutdown(cancel_futures=True)


def _read_one(path: str, sysroots: Sequence[str]) -> _FileResult:
    try:
        failures = read_evidence(path, sysroots).failures
    except FaultlensError as error:
        return _FileResult(path, problem=str(error))
    return _FileResult(path, failures, identity(traits_of(identify(failures[0]))) if failures else None)


def _files(paths: Sequence[str]) -> list[str]:
    """Each file once."""
    found: dict[str, str] = {}
    for path in paths:
        if path != STANDARD_INPUT and not os.path.exists(path):
            raise FaultlensError(f"cannot read {path}: No such file or directory")
        for file in _walk(path) if path != STANDARD_INPUT and os.path.isdir(path) else (path,):
            found.setdefault(os.path.normpath(file), file)
            if len(found) > MOST_FILES:
                raise FaultlensError(f"there are more than {MOST_FILES:,} files", "Give fewer at a time.")
    return list(found.values())


def _walk(folder: str) -> Iterator[str]:
    """Regular files in order, outside hidden folders such as .git."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in sorted(names)))
