"""Save a run as a case, with the circumstances that a maintainer will ask for."""

import glob
import os
import re
import resource
import subprocess
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from faultlens.binary.cpu_features import cpu_name
from faultlens.capture import procfs
from faultlens.frameworks.registry import gathered
from faultlens.model.case import Case, Context, Fingerprints, Origin
from faultlens.model.criterion import Crash, Criterion, WrongNumbers
from faultlens.model.experiment import Experiment, Outcome
from faultlens.packages.installed import installed_in, site_of
from faultlens.store.cases import save_case
from faultlens.store.cleaning import input_without_secrets, source_without_secrets
from faultlens.store.credentials import text_of
from faultlens.store.secrets import REDACTED, Secrets, is_secret_variable, secrets_around
from faultlens.workflows.fingerprints import SCRIPTS, SETTINGS, NearbyFiles, nearby_files

_RELEVANT_PREFIXES = gathered(lambda framework: framework.variables)
_RELEVANT_NAMES = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX")
_HARMLESS = ("PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE", "PYTHON_VERSION", "PYTHON_SHA256")
_USUAL_STACK = 8 << 20
_VARIABLE = re.compile(rb"""[$"'{:]([A-Za-z_]\w+)|\0([A-Z][A-Z0-9_]{2,})(?=\0)""")
_OF_THE_SESSION = re.compile(
    r"(?i)_|OLDPWD|SHLVL|LANG|LANGUAGE|TZ|DISPLAY|\w+_PROXY|\w+_CA_BUNDLE"
    r"|PS[0-4]|VIRTUAL_ENV_PROMPT|LS_COLORS|COLORTERM"
    r"|(?:LC|XDG|SSH|SSL|DBUS|CONDA|PYENV|PIP|UV|FAULTLENS)_\w+"
)

ABOUT_THE_MACHINE = (
    "PATH", "HOME", "PWD", "USER", "LOGNAME", "HOSTNAME", "SHELL", "TERM", "TMPDIR", "VIRTUAL_ENV",
    "CONDA_PREFIX",
)  # fmt: skip
"""They say where programs are and who runs them, not how they behave."""


def is_switch(name: str) -> bool:
    """It steers the loader, the interpreter or an ML stack."""
    return name.startswith(_RELEVANT_PREFIXES) and not (name in _HARMLESS or is_secret_variable(name))


def is_users_variable(name: str) -> bool:
    """Neither a switch nor about the machine. Only a trial can tell whether the failure needs it."""
    return not (
        is_switch(name) or name in (*ABOUT_THE_MACHINE, *_HARMLESS) or _OF_THE_SESSION.fullmatch(name)
    )


def relevant_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """The switches, and those that say which programs run."""
    return {
        name: value
        for name, value in sorted(environment.items())
        if is_switch(name) or name in _RELEVANT_NAMES
    }


def variables_named(contents: Iterable[bytes], environment: Mapping[str, str]) -> dict[str, str]:
    """The user's variables whose names stand in these scripts, settings or programs."""
    found = {each for content in contents for each in _VARIABLE.findall(content)}
    words = {(quoted or in_c).decode() for quoted, in_c in found}
    return {name: environment[name] for name in sorted(words & environment.keys()) if is_users_variable(name)}


def record_case(
    experiment: Experiment,
    outcome: Outcome,
    origin: Origin = "run",
    environment: Mapping[str, str] = os.environ,
    *,
    criterion: Criterion | None = None,
) -> Case:
    """`environment` is the one that `experiment.env` was applied to."""
    stack = resource.getrlimit(resource.RLIMIT_STACK)[0]
    experiment = replace(
        experiment,
        directory=experiment.directory or os.getcwd(),
        caches=outcome.caches or experiment.caches,
        stack_limit=experiment.stack_limit or (stack if 0 < stack < _USUAL_STACK else None),
    )
    around = nearby_files(experiment, outcome)
    secrets = _secrets(experiment, around, environment)
    stdin = None if experiment.stdin is None else input_without_secrets(experiment.stdin, secrets)
    stored = _with_variables(replace(experiment, stdin=None), around, environment, secrets)
    stored, outcome = secrets.clean((stored, outcome))
    sources = {
        fingerprint: source
        for path in around.named
        if path.suffix in (*SCRIPTS, *SETTINGS) and path in around.contents
        if (fingerprint := around.fingerprints.get(str(path), "")).isalnum()
        if (source := source_without_secrets(path, around.contents[path], secrets)) is not None
    }
    fingerprints = Fingerprints(
        experiment.directory,
        around.fingerprints,
        around.outputs,
        tuple(secrets.digests()),
        _secret_arguments(experiment.command, stored.command, environment),
    )
    context = _context(experiment, outcome)
    is_open = criterion in (None, WrongNumbers())
    if is_open and outcome.failures and outcome.failures[0].mismatch:
        criterion = WrongNumbers(outcome.failures[0].kind)
    return save_case(
        origin,
        outcome,
        experiment=stored if stored.command else None,
        context=context,
        fingerprints=fingerprints,
        sources=sources,
        criterion=secrets.clean(criterion or Crash()),
        stdin=stdin,
    )


def as_stored(experiment: Experiment, outcome: Outcome) -> Experiment:
    """The command, the variables and the input that a case of this run would hold."""
    around = nearby_files(experiment, outcome)
    secrets = _secrets(experiment, around, os.environ)
    stdin = experiment.stdin and input_without_secrets(experiment.stdin, secrets)
    return replace(secrets.clean(_with_variables(experiment, around, os.environ, secrets)), stdin=stdin)


def secrets_near(experiment: Experiment) -> Secrets:
    """Those that a run of it may print, for what is stored before there is a case."""
    return _secrets(experiment, nearby_files(experiment, Outcome(None)), os.environ)


def _secrets(experiment: Experiment, around: NearbyFiles, environment: Mapping[str, str]) -> Secrets:
    secrets = secrets_around(environment, experiment.directory)
    secrets.learn_variables(experiment.env)
    secrets.learn_command(experiment.command)
    secrets.learn_command(experiment.client)
    for path, content in around.contents.items():
        secrets.learn_file(path, text_of(content))
    return secrets


def _with_variables(
    experiment: Experiment, around: NearbyFiles, environment: Mapping[str, str], secrets: Secrets
) -> Experiment:
    """The relevant ones, those that the user's files name, and those that the experiment sets."""
    named = variables_named([*map(os.fsencode, experiment.command), *around.contents.values()], environment)
    env = {**relevant_variables(environment), **named, **experiment.env}
    return replace(
        experiment, env={name: value and secrets.variable(name, value) for name, value in env.items()}
    )


def _secret_arguments(
    command: tuple[str, ...], stored: tuple[str, ...], environment: Mapping[str, str]
) -> dict[int, str]:
    return {
        position: name
        for position, word in enumerate(stored)
        if REDACTED in word
        for name, value in environment.items()
        if word.replace(REDACTED, value) == command[position]
    }


def _context(experiment: Experiment, outcome: Outcome) -> Context:
    process = outcome.failures[0].process if outcome.failures else None
    inside = process.container if process else None
    libraries = process.libraries if process and not inside else ()
    sites = [site for library in libraries if (site := site_of(library.path))]
    if outcome.python and not inside:
        prefix = glob.escape(os.path.dirname(os.path.dirname(outcome.python)))
        minor = ".".join(process.python.split(".")[:2]) if process and process.python else "*"
        sites += glob.glob(f"{prefix}/lib/python{minor}*/site-packages")
    packages = inside.packages if inside else {}
    for site in dict.fromkeys(sites):
        packages = installed_in(site) | packages
    system = os.uname()
    name = inside.os if inside else procfs.fields("/etc/os-release", "=").get("PRETTY_NAME", "").strip('"')
    return Context(
        os=f"{name or ''} {system.sysname} {system.release} {system.machine}".strip(),
        cpu=cpu_name(),
        python=None if inside else outcome.python,
        python_version=process.python if process else None,
        packages=dict(sorted(packages.items())),
        git_commit=None if inside else _git_commit(experiment.directory),
    )


def _git_commit(directory: str | None) -> str | None:
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    try:
        done = subprocess.run(
            command, cwd=directory, capture_output=True, stdin=subprocess.DEVNULL, timeout=5
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.decode(errors="replace").strip() or None
