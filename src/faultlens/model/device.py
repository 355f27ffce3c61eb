"""What a GPU was running, as its driver or a checker saw it."""

import re
from typing import Literal

from faultlens.model.record import Record
from faultlens.model.stack import Frame

Index = tuple[int, int, int]
Verb = Literal["read", "write", "atomic"]
Space = Literal["global", "shared", "local"]


class DeviceAccess(Record, frozen=True):
    kind: Verb
    size: int | None = None
    space: Space | None = None
    address: int | None = None


class DeviceState(Record, frozen=True):
    """One thread of a kernel: the one that faulted, or else one at the place where most were."""

    exception: str | None = None
    """In lower case, such as `warp illegal address`. None for a kernel that was only running."""
    kernel: str | None = None
    frames: tuple[Frame, ...] = ()
    """Innermost first."""
    access: DeviceAccess | None = None
    pc: int | None = None
    exact: bool = False
    """The first frame is the faulting instruction's. A thread runs on for a while after its fault."""
    block: Index | None = None
    thread: Index | None = None
    grid_size: Index | None = None
    block_size: Index | None = None
    gpu: int | None = None
    gpu_name: str | None = None
    detail: str | None = None
    """What else the driver or the checker said of it."""
    running: tuple[str, ...] = ()
    """The other kernels that were on the GPU."""
    dump: str | None = None
    """The core file that a log names."""


def exception_message(state: DeviceState) -> str | None:
    """The same from a log as from a core file, so that both give one signature."""
    return state.exception and f"CUDA exception: {state.exception}"


def index_of(text: str) -> Index | None:
    """From a block's or a thread's `(1,0,0)`."""
    found = re.fullmatch(r"\((\d{1,10}), ?(\d{1,10}), ?(\d{1,10})\)", text)
    return (int(found[1]), int(found[2]), int(found[3])) if found else None
