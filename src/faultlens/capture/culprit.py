"""Among the threads of a hung tree, find the idle ones and the one that holds the rest up."""

import re
from collections import Counter
from collections.abc import Sequence

from faultlens.model.failure import Progress
from faultlens.model.stack import Frame, Thread
from faultlens.model.wait_graph import missing_ranks, wait_cycle

_PLUMBING = re.compile(
    r"^<(?:frozen|string)|/python3\.\d+t?/(?!site-packages|dist-packages)"
    r"|/torch/utils/data/_utils/|/tqdm/|/execnet/|/joblib/externals/|/torch/_inductor/compile_worker/"
)
_WORKER_ENTRIES = ("_bootstrap", "_bootstrap_inner")
PASSIVE = ("sleep", "input", "poll", "signal", "socket", "pipe", "child", "syscall", "unknown")
FULL_PIPE = "a full pipe"
"""The name of a write that only the program itself can let through."""
_CONTESTED = ("mutex", "abandoned", "gil", "join", "lock", "disk")


def _python(thread: Thread) -> list[Frame]:
    """The thread's own Python frames: a forked worker also carries those of its parent."""
    frames = [frame for frame in thread.frames if frame.language == "python"]
    entry = next((i for i, frame in enumerate(frames) if frame.function in _WORKER_ENTRIES), len(frames))
    return frames[: entry + 1]


def _is_plumbing(frame: Frame) -> bool:
    return bool(_PLUMBING.search(frame.file or ""))


def is_idle(thread: Thread, threads: Sequence[Thread], root: int) -> bool:
    """A blocked worker that runs none of the program's own code, and that nobody waits for."""
    if thread.id == root or thread.wait is None or thread.wait.kind in _CONTESTED or thread.holds_gil:
        return False
    if any(other.wait and other.wait.owner == thread.id for other in threads):
        return False
    if python := _python(thread):
        return all(map(_is_plumbing, python))
    return thread.id != thread.pid


def find_culprit(threads: Sequence[Thread]) -> tuple[Thread, Progress]:
    """`threads` starts with those of the root process."""
    if cycle := wait_cycle(threads):
        return min(cycle, key=_order_in_cycle), "deadlock"
    alive = {thread.id for thread in threads}
    active = [thread for thread in threads if not thread.idle] or list(threads)
    ends = [t for t in active if not (t.wait and t.wait.owner in alive and t.wait.owner != t.id)] or active
    absent = missing_ranks(threads)
    parents = {t.pid for t in threads if t.pid == threads[0].pid and any(o.pid != t.pid for o in active)}
    waiters = Counter(thread.wait.owner for thread in threads if thread.wait and not thread.wait.timed)

    def suspicion(thread: Thread) -> tuple[int, ...]:
        passive = thread.wait is not None and thread.wait.kind in PASSIVE
        return (
            thread.rank in absent,
            _weight(thread) - (2 if passive and thread.pid in parents else 0),
            waiters[thread.id] > 0,
            bool(
                thread.frames and (thread.frames[0].hint or "").startswith("generated code")
            ),  # not its poller
            thread.id == thread.pid,
            -(thread.rank or 0),
        )

    culprit = max(ends, key=suspicion)
    return culprit, _progress(culprit, blocks_ranks=culprit.rank in absent)


def _order_in_cycle(thread: Thread) -> tuple[bool, list[str]]:
    """The same deadlock must blame the same thread on every run: a lock's waiter, then by name."""
    return not (thread.wait and thread.wait.kind == "mutex"), [f.function or "" for f in thread.frames]


def _weight(thread: Thread) -> int:
    """How well the thread's state explains a hang."""
    wait, python = thread.wait, _python(thread)
    if wait is None:
        return 6 if thread.activity == "spinning" else 5
    if wait.kind in PASSIVE:
        return 3 if python or thread.id == thread.pid else 1
    if wait.kind in ("mutex", "abandoned", "disk", "stopped") or thread.holds_gil:
        return 7
    # A wait inside threading or queue is for another thread, which explains more if it is at work.
    return 2 if (python and _is_plumbing(python[0])) or (wait.timed and not _in_library(thread)) else 4


def _in_library(thread: Thread) -> bool:
    """The wait is inside an extension, not in one of Python's own locks."""
    for frame in thread.frames:
        if frame.language == "python":
            break
        if "-packages/" in (frame.path or ""):
            return True
    return False


def _progress(thread: Thread, blocks_ranks: bool) -> Progress:
    wait = thread.wait
    if wait is None:
        return "spinning" if thread.activity == "spinning" else "advancing"
    if wait.kind == "pipe" and wait.name == FULL_PIPE:
        return "stall"
    limited = wait.timed and wait.kind in ("condition", "join") and not _in_library(thread)
    return "waiting" if (wait.kind in PASSIVE or limited) and not blocks_ranks else "stall"
