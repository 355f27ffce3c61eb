"""Run a command with a build that already exists: a folder, an interpreter, a variable or an image."""

import os
import re
from pathlib import Path

from msgspec.structs import replace

from faultlens.environments.installation import PYTHON_NAME, locate, variables_of
from faultlens.environments.temporary import with_python
from faultlens.errors import FaultlensError
from faultlens.model.experiment import Experiment
from faultlens.model.trial import COPY

IMAGE = "docker://"
PLACEHOLDER = "{}"


def is_image(experiment: Experiment, build: str) -> bool:
    return build.startswith(IMAGE) and not any(PLACEHOLDER in word for word in experiment.command)


def with_build(experiment: Experiment, build: str) -> Experiment:
    path = Path(os.path.abspath(os.path.join(experiment.directory or ".", build)))
    if any(PLACEHOLDER in word for word in experiment.command):
        text = str(path) if os.path.exists(path) else build
        return replace(
            experiment, command=tuple(word.replace(PLACEHOLDER, text) for word in experiment.command)
        )
    if (path / "bin/python").exists():
        return with_python(experiment, path / "bin/python")
    if path.is_dir():
        earlier = variables_of(experiment).get("PYTHONPATH")
        search = os.pathsep.join(filter(None, [str(path), earlier]))
        return replace(experiment, env={**experiment.env, "PYTHONPATH": search})
    if assignment := re.fullmatch(r"(\w+)=(.*)", build):
        return replace(experiment, env={**experiment.env, assignment[1]: assignment[2]})
    if (python := locate(build, experiment)) and PYTHON_NAME.fullmatch(python.name):
        return with_python(experiment, python)
    raise FaultlensError(
        f"the build {build} is not a folder, a Python interpreter, NAME=VALUE or {IMAGE}IMAGE",
        f"To put it into the command, write {PLACEHOLDER} there.",
    )


def in_image(experiment: Experiment, build: str, engine: str, label: str) -> Experiment:
    """No tracer sees into the container, so Python is asked to print its own stack on a crash."""
    command = (
        engine, "run", "--rm", "--init", f"--label={label}",
        f"--volume={COPY}:/faultlens", "--workdir=/faultlens", "--env=PYTHONFAULTHANDLER=1",
        *(f"--env={name}" for name in experiment.env if not name.endswith("PATH")),
        "--", build.removeprefix(IMAGE), *experiment.command,
    )  # fmt: skip
    return replace(experiment, command=command)
