"""Gather what a report needs: the case, its sections, the reproducer and the source lines."""

import base64
import os
import shlex
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from faultlens.diagnose.user_line import is_users
from faultlens.environments.installation import PYTHON_NAME
from faultlens.model.boundary import Boundary
from faultlens.model.case import Case
from faultlens.model.experiment import Experiment
from faultlens.model.isolation import Isolation
from faultlens.model.reduction import Reduction
from faultlens.report.data import Input, ReportData, Snippet
from faultlens.store.cases import fingerprints_of, read_section
from faultlens.store.secrets import rewrite_strings
from faultlens.text import decode
from faultlens.workflows.bundle_layout import absolute
from faultlens.workflows.sharing import Sharing, reduction_files

_LARGEST_TEXT = 1 << 20
_LARGEST_ENCODED = 8 << 10
_MOST_INPUTS = 20
_MOST_SNIPPETS = 60
_LINES_AROUND = 3
# A report is for sending, so it quotes code and IR but never data or settings.
_QUOTED = {
    ".c", ".cc", ".cl", ".cpp", ".cu", ".cuh", ".cxx", ".ex", ".exs", ".h", ".hlo", ".hpp", ".inc", ".ll",
    ".mlir", ".py", ".pyx", ".rs", ".sh",
}  # fmt: skip


def stored_report_data(case: Case) -> ReportData:
    """The case and what the searches added to it, as stored."""
    return ReportData(
        case,
        read_section(case.id, "isolate", Isolation),
        read_section(case.id, "bisect", Boundary),
        read_section(case.id, "reduce", Reduction),
    )


def shareable_report_data(case: Case) -> ReportData:
    """With the reproducer and source lines, and without secrets, home directories, users and hosts."""
    sharing = Sharing(case)
    reduction = sharing.reduction()
    command, inputs = _reproducer(sharing, reduction)
    # A log may come from a stranger, and must not choose which local files are quoted.
    snippets = tuple(_snippets(sharing)) if case.origin != "explain" else ()
    notes = tuple(sharing.notes(reduction))
    # The sources are clean already, and as code. Only the names of their files are left to do.
    places = tuple(replace(snippet, lines=()) for snippet in snippets)
    data = replace(
        stored_report_data(case), command=command, is_reduced=bool(reduction), snippets=places, notes=notes
    )
    data = sharing.cleaner.record(_with_relative_sources(data))
    quoted = (replace(place, lines=each.lines) for place, each in zip(data.snippets, snippets, strict=True))
    return replace(data, inputs=inputs, snippets=tuple(quoted))


def _with_relative_sources(data: ReportData) -> ReportData:
    """The user's files as the command names them, since a reader does not have their folders."""
    experiment = data.case.experiment
    if not (experiment and experiment.directory):
        return data
    frames = (frame for failure in data.case.failures for each in failure.threads for frame in each.frames)
    own = {frame.file for frame in frames if is_users(frame)}
    own |= {line.file for failure in data.case.failures if failure.kernel for line in failure.kernel.lines}
    folder = experiment.directory.rstrip("/") + "/"
    return cast(
        ReportData, rewrite_strings(data, lambda text: text.removeprefix(folder) if text in own else text)
    )


def _reproducer(sharing: Sharing, reduction: Reduction | None) -> tuple[str, tuple[Input, ...]]:
    case, experiment = sharing.case, sharing.experiment
    if reduction:
        experiment, files = replace(experiment, command=reduction.command), reduction_files(reduction)
    elif case.experiment:
        named = (
            word for word in experiment.command if not os.path.isabs(word) or Path(word).suffix in _QUOTED
        )
        files = {word: path for word in named if (path := absolute(word, sharing.directory)) in sharing.files}
    else:  # a log or a core file may name the command, but not where its files are
        process = case.failures[0].process if case.failures else None
        return shlex.join(process.command if process else ()), ()
    shown = list(files.items())[:_MOST_INPUTS]
    inputs = (_input(sharing, name, path, is_reduced=bool(reduction)) for name, path in shown)
    line = _shell_line(experiment, sharing.variables(reduction), files)
    return line + ("" if reduction else _how_it_is_driven(experiment)), tuple(filter(None, inputs))


def _how_it_is_driven(experiment: Experiment) -> str:
    """What follows the command in a shell. The bundle holds its input as `stdin`."""
    source = "stdin" if experiment.stdin else os.path.basename(experiment.stdin_file or "")
    remarks = ["run it twice"] if experiment.caches == "filled" else []
    if experiment.client:
        client = _shell_line(Experiment(experiment.client), {}, {})
        remarks.append(f"once it listens, run: {' '.join(client.splitlines())}")
    return (f" < {shlex.quote(source)}" if source else "") + (f"  # {'; '.join(remarks)}" if remarks else "")


def _shell_line(experiment: Experiment, env: dict[str, str], files: dict[str, Path]) -> str:
    """To run in a folder that holds `files`, with an environment's programs on the PATH."""
    variables = [f"{name}={shlex.quote(value)}" for name, value in env.items()]
    words = []
    for word in experiment.command:
        path = Path(word)
        installed = PYTHON_NAME.fullmatch(path.name) or path.parent.name == "bin"
        words.append(path.name if path.is_absolute() and (installed or word in files) else word)
    limit = [f"ulimit -s {experiment.stack_limit // 1024};"] if experiment.stack_limit else []
    return " ".join([*limit, *variables, shlex.join(words)])


def _input(sharing: Sharing, name: str, path: Path, *, is_reduced: bool) -> Input | None:
    """None for a file that the bundle does not hold either."""
    try:
        size = path.stat().st_size if path.exists() else 0
        named = Input(sharing.cleaner.record(path.name if os.path.isabs(name) else name), size, None)
        if (
            size > _LARGEST_TEXT
            or not (is_reduced or path.suffix in _QUOTED)
            or not sharing.is_as_it_failed(path)
        ):
            return named
        cleaned = sharing.cleaner.file(path, sharing.read(path))
    except OSError:
        return None
    if cleaned.content is None:
        return None
    if cleaned.is_text:
        return replace(named, size=len(cleaned.content), text=decode(cleaned.content))
    # Nobody can read Base64 before sending it, so it must have no name left in it.
    legible = cleaned.content.decode("latin-1")
    if is_reduced and size <= _LARGEST_ENCODED and sharing.cleaner.record(legible) == legible:
        return replace(named, encoded=base64.encodebytes(cleaned.content).decode())
    return named


def _snippets(sharing: Sharing) -> Iterator[Snippet]:
    failures = sharing.case.failures
    threads = [thread for failure in failures for thread in failure.threads if not thread.idle]
    stacks = [thread.frames for thread in sorted(threads, key=lambda thread: not thread.failed)]
    stacks[1:1] = [related.frames for failure in failures for related in failure.related]
    places = dict.fromkeys((f.file, f.line) for frames in stacks for f in frames if f.file and f.line)
    # The case has kept these, whose files may be gone with a cache.
    kept = (each for failure in failures if failure.kernel for each in failure.kernel.sources)
    sources = {
        each.file: [""] * (each.first_line - 1) + sharing.cleaner.record(each.text).split("\n")
        for each in kept
    }
    found = 0
    for file, line in places:
        if file not in sources and not sharing.case.container and found < _MOST_SNIPPETS:
            sources[file] = _source_lines(sharing, absolute(file, sharing.directory))
        if 0 < line <= len(sources.get(file, ())) and (found := found + 1) <= _MOST_SNIPPETS:
            first = max(1, line - _LINES_AROUND)
            yield Snippet(file, line, first, tuple(sources[file][first - 1 : line + _LINES_AROUND]))


def _source_lines(sharing: Sharing, path: Path) -> list[str]:
    """None of a file that was edited after the failure and not kept, since its lines may have moved."""
    case = sharing.case
    try:
        if path.suffix not in _QUOTED or not sharing.is_as_it_failed(path):
            return []
        if path not in sharing.changed:
            is_newer = path.stat().st_mtime > datetime.fromisoformat(case.created).timestamp()
            if not path.is_file() or path.stat().st_size > _LARGEST_TEXT:
                return []
            if is_newer and str(path) not in fingerprints_of(case.id).files:
                return []
        cleaned = sharing.cleaner.file(path, sharing.read(path))
    except (OSError, ValueError):
        return []
    return decode(cleaned.content).split("\n") if cleaned.content and cleaned.is_text else []
