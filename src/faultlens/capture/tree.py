"""Follow a traced process tree: answer each ptrace stop, and keep what a report will need.

Imported at start-up, so whatever only a failure needs is imported when one comes.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would cost a tenth of our start-up time
import os
import time

from faultlens.capture import detaching, log, procfs, ptrace
from faultlens.capture.job_signals import PASSED_ON, STOPS, JobSignals
from faultlens.capture.tracer import Tracer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Protocol

    from faultlens.arch.protocol import Processor
    from faultlens.capture.crash_detector import CrashDetector
    from faultlens.capture.file_view import FileView
    from faultlens.capture.memory_kills import MemoryKills
    from faultlens.capture.memory_limits import Cgroup
    from faultlens.model.failure import Failure

    class Interceptor(Protocol):
        """Changes the system calls of a tree. Its seccomp filter needs a tracer, so nothing is let go."""

        gave_up: bool
        """The tree is to be ended, and run again without it."""

        def install(self) -> None:
            """In the child, before exec."""

        def follows(self, tid: int, pid: int) -> bool:
            """Whether the thread's next start or end of a system call is for `on_syscall`."""

        def on_call(self, tid: int, tracer: Tracer) -> None: ...
        def on_syscall(self, tid: int, pid: int) -> None: ...
        def on_new_process(self, pid: int) -> None: ...
        def on_exec(self, tid: int) -> None: ...
        def on_death(self, tid: int) -> None: ...
        def on_tracer(self) -> None:
            """A program will not work while it is traced."""

    class Observer(Protocol):
        """Hears of a thread's events while the thread is stopped."""

        def on_new_thread(self, tid: int, pid: int) -> None:
            """`tid` has started one."""

        def on_exec(self, pid: int) -> None: ...
        def on_terminate(self, tid: int, pid: int, sender: int) -> None:
            """It is about to get SIGTERM."""

        def on_exit(self, pid: int, status: int) -> None:
            """Of its main thread."""


CRASHES = (
    _signal.SIGSEGV, _signal.SIGBUS, _signal.SIGILL, _signal.SIGFPE, _signal.SIGABRT, _signal.SIGTRAP,
    _signal.SIGSYS,
)  # fmt: skip
_MOST_EXITS = 256
# The programs that these run are not their descendants, or not processes of this kernel.
_CONTAINER_CLIENTS = ("docker", "docker-compose", "nerdctl", "kubectl", "podman-remote", "runsc")


class ProcessExit:
    """A process that ended badly, or a rank that ended at all."""

    def __init__(self, pid: int, status: int, rank: int | None, name: str) -> None:
        self.pid = pid
        self.status = status
        self.rank = rank
        self.name = name
        self.time = time.monotonic()


class Tree:
    def __init__(
        self,
        processor: Processor,
        root: int,
        traced: bool,
        inspect: Callable[[Failure], Failure] | None,
        interceptor: Interceptor | None = None,
    ) -> None:
        self.root = root
        self.root_status: int | None = None
        self.client: int | None = None
        """The process that was started beside a server, once it has been."""
        self.client_status: int | None = None
        self.tracer = Tracer(processor)
        self.tracer.root = root
        self.signals = JobSignals(root)
        self.exits: dict[int, ProcessExit] = {}
        self.missing: list[str] = []
        self.fully_traced = traced
        """No process ran untraced, so a death by signal cannot have gone unseen."""
        self.python: str | None = None
        self.in_container = False
        """A program has run that is not our file of that name."""
        self.capturing = True
        self.held_interrupts: list[int] | None = None
        """While a list, the processes whose SIGINT is being kept back for a snapshot."""
        self.detector: CrashDetector | None = None
        self.observer: Observer | None = None
        self._inspect = inspect
        self._interceptor = interceptor
        self._only_intercepted: set[int] = set()
        """Processes that would have been let go: their signals are no evidence."""
        self._kills_at_start = procfs.oom_kills()
        self._memory_kills: MemoryKills | None = None
        self._cgroups: dict[str, Cgroup] = {}
        self._memberships: set[bytes] = set()
        self._note_cgroups(root)
        if traced:
            self.tracer.process_of[root] = root

    def processes(self) -> list[int]:
        """Those that are alive, traced or not, the root first."""
        below = procfs.descendants(self.root) if self.root_status is None else []
        every = dict.fromkeys([*below, *self.client_processes(), *self.tracer.process_of.values()])
        return [pid for pid in every if any(procfs.state(tid) not in "ZX" for tid in procfs.threads(pid))]

    def client_processes(self) -> list[int]:
        return procfs.descendants(self.client) if self.client and self.client_status is None else []

    def survivors(self, earlier: list[int]) -> list[int]:
        """Of processes that `processes` gave a moment ago, those still alive, though perhaps orphaned."""
        return [pid for pid in earlier if procfs.state(pid) not in "ZX"]

    def drain(self) -> None:
        """Answer the events that are ready, but not for so long that a busy tree starves the caller."""
        for _ in range(1000):
            if (event := self.tracer.next_event()) is None:
                return
            self._handle(*event)
        os.kill(os.getpid(), _signal.SIGCHLD)

    def _handle(self, tid: int, status: int) -> None:
        if not os.WIFSTOPPED(status):
            self._on_death(tid, status)
            return
        number, event = os.WSTOPSIG(status), status >> 16
        if tid not in self.tracer.process_of:
            if not event:  # a child of ours that is not traced
                if tid == self.root:
                    self.signals.root_stopped()
                return
            self.tracer.process_of[tid] = procfs.process_of(tid)
            if self._interceptor and self.tracer.process_of[tid] == tid:
                self._interceptor.on_new_process(tid)
        if event == ptrace.EVENT_STOP:
            self._on_stop(tid, number)
        elif event == ptrace.EVENT_EXEC:
            self._on_exec(tid)
        elif event:
            if event == ptrace.EVENT_EXIT:
                self._on_exit(tid, ptrace.event_message(tid))
            elif event == ptrace.EVENT_SECCOMP and self._interceptor:
                self._interceptor.on_call(tid, self.tracer)
            elif event == ptrace.EVENT_CLONE and self.observer:
                self.observer.on_new_thread(tid, self.tracer.process_of[tid])
            self._resume(tid)
        elif number == ptrace.SYSCALL_STOP:
            self._on_syscall(tid)
        else:
            self._on_signal(tid, number)

    def _resume(self, tid: int, number: int = 0, *, until_syscall: bool = False) -> None:
        ptrace.resume(tid, number, until_syscall=until_syscall or self._is_followed(tid))

    def _is_followed(self, tid: int) -> bool:
        return bool(self._interceptor and self._interceptor.follows(tid, self.tracer.process_of[tid]))

    def _on_syscall(self, tid: int) -> None:
        if self._interceptor and self._is_followed(tid):
            self._interceptor.on_syscall(tid, self.tracer.process_of[tid])
            self._resume(tid)
        else:
            self._resume(tid, until_syscall=bool(self.detector and self.detector.on_syscall(tid)))

    def _detector(self) -> CrashDetector:
        if self.detector is None:
            from faultlens.capture.crash_detector import CrashDetector

            self.detector = CrashDetector(self.tracer, self._inspect)
        return self.detector

    @property
    def memory_kills(self) -> MemoryKills:
        if self._memory_kills is None:
            from faultlens.capture.memory_kills import MemoryKills

            self._memory_kills = MemoryKills(self._kills_at_start, self._cgroups)
        return self._memory_kills

    def _note_cgroups(self, pid: int) -> None:
        """Their counts of kills so far, which are none of this run's. Most machines have had none."""
        if (
            self._kills_at_start
            and (membership := procfs.read(f"/proc/{pid}/cgroup")) not in self._memberships
        ):
            from faultlens.capture.memory_limits import cgroups_of

            self._memberships.add(membership)
            for cgroup in cgroups_of(pid):
                self._cgroups.setdefault(cgroup.folder, cgroup)

    def _on_death(self, tid: int, status: int) -> None:
        self.tracer.process_of.pop(tid, None)
        if self._interceptor:
            self._interceptor.on_death(tid)
        if tid == self.root:
            self.root_status = status
        elif tid == self.client:
            self.client_status = status

    def _on_stop(self, tid: int, number: int) -> None:
        if number != _signal.SIGSTOP and number not in STOPS:
            self.tracer.undo_halt(tid)
            self._resume(tid)
            return
        ptrace.listen(tid)
        if self.tracer.process_of[tid] == self.root:
            self.signals.root_stopped()

    def _on_signal(self, tid: int, number: int) -> None:
        pid = self.tracer.process_of[tid]
        if number in CRASHES and self.capturing and pid not in self._only_intercepted:
            is_watched = self._detector().on_signal(tid, number)
            # If another thread's fault has ended the process meanwhile, the exit stop is yet to be seen.
            if not self._let_init_die(tid, pid, number) and not ptrace.is_at_exit(tid):
                self._resume(tid, number, until_syscall=is_watched)
            return
        if number in CRASHES and self._let_init_die(tid, pid, number):
            return
        if number == _signal.SIGTERM and self.observer:
            self.observer.on_terminate(tid, pid, _sender(tid))
        if number == _signal.SIGINT and self._hold_interrupt(pid):
            number = 0
        elif pid == self.root and number in PASSED_ON:
            self.signals.root_got(number, _sender(tid))
        if number != _signal.SIGSTOP and number not in STOPS:
            # The kernel drops an ignored signal unless the thread is traced. A handled one still gives EINTR.
            self.tracer.interruptions.undo(tid, number)
        self._resume(tid, number)

    def _let_init_die(self, tid: int, pid: int, number: int) -> bool:
        """While a container's process 1 is traced no fault kills it: it would fault again for ever."""
        if procfs.ids_of(pid)[-1:] != [1] or procfs.has_signal(procfs.status(tid).get("SigCgt"), number):
            return False
        if int.from_bytes(ptrace.signal_info(tid)[8:12], "little", signed=True) <= 0:
            return False  # it was sent, and is dropped as it would be without us
        del self.tracer.process_of[tid]
        ptrace.detach(tid)
        return True

    def _hold_interrupt(self, pid: int) -> bool:
        if self.held_interrupts is None and self.capturing and _signal.SIGINT in _signal.sigpending():
            self.held_interrupts = []
        if self.held_interrupts is not None:
            self.held_interrupts.append(pid)
        return self.held_interrupts is not None

    def _on_exec(self, pid: int) -> None:
        for tid in self.tracer.threads_of(pid):
            if tid != pid:
                del self.tracer.process_of[tid]
            if self.detector:
                self.detector.forget(tid)
            if self._interceptor:
                self._interceptor.on_exec(tid)
        if self.observer:
            self.observer.on_exec(pid)
        self._note_cgroups(pid)
        executable, files = procfs.link(f"/proc/{pid}/exe"), _own_files(pid)
        if os.path.basename(executable) in _CONTAINER_CLIENTS:
            self.in_container, self.fully_traced = True, False
        elif files and files.differs_at(files.link("exe")):
            self.in_container = True
        else:
            self.python = self.python or python_as_invoked(pid, files)
        reason = detaching.reason_to_detach(pid, executable)
        if self._interceptor:
            if detaching.checks_for_leaks(pid):
                self._interceptor.on_tracer()
            (self._only_intercepted.add if reason else self._only_intercepted.discard)(pid)
            self._resume(pid)
        elif detaching.lost_privileges(executable):
            detaching.exec_again_untraced(self.tracer.processor, pid)
            reason = f"{os.path.basename(executable)} runs with other privileges"
            del self.tracer.process_of[pid]
        elif reason:
            ptrace.detach(pid)
            del self.tracer.process_of[pid]
        else:
            ptrace.resume(pid)
        if reason and (note := f"not traced: {reason}") not in self.missing:
            self.fully_traced = False
            self.missing.append(note)
        log(__name__, "process %d runs %s: %s", pid, executable, reason or "traced")

    def _on_exit(self, tid: int, status: int) -> None:
        if not self.capturing:
            return
        pid = self.tracer.process_of[tid]
        if self.detector:
            self.detector.on_exit(tid, status)
        if status == _signal.SIGKILL and pid not in self.exits and (kill := self.memory_kills.claim(tid)):
            self._detector().on_memory_kill(tid, kill)
        if self.observer and tid == pid:
            self.observer.on_exit(pid, status)
        if (status or tid == pid) and pid not in self.exits and len(self.exits) < _MOST_EXITS:
            rank = procfs.rank(procfs.environment(tid))
            parent = int(procfs.status(tid).get("PPid", 0)) if rank is not None else 0
            # A rank's own children inherit its number, but are not ranks.
            own_rank = rank if parent and procfs.rank(procfs.environment(parent)) != rank else None
            if status or own_rank is not None:
                name = procfs.thread_name(pid)
                self.exits[pid] = ProcessExit(pid, status, own_rank, name)

    def release(self) -> bool:
        """Let go of whatever outlives the command. True if anything does."""
        remained = False
        self.drain()
        for _ in range(8):  # a thread may fork just as it is let go
            if not (tids := set(self.tracer.process_of)):
                break
            remained = True
            self.tracer.halt(list(tids), timeout=0.5)
            for tid, status in self.tracer.take_events(tids):
                self.tracer.release(tid, status)
            for tid in tids:
                self.tracer.process_of.pop(tid, None)
            self.drain()
        return remained


def _sender(tid: int) -> int:
    return int.from_bytes(ptrace.signal_info(tid)[16:20], "little")


def _own_files(pid: int) -> FileView | None:
    if procfs.sees_our_files(pid):
        return None
    from faultlens.capture.file_view import FileView

    return FileView(pid)


def python_as_invoked(pid: int, files: FileView | None = None) -> str | None:
    """A venv's `python` is a link, and only the link's own path leads to the venv."""
    executable, directory = (
        files.link(n) if files else procfs.link(f"/proc/{pid}/{n}") for n in ("exe", "cwd")
    )
    if not os.path.basename(executable).startswith("python"):
        return None
    name = (procfs.command(pid) or ("",))[0]
    folders = [""] if "/" in name else procfs.environment(pid).get("PATH", "").split(":")
    real_path = files.real_path if files else os.path.realpath
    paths = (os.path.normpath(os.path.join(directory, folder, name)) for folder in folders)
    return next((path for path in paths if real_path(path) == executable), executable)
