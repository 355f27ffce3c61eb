"""Find what may yet wake a blocked process tree: a thread that will run again, a timer, or the outside.

Any thread can signal, unlock or kill for any other, so one such thing anywhere in the tree is enough.
"""

import re
import signal
from collections.abc import Iterator, Mapping, Sequence

from faultlens.capture import procfs
from faultlens.capture.peers import Peers
from faultlens.capture.waits import EPOLL
from faultlens.model.stack import Thread
from faultlens.model.wait_graph import communication_of

# They wake to look at their children, or to kill them, and end no wait.
_LAUNCHERS = ("mpirun", "mpiexec", "mpiexec.hydra", "hydra_pmi_proxy", "orterun", "prterun", "timeout")
# They catch every signal that could kill them.
_SHELLS = ("sh", "bash", "dash", "zsh", "ksh")
_STANDARD_LIBRARY = re.compile(r"^<frozen|/python3\.\d+t?/(?!site-packages|dist-packages)")
# Python code that wakes only to see that others still live, or that serves the program's own processes.
_HOUSEKEEPERS = re.compile(
    r"/tqdm/_monitor\.py|/joblib/|/torch/(?:utils/data/(?:dataloader\.py|_utils/(?:worker|pin_memory)\.py)"
    r"|multiprocessing/spawn\.py|_inductor/compile_worker/|distributed/elastic/(?:agent|multiprocessing)/)"
)
_SERVICES = re.compile(r"/multiprocessing/(?:resource_sharer|forkserver|managers)\.py")
_SERVICE_LOOPS = ("_serve", "main", "serve_forever", "accepter")
# Libraries that keep threads of their own in timed waits for as long as the process lives.
_RUNTIMES = re.compile(
    r"-packages/(?:jaxlib|jax_plugins|torch|tensorflow|onnxruntime|mxnet|iree|tvm|tvm_ffi|nvidia|numba|paddle)/"
    r"|/lib(?:cuda|nccl|g?omp|iomp5|tbb|jemalloc|pocl|mpi|open-pal|open-rte|pmix|ucs|fabric)\b[^/]*$"
)
_SYSTEM = re.compile(r"/lib(?:c|pthread|stdc\+\+|c\+\+|event\w*)[.-][^/]*$")
_PROCESSOR_CLOCKS = re.compile(r"-\d+|[23]")
_OUTSIDE = "outside the program"
_UNSEEN = "cannot be seen from here"

Descriptors = Sequence[tuple[int, bool]]
"""Those that a thread is blocked on, each with whether it is to be written."""


def wakeup(threads: Sequence[Thread], descriptors: Mapping[int | None, Descriptors]) -> str | None:
    """The first thing found, as a phrase that follows "waiting for". `threads` starts with the root's."""
    tree = list(dict.fromkeys(thread.pid for thread in threads if thread.pid))
    names = {thread.pid: thread.name for thread in threads if thread.id == thread.pid}
    own = [thread for thread in threads if names.get(thread.pid) not in _LAUNCHERS]
    search = _Search(Peers(tree), threads)

    def found() -> Iterator[str | None]:
        # Children and workers come first: those who started them most often just wait for them.
        for thread in reversed(own):
            yield search.of_thread(thread, descriptors.get(thread.id, ()))
        for pid in tree:
            if names.get(pid) not in (*_LAUNCHERS, *_SHELLS):
                yield _timer(pid)

    return next(filter(None, found()), None)


class _Search:
    def __init__(self, peers: Peers, threads: Sequence[Thread]) -> None:
        self._peers, self._threads = peers, threads
        self._communicating = {thread.pid for thread in threads if communication_of(thread)}

    def of_thread(self, thread: Thread, descriptors: Descriptors) -> str | None:
        wait, pid = thread.wait, thread.pid or 0
        who = f"process {pid}" if thread.id == pid else f"thread {thread.id}"
        if wait and wait.kind == "stopped":
            return f"process {pid}, which is stopped"
        if communication_of(thread):
            # It polls for its peers, or its time limit only raises an error.
            return self._other_ranks(pid)
        if wait is None:
            needs_gil = any(frame.function == "take_gil" for frame in thread.frames[:4])
            return None if needs_gil else f"{who}, which is at work"
        if wait.kind in ("disk", "syscall", "semaphore"):
            return f"{who}, which is in a system call that the kernel or another program may end"
        if wait.kind == "unknown":
            why = f"may be writing to {wait.name}, and a stop would cut that short" if wait.name else None
            return f"something unknown: {who} {why or 'is in a wait that could not be read'}"
        if wait.kind == "lock" and wait.name:
            if (leads_out := self._peers.lock_leads_out(pid)) is None:
                return f"a lock on {wait.name}, whose holder {_UNSEEN}"
            return f"a lock on {wait.name}, held {_OUTSIDE}" if leads_out else None
        housekeeping, in_runtime = _is_housekeeping(thread), _is_runtimes_own(thread)
        if wait.timed and not housekeeping and (wait.kind == "sleep" or not in_runtime):
            return f"{who}, which {'sleeps' if wait.kind == 'sleep' else 'is in a wait with a time limit'}"
        if wait.address and self._peers.memory_leads_out(pid, wait.address):
            return f"a lock or semaphore that is shared with a process {_OUTSIDE}"
        if wait.kind in ("input", "socket") and not descriptors:
            return f"a file or connection that is served from {_OUTSIDE}"
        # Ranks keep listening after all have met, and a driver's thread always polls its device.
        connections_only = housekeeping or (in_runtime and bool(self._communicating))
        sources = (self._source(pid, *each, connections_only, in_runtime) for each in descriptors)
        return next(filter(None, sources), None)

    def _other_ranks(self, pid: int) -> str | None:
        sockets = filter(None, map(_socket_inode, procfs.descriptors(pid).values()))
        is_alone = len({thread.pid for thread in self._threads if thread.rank is not None} | {pid}) == 1
        if (is_alone and len(self._communicating) == 1) or any(
            self._peers.is_connected_out(pid, inode) for inode in sockets
        ):
            return f"other ranks, {_OUTSIDE}"
        return None

    def _source(
        self, pid: int, number: int, writing: bool, connections_only: bool, in_runtime: bool
    ) -> str | None:
        target = procfs.link(f"/proc/{pid}/fd/{number}")
        if inode := _socket_inode(target):
            if self._peers.listens(pid, inode):
                return None if connections_only else "a connection to a socket on which it listens"
            if (leads_out := self._peers.socket_leads_out(pid, inode)) is None:
                return f"a socket whose peer {_UNSEEN}"
            return f"a socket whose peer is {_OUTSIDE}" if leads_out else None
        if connections_only or in_runtime or target == "anon_inode:[eventfd]":
            return None
        if target.startswith("pipe:"):
            leads_out = self._peers.pipe_leads_out(target, writing=writing)
            return f"a pipe whose other end is {_OUTSIDE}" if leads_out else None
        details = procfs.fields(f"/proc/{pid}/fdinfo/{number}")
        if target == EPOLL:
            return f"an event loop whose files {_UNSEEN}"
        if target == "anon_inode:[timerfd]":
            if "it_value" not in details:
                return f"a timerfd whose setting {_UNSEEN}"
            return None if details.get("it_value") == "(0, 0)" else "a timerfd that is set"
        if any(details.get("Pid") == str(thread.pid) for thread in self._threads):
            return None  # a pidfd
        return f"an event on {target or 'a file'}"


def _socket_inode(target: str) -> str | None:
    return target[8:-1] if target.startswith("socket:[") else None


def _is_housekeeping(thread: Thread) -> bool:
    """Decided by the innermost Python code that is more than the standard library's way to wait."""
    for frame in (frame for frame in thread.frames if frame.language == "python"):
        if _SERVICES.search(frame.file or ""):
            return frame.function in _SERVICE_LOOPS
        if not _STANDARD_LIBRARY.search(frame.file or ""):
            return bool(_HOUSEKEEPERS.search(frame.file or ""))
    return any(frame.function == "faulthandler_thread" for frame in thread.frames)


def _is_runtimes_own(thread: Thread) -> bool:
    """A framework started it, and it runs nothing else. gRPC's timers are retries, which do end waits."""
    frames = [frame for frame in thread.frames if not _SYSTEM.search(frame.path or "")]
    return (
        thread.id != thread.pid
        and bool(frames)
        and all(_RUNTIMES.search(f.path or "") and "grpc" not in (f.function or "") for f in frames)
    )


def _timer(pid: int) -> str | None:
    clocks = re.findall(r"ClockID: (\S+)", procfs.read(f"/proc/{pid}/timers").decode())
    if not all(map(_PROCESSOR_CLOCKS.fullmatch, clocks)):
        return f"a POSIX timer of process {pid}"
    status = procfs.status(pid)
    expects_alarm = any(procfs.has_signal(status.get(mask), signal.SIGALRM) for mask in ("SigCgt", "SigBlk"))
    if expects_alarm and not _no_alarm_is_set():
        return f"an alarm: process {pid} handles SIGALRM, and one may be set"
    return None


def _no_alarm_is_set() -> bool:
    """Linux shows no process's alarm. It does show root all of the machine's timers, without owners."""
    timers = procfs.read("/proc/timer_list")
    return b" tick_" in timers and b"it_real_fn" not in timers
