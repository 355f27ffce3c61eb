"""Pack a case as a bundle: all that another machine needs to see the same failure, and no more."""

import os
import re
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from faultlens.commands.reduce.reproducer import INPUT
from faultlens.commands.report.bundle_files import Packed, placeholders, read_files
from faultlens.commands.report.software import RecordedPython, distribution, system_packages
from faultlens.environments.installation import locate
from faultlens.environments.needs import needs_of
from faultlens.errors import FaultlensError
from faultlens.model.bundle import ROOT, Entry, Manifest
from faultlens.model.case import Case
from faultlens.model.experiment import Experiment, Outcome
from faultlens.model.record import Record, encode
from faultlens.model.reduction import Reduction
from faultlens.report import bundle_scripts
from faultlens.store import bundles
from faultlens.store.bundles import Member
from faultlens.store.secrets import REDACTED
from faultlens.workflows.bundle_layout import (
    BundleLayout,
    absolute,
    files_seen,
    is_users_file,
    is_users_folder,
    lay_out,
    portable_command,
    portable_variables,
)
from faultlens.workflows.fingerprints import SCRIPTS, SETTINGS
from faultlens.workflows.sharing import Sharing, measured_rate, reduction_files
from faultlens.workflows.subject import refuse_container

_MOST_FOLDERS = 200
_INPUT = "stdin"
_HOME = re.compile(rb"""["' =]~["'/]|\bHOME\b|\.home\(\)|netrc""")


class Bundle(Record, frozen=True):
    path: Path
    manifest: Manifest
    is_whole: bool
    """False when a file that the run read was left out, so that a replay here may find it here."""


class _Reproducer(Record, frozen=True):
    experiment: Experiment
    outcome: Outcome
    """What it did when it was recorded."""
    files: list[Path]
    reduction: Reduction | None = None


def bundle_path(case: Case, destination: str | Path) -> Path:
    """`destination` if it ends in .tar.gz, .tgz or .zip, else a .tar.gz in the folder of that name."""
    if not case.can_be_reproduced:
        raise FaultlensError(f"case {case.id} holds no failure, so there is nothing to reproduce")
    refuse_container(case)
    if not case.experiment or not case.experiment.command:
        raise FaultlensError(
            f"case {case.id} has no command to put in a bundle",
            "Catch the failure with `faultlens run -- COMMAND`.",
        )
    path = Path(destination)
    return path if path.name.endswith(bundles.SUFFIXES) else path / f"faultlens-{case.id}.tar.gz"


def write_bundle(case: Case, destination: str | Path, *, reduced: bool = True) -> Bundle:
    """It holds the case's verified reduction, if any and if `reduced` allows; else the whole command."""
    path, sharing = bundle_path(case, destination), Sharing(case)
    reproducer = _Reproducer(sharing.experiment, case.outcome, sharing.files)
    if reduced and (reduction := sharing.reduction()):
        reproducer = _reduced(reduction, reproducer)
    manifest, files, is_whole = _collect(sharing, reproducer)
    manifest, members = _with_scripts(*_with_generated(manifest, files))
    return Bundle(bundles.pack(members, f"faultlens-{case.id}", path), manifest, is_whole)


def _reduced(reduction: Reduction, whole: _Reproducer) -> _Reproducer:
    folder = absolute(reduction.directory or Path(reduction.output).parent)
    env = {**whole.experiment.env, **reduction.env}
    experiment = replace(whole.experiment, command=reduction.command, directory=str(folder), env=env)
    experiment = experiment if reduction.client else replace(experiment, client=())
    if not reduction.stdin or INPUT in reduction.files:
        stdin = (folder / INPUT).read_bytes() if reduction.stdin else None
        experiment = replace(experiment, stdin=stdin, stdin_file=None)
    outcome = reduction.outcome if reduction.outcome and reduction.outcome.failures else whole.outcome
    return _Reproducer(experiment, outcome, list(reduction_files(reduction).values()), reduction)


def _collect(sharing: Sharing, reproducer: _Reproducer) -> tuple[Manifest, list[Member], bool]:
    case, reduction, outcome, paths = sharing.case, reproducer.reduction, reproducer.outcome, reproducer.files
    python = RecordedPython(case.context, reproducer.experiment)
    script = (Path(word) for word in case.criterion.script if os.path.isabs(word) and os.path.isfile(word))
    paths = [
        *paths,
        *(
            path
            for path in script
            if path not in paths and is_users_file(path, sharing.directory, python.folders)
        ),
    ]
    experiment = python.with_checkouts_on_path(reproducer.experiment)
    directory = absolute(experiment.directory or ".")
    needs = needs_of(experiment, [path for path in paths if path.suffix in SCRIPTS])

    stores = [] if reduction else sharing.credential_stores
    home = None if reduction else _home_if_used(sharing, experiment)
    near = [path for path in stores if _is_in_project(path, directory)]
    layout = lay_out(directory, [*(path.parent for path in (*paths, *near)), *filter(None, [home])])
    packed = read_files(paths, layout, sharing)
    unopened = [
        path
        for path in (needs.files if sharing.inputs.reproduced and not reduction else ())
        if path not in (*paths, *stores)
        and path.suffix != ".py"
        and is_users_file(path, directory, python.folders)
    ]
    stand_ins = placeholders(stores if home else near, unopened if sharing.opened else (), layout)

    for name, text in ({} if reduction else experiment.files).items():  # such as a kernel's cells
        cleaned = sharing.cleaner.file(directory / name, text.encode(), layout.relative)
        if cleaned.content is not None:
            packed.members.append(Member(place := layout.place(directory / name), cleaned.content))
            packed.entries.append(Entry(place, len(cleaned.content), cleaned.note))
    stdin = _packed_input(experiment, sharing, packed)
    seen = list(files_seen(outcome.failures, directory))
    variables = sharing.variables(reduction)
    if experiment.env.get("PYTHONPATH") != reproducer.experiment.env.get("PYTHONPATH"):
        variables["PYTHONPATH"] = experiment.env.get("PYTHONPATH") or ""
    libraries = [path for path in seen if ".so" in path.suffixes and path in paths]
    env = portable_variables(variables, layout, libraries) | (
        {"HOME": f"{ROOT}/{layout.place(home)}"} if home else {}
    )
    programs = [
        path for word in (*experiment.command, *experiment.client) if (path := locate(word, experiment))
    ]
    pins = python.pins(needs, seen, [] if reduction else sharing.opened)
    left_out = [*packed.notes, *([] if reduction else sharing.left_on_this_machine())]
    notes = [*sharing.notes(reduction), *_untraced_notes(sharing, reduction), *left_out, *pins.notes]
    if dummies := [name for name, text in stand_ins.items() if text]:
        notes.append(f"In place of {', '.join(dummies)}, a replay makes the same keys with dummy values.")
    if experiment.caches == "filled":
        notes.append("It runs twice: the first run fills a compiler's cache, and the second fails.")
    elif experiment.caches == "user":
        notes.append("It fails only with a compiler's cache of this machine, which is not included.")
    if any(REDACTED in word for word in experiment.command):
        notes.append("A secret in the command was replaced by a dummy.")

    failed, runs = measured_rate(case)
    manifest = Manifest(
        format=bundles.FORMAT,
        created=case.created,
        command=portable_command(experiment, layout, paths, python.folders),
        expected=next(iter(outcome.failures), None),
        criterion=((reduction and reduction.criterion) or case.criterion).with_script(
            lambda words: portable_command(replace(experiment, command=words), layout, paths, python.folders)
        ),
        directory=layout.place(directory),
        env=env,
        timeout=experiment.timeout,
        status=outcome.status,
        seconds=outcome.wall_seconds or None,
        failed=failed,
        runs=runs,
        stack_limit=experiment.stack_limit,
        memory_limit=experiment.memory_limit,
        python=python.version,
        system_packages=system_packages([*seen, *programs]),
        distribution=distribution(),
        reduced=bool(reduction),
        contents=tuple(packed.entries),
        folders=() if reduction else _empty_folders(sharing, layout),
        notes=tuple(notes),
        stdin=stdin,
        caches="filled" if experiment.caches == "filled" else "empty",
        stdin_is_pipe=experiment.stdin_is_pipe,
        client=portable_command(
            replace(experiment, command=experiment.client), layout, paths, python.folders
        ),
    )
    manifest = replace(
        sharing.cleaner.record(manifest),
        placeholders=dict(sharing.cleaner.record(list(stand_ins.items()))),
        # A version can look like an address or a token, and must stay as it is.
        packages=pins.versions,
        direct=pins.direct,
    )
    if (reference := manifest.criterion.compared_with) and (original := case.criterion.compared_with):
        reference = replace(reference, packages=original.packages)
        manifest = replace(manifest, criterion=manifest.criterion.with_reference(reference))
    return manifest, packed.members, not left_out


def _packed_input(experiment: Experiment, sharing: Sharing, packed: Packed) -> str | None:
    """Add standard input to `packed`, and return its name there."""
    if experiment.stdin is None:
        return None
    cleaned = sharing.cleaner.file(Path("/", _INPUT), experiment.stdin)
    if cleaned.content is None:
        packed.notes.append(f"Left out standard input: {cleaned.note}.")
        return None
    packed.members.append(Member(_INPUT, cleaned.content))
    note = ", ".join(filter(None, ("standard input", cleaned.note)))
    packed.entries.append(Entry(_INPUT, len(cleaned.content), note))
    return _INPUT


def _untraced_notes(sharing: Sharing, reduction: Reduction | None) -> list[str]:
    if reduction:
        return []
    notes = list(sharing.inputs.notes)
    if sharing.inputs.files is None:
        notes.append("No rerun was traced, so it holds only the files that the command or the failure names.")
    elif not sharing.inputs.reproduced:
        notes.append("It may lack files that the failing run opened.")
    return notes


def _is_in_project(store: Path, directory: Path) -> bool:
    """Those of the home folder are read by libraries, which do without them."""
    return is_users_folder(store.parent, directory) and (
        store.parent != absolute("~") or store.parent == directory
    )


def _home_if_used(sharing: Sharing, experiment: Experiment) -> Path | None:
    """The home folder, when the program may find its files by way of it. The bundle then brings its own."""
    home = absolute("~")
    used = (*sharing.files, *sharing.credential_stores)
    if not any(path.is_relative_to(home) and not path.is_relative_to(sharing.directory) for path in used):
        return None
    texts = [b" " + os.fsencode(word) for word in (*experiment.command, *sharing.variables().values())]
    for path in sharing.files:
        with suppress(OSError):
            texts += [sharing.read(path)] if path.suffix in (*SCRIPTS, *SETTINGS) else []
    return home if any(map(_HOME.search, texts)) else None


def _empty_folders(sharing: Sharing, layout: BundleLayout) -> tuple[str, ...]:
    """Those that the run listed, entered or wrote into, and that no packed file brings along."""
    brought = {parent for path in sharing.files for parent in path.parents}
    wanted = [
        folder
        for folder in map(absolute, sharing.inputs.folders)
        if layout.has(folder) and folder not in brought and folder.name != "__pycache__"
        if is_users_folder(folder, sharing.directory)
    ]
    return tuple(map(layout.place, sorted(wanted)[:_MOST_FOLDERS]))


def _with_generated(manifest: Manifest, files: list[Member]) -> tuple[Manifest, list[Member]]:
    """Move the kernel's sources, which were cleaned with the manifest, into files that a reader can open."""
    if not (manifest.expected and (kernel := manifest.expected.kernel)):
        return manifest, files
    texts = {f"generated/{Path(source.file).name}": source.text for source in kernel.sources}
    members = [Member(name, text.encode(errors="replace")) for name, text in texts.items()]
    listed = tuple(Entry(each.path, len(each.content), f"written by {kernel.compiler}") for each in members)
    expected = replace(manifest.expected, kernel=replace(kernel, sources=()))
    return replace(manifest, expected=expected, contents=manifest.contents + listed), [*files, *members]


def _with_scripts(manifest: Manifest, files: list[Member]) -> tuple[Manifest, list[Member]]:
    scripts = [
        Member("run.sh", os.fsencode(bundle_scripts.run_sh(manifest)), executable=True),
        Member("Dockerfile", bundle_scripts.dockerfile(manifest).encode()),
    ]
    if manifest.packages:
        scripts.append(Member("requirements.txt", bundle_scripts.requirements_txt(manifest).encode()))
    listed = tuple(Entry(script.path, len(script.content)) for script in scripts)
    manifest = replace(manifest, contents=manifest.contents + listed)
    return manifest, [
        Member(bundles.MANIFEST, msgspec.json.format(encode(manifest), indent=1)),
        Member("README.txt", bundle_scripts.readme(manifest).encode()),
        *scripts,
        *files,
    ]
