"""Put what a traced run saw in order: the first failure, what came before it, and what followed."""

from __future__ import annotations

import os
import signal
from typing import TYPE_CHECKING

from msgspec.structs import replace

from faultlens.capture.fault import KINDS
from faultlens.model.experiment import Outcome
from faultlens.model.failure import Consequence, Failure, Kind, MemoryKill, Process

if TYPE_CHECKING:
    from faultlens.capture.traced import TracedRun
    from faultlens.capture.tree import ProcessExit


def outcome_of(run: TracedRun) -> Outcome:
    tree = run.tree
    if run.launch_error:
        return not_started(run.command, run.launch_error)
    crashes = sorted(tree.detector.failures.values(), key=lambda crash: crash[0]) if tree.detector else []
    failures = [failure for _, failure in crashes] + run.dumped
    seen = [
        *(tree.detector.failures if tree.detector else ()),
        *(f.process.pid for f in run.dumped if f.process),
    ]
    if run.crashed and not run.timed_out and tree.root not in seen:
        failures.append(untraced_crash(run.status - 128, tree.root, run.command))
    # A shell or a container's init passes its child's SIGKILL on as 137.
    was_killed = run.status == 128 + signal.SIGKILL and not failures
    if was_killed and not tree.fully_traced and (kill := tree.memory_kills.claim(os.getpid())):
        unseen = untraced_failure("out-of-memory", "SIGKILL", tree.root, run.command)
        failures.append(killed_for_memory(unseen, replace(kill, certain=False)))
    if run.hang:
        failures.append(run.hang)

    missing = tuple(tree.missing)
    if failures:
        start = crashes[0][0] if crashes else float("inf")
        failures[0] = _with_neighbours(failures[0], start, list(tree.exits.values()))
        failures = [replace(failure, missing=failure.missing + missing) for failure in failures]
    elif was_killed and tree.in_container and tree.memory_kills.unclaimed() > 0:
        missing += ("status 137 means SIGKILL, and the machine has killed some process for memory meanwhile",)
    elif tree.root_status == signal.SIGKILL and not run.timed_out:
        missing += ("killed by SIGKILL from an unknown sender; no kill for memory was seen",)
    return Outcome(
        status=run.status,
        failures=tuple(failures),
        timed_out=run.timed_out,
        output=run.relay.tail(),
        wall_seconds=run.seconds,
        cpu_seconds=tree.tracer.root_usage[0],
        peak_bytes=tree.tracer.root_usage[1],
        python=tree.python,
        missing=missing,
        traced=run.capture and tree.fully_traced,
        in_container=tree.in_container,
    )


def killed_for_memory(failure: Failure, kill: MemoryKill) -> Failure:
    process = replace(failure.process or Process(), memory_kill=kill)
    return replace(failure, kind="out-of-memory", fault=None, likely=not kill.certain, process=process)


def not_started(command: tuple[str, ...], error: int) -> Outcome:
    return Outcome(None, missing=(f"cannot run {command[0]}: {os.strerror(error)}",), launch_error=error)


def untraced_crash(number: int, pid: int, command: tuple[str, ...]) -> Failure:
    """All that the exit status tells; the program's output may add a stack."""
    name = signal.Signals(number).name
    return untraced_failure(KINDS[number], name, pid, command)


def untraced_failure(kind: Kind, name: str | None, pid: int, command: tuple[str, ...]) -> Failure:
    import platform

    process = Process(pid, command, host=platform.node() or None)
    return Failure(kind, name, process=process, sources=("status",), machine=platform.machine() or None)


def _with_neighbours(first: Failure, start: float, exits: list[ProcessExit]) -> Failure:
    others = [exited for exited in exits if not first.process or exited.pid != first.process.pid]
    return replace(
        first,
        earlier=tuple(_describe(e) for e in others if e.time < start and e.rank is not None),
        consequences=tuple(_describe(e) for e in others if e.time >= start and e.status),
    )


def _describe(exited: ProcessExit) -> Consequence:
    code = os.waitstatus_to_exitcode(exited.status)
    names = {int(number): number.name for number in signal.Signals}
    how = f"exited with status {code}" if code >= 0 else f"died of {names.get(-code, f'signal {-code}')}"
    who = exited.name if exited.rank is None else f"rank {exited.rank}"
    return Consequence(exited.pid, f"{who} {how}", exited.rank)
