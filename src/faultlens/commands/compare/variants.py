"""Turn commands and lists of choices into the matrix of variants that `compare` runs."""

import itertools
import math
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from faultlens.command_line import shell_words
from faultlens.errors import FaultlensError
from faultlens.model.experiment import Experiment
from faultlens.model.record import Record
from faultlens.model.trial import COPY
from faultlens.trials.containers import working_engine

MOST_VARIANTS = 64
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.DOTALL)
CONTAINER_LABEL = f"faultlens.compare={os.urandom(8).hex()}"


class Variant(Record, frozen=True):
    name: str
    experiment: Experiment
    choices: tuple[str, ...] = ()
    """Its place on each axis of the matrix."""
    engine: str | None = None
    """The container engine that runs it."""


class Matrix(Record, frozen=True):
    """Every combination is a variant, and the first of each list makes the baseline."""

    commands: tuple[Experiment, ...]
    names: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()
    """`jaxlib==0.4.31,0.4.33`. A single release is set against the installed one."""
    variables: tuple[str, ...] = ()
    """`NAME=VALUE`, once for each value. A single value is set against the inherited one."""
    flags: tuple[str, ...] = ()
    """Each is run without and with."""
    parameters: tuple[str, ...] = ()
    """`NAME=A,B` replaces `{NAME}` in the command."""
    images: tuple[str, ...] = ()


class _Choice(NamedTuple):
    label: str
    edit: Callable[[Experiment], Experiment] = lambda experiment: experiment


def parse_command(text: str) -> Experiment:
    """A command as typed in a shell. One is started only for what needs it, as it adds its own time."""
    try:
        words = shell_words(text)
    except ValueError as error:
        raise FaultlensError(f"cannot read the command {text!r}: {error}") from error
    if all(map(_ASSIGNMENT.fullmatch, words)):
        raise FaultlensError(f"{text!r} holds no command")
    return Experiment(words).parsed()


def variants_of(matrix: Matrix) -> tuple[Variant, ...]:
    engine = _container_engine(matrix) if matrix.images else None
    axes = [
        [_Choice(_as_typed(command), partial(_with_command, command)) for command in matrix.commands],
        *(_flag_axis(flag) for flag in matrix.flags),
        *_variable_axes(matrix.variables),
        *(_parameter_axis(parameter, matrix) for parameter in matrix.parameters),
        *_package_axes(matrix.packages),
    ]
    if engine:
        axes.append([_Choice(image, partial(_in_container, engine, image)) for image in matrix.images])
    count = math.prod(map(len, axes))
    if count < 2:
        raise FaultlensError(
            "there is only one variant, so nothing to compare it with",
            "Give two quoted commands or two saved profiles, or vary one command with --env, --flag, "
            "--param, --package or --image.",
        )
    if count > MOST_VARIANTS:
        raise FaultlensError(f"the matrix has {count} variants, and at most {MOST_VARIANTS} can be compared")
    variants = []
    for name, choices in zip(_names(matrix, axes), itertools.product(*axes), strict=True):
        experiment = matrix.commands[0]
        for choice in choices:
            experiment = choice.edit(experiment)
        variants.append(Variant(name, experiment, tuple(_labels(axes, choices)), engine))
    return tuple(variants)


def installed(variants: Sequence[Variant], stack: ExitStack) -> Sequence[Variant]:
    """With their releases in environments that last as long as `stack`."""
    if not any(variant.experiment.packages for variant in variants):
        return variants
    from faultlens.environments.temporary import Environments

    environments = stack.enter_context(Environments())
    return [replace(variant, experiment=environments.prepare(variant.experiment)) for variant in variants]


def _labels(axes: list[list[_Choice]], choices: Sequence[_Choice]) -> list[str]:
    return [choice.label for axis, choice in zip(axes, choices, strict=True) if len(axis) > 1]


def _names(matrix: Matrix, axes: list[list[_Choice]]) -> list[str]:
    return named([", ".join(_labels(axes, choices)) for choices in itertools.product(*axes)], matrix.names)


def named(defaults: Sequence[str], given: Sequence[str]) -> list[str]:
    """The user's names, or else the defaults, with repeats numbered."""
    if given and len(given) != len(defaults):
        raise FaultlensError(f"there are {len(defaults)} variants, but --name was given {len(given)} times")
    names = list(given or defaults)
    counters = {name: itertools.count(1) for name in names}
    repeats = [next(counters[name]) for name in names]
    return [name if nth == 1 else f"{name} ({nth})" for name, nth in zip(names, repeats, strict=True)]


def _is_shell(experiment: Experiment) -> bool:
    return len(experiment.command) == 3 and experiment.command[:2] == ("sh", "-c")


def _as_typed(experiment: Experiment) -> str:
    if _is_shell(experiment):
        return experiment.command[2]
    assignments = [f"{name}={shlex.quote(value or '')}" for name, value in experiment.env.items()]
    return " ".join([*assignments, shlex.join(experiment.command)])


def _with_command(command: Experiment, _: Experiment) -> Experiment:
    return replace(command, directory=command.directory or os.getcwd())


def _flag_axis(flag: str) -> list[_Choice]:
    try:
        words = shlex.split(flag)
    except ValueError as error:
        raise FaultlensError(f"cannot read --flag {flag!r}: {error}") from error

    def with_flag(experiment: Experiment) -> Experiment:
        if _is_shell(experiment):
            return replace(experiment, command=("sh", "-c", f"{experiment.command[2]} {shlex.join(words)}"))
        return replace(experiment, command=(*experiment.command, *words))

    return [_Choice(f"without {flag}"), _Choice(f"with {flag}", with_flag)]


def _split(text: str, flag: str, example: str) -> tuple[str, str]:
    if not (found := _ASSIGNMENT.fullmatch(text)):
        raise FaultlensError(f"cannot read {flag} {text!r}", f"Write it as in {flag} {example}.")
    return found[1], found[2]


def _variable_axes(assignments: Sequence[str]) -> Iterator[list[_Choice]]:
    def with_variable(name: str, value: str, experiment: Experiment) -> Experiment:
        return replace(experiment, env={**experiment.env, name: value})

    axes: dict[str, list[_Choice]] = {}
    for assignment in assignments:
        name, value = _split(assignment, "--env", "OMP_NUM_THREADS=1")
        axes.setdefault(name, []).append(_Choice(assignment, partial(with_variable, name, value)))
    for name, choices in axes.items():
        inherited = f"{name} as inherited" if name in os.environ else f"{name} unset"
        yield choices if len(choices) > 1 else [_Choice(inherited), *choices]


def _parameter_axis(parameter: str, matrix: Matrix) -> list[_Choice]:
    name, values = _split(parameter, "--param", "device=cpu,cuda")
    blank = f"{{{name}}}"
    if not any(
        blank in text for text in (*map(_as_typed, matrix.commands), *matrix.variables, *matrix.flags)
    ):
        raise FaultlensError(f"--param {name} has no effect: the command holds no {blank}")

    def filled(value: str, experiment: Experiment) -> Experiment:
        command = tuple(word.replace(blank, value) for word in experiment.command)
        env = {key: text and text.replace(blank, value) for key, text in experiment.env.items()}
        return replace(experiment, command=command, env=env)

    return [_Choice(f"{name}={value}", partial(filled, value)) for value in values.split(",")]


def _package_axes(requests: Sequence[str]) -> Iterator[list[_Choice]]:
    def with_package(requirement: str, experiment: Experiment) -> Experiment:
        return replace(experiment, packages=(*experiment.packages, requirement))

    axes: dict[str, list[_Choice]] = {}
    for request in requests:
        if not (
            found := re.fullmatch(r"(\w[\w.-]*)==?(\w[\w.!+]*(?:,\w[\w.!+]*)*)", request.replace(" ", ""))
        ):
            raise FaultlensError(
                f"cannot read --package {request!r}", "Write it as in --package jaxlib==0.4.31,0.4.33."
            )
        requirements = [f"{found[1]}=={version}" for version in found[2].split(",")]
        axes.setdefault(found[1], []).extend(
            _Choice(each, partial(with_package, each)) for each in requirements
        )
    for name, choices in axes.items():
        yield choices if len(choices) > 1 else [_Choice(f"{name} as installed"), *choices]


def _container_engine(matrix: Matrix) -> str:
    if matrix.packages:
        raise FaultlensError("--package cannot change what is inside an --image", "Build an image for each.")
    if bad := [image for image in matrix.images if not re.fullmatch(r"\w\S*", image)]:
        raise FaultlensError(f"{bad[0]!r} is not the name of an image")
    return working_engine()


def _in_container(engine: str, image: str, experiment: Experiment) -> Experiment:
    folder = experiment.directory or os.getcwd()
    options = ["--rm", "--label", CONTAINER_LABEL, "--volume", f"{COPY}:{folder}", "--workdir", folder]
    for name, value in experiment.env.items():
        options += ["--env", f"{name}={value}"]
    return replace(experiment, command=(engine, "run", *options, image, *experiment.command), env={})
