"""The user's files as they were at a failure, and which of them have changed since."""

import hashlib
import os
import re
import time
from collections import deque
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path

from faultlens.diagnose.user_line import is_users
from faultlens.model.case import Case, Inputs
from faultlens.model.experiment import Experiment, Outcome
from faultlens.model.failure import Failure
from faultlens.model.record import Record
from faultlens.store.cases import add_opened, fingerprints_of, read_section
from faultlens.store.credentials import is_credential_store
from faultlens.workflows.bundle_layout import absolute, is_users_file, python_folders

INPUTS = "inputs"
"""The section of a case that holds its `Inputs`."""

SCRIPTS = (".py", ".sh", ".exs")
SETTINGS = (".cfg", ".conf", ".ini", ".json", ".properties", ".toml", ".yaml", ".yml")
_EDITED_WHILE_RUNNING = "-"
_LARGEST_DIGESTED = 4 << 20
_LARGEST_READ = 256 << 10
# A failure's report waits for the look around, so that is kept small.
_MOST_ENTRIES, _MOST_FILES, _MOST_BYTES = 2000, 200, 1 << 20
_WORD = re.compile(r"""[^\s"'=;|&<>()`,@]+""")


class NearbyFiles(Record, frozen=True):
    """The user's files when a run has just failed. Nothing tells yet which of them it opened."""

    named: list[Path]
    """Those that the command or the failure names."""
    contents: dict[Path, bytes]
    """Of the small ones among them, and of the scripts, settings and credential stores nearby."""
    fingerprints: dict[str, str]
    outputs: tuple[str, ...]


def nearby_files(experiment: Experiment, outcome: Outcome) -> NearbyFiles:
    directory = absolute(experiment.directory or ".")
    named = files_named(experiment, outcome.failures, outcome.python)
    started = time.time() - outcome.wall_seconds if outcome.wall_seconds else time.time()
    contents, fingerprints, outputs, room = {}, {}, [], _MOST_BYTES
    nearby = islice(
        _nearby([directory, *(path.parent for path in named if path.suffix in SCRIPTS)]), _MOST_FILES
    )
    for path in dict.fromkeys([*named, *nearby]):
        try:
            status = path.stat()
            if status.st_size <= min(room, _LARGEST_READ):
                contents[path] = path.read_bytes()
                room -= status.st_size
            elif path not in named:
                continue
            if not started < status.st_mtime <= time.time():
                fingerprints[str(path)] = (
                    _digest(contents[path]) if path in contents else _fingerprint(path) or ""
                )
            elif path.suffix == ".py" and any(
                absolute(word, directory) == path for word in experiment.command
            ):
                fingerprints[str(path)] = _EDITED_WHILE_RUNNING
            else:
                outputs.append(str(path))
        except OSError:
            continue
    return NearbyFiles(named, contents, fingerprints, tuple(outputs))


def files_named(experiment: Experiment, failures: Sequence[Failure], python: str | None) -> list[Path]:
    """The user's files among the command's words, the loaded libraries and the scripts on the stacks."""
    if any(failure.container for failure in failures):
        return []
    directory = absolute(experiment.directory or ".")
    commands = [
        experiment.command,
        experiment.client,
        *(failure.process.command for failure in failures if failure.process),
    ]
    words = [word for command in commands for word in command]
    names = [*words, *(part.partition("::")[0] for word in words for part in _WORD.findall(word)[:100])]
    for failure in failures:
        frames = [frame for thread in failure.threads for frame in thread.frames]
        names += [
            frame.file
            for frame in frames
            if frame.file and frame.language == "python" and is_users(frame)
            if not (frame.cell and experiment.files)  # the case holds the cells, and Jupyter saves often
        ]
        names += [frame.path for frame in frames if frame.path]
        names += [library.path for library in (failure.process.libraries if failure.process else ())]
    paths = dict.fromkeys(absolute(name, directory) for name in dict.fromkeys(names) if "\0" not in name)
    return [path for path in paths if is_users_file(path, directory, python_folders(python))]


def changed_files(case: Case) -> list[Path]:
    """The files of the case's run that are no longer as they were. An unrelated file does not count."""
    if not (experiment := case.experiment):
        return []
    recorded, directory = fingerprints_of(case.id), absolute(experiment.directory or ".")
    python = case.context.python if case.context else None
    if (inputs := read_section(case.id, INPUTS, Inputs)) and inputs.reproduced and inputs.files is not None:
        used = [Path(name) for name in inputs.files]
    else:
        from faultlens.environments.needs import needs_of

        used = [path for path in needs_of(experiment).files if path.suffix != ".log"]
        used += map(Path, recorded.opened)
    frames = (frame for failure in case.failures for thread in failure.threads for frame in thread.frames)
    perhaps_gone = [
        absolute(name, directory) for name in (*experiment.command, *{f.file or "" for f in frames})
    ]
    failed_at = datetime.fromisoformat(case.created).timestamp()

    def has_changed(path: Path) -> bool:
        if str(path) in recorded.files:
            return _fingerprint(path) != recorded.files[str(path)]
        if str(path) in recorded.outputs or not is_users_file(path, directory, python_folders(python)):
            return False
        return failed_at < path.stat().st_ctime  # unlike its modification time, no copy carries this over

    named = files_named(experiment, case.failures, python)
    candidates = dict.fromkeys(
        [*named, *used, *(path for path in perhaps_gone if str(path) in recorded.files)]
    )
    return [path for path in candidates if has_changed(path) and not _is_writable_in_trials(path)]


def note_opened(case: Case, outcome: Outcome) -> None:
    """Let `changed_files` know of the files that this failing run read."""
    directory = absolute(case.experiment.directory or "." if case.experiment else ".")
    installed = python_folders(outcome.python)
    read = outcome.access.read or ()
    add_opened(case.id, (name for name in read if is_users_file(Path(name), directory, installed)))


def file_list(paths: Sequence[Path], case: Case) -> str:
    """A few files by name, as the case's command would name them."""
    directory = absolute(case.experiment.directory or "." if case.experiment else ".")
    names = [str(path.relative_to(directory) if path.is_relative_to(directory) else path) for path in paths]
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")


def _is_writable_in_trials(path: Path) -> bool:
    """The user has said that their program keeps its state there."""
    from faultlens.sandbox.gate import allowed_places

    return path.suffix not in SCRIPTS and any(map(path.is_relative_to, allowed_places()))


def _nearby(folders: list[Path]) -> Iterator[Path]:
    """The nearest first."""
    waiting, seen, entries_left = deque(folders), set[Path](), _MOST_ENTRIES
    while waiting and entries_left > 0:
        if (folder := waiting.popleft()) in seen:
            continue
        seen.add(folder)
        try:
            with os.scandir(folder) as listing:
                entries = sorted(islice(listing, min(entries_left, _MOST_ENTRIES // 4)), key=lambda e: e.name)
            entries_left -= len(entries)
            if folder not in folders and any(entry.name in ("pyvenv.cfg", "conda-meta") for entry in entries):
                continue
            for entry in entries:
                path = Path(entry.path)
                if entry.is_dir(follow_symlinks=False):
                    is_skipped = entry.name.startswith((".", "__")) or entry.name == "node_modules"
                    is_skipped = is_skipped or entry.name.startswith("faultlens-")  # our scratch and results
                    waiting += [] if is_skipped and entry.name != ".secrets" else [path]
                elif (path.suffix in (*SCRIPTS, *SETTINGS) or is_credential_store(path)) and entry.is_file():
                    yield path
        except OSError:
            continue


def _fingerprint(path: Path) -> str | None:
    try:
        status = path.stat()
        if status.st_size > _LARGEST_DIGESTED or not path.is_file():
            return f"{status.st_size}:{status.st_mtime_ns}"
        return _digest(path.read_bytes())
    except OSError:
        return None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
