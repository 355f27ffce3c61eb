"""Next steps: commands that can be pasted, and no advice to file a bug that is not one."""

import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from typing import get_args

from msgspec.structs import replace

from faultlens.diagnose.rules.evidence import is_local
from faultlens.model.failure import Action, Failure, Finding
from faultlens.model.platform import Advice

RUN = "faultlens run -- COMMAND"
CHECK_MEMORY = "faultlens run --memory -- COMMAND"
RUN_SYNCHRONOUSLY = "faultlens run --sync -- COMMAND"

DEBUGGERS = (
    Advice("lldb --batch -o run -k bt -- COMMAND  # shows the native stack", needs=("macos",)),
    Advice('cdb -g -G -c "k; q" COMMAND  # or WinDbg; shows the native stack', needs=("windows",)),
)
"""For the systems on which RUN is left out."""

REINSTALL = Advice("python -m pip install --force-reinstall --no-deps --no-cache-dir PACKAGE", ("python",))
SPAWN = Advice("multiprocessing.set_start_method('spawn')", ("python",))
LARGER_SHM = (
    Advice("df -h /dev/shm", ("linux",)),
    Advice("docker run --shm-size=8g ...  # or --ipc=host", ("linux",)),
)
OLDER_CPU_BUILD = "install a build for older processors, or build it here with -march=native"

_LONGEST_COMMAND = 60


def watch_gpu(reason: str) -> tuple[Advice, ...]:
    """Each vendor's list of what uses the GPU."""
    return (
        Advice(f"nvidia-smi  # {reason}", needs=("nvidia",)),
        Advice(f"rocm-smi --showmeminfo vram --showpids  # {reason}", ("linux",), ("amd",)),
        Advice(f"xpu-smi ps  # {reason}", needs=("intel",)),
    )


def second_looks(failure: Failure) -> tuple[Action, ...]:
    """Those that its findings ask for."""
    asked = {action for finding in failure.findings for action in _actions_of(finding)}
    return tuple(action for action in get_args(Action) if action in asked)


def _actions_of(finding: Finding) -> Iterable[str]:
    if finding.actions:
        return finding.actions
    # The first release stored only the commands.
    return (found[1] for step in finding.next if (found := re.match(r"faultlens run --(\w+)", step)))


def without_needless_tracker(findings: Sequence[Finding], upstream: Collection[str]) -> list[Finding]:
    """A cause whose id is not in `upstream` lies in the install, the machine or the program."""
    explained = any(f.user_error or (f.role == "cause" and f.id not in upstream) for f in findings)
    return [
        replace(f, next=(), actions=()) if explained and f.id == "pipeline-stage" else f for f in findings
    ]


def with_command(finding: Finding, failure: Failure) -> Finding:
    """Fill in COMMAND for a failure seen here. In a log's steps it stays, for the reader to replace."""
    if failure.container:
        return replace(finding, next=tuple(_inside(step, failure) for step in finding.next))
    if not is_local(failure):
        return finding
    command = _users_command(failure)
    steps = []
    for step in finding.next:
        # A second look repeats the last case's command, launcher and all.
        step = re.sub(r"(--memory|--sync|--gpu-dump(?: --timeout \w+)?) -- COMMAND", r"\1", step)
        steps.append(step.replace("COMMAND", command) if command else step)
    return replace(finding, next=tuple(steps))


def _inside(step: str, failure: Failure) -> str:
    """Our commands are of use only beside the container's files."""
    if not step.startswith("faultlens "):
        return step
    command, _, remark = step.partition("  # ")
    known = _users_command(failure) if is_local(failure) else None
    return f"{command.replace('COMMAND', known or 'COMMAND')}  # in the container{remark and ': '}{remark}"


def _users_command(failure: Failure) -> str | None:
    """The failed process's command, unless a launcher made it up or it is too long to read."""
    process = failure.process
    if process is None or process.rank is not None or process.test:
        return None
    return _readable(process.command)


def with_given_command(finding: Finding, words: Sequence[str]) -> Finding:
    """Fill in COMMAND for a run here that had no failure, and leave out the advice to make that run."""
    command = _readable(words) or "COMMAND"
    steps = (step for step in finding.next if not step.startswith(RUN))
    return replace(finding, next=tuple(re.sub(r"(?<!\S)COMMAND(?!\S)", lambda _: command, s) for s in steps))


def _readable(words: Sequence[str]) -> str | None:
    command = shlex.join(words)
    return command if len(command) <= _LONGEST_COMMAND and "\n" not in command else None
