"""Who waits for whom in a live hang. "Deadlock" is said only of a cycle of waits."""

from collections.abc import Iterator, Sequence
from typing import Literal

from faultlens.diagnose.rules import Rule
from faultlens.diagnose.wait_words import thread_label, wait_phrase, wait_sentence
from faultlens.model.failure import Confidence, Failure, Finding
from faultlens.model.quantities import counted
from faultlens.model.stack import Thread
from faultlens.model.wait_graph import calls_by_rank, chain_from, missing_ranks, wait_cycle

_MOST_WAITERS = 3
_EXIT_HOOKS = ("_shutdown", "_exit_function", "_python_exit")  # of threading, multiprocessing and futures


def _waits(failure: Failure) -> Iterator[Finding]:
    culprit, threads = failure.failed_thread, failure.threads
    if failure.progress is None or culprit is None:
        return
    who = thread_label(culprit, threads)
    if failure.progress == "deadlock":
        cycle = chain_from(culprit, wait_cycle(threads))
        summary = f"{counted(len(cycle), 'thread')} wait for each other in a cycle"
        evidence = tuple(wait_sentence(thread, threads) for thread in cycle)
        yield _finding("deadlock", summary if len(cycle) > 1 else f"{who} waits for itself", evidence)
        return

    evidence = (wait_sentence(culprit, threads), *_waiters(culprit, threads))
    if absent := missing_ranks(threads):
        yield _absent_ranks(absent, threads, evidence)
    if exiting := _exit_waiting_for(culprit, threads):
        yield _blocked_exit(exiting, culprit, threads, evidence)
    if culprit.wait and culprit.wait.kind == "abandoned":
        yield _orphaned_lock(failure, evidence)
    elif failure.progress == "stall":
        summary = f"{who} {wait_phrase(culprit, threads)} in every snapshot; nothing seen can end that"
        yield _finding("suspected-stall", summary, evidence, role="mechanism")
    elif failure.progress == "spinning":
        summary = (
            f"{who} is busy in one place, with no sign of input, output or new memory:"
            " an endless loop, a busy wait, or one very long computation"
        )
        yield _finding("spinning", summary, evidence, confidence="likely", role="mechanism")
    elif failure.progress == "advancing":
        summary = "the program's place, output or memory changed between snapshots: it is slow, not stuck"
        yield _finding("advancing", summary, evidence, confidence="likely", role="mechanism")
    else:
        summary = (
            f"the program is still waiting, for {failure.waiting_for}"
            if failure.waiting_for
            else f"{who} {wait_phrase(culprit, threads)}, which may end by itself"
        )
        yield _finding("waiting", summary, evidence, role="mechanism")


def _waiters(culprit: Thread, threads: Sequence[Thread]) -> list[str]:
    waiting = [t for t in threads if t is not culprit and t.wait and t.wait.owner == culprit.id]
    more = [f"and {len(waiting) - _MOST_WAITERS} more wait for it"] * (len(waiting) > _MOST_WAITERS)
    return [wait_sentence(thread, threads) for thread in waiting[:_MOST_WAITERS]] + more


def _absent_ranks(absent: list[int], threads: Sequence[Thread], evidence: tuple[str, ...]) -> Finding:
    present = {rank: call for rank, call in calls_by_rank(threads).items() if rank not in absent}
    call = next(iter(present.values()))
    listed = ", ".join(map(str, absent[:8]))
    who = f"rank {listed} is" if len(absent) == 1 else f"ranks {listed} are"
    waiting = f"rank {next(iter(present))} waits" if len(present) == 1 else f"{len(present)} ranks wait"
    return _finding(
        "missing-rank", f"{who} missing from {call}, in which {waiting}", evidence, confidence="likely"
    )


def _exit_waiting_for(culprit: Thread, threads: Sequence[Thread]) -> Thread | None:
    """The thread that has begun Python's exit, and there joins the culprit."""
    for thread in threads:
        if thread.wait and thread.wait.kind in ("join", "child") and thread.wait.owner == culprit.id:
            outermost = next((f for f in reversed(thread.frames) if f.language == "python"), None)
            if outermost and outermost.function in _EXIT_HOOKS:
                return thread
    return None


def _blocked_exit(
    exiting: Thread, culprit: Thread, threads: Sequence[Thread], evidence: tuple[str, ...]
) -> Finding:
    summary = f"the script has ended, and Python's exit waits for {thread_label(culprit, threads)}"
    what = "process" if exiting.wait and exiting.wait.kind == "child" else "thread"
    return _finding("join-at-exit", summary, evidence, (f"stop that {what} first, or give it daemon=True",))


def _orphaned_lock(failure: Failure, evidence: tuple[str, ...]) -> Finding:
    if failure.process and failure.process.forked:
        summary = "a lock was inherited through fork while another thread held it, so nothing can release it"
        steps = ('start workers with "spawn", or fork before any thread starts',)
        return _finding("inherited-lock", summary, evidence, steps)
    return _finding(
        "orphaned-lock", "the thread that holds the lock has ended without releasing it", evidence
    )


def _finding(
    name: str,
    clause: str,
    evidence: tuple[str, ...],
    steps: tuple[str, ...] = (),
    confidence: Confidence = "certain",
    role: Literal["cause", "mechanism"] = "cause",
) -> Finding:
    return Finding(name, f"{clause[0].upper()}{clause[1:]}.", evidence, steps, confidence, role)


RULES = (Rule("waits", find=_waits),)
