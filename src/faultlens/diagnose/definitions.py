"""Find where a program's own files define a kernel that it compiled as it ran."""

import glob
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice

from faultlens.binary.linkage import linkage_of
from faultlens.diagnose.user_line import is_users, source_lines
from faultlens.model.failure import Failure, UserFrame
from faultlens.model.stack import Frame

Locate = Callable[[str], str]

_MOST_MODULES = 30
_MOST_FILES = 300
_LONGEST_LINE = 200
_C_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".inc")
_COMMENT = r"\s*(?://|#|/?\*)"
_BLOCK_COMMENT = r"(?s)(?<!\S)/\*.*?\*/"


def definitions(pattern: str, files: Iterable[str], locate: Locate) -> Iterator[UserFrame]:
    """The lines on which the pattern's group matches, outside comments."""
    for file in dict.fromkeys(map(os.path.abspath, files)):
        lines = source_lines(locate(file))
        text = "\n".join(lines)
        for match in re.finditer(pattern, text):
            index = text.count("\n", 0, match.start(1))
            comments = (range(*each.span()) for each in re.finditer(_BLOCK_COMMENT, text))
            if not (re.match(_COMMENT, lines[index]) or any(match.start(1) in each for each in comments)):
                yield UserFrame(file, index + 1, None, match[1], lines[index].strip()[:_LONGEST_LINE])


def definitions_in_program(
    pattern: str, suffixes: Sequence[str], failure: Failure, locate: Locate
) -> list[UserFrame]:
    """Only files that the program holds or names count: a neighbour may define a namesake."""
    pid = failure.failed_thread.pid if failure.failed_thread else None
    stacks = (thread.frames for thread in failure.threads if thread.pid == pid)
    frames = [frame for frames in stacks for frame in frames if is_users(frame) and not frame.cell]
    files = list(dict.fromkeys(frame.file or "" for frame in frames))[:_MOST_MODULES]
    texts = {path: text for file in files for path, text in modules_near(file, frames, locate)}
    command = failure.process.command if failure.process else ()
    binaries = {frame.path for frame in frames if frame.path} or {*command[:1]}
    constants = b"".join(each.constants() for path in binaries if (each := linkage_of(locate(path))))
    spoken = "\n".join((*texts.values(), *command, constants.decode(errors="replace")))

    given = [word for word in command if word.endswith(tuple(suffixes))]
    folders = [*map(os.path.dirname, (*texts, *binaries)), "."]
    near = _files_under(folders, (*suffixes, *(_C_SOURCES if constants else ())), locate)
    named = [file for file in near if file.endswith(tuple(suffixes)) and _is_named(file, spoken)]
    found = list(definitions(pattern, (*texts, *(given or named)), locate))
    others = definitions(pattern, near if constants and not found else (), locate)
    return found or [place for place in others if _is_compiled_in(place, constants)]


def _files_under(folders: Iterable[str], suffixes: tuple[str, ...], locate: Locate) -> list[str]:
    paths = (
        os.path.join(folder, name)
        for folder in dict.fromkeys(map(os.path.abspath, folders))
        for depth in ("*", "*/*")
        for name in islice(glob.iglob(depth, root_dir=locate(folder)), _MOST_FILES * 10)
    )
    return sorted(islice((path for path in paths if path.endswith(suffixes)), _MOST_FILES))


def _is_named(file: str, text: str) -> bool:
    return bool(re.search(rf"(?<![\w.-]){re.escape(os.path.basename(file))}\b", text))


def _is_compiled_in(place: UserFrame, constants: bytes) -> bool:
    text = (place.source or "").partition(place.function or " ")[2]
    return ((place.function or "") + re.split(r'["\\]', text)[0]).encode() in constants


def modules_near(file: str, frames: Sequence[Frame], locate: Locate) -> Iterator[tuple[str, str]]:
    """The file and those of the user's that it imports, the nearest first, each with its text."""
    callers = [frame.file or "" for frame in frames if frame.language == "python" and is_users(frame)]
    paths = [file]
    for path in islice(paths, 1 + _MOST_MODULES):
        text = "\n".join(source_lines(locate(path)))
        yield path, text
        folders = dict.fromkeys(map(os.path.dirname, (path, os.path.dirname(path), *callers)))
        named = (os.path.join(folder, name) for name in _imported_files(text) for folder in folders)
        paths += [each for each in dict.fromkeys(named) if each not in paths and os.path.isfile(locate(each))]


def _imported_files(text: str) -> Iterator[str]:
    for package, names in re.findall(r"(?m)^\s*(?:from \.*([\w.]*) )?import ([\w., ]*)", text):
        for module in (package, *(f"{package}.{name}" for name in re.findall(r"[\w.]+", names))):
            if stem := module.strip(".").replace(".", "/"):
                yield from (f"{stem}.py", f"{stem}/__init__.py")
