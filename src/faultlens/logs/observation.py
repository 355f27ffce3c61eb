"""What one tool said about one failure. `incidents` puts a log's observations together."""

from typing import Literal

from faultlens.logs.prefixes import Origin
from faultlens.model.device import DeviceState
from faultlens.model.failure import Fault, Kind, RelatedStack
from faultlens.model.record import Record
from faultlens.model.stack import Frame, Thread

Role = Literal["report", "warning", "notice", "stack", "traceback"]
"""
report     The failing process, or a tool that watched it, states the failure.
warning    The same, for an error that the process may have survived.
notice     A shell or launcher says how a process ended.
stack      Frames with no statement. Their `kind`, if any, is used when nothing else gives one.
traceback  Python frames that matter only if their exception is a report.
"""


class Observation(Record, frozen=True):
    source: str
    role: Role
    start: int
    end: int
    origin: Origin
    kind: Kind | None = None
    likely: bool = False
    signal: str | None = None
    aborts: bool = False
    """The runtime always calls abort after saying this, so the signal is known though not printed."""
    message: str | None = None
    exception: str | None = None
    site: Frame | None = None
    """The function that the statement itself names."""
    thread: int | None = None
    """The failed thread's number, as the headings of its stacks give it."""
    fault: Fault | None = None
    threads: tuple[Thread, ...] = ()
    related: tuple[RelatedStack, ...] = ()
    line: str = ""
    restated: bool = False
    default_kind: Kind = "segfault"
    """For a stack, when neither the log nor the frames suggest a kind."""
    device: DeviceState | None = None
