"""Frames and threads."""

from typing import Literal

from faultlens.model.record import Record

Language = Literal["native", "python"]
WaitKind = Literal[
    "mutex", "abandoned", "gil", "join", "child", "condition", "semaphore", "lock", "sleep", "input",
    "socket", "pipe", "poll", "signal", "disk", "stopped", "syscall", "unknown",
]  # fmt: skip
Activity = Literal["blocked", "spinning", "advancing"]


class Cycle(Record, frozen=True):
    """The `length` frames that start at the frame carrying this occur `count` times in a row."""

    length: int
    count: int


class Frame(Record, frozen=True):
    function: str | None = None
    """The whole demangled name. None when no symbol covers the address: never a neighbour's name."""
    language: Language = "native"
    module: str | None = None
    """The library's file name, without its directory."""
    file: str | None = None
    line: int | None = None
    path: str | None = None
    """The library's whole path."""
    address: int | None = None
    offset: int | None = None
    """The address within the library, as addr2line takes it."""
    function_offset: int | None = None
    """Where the enclosing function starts within the library. Known even without a name."""
    build_id: str | None = None
    hint: str | None = None
    """The best honest label for a frame with no name."""
    arguments: str | None = None
    inlined: bool = False
    guessed: bool = False
    """Found by scanning the stack, so it may be a stale return address."""
    cycle: Cycle | None = None
    source: str | None = None
    """The text of the line, for the user's own code in a live capture."""
    omitted: int = 0
    """How many frames of a very deep stack were left out just before this one."""
    cell: int | None = None
    """In a notebook, which `file` then names: the cell, counting all from 1. `line` is within the cell."""


class Wait(Record, frozen=True):
    """What a thread is blocked on. `abandoned` is a mutex whose owner is no thread of its process."""

    kind: WaitKind
    timed: bool = False
    owner: int | None = None
    """The thread, or for `child` and `pipe` the process, that can end the wait."""
    address: int | None = None
    name: str | None = None
    """The lock's symbol, or the file or peer waited on."""


class Thread(Record, frozen=True):
    frames: tuple[Frame, ...] = ()
    """Innermost first, Python and native merged in call order."""
    failed: bool = False
    id: int | None = None
    name: str | None = None
    pid: int | None = None
    rank: int | None = None
    truncated: bool = False
    """The outer frames are missing."""
    holds_gil: bool = False
    wait: Wait | None = None
    activity: Activity | None = None
    """How the thread changed over several snapshots of a hang."""
    idle: bool = False
    """A pool thread that waits for work."""
    woke: bool = False
    """It went to sleep many more times than the snapshots of a hang account for."""
