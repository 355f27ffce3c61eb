"""Make virtual environments with uv, which is told of the user's pip settings."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from faultlens.environments.disk_space import DiskReserve
from faultlens.environments.indexes import user_indexes, uv_variables
from faultlens.errors import OutOfTime, Unavailable
from faultlens.packages.installed import normalised
from faultlens.text import decode

_MAX_REASON_LENGTH = 400
_WATCH_INTERVAL = 0.05
# These would aim uv at the user's environment, or at other versions than those asked for.
_UNSET_VARIABLES = (
    "VIRTUAL_ENV", "CONDA_PREFIX", "UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_CONSTRAINT", "UV_OVERRIDE",
)  # fmt: skip


class Uv:
    def __init__(self, prefix: str | None, directory: Path, deadline: float | None = None) -> None:
        """`deadline` is on the clock of `time.monotonic`."""
        self.indexes = user_indexes(prefix, directory)
        self._directory = directory
        self._deadline = deadline
        self._prefix = prefix
        self.down: set[str] = set()
        """The indexes that were found not to work."""

    @cached_property
    def _cache(self) -> Path:
        return self._directory / self._run("cache", "dir").strip()

    @cached_property
    def _reserve(self) -> DiskReserve:
        return DiskReserve((self._cache, Path(tempfile.gettempdir())))

    def find_python(self, version: str) -> str:
        return self._run("python", "find", "--no-project", version).strip()

    def new_scratch(self) -> str:
        """A folder for environments. On the file system of uv's cache they are links, not gigabytes."""
        cache = self._cache
        elsewhere = cache.is_dir() and cache.stat().st_dev != os.stat(tempfile.gettempdir()).st_dev
        parent = cache.parent if elsewhere and os.access(cache.parent, os.W_OK) else None
        return tempfile.mkdtemp(prefix="faultlens-environments-", dir=parent)

    def create(self, python: str, folder: Path) -> Path:
        """An empty environment. Returns its interpreter."""
        self._run("venv", "--no-project", "--python", python, str(folder))
        return folder / "bin/python"

    def resolve(
        self,
        python: str,
        requirements: Iterable[str],
        *,
        preferred: Mapping[str, str],
        options: Sequence[str] = (),
        excluded: Iterable[str] = (),
    ) -> dict[str, str]:
        """Versions for `requirements` and their dependencies: the `preferred` ones wherever they fit."""
        with tempfile.TemporaryDirectory(prefix="faultlens-") as scratch:
            wanted = self._write_requirements(list(requirements), Path(scratch))
            pins, excludes = Path(scratch, "pins"), Path(scratch, "excludes")
            pins.write_text("\n".join(pinned(preferred)))  # uv takes an existing output as its preferences
            excludes.write_text("\n".join(excluded))
            files = (str(wanted), "--output-file", str(pins), "--excludes", str(excludes))
            self._run("pip", "compile", "--python", python, *files, *options, *self._index_options())
            found = re.findall(r"(?m)^([\w.-]+)(?:\[.*\])?==(\S+)", pins.read_text())
        return {normalised(name): version for name, version in found}

    def install(self, python: Path, requirements: Sequence[str]) -> None:
        """Only these, without their dependencies."""
        if requirements:
            with tempfile.TemporaryDirectory(prefix="faultlens-") as scratch:
                wanted = self._write_requirements(requirements, Path(scratch))
                options = ("--python", str(python), "--no-deps", *self._index_options())
                self._run("pip", "install", *options, "--requirements", str(wanted))

    def _write_requirements(self, requirements: Sequence[str], folder: Path) -> Path:
        """A file for uv to read. Only a project's can say which index a package comes from."""
        names = {normalised(re.split(r"[^\w.-]", text)[0]) for text in requirements}
        assigned = {name: url for name, url in self.indexes.assigned.items() if name in names}
        if not assigned:
            path, lines = folder / "wanted", list(requirements)
        else:
            path = folder / "pyproject.toml"
            lines = ["[project]", 'name = "faultlens-trial"', 'version = "0"']
            lines.append(f"dependencies = {json.dumps(requirements)}")
            urls = list(dict.fromkeys(assigned.values()))
            lines.append("[tool.uv.sources]")
            lines += [
                f'{name} = {{ index = "assigned-{urls.index(url)}" }}' for name, url in assigned.items()
            ]
            for number, url in enumerate(urls):
                lines += ["[[tool.uv.index]]", f'name = "assigned-{number}"', f"url = {json.dumps(url)}"]
                lines.append("explicit = true")
        path.write_text("\n".join(lines))
        return path

    def _index_options(self) -> tuple[str, ...]:
        return ("--no-index",) if self.indexes.no_index else ()

    def _run(self, *words: str) -> str:
        from uv import find_uv_bin

        command = [find_uv_bin(), "--no-python-downloads", "--no-progress", "--color", "never", *words]
        variables = uv_variables(self._prefix, self._directory, self.down)
        variables = {name: value for name, value in variables.items() if name not in _UNSET_VARIABLES}
        watch = self._reserve.check if words[0] == "pip" else None
        done = run_until(command, self._deadline, self._directory, variables, watch)
        if done.returncode:
            raise Unavailable(_reason(done.stderr) or f"uv exited with status {done.returncode}")
        return done.stdout


def pinned(versions: Mapping[str, str]) -> list[str]:
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def exactly(versions: Mapping[str, str]) -> list[str]:
    """Unlike `pinned`, this does not let `2.0+cu121` stand in for `2.0`."""
    return [f"{name}==={version}" for name, version in sorted(versions.items())]


def run_until(
    command: Sequence[str],
    deadline: float | None,
    directory: Path,
    variables: Mapping[str, str] | None = None,
    watch: Callable[[], None] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a tool to its end, or raise OutOfTime. Nothing that it started outlives this call.

    `watch` is called again and again meanwhile, and ends the tool by raising.
    """
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        child = subprocess.Popen(
            command, cwd=directory, env=variables, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=output, stderr=errors,
        )  # fmt: skip
        try:
            while child.returncode is None:
                if watch:
                    watch()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(_WATCH_INTERVAL)
                if child.returncode is None and deadline is not None and time.monotonic() >= deadline:
                    raise OutOfTime
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
            child.wait()
        output.seek(0)
        errors.seek(0)
        texts = [decode(file.read()) for file in (output, errors)]
    return subprocess.CompletedProcess(command, child.returncode, *texts)


def _reason(errors: str) -> str:
    """uv's error on one line, without its warnings and drawings."""
    lines = [line for line in errors.splitlines() if not line.startswith(("warning:", "Using ", "Resolved "))]
    text = " ".join(re.sub(r"^[^\w`]*(?:error:|cause:)?", "", line).strip() for line in lines)
    return text.partition("hint:")[0].strip()[:_MAX_REASON_LENGTH]
