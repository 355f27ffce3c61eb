"""Threads and their waits, in words."""

from collections.abc import Sequence
from itertools import groupby

from faultlens.diagnose.machinery import is_machinery
from faultlens.diagnose.names import bare_name
from faultlens.model.stack import Thread

_PHRASES = {
    "mutex": "waits for a mutex",
    "abandoned": "waits for a mutex that no thread of its process holds",
    "gil": "waits for the GIL",
    "join": "joins a thread",
    "child": "waits for a child process",
    "condition": "waits on a condition or semaphore",
    "semaphore": "waits on a semaphore",
    "lock": "waits for a lock",
    "sleep": "sleeps",
    "input": "waits for input",
    "socket": "waits on a socket",
    "pipe": "waits on a pipe",
    "poll": "waits for an event on its files or sockets",
    "signal": "waits for a signal",
    "disk": "is stuck in the kernel, on a disk or a driver",
    "stopped": "is stopped by a signal",
    "syscall": "is in a system call",
    "unknown": "is in a wait that could not be read",
}


def thread_label(thread: Thread, threads: Sequence[Thread]) -> str:
    """Short, and enough to tell `thread` from the others."""
    is_main = thread.id is not None and thread.id == thread.pid
    own = (
        "the main thread"
        if is_main
        else f"thread {_number(thread.id)}"
        if thread.id is not None
        else "a thread"
    )
    if thread.name and not is_main and not any(t.name == thread.name and t.id == t.pid for t in threads):
        own = f"thread {thread.name}" if thread.id is None else f"{own} ({thread.name})"
    if len({other.pid for other in threads}) == 1:
        return own
    process = f"process {thread.pid}" if thread.rank is None else f"rank {thread.rank}"
    return process if is_main else f"{own} of {process}"


def ranks_label(ranks: Sequence[int]) -> str:
    """Such as `rank 3`, or `ranks 0-2, 4`. They are in order."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    listed = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ", ".join(map(str, run)) for run in runs)
    return f"{'rank' if len(ranks) == 1 else 'ranks'} {listed}"


def _number(identifier: int) -> str:
    """faulthandler names a thread by its address."""
    return hex(identifier) if identifier >> 32 else str(identifier)


def place_of(thread: Thread) -> str | None:
    frame = next((frame for frame in thread.frames if frame.function and not is_machinery(frame)), None)
    if frame is None or frame.function is None:
        return None
    if frame.language == "python":
        return f"{(frame.file or '').rpartition('/')[2]}:{frame.line}"
    return bare_name(frame.function)


def wait_phrase(thread: Thread, threads: Sequence[Thread]) -> str:
    """What the thread does, as a predicate."""
    wait = thread.wait
    if wait is None:
        return {"spinning": "spins", "advancing": "is at work"}.get(thread.activity or "", "runs")
    owner = next((other for other in threads if wait.owner is not None and other.id == wait.owner), None)
    phrase = f"waits for {wait.name}" if wait.kind == "mutex" and wait.name else _PHRASES[wait.kind]
    if wait.kind in ("input", "pipe") and wait.name:
        phrase = f"waits on {wait.name}" if wait.kind == "pipe" else f"{phrase} from {wait.name}"
    if wait.kind == "lock" and wait.name:
        phrase = f"{phrase} on {wait.name}"
    if owner is None:
        return (
            phrase.replace("a mutex that", f"{wait.name}, which")
            if wait.kind == "abandoned" and wait.name
            else phrase
        )
    who = "itself" if owner.id == thread.id else thread_label(owner, threads)
    if wait.kind in ("join", "child"):
        return f"waits for {who} to end"
    return f"{phrase}, whose other end {who} has" if wait.kind == "pipe" else f"{phrase}, held by {who}"


def wait_sentence(thread: Thread, threads: Sequence[Thread]) -> str:
    place = place_of(thread)
    holding = ", holding the GIL," if thread.holds_gil and thread.wait else ""
    where = f" in {place}" if place else ""
    return f"{thread_label(thread, threads)}{where}{holding} {wait_phrase(thread, threads)}"
