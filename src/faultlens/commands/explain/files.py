"""Explain one log or core file."""

import io
import os
import re
import stat
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from faultlens.commands.explain.local_symbols import with_local_symbols
from faultlens.compression import decompressed
from faultlens.diagnose.platform import platform_around
from faultlens.diagnose.rules import findings_of_log
from faultlens.diagnose.similarity import traits_of
from faultlens.diagnose.verdict import diagnose
from faultlens.errors import FaultlensError
from faultlens.logs.files import NotALogError, read_file
from faultlens.logs.reader import read_log
from faultlens.model.case import Case
from faultlens.model.experiment import Outcome
from faultlens.model.failure import Failure, Finding
from faultlens.model.record import Record
from faultlens.store.cases import load_case, save_case, update_case
from faultlens.store.index import Index, open_index
from faultlens.store.secrets import Secrets, without_secrets

STANDARD_INPUT = "-"
NO_TEXT = "It holds no text."
_INCOMPLETE = "The log mentions errors so often that only the first mentions of each, and its end, were read."
_LINES_FOR_FINDINGS = 20_000
_EM_CUDA = 0xBE
_APPORT = re.compile(rb"(?:\xef\xbb\xbf)?(?:\w+: .*\n){0,8}ProblemType: ")


class Explanation(Record, frozen=True):
    failures: tuple[Failure, ...]
    """The root cause first."""
    findings: tuple[Finding, ...] = ()
    """What a log with no failure still shows."""
    missing: tuple[str, ...] = ()


class FileContents(Record, frozen=True):
    failures: tuple[Failure, ...]
    """Undiagnosed."""
    lines: tuple[str, ...] = ()
    """The log, cleaned."""
    complete: bool = True
    """All that could matter was read."""


def explain_file(path: str, sysroots: Sequence[str] = ()) -> Explanation:
    """What a log, a core file or (`-`) standard input shows, without secrets. Nothing is stored."""
    evidence = read_evidence(path, sysroots)
    if evidence.failures:
        return Explanation(without_secrets(tuple(map(diagnose, evidence.failures))))
    findings = without_secrets(findings_of_log(evidence.lines[-_LINES_FOR_FINDINGS:]))
    if not evidence.complete:
        return Explanation((), findings, (_INCOMPLETE,))
    return Explanation((), findings, () if evidence.lines else (NO_TEXT,))


def check_sysroots(sysroots: Sequence[str]) -> None:
    for root in sysroots:
        if not os.path.isdir(root):
            raise FaultlensError(f"a sysroot is a folder, and {root} is not one")


def read_evidence(path: str, sysroots: Sequence[str] = ()) -> FileContents:
    name = "standard input" if path == STANDARD_INPUT else path
    try:
        with _opened(path) as file:
            status = os.fstat(file.fileno())
            regular = stat.S_ISREG(status.st_mode)
            stream = decompressed(file, name)
            if _APPORT.match(stream.peek(1)):
                from faultlens.capture.cores.unpacking import from_apport

                stream = from_apport(stream, name)
            if stream.peek(4).startswith(b"\x7fELF"):
                in_place = regular and stream is file and path != STANDARD_INPUT
                return FileContents((_read_core(path, name, stream, in_place, sysroots),))
            log = read_file(stream, name)
    except OSError as error:
        raise FaultlensError(f"cannot read {name}: {error.strerror}") from error
    parsed = read_log(log.text)
    failures = [with_local_symbols(f, status.st_mtime if regular else None) for f in parsed.failures]
    failures[:1] = [replace(first, platform=platform_around(first, parsed.lines)) for first in failures[:1]]
    if not log.complete:
        failures = [replace(failure, missing=(*failure.missing, _INCOMPLETE)) for failure in failures]
    return FileContents(tuple(failures), parsed.lines, log.complete)


def _opened(path: str) -> io.BufferedReader:
    if path == STANDARD_INPUT:
        return open(sys.stdin.fileno(), "rb", closefd=False)
    if stat.S_ISCHR(os.stat(path).st_mode) and path not in (os.devnull, "/dev/stdin"):
        raise FaultlensError(f"{path} is a device, not a log")
    return open(path, "rb")


def _read_core(
    path: str, name: str, stream: io.BufferedReader, in_place: bool, sysroots: Sequence[str]
) -> Failure:
    from faultlens.binary.elf import Elf
    from faultlens.capture.cores.places import Places
    from faultlens.capture.cores.reader import read_core

    if len(start := stream.peek(18)) < 18:
        raise NotALogError(f"{name} is only the first {len(start)} bytes of a core file or a program")
    if start[16:18] not in (b"\4\0", b"\0\4"):
        raise NotALogError(f"{name} is a program or a library, not a log or a core file")
    if in_place:
        core = Elf(path)
    else:
        from faultlens.capture.cores.unpacking import spooled

        core = spooled(stream, name)
    if core.machine == _EM_CUDA:
        from faultlens.capture.cuda_core import read_cuda_core

        return read_cuda_core(core)
    if path == STANDARD_INPUT:
        failure, variables = read_core(core, Places(sysroots))
    else:
        places = Places(sysroots, os.path.dirname(os.path.abspath(path)))
        failure, variables = read_core(core, places, os.path.getmtime(path))
    secrets = Secrets()
    secrets.learn_variables(variables)
    return secrets.clean(failure)


def store_explained(path: str, failures: tuple[Failure, ...]) -> Case:
    """Save the failures as a case. The same log read again is no new sighting, and gives the same case."""
    with open_index() as index:
        return stored_once(index, path, failures)


def stored_once(index: Index, path: str, failures: tuple[Failure, ...]) -> Case:
    source = None if path == STANDARD_INPUT else os.path.abspath(path)
    for entry in index.with_traits(traits_of(failures[0])):
        if source and entry.subject == source and (case := load_case(entry.id)).failures == failures:
            update_case(case)  # It is the last case again.
            return case
    output = "\n".join(failures[0].excerpt)
    case = save_case("explain", Outcome(None, failures, output=output), source=source)
    index.add(case)
    return case
