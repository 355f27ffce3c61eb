"""Fork trials from an interpreter that has done their first imports.

The interpreter is started through the gate, with no overlay, and then let go. Its forks inherit the kernel's
refusal to write, and the filter that fails each write unless a tracer answers. So every fork is traced, and
has a shadow of its own. All use the interpreter's scratch folder, whose paths it may have kept.
"""

import logging
import os
import shutil
import signal
import socket
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from msgspec.structs import replace

from faultlens import arch
from faultlens.capture import ptrace
from faultlens.capture.launch import Launch
from faultlens.capture.relay import Relay
from faultlens.capture.supervisor import backend_for
from faultlens.capture.traced import TracedRun
from faultlens.capture.tree import python_as_invoked
from faultlens.model.experiment import Outcome
from faultlens.sandbox import gate
from faultlens.sandbox.interceptor import Interceptor
from faultlens.trials import processes, setup
from faultlens.trials.hooks import probe_source
from faultlens.trials.job import Job
from faultlens.trials.journal import digest

_MOST_KEPT = 2
_VARIABLE = "FAULTLENS_WARM"
_FORK_SECONDS = 60

_log = logging.getLogger(__name__)


class WarmProcess:
    def __init__(self) -> None:
        self.pid = 0
        self._folders = ExitStack()
        self.scratch = self._folders.enter_context(gate.scratch_folder())
        self._after_imports = self._folders.enter_context(gate.scratch_folder())
        self._channel, self._theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def sandbox(self, job: Job) -> gate.Sandbox:
        policy = gate.Policy(job.directory, job.trial.writable, job.allowed)
        support = gate.support()._replace(overlay=False)
        return gate.Sandbox(policy, self.scratch, support, intercepts=True, can_rerun=True)

    def start(self, job: Job) -> None:
        """In a fork of the worker, which is left with status 0 if the interpreter can be forked."""
        self._channel.close()
        _, output = os.pipe()  # of the kind that the forks get
        os.set_blocking(output, False)
        os.dup2(output, 1)
        os.dup2(output, 2)
        trial = replace(job.trial, experiment=replace(job.trial.experiment, files={}), inputs={}, links={})
        trial = replace(trial, hooks=(*trial.hooks, probe_source("warm")))
        sandbox = self.sandbox(job)
        sandbox.enter()
        command, _ = setup.enter(replace(job, trial=trial), Path(self.scratch), sandbox)
        self._theirs.set_inheritable(True)
        os.environ[_VARIABLE] = " ".join([str(self._theirs.fileno()), *job.preload])
        interceptor = sandbox.interceptor()
        run = backend_for(
            command, timeout=job.timeout, keep_output=False, interceptor=interceptor, capture=False
        )
        run.run()
        # What it wrote privately, no fork would see.
        os._exit(not run.uneventful or bool(sandbox.paths_written(sandbox.usage) or sandbox.usage.held))

    def has_started(self) -> bool:
        self._theirs.close()
        self._channel.settimeout(_FORK_SECONDS)
        self.pid = int(self._channel.recv(32) or 0)
        self._channel.settimeout(None)
        shutil.copytree(f"{self.scratch}/tmpdir", self._after_imports, symlinks=True, dirs_exist_ok=True)
        return bool(self.pid)

    @contextmanager
    def fresh_scratch(self) -> Iterator[str]:
        """As the imports left it."""
        gate.empty_scratch_folder(self.scratch)
        shutil.copytree(self._after_imports, f"{self.scratch}/tmpdir", symlinks=True)
        yield self.scratch

    def supervise(self, command: list[str], timeout: float | None, sandbox: gate.Sandbox) -> Outcome:
        """As `Sandbox.supervise`, but of a fork."""
        interceptor, processor = sandbox.interceptor(), arch.native()
        if not (interceptor and processor):
            raise gate.cannot_confine()

        run = TracedRun(
            processor,
            tuple(command),
            timeout=timeout,
            owns_tree=True,
            keep_output=True,
            end_deadlock=False,
            announce=None,
            inspect=None,
            interceptor=interceptor,
            capture=True,
        )
        run.launcher = lambda _command, relay, _mask, options, _: _Fork(
            self._channel, relay, options, interceptor
        )
        run.run()
        sandbox.needs_own_tracer = interceptor.gave_up
        outcome = run.outcome()
        failures = tuple(
            replace(failure, process=replace(failure.process, forked=False))
            if failure.process and failure.process.pid == run.tree.root
            else failure
            for failure in outcome.failures
        )
        python = python_as_invoked(self.pid)
        return replace(outcome, failures=failures, python=python)

    def close(self) -> None:
        processes.spared.discard(self.pid)
        self._channel.close()
        self._theirs.close()
        processes.end_descendants()
        self._folders.close()


class _Fork(Launch):
    """It waits until it is traced."""

    def __init__(self, channel: socket.socket, relay: Relay, options: int, interceptor: Interceptor) -> None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs, suppress(ConnectionError):
                socket.send_fds(channel, [b"%d" % os.getpid()], [0, *relay.outputs(), theirs.fileno()])
            self.pid, self.refusal = int(ours.recv(32) or 0), 0
            if not self.pid or ptrace.seize(self.pid, options | 1 << ptrace.EVENT_SECCOMP):
                raise ForkFailed
            interceptor.adopt(self.pid)
            ours.send(b"t")

    def error(self) -> int:
        return 0


class ForkFailed(Exception):
    """The trial has to run cold."""


class WarmProcesses:
    """Those of one worker. `wait` waits until a pipe ends, and raises EOFError if the runner has left."""

    def __init__(self, wait: Callable[[int], None]) -> None:
        self._wait = wait
        self._kept: dict[str, WarmProcess] = {}
        self._refused: set[str] = set()

    def get(self, job: Job) -> WarmProcess | None:
        """None when the job has to run cold."""
        if not (job.preload and gate.support().interception) or (key := _key(job)) in self._refused:
            return None
        if key not in self._kept:
            if len(self._kept) == _MOST_KEPT:
                self._kept.pop(next(iter(self._kept))).close()
            self._kept[key] = WarmProcess()
            if not self._start(self._kept[key], job):
                self.refuse(job)
                return None
        self._kept[key] = self._kept.pop(key)  # the one that was used longest ago comes first
        return self._kept[key]

    def refuse(self, job: Job) -> None:
        _log.debug("no warm process for %s", job.preload)
        self._refused.add(key := _key(job))
        self._kept.pop(key).close()

    def _start(self, warm: WarmProcess, job: Job) -> bool:
        alive, keeping_alive = os.pipe()
        if not (child := os.fork()):
            try:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
                warm.start(job)
            except Exception:
                _log.debug("cannot start a warm process", exc_info=True)
            finally:
                os._exit(1)
        os.close(keeping_alive)
        try:
            self._wait(alive)
        finally:
            os.close(alive)
        if os.waitpid(child, 0)[1] or not warm.has_started():
            return False
        processes.spared.add(warm.pid)
        return not processes.descendants()  # a helper that an import started would be shared by the forks

    def close(self) -> None:
        while self._kept:
            self._kept.popitem()[1].close()


def _key(job: Job) -> str:
    """All that the interpreter has taken in by the time that it forks."""
    trial, experiment = job.trial, job.trial.experiment
    kind_of_input = (
        experiment.stdin is None,
        experiment.stdin_is_pipe and len(experiment.stdin or b"") <= 1 << 20,
        experiment.stdin_file,
    )
    places = (job.directory, trial.empty_directory, trial.writable, job.allowed)
    return digest(
        [job.preload, experiment.command, job.env, trial.hooks, experiment.stack_limit, kind_of_input, places]
    )
