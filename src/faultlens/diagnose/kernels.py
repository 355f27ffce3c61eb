"""Describe the generated kernel that failed: its name, its operations, the user's lines and its source."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from faultlens.diagnose.blame import blame_for, kernel_frames, own_frames
from faultlens.diagnose.definitions import Locate, definitions, definitions_in_program, modules_near
from faultlens.diagnose.generated import (
    GENERATORS,
    generated_file,
    generator_of,
    generator_of_file,
    is_anonymous,
    is_generated_file,
    supplied_name,
)
from faultlens.diagnose.names import bare_name, file_name
from faultlens.diagnose.user_line import called_by_user, source_lines, user_frame
from faultlens.frameworks.projects import project_of_package
from faultlens.frameworks.schema import Framework, Kernels
from faultlens.model.failure import Failure, GeneratedSource, Kernel, UserFrame
from faultlens.model.record import Record
from faultlens.plugins import exported, results_of

__all__ = ["KernelReader", "Locate", "kernel_label", "kernel_of", "with_kernel"]

_LARGEST_KEPT = 200_000
_MOST_SOURCES = 4
_UNKNOWN = Kernels("a compiler")


class KernelReader(Record, frozen=True):
    """An entry of `READERS` in a framework's `kernels.py`, for what its `[kernels]` table cannot say."""

    compiler: str
    read: Callable[[Kernel, Failure, Locate], Iterable[Kernel]]
    """Yields the kernel with more filled in. The files that ran are still there, where `Locate` says."""


def kernel_of(failure: Failure) -> Kernel | None:
    """As far as the stacks show it."""
    frames = called_by_user(failure)
    files = [file for frame in frames if (file := generated_file(frame))]
    framework = next(filter(None, map(generator_of_file, files)), None) or _blamed_generator(failure)
    framework = generator_of(failure, own_frames(failure)) or framework
    known = framework.kernels if framework and framework.kernels else _UNKNOWN
    if known.supplied and (inside := kernel_frames(failure)):
        return Kernel(known.compiler, supplied_name(known, inside), supplied=True)
    texts = (f.source if f.language == "python" else bare_name(f.function or "") for f in frames)
    names = (found[1] for text in texts for each in known.names if (found := re.search(each, text or "")))
    name = next(names, None)
    if name or files or (framework and any(map(is_anonymous, frames))):
        return Kernel(known.compiler, name)
    return None


def with_kernel(failure: Failure, locate: Locate = str) -> Failure:
    """Read the generated files now: a trial's caches do not outlast it. The frames have their source text."""
    kernel = _with_definition(kernel_of(failure), failure, locate)
    if kernel is None:
        return failure
    known = next(
        (g.kernels for g in GENERATORS if g.kernels and g.kernels.compiler == kernel.compiler), _UNKNOWN
    )
    kernel = replace(kernel, sources=tuple(_sources(failure, known, locate)))
    kernel = _with_written_source(kernel, known, failure, locate)
    if known.operations:
        found = (name for source in kernel.sources for name in re.findall(known.operations, source.text))
        kernel = replace(kernel, operations=tuple(dict.fromkeys(found)))
    for source, reader in exported("kernels", "READERS", KernelReader):
        if reader.compiler == kernel.compiler:
            kernel = (kernel, *results_of(source, partial(reader.read, kernel, failure, locate), Kernel))[-1]
    unknown = _unknown(kernel, known, failure) if kernel.supplied else ()
    return replace(failure, kernel=kernel, missing=tuple(dict.fromkeys((*failure.missing, *unknown))))


def kernel_label(failure: Failure) -> str:
    """What a sentence calls it, such as `the kernel main of blur.comp`."""
    name, blame = failure.kernel and failure.kernel.name, failure.blame
    file = file_name(blame.file or blame.module) if blame and name == "main" else None
    return f"the kernel {name}{f' of {file}' if file else ''}" if name else "a kernel"


def _blamed_generator(failure: Failure) -> Framework | None:
    blame = blame_for(failure)
    project = project_of_package(blame.package) if blame and blame.package else None
    return project if project and project.kernels else None


def _with_definition(kernel: Kernel | None, failure: Failure, locate: Locate) -> Kernel | None:
    """A kernel that the user wrote is the function that their line calls, if its decorator says so."""
    framework, own = _blamed_generator(failure), user_frame(failure)
    if (kernel and kernel.name) or not (own and framework and framework.kernels):
        return kernel
    known, (thread, frame) = framework.kernels, own
    called = re.findall(r"(\w+)\s*[(\[]", frame.source or "") if known.decorators else []
    if not called:
        return kernel
    pattern = (
        rf"(?m)^[ \t]*(@{known.decorators}\b.*)\n(?:(?!\s*def ).*\n){{0,8}}?\s*def ({'|'.join(called)})\("
    )
    found = [
        UserFrame(file, text.count("\n", 0, match.start(2)) + 1, None, match[2], match[1].strip())
        for file, text in modules_near(frame.file or "", thread.frames, locate)
        for match in re.finditer(pattern, text)
    ]
    names = {place.function for place in found}
    return (
        Kernel(known.compiler, names.pop() if len(names) == 1 else None, lines=tuple(found))
        if found
        else kernel
    )


def _with_written_source(kernel: Kernel, known: Kernels, failure: Failure, locate: Locate) -> Kernel:
    """Where the program defines it. Debugging information may name the file outright."""
    if not (known.definition and kernel.name):
        return kernel
    name = re.split(known.added_to_names, kernel.name)[0] if known.added_to_names else kernel.name
    pattern = known.definition.replace("{name}", re.escape(name))
    recorded = [f.file for f in kernel_frames(failure) if f.file and not is_generated_file(f.file)]
    found = list(definitions(pattern, recorded, locate))
    if not found and name != "main":
        found = definitions_in_program(pattern, known.source_suffixes, failure, locate)
    return replace(kernel, lines=tuple(found))


def _unknown(kernel: Kernel, known: Kernels, failure: Failure) -> Iterator[str]:
    """What a reader would look for in the report of a supplied kernel, and not find."""
    if not kernel.name:
        yield f"the kernel's name: {known.compiler} keeps it in a form that is not known"
    elif not (kernel.lines or kernel.stopped_at):
        yield f"the kernel's source: {known.without_source}"
    elif not kernel.stopped_at:
        yield f"the line within the kernel: {known.without_line}"
    if not user_frame(failure):
        yield "the host's line: no thread was in code of yours that has debugging information"


def _sources(failure: Failure, known: Kernels, locate: Locate) -> Iterator[GeneratedSource]:
    places: dict[str, int | None] = {}
    for frame in called_by_user(failure):
        if frame.file and is_generated_file(frame.file):
            places.setdefault(frame.file, frame.line)
        if frame.path and is_generated_file(frame.path):
            for path in _beside(frame.path, known.suffixes, locate):
                places.setdefault(path, frame.line if frame.file == path else None)
    for path, line in list(places.items())[:_MOST_SOURCES]:
        if lines := source_lines(locate(path)):
            start, end = _window(lines, line)
            yield GeneratedSource(path, "\n".join(lines[start:end]) + "\n", start + 1)


def _beside(library: str, suffixes: Sequence[str], locate: Locate) -> list[str]:
    """What a library was compiled from, which is not on the stack when it has no debugging information."""
    folder, stem = os.path.dirname(library), file_name(library).partition(".")[0]
    try:
        names = sorted(os.listdir(locate(folder)))
    except OSError:
        logging.getLogger(__name__).debug("cannot list %s", folder, exc_info=True)
        return []
    return [f"{folder}/{name}" for name in names if name.startswith(stem) and name.endswith(tuple(suffixes))]


def _window(lines: Sequence[str], line: int | None) -> tuple[int, int]:
    """The whole file, or as much as is kept around the line."""
    start = end = min(line or 1, len(lines)) - 1
    room = _LARGEST_KEPT
    while room > 0 and (start > 0 or end < len(lines)):
        if end < len(lines):
            room, end = room - len(lines[end]) - 1, end + 1
        if start > 0:
            room, start = room - len(lines[start - 1]) - 1, start - 1
    return start, end
