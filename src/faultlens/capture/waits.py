"""What a blocked thread waits for, and for whom, from its system call and the memory that it names."""

import re
import select
import struct
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from faultlens.arch.protocol import Processor
from faultlens.binary.demangle import demangle
from faultlens.binary.elf import WORD
from faultlens.binary.symbols import DATA_TYPES
from faultlens.capture import procfs, ptrace
from faultlens.capture.culprit import FULL_PIPE
from faultlens.capture.image import Image
from faultlens.capture.namespace_ids import NamespaceIds
from faultlens.capture.peers import is_standard_stream, pipe_holders
from faultlens.model.stack import Wait, WaitKind

_FUTEX_WAIT, _FUTEX_WAKE, _FUTEX_LOCK_PI, _FUTEX_PRIVATE = 0, 1, 6, 128
_TIMED_FUTEX_WAITS = (9, 128, 137, 265, 393)
_CLOCKS = 16
_CONTENDED = 2
_MUTEX_TYPE_BITS = 0x3F3
_MOST_POLLED = 4096
_INT = 0xFFFFFFFF
_BRIEF_MILLISECONDS = 1000
_HANDLE_BYTES = 64
_JOIN_STATES, _THREAD_DESCRIPTOR_BYTES = (1, 2, 3), 2048

EPOLL = "anon_inode:[eventpoll]"

_SELECTS, _POLLS = ("select", "pselect6"), ("poll", "ppoll")
_FAMILIES = {
    "read": ("pread64", "readv", "recvfrom", "recvmsg", "recvmmsg"),
    "write": ("pwrite64", "writev", "sendto", "sendmsg"),
    "poll": (*_SELECTS, *_POLLS, "epoll_wait", "epoll_pwait", "epoll_pwait2", "io_uring_enter"),
    "sleep": ("nanosleep", "clock_nanosleep"),
    "pause": ("rt_sigtimedwait", "rt_sigsuspend"),
    "accept": ("accept4",),
    "open": ("openat",),
    "semop": ("semtimedop",),
}
_FAMILY_OF = {name: family for family, names in _FAMILIES.items() for name in names}
_PLAIN: dict[str, WaitKind] = {
    "sleep": "sleep", "pause": "signal", "accept": "input", "connect": "socket", "semop": "semaphore",
    "open": "input", "vfork": "child",
}  # fmt: skip
# Which argument holds a call's time limit.
_TIMEOUT_IN_MILLISECONDS = {"poll": 2, "epoll_wait": 3, "epoll_pwait": 3}
_TIMEOUT_BY_POINTER = {
    "select": 4, "pselect6": 4, "ppoll": 2, "epoll_pwait2": 3, "rt_sigtimedwait": 2, "semtimedop": 3,
}  # fmt: skip
_STARTING_OVER = ("rt_sigtimedwait", "semtimedop", "epoll_wait", "epoll_pwait", "epoll_pwait2")


class BlockedCall(NamedTuple):
    """The system call that a thread is blocked in."""

    name: str
    """Empty for one that the processor's table lacks."""
    arguments: tuple[int, ...]
    sp: int
    pc: int

    @property
    def family(self) -> str:
        """One name for the calls that wait in the same way."""
        return _FAMILY_OF.get(self.name, self.name)

    @property
    def is_timed(self) -> bool:
        if (position := _TIMEOUT_IN_MILLISECONDS.get(self.name)) is not None:
            return not self.arguments[position] >> 31 & 1
        position = _TIMEOUT_BY_POINTER.get(self.name)
        return position is not None and bool(self.arguments[position])

    @property
    def starts_over(self) -> bool:
        """A stop would start its time limit afresh, and so make the program wait longer."""
        if self.name not in _STARTING_OVER or not self.is_timed:
            return False
        position = _TIMEOUT_IN_MILLISECONDS.get(self.name)
        return position is None or self.arguments[position] & _INT > _BRIEF_MILLISECONDS


def blocked_call(processor: Processor, tid: int) -> BlockedCall | None:
    if not (words := procfs.syscall(tid)):
        return None
    name = processor.syscall_names.get(words[0], "")
    if name == "restart_syscall":
        name = _restarted(words[1:7], procfs.read(f"/proc/{tid}/wchan"))
    return BlockedCall(name, words[1:7], words[7], words[8])


def call_at(image: Image, registers: dict[str, int]) -> BlockedCall | None:
    """The call that a stopped thread was blocked in, for where /proc does not show it."""
    processor = image.processor
    number, arguments, broken_off = processor.stopped_call(registers, image.memory.number) or (0, (), False)
    if not broken_off:
        return None
    name = processor.syscall_names.get(number, "")
    if name == "restart_syscall":
        name = _restarted(arguments)
    return BlockedCall(name, arguments, registers[processor.sp], registers[processor.pc])


def _restarted(arguments: Sequence[int], channel: bytes = b"") -> str:
    """Which timed call was interrupted. Its arguments are still in place."""
    if len(channel) > 1:
        return "futex" if b"futex" in channel else "poll" if b"poll" in channel else "nanosleep"
    if arguments[0] < _CLOCKS or not 0 < arguments[1] <= _MOST_POLLED:
        return "nanosleep"
    return "futex" if arguments[1] in _TIMED_FUTEX_WAITS else "poll"


class _Descriptors:
    """Every address at which glibc describes a thread."""

    def __init__(self, image: Image) -> None:
        self._image = image

    def __contains__(self, address: object) -> bool:
        image = self._image
        return isinstance(address, int) and bool(image.processor.thread_id(address, image.memory.number))


class WaitReader:
    """Reads the waits of one process. `tree` is every process that a wait could be for."""

    def __init__(self, image: Image, tree: Sequence[int]) -> None:
        self._image = image
        self._tree = tree
        self._ids = NamespaceIds(image.pid if image.live else None)
        self._gil = image.python.gil() if image.python else range(0)
        self._states = image.thread_states()

    def wait_of(self, tid: int, call: BlockedCall | None) -> Wait | None:
        """None for a thread that is running."""
        state = procfs.state(tid)
        # Under a tracer, a stop that is not ours to end is the one in which registers cannot be read.
        if state in "DT" or (state == "t" and not ptrace.registers(self._image.processor, tid)):
            return Wait("disk" if state == "D" else "stopped")
        if not call:
            return Wait("unknown") if state == "S" and not procfs.shows_call(tid) else None
        return self.wait_in(tid, call)

    def learn_ids(self, registers: Mapping[int, dict[str, int]]) -> None:
        processor, number = self._image.processor, self._image.memory.number
        known = _Descriptors(self._image)
        pthreads = {tid: processor.pthread_of(values, known) for tid, values in registers.items() if values}
        self._ids.learn({tid: processor.thread_id(each, number) for tid, each in pthreads.items() if each})

    def wait_in(self, tid: int, call: BlockedCall) -> Wait:
        name, arguments = call.family, call.arguments
        if name == "futex":
            return self._futex(arguments, call.sp)
        if name in ("read", "write"):
            return self._transfer(tid, arguments[0], writing=name == "write")
        if name in ("wait4", "waitid"):
            return self._child(arguments[0] if name == "wait4" else arguments[1])
        if name == "poll":
            return self._poll(tid, call)
        if name in ("flock", "fcntl"):
            return Wait("lock", name=procfs.link(f"/proc/{tid}/fd/{arguments[0] & _INT}") or "a file")
        return Wait(_PLAIN.get(name, "syscall"), timed=name == "sleep" or call.is_timed)

    def gil_wait_at(self, registers: dict[str, int]) -> Wait | None:
        """On a busy machine a GIL waiter that has woken waits long for a processor, and looks busy."""
        processor = self._image.processor
        if not (call := processor.stopped_call(registers, self._image.memory.number)):
            return None
        in_futex, arguments = processor.syscall_names.get(call[0]) == "futex", call[1]
        if in_futex and arguments[0] in self._gil and arguments[1] & 0x7F != _FUTEX_WAKE:
            return self._futex(arguments, registers[processor.sp])
        return None

    def tid_of(self, ident: int | None) -> int | None:
        """The live thread with this pthread id."""
        tid = self._image.processor.thread_id(ident, self._image.memory.number) if ident else None
        return self._ids.threads.get(tid) if tid else None

    def idents(self) -> dict[int, int]:
        """The pthread id of each Python thread, for when its registers cannot be read."""
        return {tid: ident for ident in self._states if (tid := self.tid_of(ident))}

    def _futex(self, arguments: Sequence[int], sp: int) -> Wait:
        address, operation, expected = arguments[0], arguments[1] & 0x7F, arguments[2] & 0xFFFFFFFF
        timed, memory, python = bool(arguments[3]), self._image.memory, self._image.python
        if python and address in self._gil:
            # A waiter wakes every few milliseconds, but only to ask again.
            return Wait("gil", owner=self.tid_of(python.gil_holder()))
        if operation == _FUTEX_LOCK_PI:
            holder = (memory.number(address, 4) or 0) & 0x3FFFFFFF
            return Wait("mutex", timed, self._ids.anywhere(holder, self._tree), address)
        if not arguments[1] & _FUTEX_PRIVATE and (joined := self._native_join(address, expected)):
            return Wait("join", timed, joined)
        if expected == _CONTENDED and (owner := self._mutex_owner(address)):
            if owner not in self._ids.threads and arguments[1] & _FUTEX_PRIVATE:
                return Wait("abandoned", timed, None, address)
            return Wait("mutex", timed, self._ids.anywhere(owner, self._tree), address)
        if joined := self._python_join(address, sp):
            return Wait("join", timed, joined)
        return Wait(
            "lock" if operation == _FUTEX_WAIT and expected == _CONTENDED else "condition",
            timed,
            None,
            address,
        )

    def _native_join(self, address: int, expected: int) -> int | None:
        """pthread_join waits on the one shared futex in the thread's descriptor.

        That is the thread's id up to glibc 2.42, and a small state number from 2.43 on.
        """
        if expected not in self._ids.threads and expected not in _JOIN_STATES:
            return None
        step = self._image.processor.thread_descriptor_alignment
        starts = range(address & -step, max(0, address - _THREAD_DESCRIPTOR_BYTES), -step)
        return next(filter(None, map(self.tid_of, starts)), None)

    def _mutex_owner(self, address: int) -> int | None:
        """Only when every field fits a locked pthread mutex, since other locks use the same call."""
        data = self._image.memory.read(address, 20)
        if len(data) < 20:
            return None
        lock, _, owner, users, kind = struct.unpack("<iIiIi", data)
        fits = (
            lock == _CONTENDED
            and 0 < owner < 1 << 22
            and 0 < users < 1 << 16
            and not kind & ~_MUTEX_TYPE_BITS
        )
        return owner if fits else None

    def _python_join(self, address: int, sp: int) -> int | None:
        python, memory = self._image.python, self._image.memory
        if python is None:
            return None
        if python.joins_by_lock:
            return next(
                (self.tid_of(i) for i, s in self._states.items() if python.join_lock(s) == address), None
            )
        # Later releases park on the stack, beside a pointer to the event inside the thread's handle.
        if not 0 <= address - sp < 1024:
            return None
        event = memory.pointer(address - WORD)
        handle = memory.words((event & -WORD) - _HANDLE_BYTES, _HANDLE_BYTES) if event > 1 << 16 else ()
        # The handle holds the thread's pthread id twice in a row.
        return next((self.tid_of(a) for a, b in pairwise(handle) if a == b and a in self._states), None)

    def _child(self, wanted: int) -> Wait:
        children = [p for p in self._tree if procfs.status(p).get("PPid") == str(self._image.pid)]
        only = children[0] if len(children) == 1 else None
        return Wait("child", owner=self._ids.among(wanted, children) or only)

    def _transfer(self, tid: int, descriptor: int, writing: bool) -> Wait:
        target = procfs.link(f"/proc/{tid}/fd/{descriptor & 0xFFFFFFFF}")
        if target.startswith("socket:"):
            return Wait("socket")
        if not target.startswith("pipe:"):
            return Wait("syscall" if writing else "input", name=target or None)
        peers = list(pipe_holders(self._tree, target, writers=not writing))
        # A pipe that we were given, or whose other end we hold too, may be served from anywhere.
        if is_standard_stream(self._tree[0], target) or not peers:
            return Wait("pipe" if writing else "input", name="a pipe")
        only = peers[0] if len(peers) == 1 and len(procfs.threads(peers[0])) == 1 else None
        return Wait(
            "pipe",
            owner=only if only != self._image.pid else None,
            name=FULL_PIPE if writing else "a pipe",
        )

    def _poll(self, tid: int, call: BlockedCall) -> Wait:
        timed = call.is_timed
        if call.name not in (*_SELECTS, *_POLLS):
            return Wait("poll", timed)
        polled = [descriptor for descriptor, _ in self.descriptors(tid, call)]
        if not polled and timed:
            return Wait("sleep", timed=True)
        if call.name in _POLLS and not call.arguments[1] & _INT:
            return Wait("signal")  # glibc's pause(), where the kernel has no such call
        if polled == [0] or (call.name in _SELECTS and 0 in polled):
            return Wait("input", timed, name=procfs.link(f"/proc/{tid}/fd/0") or None)
        return Wait("poll", timed)

    def descriptors(self, tid: int, call: BlockedCall | None) -> list[tuple[int, bool]]:
        """Those that the call is blocked on, each with whether it is to be written."""
        if not call:
            return []
        arguments, first, memory = call.arguments, call.arguments[0] & _INT, self._image.memory
        if call.family in ("read", "write", "accept"):
            found = [(first, call.family == "write")]
        elif call.name in _POLLS:
            entries = memory.words(arguments[0], WORD * min(arguments[1] & _INT, _MOST_POLLED))
            found = [(each & _INT, bool(each >> 32 & select.POLLOUT)) for each in entries]
        elif call.name in _SELECTS:
            count = min(first, _MOST_POLLED)
            sets = (memory.number(address, (count + 7) // 8) or 0 for address in arguments[1:3])
            found = [(n, bool(side)) for side, bits in enumerate(sets) for n in range(count) if bits >> n & 1]
        else:
            found = [(first, False)] if call.family == "poll" else []
        return [each for pair in found if not pair[0] >> 31 for each in _behind_epoll(tid, *pair)]

    def lock_name(self, address: int) -> str | None:
        """The symbol of a global lock. Zeroed globals may lie in the unnamed region after their library's."""
        region = self._image.memory.region(address)
        place = region.start - 1 if region and region.path is None else address
        module = self._image.modules.at(place)
        if module is None:
            return None
        symbol = module.binary.symbols.covering([address - module.bias], DATA_TYPES).get(
            address - module.bias
        )
        return demangle(symbol.name) if symbol else None


def _behind_epoll(tid: int, descriptor: int, writing: bool) -> list[tuple[int, bool]]:
    listed = re.findall(rb"tfd: +(\d+) events: +(\w+)", procfs.read(f"/proc/{tid}/fdinfo/{descriptor}"))
    # gVisor lists nothing, which is not to be taken for an empty set.
    if listed or (procfs.link(f"/proc/{tid}/fd/{descriptor}") == EPOLL and procfs.shows_call(tid)):
        return [(int(number), bool(int(events, 16) & select.POLLOUT)) for number, events in listed]
    return [(descriptor, writing)]
