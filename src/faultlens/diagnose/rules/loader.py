"""Libraries that did not load. The grammar and its data load only when the output holds a clue."""

import os
from collections.abc import Mapping, Sequence

from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import is_local
from faultlens.diagnose.rules.messages import lines_near
from faultlens.logs.formats.loader import CLUES
from faultlens.model.failure import Failure, Finding
from faultlens.model.platform import Fact


def _has_clue(lines: Sequence[str]) -> bool:
    text = "\n".join(lines).lower()
    return any(clue in text for clue in CLUES)


def _in_output(lines: Sequence[str], facts: tuple[Fact, ...]) -> list[Finding]:
    if not _has_clue(lines):
        return []
    from faultlens.diagnose.loader.explanation import explained

    return explained(lines, facts)


def from_files(
    lines: Sequence[str], python: str | None, env: Mapping[str, str], folder: str
) -> list[Finding]:
    """For output of this machine: the loader's error, with what the installed files show of it."""
    if not _has_clue(lines):
        return []
    from faultlens.diagnose.loader.installed import explained_here
    from faultlens.diagnose.loader.surroundings import Surroundings

    return list(explained_here(lines, Surroundings(lines, python, env, folder)))


def _before_an_abort(failure: Failure) -> list[Finding]:
    """A library that loads its parts late, as cuDNN does, aborts when one fails."""
    process = failure.process
    if not (process and is_local(failure)) or process.container or failure.signal != "SIGABRT":
        return []
    import shutil

    lines = (*(library.path for library in process.libraries), *lines_near(failure))
    python = shutil.which(process.command[0]) if process.python and process.command else None
    return from_files(lines, python, os.environ, os.getcwd())


RULES = (
    Rule("loader", decode=_in_output, lines=lines_near),
    Rule("loader-files", find=_before_an_abort),
)
