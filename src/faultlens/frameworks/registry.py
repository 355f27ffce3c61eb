"""Load each framework's `framework.toml`: ours, those of plug-ins, and a user's file of switches."""

import logging
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from faultlens.errors import FaultlensError
from faultlens.frameworks.schema import FORMAT, Framework, Kernels
from faultlens.model.isolation import Switch
from faultlens.plugins import BUILT_IN, DATA_FILE, guarded, sources
from faultlens.text import decode

_LARGEST_FILE = 1 << 20
_PARSED = os.path.join(BUILT_IN, "__pycache__")

T = TypeVar("T")


@cache
def frameworks_by_folder() -> dict[str, Framework]:
    """A plug-in goes by the name of its entry point."""
    texts = {
        source.name: Path(source.path, DATA_FILE).read_bytes() for source in sources() if not source.is_plugin
    }
    loaded = {
        name: _located(msgspec.convert(table, Framework), os.path.join(BUILT_IN, name))
        for name, table in _built_in_tables(texts, "frameworks").items()
    }
    for source in sources():
        if source.is_plugin:
            with guarded(source):
                framework = read_framework(Path(source.path))
                loaded[f"{source.name}-plugin" if source.name in loaded else source.name] = framework
    return loaded


@cache
def known_frameworks() -> tuple[Framework, ...]:
    """Every framework, and each of its parts."""
    return tuple(each for framework in frameworks_by_folder().values() for each in with_parts(framework))


def with_parts(framework: Framework) -> Iterator[Framework]:
    for part in framework.part:
        yield from with_parts(part)
    yield framework


def gathered(field: Callable[[Framework], Iterable[T]]) -> tuple[T, ...]:
    """The values that all frameworks have in one field."""
    return tuple(value for framework in known_frameworks() for value in field(framework))


def cache_variables(env: Mapping[str, str]) -> tuple[str, ...]:
    """The variables that name a compiler's cache, which each trial gets afresh."""
    names = gathered(lambda each: (*each.caches, *filter(env.get, each.optional_caches)))
    return tuple(dict.fromkeys(names))


def read_data(path: str) -> dict[str, Any]:
    """A folder's other TOML file, which is read only when it is needed."""
    text = Path(path).read_bytes()
    if not is_built_in(path):
        return _parsed(decode(text))
    name = os.path.relpath(path, BUILT_IN).replace(os.sep, "-").removesuffix(".toml")
    table: dict[str, Any] = _built_in_tables({name: text}, name)[name]
    return table


def is_built_in(path: str) -> bool:
    return path.startswith(BUILT_IN + os.sep)


def _built_in_tables(texts: dict[str, bytes], kept_as: str) -> dict[str, Any]:
    """Parsing the TOML would slow every crash report, so the result is kept beside the bytecode."""
    kept = os.path.join(_PARSED, f"{kept_as}.json")
    checksums = {name: zlib.crc32(text) for name, text in texts.items()}
    try:
        saved = Path(kept).read_bytes()
        known, tables = msgspec.json.decode(saved, type=tuple[dict[str, int], dict[str, Any]])
        if known == checksums:
            return tables
    except (OSError, msgspec.DecodeError):
        logging.getLogger(__name__).debug("no parsed frameworks in %s", kept, exc_info=True)
    tables = {name: _parsed(decode(text)) for name, text in texts.items()}
    try:
        os.makedirs(_PARSED, exist_ok=True)
        draft = Path(f"{kept}.{os.getpid()}")
        draft.write_bytes(msgspec.json.encode((checksums, tables)))
        draft.replace(kept)
    except OSError:
        logging.getLogger(__name__).debug("cannot write %s", kept, exc_info=True)
    return tables


def read_framework(path: Path) -> Framework:
    """From a TOML file, or from a folder that holds a `framework.toml`."""
    try:
        path = path / DATA_FILE if path.is_dir() else path
        with path.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB")
        table = _parsed(decode(data))
        if table.get("format", FORMAT) != FORMAT:
            raise ValueError(f"it has format {table['format']}, and this faultlens reads {FORMAT}")
        framework = _located(msgspec.convert(table, Framework), str(path.parent.absolute()))
        if replace(framework, name=Framework().name) == Framework() and path.name != DATA_FILE:
            raise ValueError("it has no [[switch]]")
        for each in with_parts(framework):
            _validate(each)
    except OSError as error:
        raise FaultlensError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, re.error, SyntaxError, RecursionError) as error:
        raise FaultlensError(
            f"{path} is not a file of switches: {error}",
            "Each [[switch]] has a summary, and env, flags or args.",
        ) from error
    return framework


def _parsed(text: str) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        # Pasted from a web page, it may have come with its code fence and no-break spaces.
        return tomllib.loads(re.sub(r"(?m)^```.*", "", text).replace("\N{NO-BREAK SPACE}", " "))


def _located(framework: Framework, folder: str) -> Framework:
    """With its name in its bug template, and the whole path of each switch's probe and table of codes."""

    def located(switch: Switch) -> Switch:
        if not switch.probe:
            return switch
        path = os.path.join(folder, switch.probe)
        if switch.probe.startswith("switch_") and not os.path.isfile(f"{path}.py"):
            path = os.path.join(BUILT_IN, switch.probe.removeprefix("switch_"), "probe_switch")
        return replace(switch, probe=path)

    passes, route, template = framework.passes, framework.through_python, framework.template
    return replace(
        framework,
        part=tuple(_located(part, folder) for part in framework.part),
        switch=tuple(map(located, framework.switch)),
        codes={
            os.path.join(folder, "codes", f"{name}.toml"): clues for name, clues in framework.codes.items()
        },
        through_python=route and located(route),
        passes=passes and replace(passes, listing=located(passes.listing), disable=located(passes.disable)),
        template=template and replace(template, project=framework.name),
    )


def _validate(framework: Framework) -> None:
    """Refuse now what would otherwise raise in the middle of a report or a search."""
    passes = framework.passes
    others = (framework.through_python, *((passes.listing, passes.disable) if passes else ()))
    for switch in filter(None, (*framework.switch, *others)):
        if switch.probe and not os.path.isfile(f"{switch.probe}.py"):
            raise ValueError(f"{switch.summary!r} has a probe, {switch.probe}.py, that does not exist")
        for pattern in filter(None, (switch.points_at, switch.needs)):
            re.compile(pattern)
    for switch in framework.switch:
        if not any((switch.env, switch.unset, switch.flags, switch.args, switch.stack_mib, switch.code)):
            raise ValueError(f"{switch.summary!r} changes nothing")
        if any("=" in name or not name for name in (*switch.env, *switch.flags)):
            raise ValueError(f"{switch.summary!r} has a variable name that is empty or holds `=`")
        compile(switch.injected or switch.code or "", switch.summary, "exec")
    for message in framework.message:
        needs_failure = message.frames or message.kinds or message.through_null
        if not (message.phrases or message.frames):
            raise ValueError(f"the message {message.id} has neither phrases nor frames")
        if needs_failure and message.scope == "output":
            raise ValueError(f'the message {message.id} has frames or kinds, so it needs scope = "failure"')
    if any(not clue or clue != clue.lower() for clues in framework.codes.values() for clue in clues):
        raise ValueError("the clues of a table of codes must be in lower case, and not empty")
    _validate_patterns(framework)


def _validate_patterns(framework: Framework) -> None:
    frames, passes = framework.frames, framework.passes
    patterns = [framework.libraries, framework.symbols, framework.tools, *framework.imports]
    patterns += [passes.pattern, passes.required] if passes else []
    kernels = framework.kernels or Kernels("")
    patterns += [*kernels.files, kernels.decorators, kernels.runner, kernels.added_to_names]
    for answer in framework.template.answers.values() if framework.template else ():
        patterns += answer.choices.values()
    for pattern in filter(None, patterns):
        re.compile(pattern)
    joined = (frames.reporters, frames.helpers, frames.wrappers, frames.folded, frames.folded_files)
    job = framework.job
    in_jobs = (job.slow_work, job.lost_peer, job.timeouts)
    for pattern in (each for group in (*joined, *in_jobs, frames.pass_entries) for each in group):
        # These become alternatives of one pattern, in which a global flag or a repeated name is an error.
        if re.compile(f"(?:{pattern})").groupindex:
            raise ValueError(f"the pattern {pattern!r} has a named group")
    for pattern in job.counts:
        if re.compile(pattern).groupindex.keys() != {"group", "count"}:
            raise ValueError(f"the pattern {pattern!r} needs the groups `group` and `count`")
    components = (pattern for stage in framework.stage.values() for pattern in stage.components)
    grouped = (*components, *framework.library_versions.values(), *kernels.names, kernels.operations)
    grouped += (kernels.definition,)
    for pattern in filter(None, (*grouped, *job.calls, *job.joins, *job.device_waits, *job.exits)):
        if not re.compile(pattern).groups:
            raise ValueError(f"the pattern {pattern!r} needs a group")
