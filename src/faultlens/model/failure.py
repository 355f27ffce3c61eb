"""A failure: the evidence, and what was concluded from it."""

from typing import Literal

from faultlens.model.device import DeviceState
from faultlens.model.mismatch import Mismatch
from faultlens.model.platform import Fact
from faultlens.model.record import Record
from faultlens.model.stack import Frame, Thread

Kind = Literal[
    "segfault", "stack-overflow", "abort", "check-failure", "uncaught-exception", "heap-corruption",
    "use-after-free", "buffer-overflow", "illegal-instruction", "bus-error", "arithmetic", "out-of-memory",
    "device-error", "data-race", "hang", "wrong-result", "not-finite", "exception", "exit", "lost-node",
]  # fmt: skip
Confidence = Literal["certain", "likely", "possible"]
Progress = Literal["deadlock", "stall", "spinning", "advancing", "waiting"]
Action = Literal["memory", "sync"]
"""A second look: the flag of `faultlens run` that repeats a failure closer to its cause."""
Access = Literal["read", "write", "execute"]


class Finding(Record, frozen=True):
    id: str
    summary: str
    evidence: tuple[str, ...] = ()
    next: tuple[str, ...] = ()
    """Steps to take, as commands to paste where there is one."""
    confidence: Confidence = "certain"
    role: Literal["cause", "mechanism", "unknown", "context", "noise"] = "cause"
    """`cause` says why, `mechanism` what was seen, `unknown` what is lacking, `noise` what to ignore."""
    actions: tuple[Action, ...] = ()
    """The second looks among `next`."""
    user_error: bool = False
    """The mistake is in the user's own code, data or model, and `next` says how to fix it."""


class UserFrame(Record, frozen=True):
    """The innermost frame that the user wrote."""

    file: str
    line: int
    cell: int | None = None
    """In a notebook, which `file` then names: the cell, counting all from 1. `line` is within the cell."""
    function: str | None = None
    source: str | None = None


class GeneratedSource(Record, frozen=True):
    file: str
    text: str
    first_line: int = 1
    """Of a very long file, only the lines around the frame's are kept."""


class Kernel(Record, frozen=True):
    """The generated code that failed, or that was being compiled."""

    compiler: str
    name: str | None = None
    operations: tuple[str, ...] = ()
    lines: tuple[UserFrame, ...] = ()
    """Where in the user's code it comes from, the likeliest first."""
    sources: tuple[GeneratedSource, ...] = ()
    supplied: bool = False
    """The program gave the compiler its source, as in OpenCL, so it is no framework's code."""
    stopped_at: UserFrame | None = None
    """The line of its own source that was running."""


class RankPlace(Record, frozen=True):
    """Where one rank of a job was."""

    rank: int
    call: str | None = None
    """The collective, send or receive that it was in."""
    user_frame: UserFrame | None = None


class RankClass(Record, frozen=True):
    """Ranks of a job that were at one place, doing the same."""

    ranks: tuple[int, ...]
    doing: str
    """Such as `waiting in all_reduce`."""
    user_frame: UserFrame | None = None
    stack: tuple[Frame, ...] = ()
    """Innermost first: the frames that they share."""
    suspect: bool = False


class Blame(Record, frozen=True):
    function: str | None = None
    module: str | None = None
    package: str | None = None
    file: str | None = None
    line: int | None = None
    version: str | None = None
    offset: int | None = None
    build_id: str | None = None
    hint: str | None = None


class Region(Record, frozen=True):
    """One range of the process's memory map."""

    start: int
    end: int
    permissions: str
    path: str | None = None
    file_offset: int = 0
    file_size: int | None = None
    """The size of the mapped file at the time of the failure."""

    @property
    def is_file(self) -> bool:
        """/dev/zero is the kernel's name for shared memory of no file."""
        return bool(self.path and self.path.startswith("/") and not self.path.startswith("/dev/zero"))


class Fault(Record, frozen=True):
    """What the processor and the kernel reported."""

    address: int | None = None
    """None when it is unknown, or when the signal was sent and the field held only a pid."""
    code: str | None = None
    """The name of `si_code`, such as SEGV_MAPERR."""
    access: Access | None = None
    size: int | None = None
    instruction: str | None = None
    instruction_bytes: str | None = None
    """Hexadecimal, from the program counter on."""
    registers: dict[str, int] = {}
    region: Region | None = None
    """The mapping that holds `address`."""
    region_before: Region | None = None
    """The nearest mapping below `address`."""
    stack: Region | None = None
    """The failed thread's stack."""
    stack_pointer: int | None = None
    sender: int | None = None
    """The process that sent the signal, when one did."""
    divisor: int | None = None
    endless: bool = False
    """The program's handler returns to the instruction, which faults again."""
    base: int | None = None
    """A valid pointer from which a register's value leads to `address`, as a bad index does."""


class Library(Record, frozen=True):
    """A shared object that the failed process had loaded."""

    path: str
    package: str | None = None
    version: str | None = None
    build_id: str | None = None
    """From a core file, as is `file`."""
    file: Literal["absent", "different", "unchecked"] | None = None
    """What kept its file from being used, or from being compared with what ran."""


class Container(Record, frozen=True):
    """The files of a process that has its own: none of its paths is to be opened here."""

    os: str | None = None
    packages: dict[str, str] = {}
    """Versions by normalised distribution name."""


class MemoryKill(Record, frozen=True):
    """What the kernel's counts show of a kill for memory."""

    evidence: tuple[str, ...]
    limit: int | None = None
    """The limit that was reached, or a lower one than all in sight. None when there is neither."""
    cgroup: str | None = None
    """The one that has that limit, if it is in sight."""
    certain: bool = False


class Process(Record, frozen=True):
    pid: int | None = None
    command: tuple[str, ...] = ()
    rank: int | None = None
    parent: int | None = None
    forked: bool = False
    """Made by fork, with no exec since."""
    python: str | None = None
    """The interpreter's version."""
    test: str | None = None
    """The pytest node id."""
    libraries: tuple[Library, ...] = ()
    """In load order where that is known."""
    resident_bytes: int | None = None
    memory_limit: int | None = None
    """The memory cgroup's limit."""
    shm_size: int | None = None
    shm_free: int | None = None
    host: str | None = None
    """The name of the machine that it ran on."""
    notebooks: tuple[str, ...] = ()
    """For a Jupyter kernel: those that it may be running, the likeliest first. Diagnosis leaves one."""
    inner_pid: int | None = None
    """Its id in its own pid namespace, if that is not ours. Every other id is ours."""
    container: Container | None = None
    memory_kill: MemoryKill | None = None


class RelatedStack(Record, frozen=True):
    """Another stack that a checker ties to the failure."""

    role: Literal["allocated", "freed", "conflicting", "created", "launched"]
    frames: tuple[Frame, ...]
    description: str | None = None


class Consequence(Record, frozen=True):
    """A process that ended because of the failure."""

    pid: int | None
    summary: str
    rank: int | None = None
    host: str | None = None


class Failure(Record, frozen=True):
    kind: Kind
    signal: str | None = None
    signature: str = ""
    blame: Blame | None = None
    threads: tuple[Thread, ...] = ()
    findings: tuple[Finding, ...] = ()
    likely: bool = False
    """The kind is inferred rather than observed."""
    message: str | None = None
    """What the program said as it failed: the CHECK, the exception's text, glibc's complaint."""
    exception: str | None = None
    """The exception's type."""
    fault: Fault | None = None
    process: Process | None = None
    related: tuple[RelatedStack, ...] = ()
    consequences: tuple[Consequence, ...] = ()
    sources: tuple[str, ...] = ()
    """Where the evidence came from: `ptrace`, `proc`, `core`, or a log format's name."""
    excerpt: tuple[str, ...] = ()
    """Cleaned lines of output around the failure, which rules search and quote."""
    missing: tuple[str, ...] = ()
    """Evidence that could not be had, and why."""
    progress: Progress | None = None
    """What several snapshots of a live hang showed. `waiting` is a wait that something may yet end."""
    earlier: tuple[Consequence, ...] = ()
    """Ranks that had already ended, with no native failure."""
    waiting_for: str | None = None
    """With `waiting`: what was seen that may end the wait, as a phrase."""
    machine: str | None = None
    """The processor, as `uname -m` names it."""
    user_frame: UserFrame | None = None
    kernel: Kernel | None = None
    ranks: tuple[RankPlace, ...] = ()
    """When the stacks of several ranks were seen."""
    operations: tuple[str, ...] = ()
    """For a wrong or non-finite result: the names of those at fault."""
    mismatch: Mismatch | None = None
    platform: tuple[Fact, ...] = ()
    """The processor, system, GPU vendor and host language, as far as the evidence shows them."""
    last_words: tuple[str, ...] = ()
    """The lines that it printed just before it died, other than `message`. Only their place marks them."""
    classes: tuple[RankClass, ...] = ()
    """For the root cause of a job: all its ranks, the suspects first."""
    device: DeviceState | None = None

    @property
    def is_user_error(self) -> bool:
        """A mistake of the user's explains it, so there is no release to search for and no bug to file."""
        return any(finding.user_error and finding.confidence != "possible" for finding in self.findings)

    @property
    def is_stuck_for_good(self) -> bool:
        """A live hang that nothing visible can end."""
        return self.progress in ("deadlock", "stall")

    @property
    def container(self) -> Container | None:
        return self.process.container if self.process else None

    @property
    def failed_thread(self) -> Thread | None:
        return next((thread for thread in self.threads if thread.failed), None)
