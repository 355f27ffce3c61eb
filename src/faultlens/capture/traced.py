"""One supervised run, from launch to the end of the command: time limits, Ctrl-C and the watchdog.

Imported at start-up, so whatever only a failure needs is imported when one comes.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` would cost a tenth of our start-up time
import os
import time

from faultlens.capture import log, procfs, ptrace
from faultlens.capture.job_signals import PASSED_ON, parent_is_shell, send
from faultlens.capture.launch import Launch
from faultlens.capture.relay import Relay
from faultlens.capture.tree import CRASHES, Tree

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Protocol

    from faultlens.arch.protocol import Processor
    from faultlens.capture.client import Client
    from faultlens.capture.cores.of_children import ChildCores
    from faultlens.capture.tree import Interceptor
    from faultlens.capture.watchdog import Watchdog
    from faultlens.model.experiment import Outcome
    from faultlens.model.failure import Failure

    class Companion(Protocol):
        """Works beside a run, in the tracer's thread. SIGCHLD to this process gets it a turn."""

        def start(self, tree: Tree, relay: Relay) -> None: ...
        def act(self) -> float:
            """Do what is due, and say when to come back."""

        def on_stop(self) -> None:
            """The whole command is about to be ended from outside."""

        def finish(self, status: int) -> None:
            """The command has ended, and its output has been passed on. Our signals are still blocked."""


TIMED_OUT = 124
_HANDLED = (_signal.SIGCHLD, _signal.SIGALRM, *PASSED_ON)
_FIRST_LOOK = 2.0
_IDLE_WORK_FROM, _IDLE_WORK_EVEN_IF_BUSY = 0.5, 15.0
_QUIET = 0.01
_SIGTERM_TIMEOUT = 1.0
_ENGINE_TIMEOUT = 5.0
_INTERRUPT_TIMEOUT = 3.0


class TracedRun:
    """Must be the only code in its process that waits for children, on the main thread.

    With `owns_tree`, nothing outlives the run and SIGTERM ends it. Without, the program is left as it
    would be without us. `announce` gets the outcome so far when a failure is found in a program that runs
    on; without it there is no watchdog. `inspect` sees each crash while its memory can still be read.
    Without `capture`, the tree is traced only for the `interceptor`. `on_start` is called once the command
    has its streams. For `client`, see `Experiment.client`. `idle_work` is taken a step at a time
    while a program that has run for a while needs nothing of us.
    """

    def __init__(
        self,
        processor: Processor,
        command: tuple[str, ...],
        *,
        timeout: float | None,
        owns_tree: bool,
        keep_output: bool,
        end_deadlock: bool,
        announce: Callable[[Outcome], None] | None,
        inspect: Callable[[Failure], Failure] | None,
        interceptor: Interceptor | None,
        capture: bool,
        client: tuple[str, ...] = (),
        on_start: Callable[[], None] | None = None,
        idle_work: Callable[[], Iterator[bool]] | None = None,
        companion: Companion | None = None,
    ) -> None:
        self.command = command
        self.launcher: Callable[[tuple[str, ...], Relay, set[int], int, Interceptor | None], Launch] = (
            Launch if owns_tree else self._launch_or_ask_for_cores
        )
        self.dumped: list[Failure] = []
        """The crashes that were read from core files."""
        self._cores: ChildCores | None = None
        self.hang: Failure | None = None
        self.timed_out = False
        self.launch_error = 0
        self.seconds = 0.0
        self._processor = processor
        self._timeout = timeout
        self._owns_tree = owns_tree
        self._keep_output = keep_output
        self._end_deadlock = end_deadlock
        self._announce = announce
        self._inspect = inspect
        self._interceptor = interceptor
        self.capture = capture
        self._client_command, self._on_start = client, on_start
        self._client: Client | None = None
        self._idle_work = idle_work
        self._companion = companion
        self._idle_steps: Iterator[bool] | None = None
        self._watchdog: Watchdog | None = None
        self._interrupted: tuple[float, Failure] | None = None
        self._announced_crashes = 0

    def run(self) -> None:
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, _HANDLED)
        # A parent that ignores SIGCHLD would keep us from ever hearing of the command's end.
        on_child = _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
        try:
            self._start(mask)
            self._follow()
            self._finish()
        finally:
            while _signal.sigtimedwait(_HANDLED, 0):
                pass
            _signal.signal(_signal.SIGCHLD, on_child)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def _start(self, mask: set[int]) -> None:
        self.relay = Relay(self._keep_output, copies_files=self._companion is not None)
        self.relay.start()
        options = ptrace.FOLLOW_TREE | (ptrace.KILL_WITH_TRACER if self._owns_tree else 0)
        self._started = time.monotonic()
        self._launch = self.launcher(self.command, self.relay, mask, options, self._interceptor)
        traced = not self._launch.refusal
        self.tree = Tree(self._processor, self._launch.pid, traced, self._inspect, self._interceptor)
        self.tree.capturing = self.capture
        if self._launch.refusal:
            self.tree.missing.append(
                f"not traced: ptrace was refused ({os.strerror(self._launch.refusal)});"
                " a debugger may hold it, and a container may need --cap-add=SYS_PTRACE"
            )
        if self._on_start:
            self._on_start()
        if self._companion:
            self._companion.start(self.tree, self.relay)
        if self._client_command:
            from faultlens.capture.client import Client

            self._client = Client(
                self._client_command,
                self.tree,
                lambda command: Launch(command, self.relay, mask, options, self._interceptor),
            )

    def _launch_or_ask_for_cores(
        self,
        command: tuple[str, ...],
        relay: Relay,
        mask: set[int],
        options: int,
        interceptor: Interceptor | None,
    ) -> Launch:
        return Launch(command, relay, mask, options, interceptor, self._ask_for_cores)

    def _ask_for_cores(self, pid: int) -> dict[str, str]:
        from faultlens.capture.cores.of_children import ChildCores

        self._cores = ChildCores(pid)
        return self._cores.variables

    def _follow(self) -> None:
        tree, never = self.tree, float("inf")
        deadline = self._started + (self._timeout or never)
        next_look = (
            self._started + _FIRST_LOOK if self.capture and (self._announce or self._timeout) else never
        )
        next_step = self._started + _IDLE_WORK_FROM if self._idle_work else never
        while True:
            tree.drain()
            if tree.root_status is not None:
                return
            if self._interceptor and self._interceptor.gave_up:
                self._end_tree(timeout=0)
                return
            if self._client and (status := self._client.final_status()) is not None:
                self._end_tree(0 if self._owns_tree else _SIGTERM_TIMEOUT)
                tree.root_status = status << 8
                return
            tree.signals.act()
            if time.monotonic() >= deadline:
                self._end_as_hang(self._snapshot() if self.capture else None)
                return
            if time.monotonic() >= next_look:
                next_look = self._look()
                continue
            for_client = self._client.next_look if self._client else never
            for_companion = self._companion.act() if self._companion else never
            due = min(deadline, next_look, next_step, for_client, for_companion, tree.signals.next_due())
            due = min(due, self._cores.follow(tree.root)) if self._cores else due
            pause = due - time.monotonic()
            if info := _signal.sigtimedwait(_HANDLED, min(max(pause, 0), 3600)):
                if info.si_signo == _signal.SIGALRM:
                    deadline = 0
                elif info.si_signo != _signal.SIGCHLD:
                    self._on_signal(info.si_signo, info.si_code, info.si_pid)
                next_step = max(next_step, time.monotonic() + _QUIET)
            elif time.monotonic() >= next_step:
                next_step = self._work_while_idle()

    def _work_while_idle(self) -> float:
        """Take a step if that costs the program next to nothing, and say when to come back."""
        now = time.monotonic()
        if self._idle_steps is None:
            if now < self._started + _IDLE_WORK_EVEN_IF_BUSY and not procfs.has_spare_processor():
                return now + _IDLE_WORK_FROM
            self._idle_steps = self._idle_work() if self._idle_work else iter(())
        return now if next(self._idle_steps, False) else float("inf")

    def _on_signal(self, number: int, code: int, sender: int) -> None:
        if self._companion and number in (_signal.SIGTERM, _signal.SIGHUP, _signal.SIGINT):
            self._companion.on_stop()
        if self._owns_tree and number in (_signal.SIGTERM, _signal.SIGHUP):
            self._end_tree(timeout=0)
        elif number == _signal.SIGINT:
            self._on_interrupt(code, sender)
        else:
            if number in (_signal.SIGWINCH, _signal.SIGCONT):
                self.relay.resize()
            self.tree.signals.received(number, code, sender)

    def _on_interrupt(self, code: int, sender: int) -> None:
        """Keep Ctrl-C from the program just long enough to see what it was doing."""
        tree = self.tree
        traced = tree.root in tree.tracer.process_of
        if self._announce and traced and self.hang is None and self._interrupted is None:
            tree.held_interrupts = tree.held_interrupts or []
            seen = self._snapshot(quick=True)
            self._interrupted = (time.monotonic(), seen) if seen else None
        held, tree.held_interrupts = tree.held_interrupts or [], None
        if tree.root not in held:
            tree.signals.received(_signal.SIGINT, code, sender)
        for pid in dict.fromkeys(held):
            send(pid, _signal.SIGINT)

    def _snapshot(self, quick: bool = False) -> Failure | None:
        from faultlens.capture.hang import snapshot

        recent_output = self._watchdog is not None and self._watchdog.wrote_recently()
        span = 0.25 if quick else 0.6
        clients = self.tree.client_processes()
        processes = [pid for pid in self.tree.processes() if pid not in clients]
        return snapshot(processes, self.tree.tracer, self.tree.drain, span, recent_output)

    def _look(self) -> float:
        """Report what has gone wrong in a program that has not ended, and say when to look again."""
        if self._watchdog is None:
            from faultlens.capture.watchdog import Watchdog

            self._watchdog = Watchdog(self.tree, self.relay)
        if self._announce is None:
            return self._watchdog.note_output()
        before = self.hang
        self.hang = self._watchdog.check(self.hang, self._snapshot)
        if self._interrupted and time.monotonic() > self._interrupted[0] + _INTERRUPT_TIMEOUT:
            # Ctrl-C changed nothing, or else the program took it and went on.
            self.hang = self.hang or self._watchdog.still(self._interrupted[1], self._snapshot)
            self._interrupted = None
        crashes = self._watchdog.settled_crashes()
        if self.hang and self.hang.progress == "deadlock" and self._end_deadlock:
            self._end_as_hang(self.hang)
        elif (self.hang and self.hang is not before) or crashes > self._announced_crashes:
            self._announced_crashes = crashes
            self.relay.sync()
            self._announce(self.outcome())
        return self._watchdog.next_look

    def _end_as_hang(self, hang: Failure | None) -> None:
        if self.tree.root_status is None:
            self.hang, self.timed_out = hang, True
            if self._companion:
                self._companion.on_stop()
            self._end_tree(_SIGTERM_TIMEOUT)

    def _end_tree(self, timeout: float) -> None:
        """SIGTERM first, so that launchers clean up their shared memory."""
        tree = self.tree
        tree.capturing = False
        if tree.in_container:
            from faultlens.capture.engines import end_containers

            end_containers(tree, timeout, _ENGINE_TIMEOUT)
        remaining = tree.processes()
        for number, wait in ((_signal.SIGTERM, timeout), (_signal.SIGKILL, 10.0)):
            deadline = time.monotonic() + wait
            for pid in remaining:
                send(pid, number)
            while (tree.tracer.process_of or tree.root_status is None) and time.monotonic() < deadline:
                _signal.sigtimedwait([_signal.SIGCHLD], 0.02)
                tree.drain()
                for pid in set(tree.tracer.process_of.values()) if number == _signal.SIGKILL else ():
                    send(pid, number)
            remaining = list({*tree.processes(), *tree.survivors(remaining)})
        if tree.root_status is None:
            tree.root_status = _signal.SIGKILL

    def _finish(self) -> None:
        self.seconds = time.monotonic() - self._started
        if self._client and self.tree.client is None:
            self.tree.missing.append("the client did not run, since the command never listened")
        if (self._owns_tree and self.tree.tracer.process_of) or self.tree.client_processes():
            self._end_tree(timeout=0)
        if not self.timed_out:
            if self._interrupted and self.status and self._interrupted[1].progress != "waiting":
                self.hang = self.hang or self._interrupted[1]
            elif self.status == 0 or self.crashed:
                self.hang = None  # it was no hang after all
        self.relay.finish(others_remain=self.tree.release())
        self.launch_error = self._launch.error()
        if self._cores:
            dumped = self.crashed and os.WCOREDUMP(self.tree.root_status or 0)
            self.dumped = self._cores.collect(dumped)
            if self.crashed and not self.dumped:
                self.tree.missing.append(f"no core to read instead: {self._cores.why_none}")
        if self._companion:
            self._companion.finish(self.status)
        log(__name__, "status %d after %.3f s; missing: %s", self.status, self.seconds, self.tree.missing)

    @property
    def status(self) -> int:
        code = os.waitstatus_to_exitcode(self.tree.root_status or 0)
        return TIMED_OUT if self.timed_out else code if code >= 0 else 128 - code

    @property
    def crashed(self) -> bool:
        """The command's own process died of a crash signal."""
        return -os.waitstatus_to_exitcode(self.tree.root_status or 0) in CRASHES

    @property
    def uneventful(self) -> bool:
        if self._client and self.tree.client is None:
            return False
        return (
            self.status == 0 and not self.dumped and not (self.tree.detector and self.tree.detector.failures)
        )

    def pass_interrupt_to_shell(self) -> None:
        if self.tree.root_status == _signal.SIGINT and parent_is_shell():
            _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
            os.kill(os.getpid(), _signal.SIGINT)

    def outcome(self) -> Outcome:
        from faultlens.capture.summary import outcome_of

        return outcome_of(self)
