"""Tell the code that a compiler generated from the code that someone wrote, and say whose it is."""

import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import takewhile

from faultlens.diagnose.machinery import role_of
from faultlens.frameworks.projects import project_of_frame, project_of_package
from faultlens.frameworks.registry import known_frameworks
from faultlens.frameworks.schema import Framework, Kernels
from faultlens.model.failure import Failure
from faultlens.model.stack import Frame

GENERATORS = tuple(framework for framework in known_frameworks() if framework.kernels)
# Nobody names a file so, whichever compiler wrote it.
HASHED_NAME = r"(?<![\w-])[\w-]{0,40}?(?:[0-9a-f]{32,64}|(?=[a-z]*\d)[a-z2-7]{50,52})(?:\.\w+)+"


@lru_cache(maxsize=4096)
def generator_of_file(path: str) -> Framework | None:
    path = path.replace("\\", "/")
    for framework in GENERATORS:
        if framework.kernels and any(re.search(pattern, path) for pattern in framework.kernels.files):
            return framework
    return None


@lru_cache(maxsize=4096)
def is_generated_file(path: str | None) -> bool:
    name = (path or "").replace("\\", "/").rpartition("/")[2]
    # A wheel may put a hash in the name of a library that it ships.
    is_hashed = re.fullmatch(HASHED_NAME, name) and "-packages/" not in (path or "")
    return bool(path and (is_hashed or generator_of_file(path)))


def generated_file(frame: Frame) -> str | None:
    """The frame's source file or its library, whichever a compiler wrote."""
    return next(filter(is_generated_file, (frame.file, frame.path or frame.module)), None)


def is_anonymous(frame: Frame) -> bool:
    """It lies in executable memory that belongs to no library."""
    return (frame.hint or "").startswith("generated code")


def generator_of(failure: Failure, frames: Sequence[Frame]) -> Framework | None:
    """The framework that generated the code in which `frames`, a stack of the failure, ends."""
    inner = list(takewhile(lambda frame: frame.language == "native", frames)) or list(frames[:1])
    program = [frame for frame in inner if role_of(frame) != "machinery"]
    if program and (file := generated_file(program[0])):
        return generator_of_file(file)
    if program and is_anonymous(program[0]) and (runner := _by_runner(program)):
        return runner
    # Code with no name is known by its callers: only its framework's own, or none but Python.
    callers = [frame for frame in inner if frame.module and role_of(frame) == "program"]
    if not any(map(is_anonymous, inner)) or any((f.module or "").startswith("_ctypes") for f in inner):
        return None
    for framework in GENERATORS:
        is_candidate = framework.kernels and framework.kernels.anonymous and installed(framework, failure)[1]
        if is_candidate and all(project_of_frame(frame) is framework for frame in callers):
            return framework
    return None


def _by_runner(frames: Sequence[Frame]) -> Framework | None:
    """The runtime that called the code made it, unless it has a name that another compiler gives."""
    caller = next((frame.path or "" for frame in frames if not is_anonymous(frame)), "")
    tables = [(each, each.kernels) for each in GENERATORS if each.kernels and each.kernels.runner]
    runner = next((each for each, known in tables if re.search(known.runner or "", caller)), None)
    names = " ".join(frame.function or "" for frame in takewhile(is_anonymous, frames))
    authors = (each for each, known in tables if any(re.search(name, names) for name in known.names))
    return runner and next(authors, runner)


def supplied_name(known: Kernels, frames: Sequence[Frame]) -> str | None:
    """Of the kernel that these frames are in: the outermost is its entry point."""
    entry = frames[-1]
    if not known.names:
        return entry.function
    texts = filter(None, (entry.function, entry.path))
    return next(
        (found[1] for text in texts for each in known.names if (found := re.search(each, text))), None
    )


def is_generated(frame: Frame) -> bool:
    return is_anonymous(frame) or is_generated_file(frame.path)


def installed(framework: Framework, failure: Failure) -> tuple[str | None, str | None]:
    """Its main package, with the version if the process had that loaded."""
    builds = framework.build if framework.kernels and framework.kernels.runner else framework.build[:1]
    names = [name for build in builds for name in build.names]
    for library in failure.process.libraries if failure.process else ():
        if library.package and library.package in names and project_of_package(library.package) is framework:
            return library.package, library.version
    return next(iter(names), None), None
