"""Set a command up to run under a memory checker, or synchronously. No wheel needs a rebuild."""

import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path

from faultlens.capture.guard_blocks import LIBRARY
from faultlens.errors import FaultlensError
from faultlens.frameworks.registry import gathered
from faultlens.model.record import Record
from faultlens.trials.gpu_dump import without_dump_variables
from faultlens.trials.hooks import framework_hooks, install_hooks

_GPU_DEVICES = ("/dev/nvidiactl", "/dev/dxg", "/dev/nvgpu", "/dev/nvhost-gpu")  # The last two are a Jetson's.
_NOTES = "guard-notes"
_LOG_SUFFIX = ".log"
_GAPS = {
    "full": "some blocks had no guard: too many were alive (raise vm.max_map_count), or one was too large",
    "no-room": "a process had no guards: its address space is limited (ulimit -v)",
    "overridden": "a process had no guards: its program has a malloc of its own",
}

# The interpreter's own allocator hides small objects from a checker, and reads beyond them on purpose.
_EVERY_OBJECT = {"PYTHONMALLOC": "malloc"}
_ASAN_OPTIONS = (
    "detect_leaks=0",  # The interpreter never frees some objects, and the leak check cannot run traced.
    "alloc_dealloc_mismatch=0",  # Wheels with a private libstdc++ mix new and free, harmlessly.
    "new_delete_type_mismatch=0",
    "detect_odr_violation=0",
    "allocator_may_return_null=1",  # A MemoryError stays one.
    "protect_shadow_gap=0",  # The CUDA driver maps memory there.
    "abort_on_error=1",  # The signal lets the capture add the Python frames.
)
_VALGRIND_OPTIONS = (
    "--quiet",
    "--trace-children=yes",
    "--exit-on-first-error=yes",
    "--error-exitcode=1",
    "--undef-value-errors=no",  # The interpreter and vector kernels compute with padding.
    "--show-mismatched-frees=no",
    "--leak-check=no",
    "--run-libc-freeres=no",
    "--run-cxx-freeres=no",
    "--fair-sched=yes",  # Threads run one at a time, and those of a pool spin.
    "--num-callers=40",
    "--vgdb=no",
    f"--suppressions={Path(__file__).with_name('valgrind.supp')}",
)
_COMPUTE_SANITIZER_OPTIONS = (
    "--tool=memcheck",
    "--target-processes=all",
    "--launch-timeout=0",  # Importing a framework can take longer than it would wait.
    "--require-cuda-init=no",
    "--report-api-errors=no",  # Frameworks probe the driver with calls that are meant to fail.
    "--force-blocking-launches",
    "--padding=256",
    "--print-limit=10",
    "--error-exitcode=1",
)


class CheckerCommand(Record, frozen=True):
    command: tuple[str, ...]
    env: dict[str, str]
    """The whole environment."""


def synchronous(launch: CheckerCommand, scratch: Path) -> CheckerCommand:
    env = dict(gathered(lambda framework: framework.sync.env.items()))
    arguments = dict(gathered(lambda framework: framework.sync.args.items()))
    command = tuple(arguments.get(word, word) for word in launch.command)
    (scratch / "faultlens").mkdir()
    # Under this name, a report does not take the hook's frames for the user's.
    hooks = install_hooks(framework_hooks("sync"), scratch / "faultlens/probes", launch.env)
    return CheckerCommand(command, launch.env | env | hooks)


def _guard(launch: CheckerCommand, scratch: Path) -> CheckerCommand:
    if not LIBRARY.exists():
        hint = "It is built only for x86-64 and aarch64 Linux with glibc. Use --checker asan or valgrind."
        raise FaultlensError("this install has no guard-page allocator", hint)
    (scratch / _NOTES).touch()
    env = launch.env | {"FAULTLENS_GUARD_NOTES": str(scratch / _NOTES)}
    return CheckerCommand(launch.command, _preloading([str(LIBRARY)], env, scratch))


def _guard_all(launch: CheckerCommand, scratch: Path) -> CheckerCommand:
    return _guard(CheckerCommand(launch.command, launch.env | {"FAULTLENS_GUARD_ALL": "1"}), scratch)


def _asan(launch: CheckerCommand, scratch: Path) -> CheckerCommand:
    runtime = _system_library("asan")
    if runtime is None:
        hint = "Install gcc (and libasan, where that is a package), or use --memory alone."
        raise FaultlensError("AddressSanitizer's runtime, libasan, was not found", hint)
    # ASan looks for __cxa_throw as it starts, before Python has loaded any C++.
    cxx_runtime = _own_cxx_runtime(launch) or _system_library("stdc++")
    options = ":".join(filter(None, [*_ASAN_OPTIONS, launch.env.get("ASAN_OPTIONS")]))
    env = _EVERY_OBJECT | launch.env | {"ASAN_OPTIONS": options}
    return CheckerCommand(launch.command, _preloading([runtime, *filter(None, [cxx_runtime])], env, scratch))


def _valgrind(launch: CheckerCommand, scratch: Path) -> CheckerCommand:
    valgrind = _program("valgrind", launch, "Install valgrind, or use --memory alone.")
    command = (valgrind, *_VALGRIND_OPTIONS, _log_option(scratch), "--", *launch.command)
    return CheckerCommand(command, _EVERY_OBJECT | launch.env)


def lacks_compute_sanitizer(variables: Mapping[str, str | None]) -> str | None:
    """Why it cannot check a command that runs with these variables, if it cannot."""
    env = {name: value for name, value in {**os.environ, **variables}.items() if value is not None}
    try:
        _find_compute_sanitizer(CheckerCommand((), env))
    except FaultlensError as error:
        return str(error)
    return None


def _find_compute_sanitizer(launch: CheckerCommand) -> str:
    toolkit = launch.env.get("CUDA_HOME") or launch.env.get("CUDA_PATH") or "/usr/local/cuda"
    hint = "It is part of the CUDA toolkit: put it on PATH, or set CUDA_HOME."
    sanitizer = _program("compute-sanitizer", launch, hint, f"{toolkit}/bin")
    if not any(map(os.path.exists, _GPU_DEVICES)):  # Without a driver, it crashes the program as it starts.
        raise FaultlensError(
            "compute-sanitizer needs an NVIDIA GPU, and none was found", "Use --memory alone."
        )
    return sanitizer


def _compute_sanitizer(launch: CheckerCommand, scratch: Path) -> CheckerCommand:
    command = (
        _find_compute_sanitizer(launch),
        *_COMPUTE_SANITIZER_OPTIONS,
        _log_option(scratch),
        *launch.command,
    )
    env = without_dump_variables(launch.env)  # The driver serves only one tool at a time.
    return CheckerCommand(command, env | dict(gathered(lambda framework: framework.unpooled.items())))


CHECKERS: dict[str, Callable[[CheckerCommand, Path], CheckerCommand]] = {
    "guard": _guard,
    "guard-all": _guard_all,
    "asan": _asan,
    "valgrind": _valgrind,
    "compute-sanitizer": _compute_sanitizer,
}


def checker_logs(scratch: Path) -> list[Path]:
    """The logs that a checker wrote, one per process, in the order of their last lines."""
    return sorted(scratch.glob(f"*{_LOG_SUFFIX}"), key=lambda log: log.stat().st_mtime_ns)


def guard_gaps(scratch: Path) -> tuple[str, ...]:
    """What the guard-page allocator, if it was used, could not watch."""
    if not (scratch / _NOTES).exists():
        return ()
    notes = set((scratch / _NOTES).read_text().split())
    if not notes:
        return ("nothing had a guard: the program is static or setuid, and ignores LD_PRELOAD",)
    return tuple(gap for note, gap in _GAPS.items() if note in notes)


def _preloading(libraries: list[str], env: dict[str, str], scratch: Path) -> dict[str, str]:
    def nameable(library: str) -> str:
        if not re.search(r"[\s:$]", library):
            return library
        link = scratch / os.path.basename(library)  # LD_PRELOAD has no quoting.
        link.symlink_to(library)
        return str(link)

    return env | {"LD_PRELOAD": ":".join(filter(None, [*map(nameable, libraries), env.get("LD_PRELOAD")]))}


def _log_option(scratch: Path) -> str:
    return f"--log-file={str(scratch).replace('%', '%%')}/%p{_LOG_SUFFIX}"


def _program(name: str, launch: CheckerCommand, hint: str, *folders: str) -> str:
    found = shutil.which(name, path=os.pathsep.join([launch.env.get("PATH", os.defpath), *folders]))
    if found is None:
        raise FaultlensError(f"{name} was not found", hint)
    return found


def _system_library(name: str) -> str | None:
    """The compiler's own, which matches what it has built; otherwise any that the loader knows."""
    if compiler := shutil.which("gcc"):
        asked = subprocess.run([compiler, f"-print-file-name=lib{name}.so"], capture_output=True, text=True)
        path = os.path.realpath(asked.stdout.strip())
        if ".so." in path:  # Some distributions have a linker script here, which cannot be preloaded.
            return path
    from ctypes.util import find_library

    return find_library(name)


def _own_cxx_runtime(launch: CheckerCommand) -> str | None:
    """A conda environment's libstdc++, for its packages may need a newer one than the system has."""
    program = shutil.which(launch.command[0], path=launch.env.get("PATH"))
    library = Path(program).resolve().parent.parent / "lib/libstdc++.so.6" if program else None
    return str(library) if library and library.exists() else None
