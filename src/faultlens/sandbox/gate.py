"""The one gate for every run that the user did not type. docs/confinement.md describes the levels."""

import errno
import logging
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from faultlens import arch
from faultlens.capture.supervisor import supervise
from faultlens.errors import FaultlensError
from faultlens.model.experiment import FileAccess, Outcome
from faultlens.model.failure import Failure
from faultlens.model.record import Record, encode
from faultlens.sandbox import landlock, mounts, syscalls
from faultlens.sandbox.interceptor import Interceptor
from faultlens.sandbox.redirection import KERNEL_FOLDERS, Redirection, Usage
from faultlens.sandbox.shadow import SHARED_MEMORY, Shadow

if TYPE_CHECKING:
    from faultlens.capture.traced import Companion

ALLOW_WRITE = "FAULTLENS_ALLOW_WRITE"

_log = logging.getLogger(__name__)


class Support(NamedTuple):
    """What was seen to work on this machine."""

    namespace: bool = False
    overlay: bool = False
    landlock: bool = False
    interception: bool = False
    late_entry: bool = False
    """A call stops for the filter before it stops at its start, as in older releases of gVisor."""

    @property
    def level(self) -> str | None:
        """None where nothing can confine."""
        if self.overlay:
            return "overlay"
        if not self.interception:
            return None
        return "namespace" if self.namespace else "landlock" if self.landlock else "tracer"

    @property
    def kernel_protects(self) -> bool:
        """The user's files are safe from a program that we do not trace."""
        return self.namespace or self.landlock


class Policy(Record, frozen=True):
    directory: str
    """Where the command runs."""
    own: tuple[str, ...] = ()
    """Folders of ours in which it leaves what it is run for."""
    allowed: tuple[str, ...] = ()
    """Places that the user opened for real writes."""
    layer: str | None = None
    """A scratch folder that keeps its changes for the next run. By default they are thrown away."""
    record_reads: bool = False


class Sandbox:
    """One confined run. A fork of the process that made it calls `enter`, and ends with the run.

    Without `intercepts`, the program may use ptrace itself, but a write that no overlay takes fails.
    With `can_rerun`, an intercepted program that turns out to need ptrace is ended at once.
    """

    def __init__(
        self, policy: Policy, scratch: str, support: Support, *, intercepts: bool, can_rerun: bool = False
    ) -> None:
        self.intercepts = intercepts
        self.usage = Usage(policy.record_reads and intercepts)
        self.needs_own_tracer = False
        """The run was ended at once, because the program cannot be traced by us."""
        self._policy, self._support = policy, support
        self._can_rerun = can_rerun and support.kernel_protects
        self._layer = layer = policy.layer or scratch
        self._own = tuple(map(os.path.realpath, dict.fromkeys([scratch, layer, *policy.own])))
        self._memory = _memory_folder(layer)
        self._overlays = self._plan_overlays() if support.overlay else []
        self._shadow: Shadow | None = None
        self._is_overlaid = False
        if intercepts and (processor := arch.native()):
            # Built once in this process, so that each trial's fork inherits them.
            syscalls.write_filter(processor)
            syscalls.read_filter(processor)

    def _plan_overlays(self) -> list[tuple[str, str]]:
        wanted = [self._policy.directory, os.path.expanduser("~")]
        if not self.intercepts:  # only now, since an overlay hides the sockets that servers keep there
            wanted += ["/tmp", "/var/tmp"]
        if not self._support.interception:  # a write that no overlay takes will not even be seen
            wanted += [f"/{name}" for name in os.listdir("/") if f"/{name}" not in (*KERNEL_FOLDERS, "/run")]
        folders = sorted({os.path.realpath(path) for path in wanted if os.path.isdir(path)} - {"/"})
        plan = [(folder, f"{self._layer}/overlay{folder.replace('/', '-')[-200:]}") for folder in folders]
        if self._memory:
            plan.insert(0, (SHARED_MEMORY, f"{self._memory}/overlay"))
        opened = (*self._own, *self._policy.allowed)
        return [each for each in plan if not mounts.is_inside_any(each[0], opened)]

    def enter(self) -> None:
        """Confine this process, and so all that it starts."""
        _log.debug("confining: %s, intercepts: %s, %s", self._support.level, self.intercepts, self._policy)
        memory = self._memory
        if memory:
            os.makedirs(memory, mode=0o700, exist_ok=True)
        writable = [*self._own, *self._policy.allowed]
        if self._support.namespace:
            namespace = mounts.Namespace()
            namespace.confine(self._overlays, [*writable, memory] if memory else writable)
            self._is_overlaid = os.path.realpath(self._policy.directory) in namespace.overlaid
        elif self._support.landlock:
            landlock.restrict([*writable, "/dev", "/proc"])
        if self.intercepts:
            self.make_shadow()

    def make_shadow(self) -> None:
        """Enough in place of `enter` for the tracer of a process that is confined already."""
        direct = (*self._own, *self._policy.allowed, *KERNEL_FOLDERS)
        self._shadow = Shadow(f"{self._layer}/shadow", self._memory and f"{self._memory}/shadow", direct)

    def keeps_private(self, paths: Sequence[str]) -> bool:
        """Whether the command can write in its directory, and `make_room` can hide the files at `paths`."""
        folders = [os.path.realpath(os.path.dirname(path)) for path in paths]
        opened = (*self._own, *self._policy.allowed)
        if any(mounts.is_inside_any(path, opened) for path in (*paths, *folders)):
            return False
        if self.intercepts or mounts.is_inside_any(self._policy.directory, opened):
            return True
        return self._is_overlaid and all(mounts.is_inside(each, self._policy.directory) for each in folders)

    def make_room(self, path: str) -> Path:
        """Where to put a file that the program is to find at `path`, in place of any of the user's."""
        if self._is_overlaid:
            with suppress(OSError):
                os.makedirs(os.path.dirname(path), exist_ok=True)
                Path(path).unlink(missing_ok=True)
                Path(path).touch()
                os.unlink(path)
                return Path(path)
        if not self._shadow:
            raise FaultlensError(f"{path} cannot be replaced for one trial: the overlay refuses it")
        return Path(self._shadow.make_room(path))

    def located(self, path: str) -> str:
        """Where this process finds the file that the program knew as `path`."""
        with suppress(OSError):
            if self._shadow and not self._shadow.is_empty:
                self._shadow.forget()
                return self._shadow.to_read(self._shadow.find(os.path.abspath(path), True))
        return path

    def interceptor(self) -> Interceptor | None:
        """For one command. Call `enter` or `make_shadow` first."""
        if not self._shadow:
            return None
        if (processor := arch.native()) is None:
            raise cannot_confine()
        redirection = Redirection(
            self._shadow,
            self.usage,
            own=(*self._own, *filter(None, [self._memory])),
            allowed=self._policy.allowed,
            is_read_only=self._support.namespace,
            keeps_bytecode=self._policy.layer is not None,
        )
        if not (self._can_rerun and self._support.overlay):
            os.environ.setdefault("LSAN_OPTIONS", "detect_leaks=0")  # the leak check needs ptrace
        return Interceptor(
            processor, redirection, yields_to_tracers=self._can_rerun, late_entry=self._support.late_entry
        )

    def supervise(
        self,
        command: Sequence[str],
        *,
        timeout: float | None = None,
        inspect: Callable[[Failure], Failure] | None = None,
        capture: bool = True,
        client: Sequence[str] = (),
        companion: "Companion | None" = None,
    ) -> Outcome:
        """As `capture.supervisor.supervise`. Call `enter` first."""
        interceptor = self.interceptor()
        outcome = supervise(
            command,
            timeout=timeout,
            inspect=inspect,
            interceptor=interceptor,
            capture=capture,
            client=client,
            companion=companion,
        )
        self.needs_own_tracer = bool(interceptor and interceptor.gave_up)
        return outcome

    def paths_written(self, usage: Usage) -> set[str]:
        """Call outside, once the run is over, with the `usage` that it had inside."""
        found = usage.written if self.intercepts else set(mounts.paths_written(self._overlays))
        return {path for path in found if "/__pycache__" not in path}

    @contextmanager
    def unrecorded(self) -> Iterator[None]:
        """For a helper of ours that runs after the program: what it uses is not the program's."""
        usage, self.usage = self.usage, Usage(record_reads=False)
        try:
            yield
        finally:
            self.usage = usage

    def access(self, usage: Usage, output: str) -> FileAccess:
        """Like `paths_written`, for outside, where the user's files are seen as they really are."""
        refusal = errno.EROFS if self._support.namespace else errno.EACCES
        return FileAccess(
            read=None if usage.read is None else tuple(sorted(filter(os.path.isfile, usage.read))),
            folders=tuple(sorted(filter(os.path.isdir, usage.folders))),
            changed=tuple(sorted(filter(os.path.lexists, self.paths_written(usage)))),
            refused=tuple(sorted(usage.refused if self.intercepts else _paths_in_errors(output, refusal))),
        )

    def private_prefixes(self) -> dict[str, str]:
        """Folders that the kernel may name in a stack or a message, and what the program calls them."""
        memory = {f"{self._memory}/shadow": SHARED_MEMORY} if self._memory else {}
        return {f"{self._layer}/shadow": "", **memory}


def run_once(
    command: Sequence[str],
    policy: Policy,
    scratch: str,
    timeout: float | None,
    inspect: Callable[[Failure], Failure] | None,
    *,
    may_trace: bool,
    client: Sequence[str] = (),
    companion: "Companion | None" = None,
) -> Outcome:
    """As `supervise`, but confined. `may_trace` leaves ptrace to the program, where an overlay allows."""
    if not (found := support()).level:
        raise cannot_confine()
    sandbox = Sandbox(
        policy, scratch, found, intercepts=found.interception and not (may_trace and found.overlay)
    )
    reply = Path(scratch, "outcome")
    if not (child := os.fork()):
        try:
            sandbox.enter()
            os.chdir(policy.directory)
            outcome = sandbox.supervise(
                command, timeout=timeout, inspect=inspect, client=client, companion=companion
            )
            reply.write_bytes(pickle.dumps((outcome, sandbox.usage)))
        except OSError as error:
            _log.debug("cannot confine the command", exc_info=True)
            reply.write_bytes(
                pickle.dumps((Outcome(None, missing=(f"cannot confine it: {error}",)), sandbox.usage))
            )
        except FaultlensError as error:
            reply.write_bytes(pickle.dumps((error, None)))
        except Exception:
            failed = RuntimeError(f"in the command's supervisor:\n{traceback.format_exc()}")
            reply.write_bytes(pickle.dumps((failed, None)))
        finally:
            os._exit(0)
    _wait_passing_signals(child)
    if not reply.exists():
        raise FaultlensError("the supervisor of the command was killed")
    outcome, usage = pickle.loads(reply.read_bytes())
    if isinstance(outcome, Exception):
        raise outcome
    outcome = msgspec.structs.replace(outcome, access=sandbox.access(usage, outcome.output))
    return with_users_paths(outcome, sandbox.private_prefixes())


def _wait_passing_signals(child: int) -> None:
    def pass_on(number: int, _: object) -> None:
        os.kill(child, number)

    # The terminal sends Ctrl-C to the child as well.
    handlers = {signal.SIGINT: lambda *_: None, signal.SIGTERM: pass_on, signal.SIGHUP: pass_on}
    earlier = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        os.waitpid(child, 0)
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _paths_in_errors(output: str, number: int) -> set[str]:
    """With no interceptor, only the program's own words tell of a refusal."""
    lines = [line for line in output.splitlines() if os.strerror(number) in line]
    return {(re.findall(r"(?<![\w/])(?:\.\.)?/[^\s'\"`:\u2019]+", line) or ["a file"])[-1] for line in lines}


def with_users_paths(outcome: Outcome, prefixes: Mapping[str, str]) -> Outcome:
    """Stacks and messages name the user's files, not their short-lived copies."""
    data = encode(outcome)
    for private, seen in prefixes.items():
        data = data.replace(encode(private)[1:-1], encode(seen)[1:-1])
    return msgspec.json.decode(data, type=Outcome)


@contextmanager
def scratch_folder() -> Iterator[str]:
    scratch = os.path.realpath(tempfile.mkdtemp(prefix="faultlens-"))
    try:
        yield scratch
    finally:
        for folder in filter(None, (scratch, _memory_folder(scratch))):
            _remove_folder(folder)


def empty_scratch_folder(scratch: str) -> None:
    """The folder itself stays, and with it the mounts and rules that make it writable."""
    for folder in filter(None, (scratch, _memory_folder(scratch))):
        for path in Path(folder).iterdir():
            if path.is_dir() and not path.is_symlink():
                _remove_folder(str(path))
            else:
                path.unlink()


def _remove_folder(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.exists(folder):  # the program left a folder without permissions
        subprocess.run(["chmod", "-R", "u+rwX", folder], stderr=subprocess.DEVNULL, check=False)
        shutil.rmtree(folder, ignore_errors=True)


def _memory_folder(scratch: str) -> str | None:
    """The private side of /dev/shm lies in /dev/shm, so that it fills up as the real one would."""
    is_usable = os.path.realpath(SHARED_MEMORY) == SHARED_MEMORY and os.access(SHARED_MEMORY, os.W_OK)
    return f"{SHARED_MEMORY}/{os.path.basename(scratch)}.shm" if is_usable else None


def allow_write(path: str) -> None:
    """Open a place for every rerun that this process makes from now on."""
    real = os.path.realpath(os.path.expanduser(path))
    if not path or not os.path.exists(real):
        raise FaultlensError(f"--allow-write: {path} does not exist", "Name an existing file or folder.")
    if os.pathsep in real:
        raise FaultlensError(f"--allow-write: {real} has {os.pathsep!r} in it", "Name a folder above it.")
    os.environ[ALLOW_WRITE] = os.pathsep.join(filter(None, (os.environ.get(ALLOW_WRITE), real)))


def allowed_places() -> tuple[str, ...]:
    """Those that exist on this machine."""
    listed = filter(None, os.environ.get(ALLOW_WRITE, "").split(os.pathsep))
    paths = (os.path.realpath(os.path.expanduser(path)) for path in listed)
    return tuple(dict.fromkeys(filter(os.path.exists, paths)))


def cannot_confine() -> FaultlensError:
    return FaultlensError(
        "nothing here can keep reruns from changing your files: neither ptrace nor an overlay is allowed",
        "With --in-place, they run as the command would if you typed it again and again.",
    )


@cache
def support() -> Support:
    """Try each mechanism on a file of our own, in a child. Call it where forking is safe."""
    if sys.platform != "linux":
        return Support()
    overlay = _holds(Support(namespace=True, overlay=True), stays_usable=True)
    namespace = overlay or _holds(Support(namespace=True), stays_usable=False)
    has_landlock = (
        not namespace and landlock.is_available() and _holds(Support(landlock=True), stays_usable=False)
    )
    found = Support(namespace, overlay, has_landlock)
    for late_entry in (False, True) if arch.native() else ():
        if _holds(Support(interception=True, late_entry=late_entry), stays_usable=True):
            found = found._replace(interception=True, late_entry=late_entry)
            break
    _log.debug("confinement: %s", found)
    return found


def _holds(candidate: Support, *, stays_usable: bool) -> bool:
    """Whether a write leaves the real file as it was, and is read back if it `stays_usable`."""
    with scratch_folder() as folder:
        canary, scratch = Path(folder, "project/canary"), f"{folder}/{os.path.basename(folder)}"
        canary.parent.mkdir()
        canary.write_text("real")
        os.mkdir(scratch)
        if not (child := os.fork()):
            worked = False
            try:
                sandbox = Sandbox(
                    Policy(str(canary.parent)), scratch, candidate, intercepts=candidate.interception
                )
                sandbox.enter()
                worked = _write_reads_back(sandbox, canary) == stays_usable
            except Exception:
                _log.debug("%s does not work here", candidate, exc_info=True)
            finally:
                os._exit(not worked)
        return os.waitpid(child, 0)[1] == 0 and canary.read_text() == "real"


def _write_reads_back(sandbox: Sandbox, canary: Path) -> bool:
    if sandbox.intercepts:
        script = 'exec 2>&-; echo private >"$0" && read text <"$0" && [ "$text" = private ]'
        return sandbox.supervise(["/bin/sh", "-c", script, str(canary)], capture=False).status == 0
    try:
        canary.write_text("private")
    except OSError:
        return False
    return canary.read_text() == "private"
