"""Look at a process that is already running, and leave it running."""

import os

from msgspec.structs import replace

from faultlens import arch
from faultlens.capture import procfs
from faultlens.capture.file_view import FileView
from faultlens.capture.hang import snapshot
from faultlens.capture.tracer import Tracer
from faultlens.capture.tree import python_as_invoked
from faultlens.diagnose.outcome import conclude
from faultlens.errors import FaultlensError
from faultlens.model.experiment import Experiment, Outcome
from faultlens.model.failure import Failure
from faultlens.store.secrets import without_secrets
from faultlens.workflows.capturing import Capture, keep

WATCH_SECONDS = 1.5
_YAMA_SCOPE = "/proc/sys/kernel/yama/ptrace_scope"
_UNDER_YAMA = {
    "1": "only a process's ancestors may trace it. Attach with sudo, or start it with `faultlens run`.",
    "2": "tracing needs CAP_SYS_PTRACE, even for `faultlens run`. Attach with sudo.",
    "3": "nobody may trace, not even root, until a reboot. `faultlens run` still reads the output.",
}


def attach(pid: int, seconds: float = WATCH_SECONDS) -> tuple[Capture, Failure]:
    """The capture and the snapshot. A process that advances, or whose wait may yet end, has not failed."""
    if (processor := arch.native()) is None:
        raise FaultlensError(f"attach needs Linux on {arch.supported()}")
    pid = checked(pid)
    environment, files = procfs.environment(pid), FileView(pid)
    experiment = Experiment(procfs.command(pid), files.link("cwd") or None)
    python = python_as_invoked(pid, files)
    if files.differs_at(".") or files.differs_at(files.link("exe")):
        experiment, python = Experiment(()), None  # here its command would run other files
    tree = [each for each in procfs.descendants(pid) if each != os.getpid()]
    seen = snapshot(tree, Tracer(processor), lambda: None, seconds)
    if seen is None:
        raise FaultlensError(f"process {pid} ended while it was being looked at")
    if not any(thread.frames for thread in seen.threads):
        require_access(pid)
    outcome = Outcome(None, (seen,), python=python)
    if seen.progress in ("waiting", "advancing"):
        return Capture(None, ()), without_secrets(_with_advice(conclude(outcome).failures[0]), environment)
    capture = keep(experiment, outcome, origin="attach", environment=environment)
    return replace(capture, status=None), capture.failures[0]


def _with_advice(seen: Failure) -> Failure:
    step = "faultlens run --timeout TIME -- COMMAND  # if that is too long"
    findings = (replace(each, next=(step,)) if each.id == "waiting" else each for each in seen.findings)
    return replace(seen, findings=tuple(findings))


def require_access(pid: int) -> None:
    is_shown = procfs.shows_call(os.getpid())
    if not (procfs.shows_call(pid) if is_shown else os.access(f"/proc/{pid}/mem", os.R_OK)):
        raise FaultlensError(f"process {pid} may not be inspected by this user", _how_to_be_allowed())


def checked(pid: int) -> int:
    status = procfs.status(pid)
    if not status or all(procfs.state(tid) in "ZX" for tid in procfs.threads(pid)):
        raise FaultlensError(f"there is no running process {pid}")
    if int(status["Tgid"]) == os.getpid():
        raise FaultlensError("a process cannot attach to itself")
    return int(status["Tgid"])


def _how_to_be_allowed() -> str:
    scope = procfs.read(_YAMA_SCOPE).decode().strip()
    if scope in _UNDER_YAMA:
        return f"kernel.yama.ptrace_scope is {scope}: {_UNDER_YAMA[scope]}"
    return "Attach with sudo, or start the program with `faultlens run`."
