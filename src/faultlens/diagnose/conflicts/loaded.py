"""The files of a failure that was seen on this machine. Rules import this late, on suspicion."""

from collections.abc import Iterable

from faultlens.binary.linkage import Linkage, linkage_of
from faultlens.diagnose.machinery import is_machinery
from faultlens.diagnose.rules.evidence import is_local, native_stack_of
from faultlens.model.failure import Failure


def loaded_libraries(failure: Failure) -> list[Linkage]:
    libraries = failure.process.libraries if failure.process and _has_our_files(failure) else ()
    return _opened(library.path for library in libraries)


def libraries_on_stack(failure: Failure, most: int = 3) -> list[Linkage]:
    """The innermost libraries of the failed thread, apart from the system's and the interpreter."""
    frames = native_stack_of(failure) if _has_our_files(failure) else ()
    paths = dict.fromkeys(frame.path for frame in frames if frame.path and not is_machinery(frame))
    return _opened(list(paths)[:most])


def _has_our_files(failure: Failure) -> bool:
    return is_local(failure) and not failure.container


def _opened(paths: Iterable[str]) -> list[Linkage]:
    return [library for path in paths if (library := linkage_of(path))]
