"""Tell the user's frames from the rest, and find the user's own line in a failure."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from msgspec.structs import replace

from faultlens.diagnose.blame import own_frames
from faultlens.diagnose.generated import is_generated, is_generated_file
from faultlens.diagnose.machinery import is_machinery, role_of
from faultlens.diagnose.names import bare_name
from faultlens.frameworks.projects import package_in, project_of_frame, project_of_package
from faultlens.frameworks.registry import gathered
from faultlens.logs.patterns import either
from faultlens.model.failure import Failure, RankPlace, UserFrame
from faultlens.model.stack import Frame, Thread
from faultlens.model.wait_graph import communication_of
from faultlens.text import decode

_INSTALLED = re.compile(
    r"(?:site|dist)-packages[/\\]|[/\\][Ll]ib(?:64)?[/\\](?:python[\d.]+t?[/\\]|\w+\.py$)"
    r"|^<(?!stdin|string|ipython)|^/usr/(?!src/app)|^/rustc/|/bin/[\w.-]+$|/faultlens/(?:probes|frameworks)/"
    r"|/CL/(?:cl2?|opencl)\.hpp$"  # projects keep their own copies
)
_FOLDED = either(
    r"(?:pybind11|nanobind)::|Eigen::ThreadPool", *gathered(lambda framework: framework.frames.folded)
)
_FOLDED_FILES = either(
    r"/(?:_pytest|pluggy|pytest|pytest_faultlens)/|^<frozen ",
    *gathered(lambda framework: framework.frames.folded_files),
)
_LARGEST_SOURCE = 8 << 20
_LONGEST_LINE = 200
_MOST_FILES = 50


def is_users(frame: Frame) -> bool:
    """It has a source line, in code that was neither installed from a package nor generated."""
    if not (frame.file and frame.line) or is_generated_file(frame.file):
        return False
    return not any(map(_INSTALLED.search, filter(None, (frame.file, frame.path))))


def is_folded(frame: Frame) -> bool:
    """A short stack leaves it out: machinery, a framework's dispatch, or the test runner."""
    if role_of(frame) != "program":
        return not is_users(frame) or role_of(frame) == "machinery"
    if frame.language == "python":
        return bool(re.search(_FOLDED_FILES, frame.file or ""))
    return bool(frame.function and re.match(_FOLDED, bare_name(frame.function)))


def user_frame(failure: Failure) -> tuple[Thread, Frame] | None:
    """The user's innermost line on the failed thread, else on the thread likeliest to have given it work."""
    failed, own = failure.failed_thread, own_frames(failure)
    if failed and (frame := _innermost(own, "python")):
        return failed, frame
    others = [t for t in failure.threads if not t.failed and (failed is None or t.pid == failed.pid)]
    alike: dict[object, Thread] = {}  # a pool's threads share one stack
    for other in others:
        alike.setdefault((id(other.frames), other.wait, other.id == other.pid), other)
    others = list(alike.values())
    others.sort(key=_distance_from(failed, own))
    for language in ("python", "native"):
        for thread in filter(None, (failed, *others)):
            if frame := _innermost(own if thread is failed else thread.frames, language):
                return thread, frame
    return None


def user_line(failure: Failure) -> tuple[Thread, Frame] | None:
    """`user_frame` for a reader: a compiled function's frame stays at its first line, unlike its kernel."""
    # A GPU's error surfaces at some later call, so the line that launched the kernel says more.
    launches = (each.frames for each in failure.related if failure.device and each.role == "launched")
    host = next(launches, ())
    if launch := _innermost(host, "python") or _innermost(host, "native"):
        return failure.failed_thread or Thread(failed=True), launch
    found, kernel = user_frame(failure), failure.kernel
    if found and kernel and kernel.operations and len(kernel.lines) == 1:
        (thread, frame), line = found, kernel.lines[0]
        if (line.file, line.function) == (frame.file, frame.function):
            return thread, replace(frame, line=line.line, source=line.source)
    return found


def called_by_user(failure: Failure) -> list[Frame]:
    """The frames inside the user's line. On a pool's thread, they go on in the thread that gave the work."""
    found = user_frame(failure)
    giver = found[0].frames if found and not found[0].failed else ()
    return [*_inside_user(own_frames(failure)), *_inside_user(giver)]


def _inside_user(frames: Sequence[Frame]) -> list[Frame]:
    return list(takewhile(lambda frame: frame.language == "native" or not is_users(frame), frames))


def innermost_users(frames: Sequence[Frame]) -> Frame | None:
    return _innermost(frames, "python") or _innermost(frames, "native")


def _innermost(frames: Sequence[Frame], language: str) -> Frame | None:
    # A kernel's own line is told with the kernel, and would hide the line that gave it the work.
    own = [f for f in frames if f.language == language and is_users(f) and not is_generated(f)]
    # A framework that was built from source has files and lines too.
    own = [f for f in own if language == "python" or not (is_machinery(f) or project_of_frame(f))]
    own = [f for f in own if not _is_in_checkout(f)] or own
    # Generated code is `<string>` too, so that is the user's only under `python -c`.
    own = [f for f in own if f.file != "<string>"] or own * _ran_with_c(frames)
    return own[0] if own else None


def _distance_from(failed: Thread | None, frames: Sequence[Frame]) -> Callable[[Thread], tuple[bool, ...]]:
    """Whoever gave a pool its work is inside the same library, which a server's main thread is not."""
    program = [frame for frame in frames if role_of(frame) == "program"]
    libraries = {frame.module for frame in program} - {None}
    packages = {package_in(frame.path) for frame in program} - {None}

    def distance(thread: Thread) -> tuple[bool, ...]:
        called = _inside_user(thread.frames)
        python = next((frame for frame in thread.frames if frame.language == "python"), None)
        return (
            not (failed and thread.wait and thread.wait.owner == failed.id),
            not any(frame.module in libraries for frame in called),
            not any(package_in(frame.path or frame.file) in packages for frame in called),
            python is not None and is_machinery(python),
            thread.id != thread.pid,
        )

    return distance


def with_user_frame(failure: Failure) -> Failure:
    """Set `user_frame` and `ranks` from the stacks. Whatever edits the user's frames calls this again."""
    found = user_line(failure)
    ranks = failure.ranks if failure.classes else rank_places(failure)  # a job's threads are one rank's
    return replace(failure, user_frame=as_user_frame(found[1] if found else None), ranks=ranks)


def as_user_frame(frame: Frame | None) -> UserFrame | None:
    if not (frame and frame.file and frame.line):
        return None
    return UserFrame(frame.file, frame.line, frame.cell, frame.function, frame.source)


def rank_places(failure: Failure) -> tuple[RankPlace, ...]:
    """Each rank's call and line: of the thread that failed or communicates, else of its main thread."""
    by_rank: dict[int, list[Thread]] = {}
    for thread in failure.threads:
        if thread.rank is not None and thread.frames:
            by_rank.setdefault(thread.rank, []).append(thread)
    places = []
    for rank, threads in sorted(by_rank.items()) if len(by_rank) > 1 else ():
        threads.sort(key=lambda t: (not communication_of(t), not t.failed, t.id != t.pid))
        frames = (_innermost(t.frames, language) for language in ("python", "native") for t in threads)
        places.append(
            RankPlace(rank, communication_of(threads[0]), as_user_frame(next(filter(None, frames), None)))
        )
    return tuple(places)


def _is_in_checkout(frame: Frame) -> bool:
    """Python code in a framework's package, run from its source tree."""
    folders = (frame.file or "").replace("\\", "/").split("/")[:-1]
    if frame.language != "python" or not set(folders).isdisjoint(("tests", "test", "examples")):
        return False
    return any(project_of_package(folder) for folder in folders if folder.isidentifier())


def _ran_with_c(frames: Sequence[Frame]) -> bool:
    python = [frame for frame in frames if frame.language == "python"]
    return bool(python) and python[-1].file == "<string>" and all(f.function != "spawn_main" for f in python)


def with_source_text(failure: Failure, locate: Callable[[str], str] = str) -> Failure:
    """Quote the user's lines and the generated ones now, while the files are still those that ran."""
    frames = (frame for thread in failure.threads for frame in thread.frames)
    wanted = (frame.file for frame in frames if is_users(frame) or is_generated_file(frame.file))
    sources = {file: source_lines(locate(file)) for file in list(dict.fromkeys(wanted))[:_MOST_FILES] if file}

    def quoted(frame: Frame) -> Frame:
        if frame.source is not None:  # from a container's file
            return replace(frame, source=frame.source or None)
        lines = sources.get(frame.file or "", ())
        if frame.cell or not frame.line or frame.line > len(lines):
            return frame
        return replace(frame, source=lines[frame.line - 1].strip()[:_LONGEST_LINE])

    if not sources:
        return failure
    return replace(
        failure, threads=tuple(replace(t, frames=tuple(map(quoted, t.frames))) for t in failure.threads)
    )


def source_lines(path: str) -> list[str]:
    """Empty for a file that is gone."""
    try:
        if not os.path.isfile(path):
            return []
        with open(path, "rb") as file:
            text = decode(file.read(_LARGEST_SOURCE))
    except (OSError, ValueError):
        logging.getLogger(__name__).debug("cannot read %s", path, exc_info=True)
        return []
    return text.removesuffix("\n").split("\n") if text else []
