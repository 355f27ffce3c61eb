"""Follow one rank's progress cheaply. A Python rank is read without being stopped."""

import struct
import time
from collections import Counter, deque
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from faultlens.capture import procfs
from faultlens.capture.cpython import CPython
from faultlens.capture.image import Image, live_image
from faultlens.capture.sampling import sample_threads
from faultlens.capture.symbolizer import Symbolizer
from faultlens.capture.tracer import Tracer
from faultlens.capture.waits import WaitReader, blocked_call
from faultlens.diagnose.user_line import is_users
from faultlens.jobs.positions import is_call, is_exit
from faultlens.model.job import Motion
from faultlens.model.stack import Frame

_WINDOW = 200
_BUSY = 0.05
_BYTES_PER_SECOND = 1 << 16
_GROWTH = 1 << 20
_HASHED_STACK = 1 << 16
_PULSES_PER_IMAGE = 300
_LOOKS_PER_PLACE, _MOST_LOOKS = 2, 16
_ABSOLUTE_TIME = 1
_SLACK = 0.05
_LOOP_FRAMES, _MOST_PARTS = 4, 20_000


class _Reading(NamedTuple):
    tid: int
    whole: Hashable
    """All its frames and variables outside any call that waits."""
    own: Hashable
    """The same, down to the user's innermost frame: a library that polls is no progress."""
    place: Hashable
    waits: bool | None
    """For other ranks. None when only its native frames can tell."""
    leaving: bool = False
    parts: frozenset[int] = frozenset()
    """`whole`, with each inner variable apart. A loop soon shows all of these, but not all their mixtures."""


class _Usage(NamedTuple):
    cpu: float
    transferred: float
    resident: float


def _thread_transferred(pid: int, tid: int) -> int:
    counts = procfs.fields(f"/proc/{pid}/task/{tid}/io")
    return int(counts.get("rchar", 0)) + int(counts.get("wchar", 0))


def _parts(stack: Sequence[tuple[Frame, tuple[int, ...]]]) -> frozenset[int]:
    return frozenset(
        hash((depth, frame.function, part))
        for depth, (frame, variables) in enumerate(stack)
        for part in (enumerate(variables) if depth >= len(stack) - _LOOP_FRAMES else [variables])
    )


class Pulse:
    def __init__(self, pid: int, tracer: Tracer, resume: Callable[[], None]) -> None:
        """`resume` answers the stops of the threads that `tracer` follows."""
        self.motion = Motion()
        self.leaving = False
        self.stop_seconds: float | None = None
        """For a rank that has to be stopped to be read: the least that this took."""
        self._pid, self._tracer, self._resume = pid, tracer, resume
        self._image: Image | None = None
        self._count = self._looks = 0
        self._last: _Reading | None = None
        self._usage: dict[int, _Usage] = {}
        self._own_transfers = 0
        self._sleep: tuple[float, float] | None = None
        self._time = self._moved = self._worked = self._transferred = time.monotonic()
        self._woke = False
        self._shown: set[int] = set()
        self._varied = self._time
        self._window: deque[tuple[Hashable, bool | None]] = deque(maxlen=_WINDOW)
        self._learned: dict[Hashable, list[bool]] = {}

    def take(self, family: Sequence[int], may_learn: bool) -> None:
        """`family` is the rank's process and those below it. To learn is to stop it, a few times in all."""
        # Most libraries are loaded early.
        is_due = self._count.bit_count() == 1 or self._count % _PULSES_PER_IMAGE == 0
        if self._image is None or is_due or not self._image.python:
            self._image = live_image(self._pid)
        self._count += 1
        image, last, now = self._image, self._last, time.monotonic()
        reading = self._read_python(image, image.python) if image.python else self._read_native(image)
        self._last, self.leaving = reading, reading.leaving
        moved = last is None or reading.whole != last.whole
        if moved and not reading.leaving:
            self._window.append((reading.place, reading.waits))
        if reading.waits is None and may_learn:
            self._learn(reading)
        computed, transferred, streamed = self._activity(family, reading.tid, now - self._time)
        self._time = now
        if moved or streamed:
            self._moved = now
        if not reading.parts or not reading.parts <= self._shown:
            if len(self._shown) > _MOST_PARTS:
                self._shown.clear()
            self._shown |= reading.parts
            self._varied = now
        if transferred:
            self._transferred = now
        if computed or transferred or last is None or reading.own != last.own:
            self._worked = now
        waits = sum(self._share(place) if waits is None else waits for place, waits in self._window)
        self.motion = Motion(
            round(now - self._moved, 1),
            round(now - self._worked, 1),
            round(now - self._transferred, 1),
            self._unbroken_sleep(image, reading.tid, now),
            len(self._window),
            round(waits),
            round(now - self._varied, 1),
        )

    def _unbroken_sleep(self, image: Image, tid: int, now: float) -> float | None:
        """What is left of it. A sleep that was started again, to poll, says nothing of when it will end."""
        left, before = _sleep_left(image, tid), self._sleep
        self._sleep = None if left is None else (left, now)
        if now == self._worked:
            self._woke = False
        elif left is not None and before is not None:
            # A relative sleep's argument stays as it was until something interrupts it.
            self._woke |= left > before[0] + _SLACK or before[0] < now - before[1]
        return None if self._woke else left

    def _activity(self, family: Sequence[int], tid: int, seconds: float) -> tuple[bool, bool, bool]:
        """Whether the family computed, whether it moved data, and whether the rank itself moved much."""
        usage = {
            pid: _Usage(procfs.cpu_seconds(pid), procfs.transferred(pid), procfs.resident_bytes(pid))
            for pid in family
        }
        before, self._usage = self._usage, usage
        changes = {
            pid: _Usage(*(new - old for new, old in zip(each, before.get(pid, each), strict=True)))
            for pid, each in usage.items()
        }
        own, earlier = _thread_transferred(self._pid, tid), self._own_transfers
        self._own_transfers = own
        # Heartbeats of the libraries' own threads use a little of everything.
        much = _BYTES_PER_SECOND * max(seconds, 1.0)
        computed = sum(each.cpu for each in changes.values()) > max(_BUSY * seconds, 2.5 / procfs.TICKS)
        bulk = sum(each.transferred for each in changes.values()) > much
        grew = any(abs(each.resident) > _GROWTH for each in changes.values())
        streamed = self._pid in changes and changes[self._pid].transferred > much
        return computed or usage.keys() != before.keys(), own != earlier or bulk or grew, streamed

    def _read_python(self, image: Image, python: CPython) -> _Reading:
        states = python.thread_states()
        threads = sorted(WaitReader(image, ()).idents().items(), key=lambda pair: pair[0] != self._pid)
        stacks = ((tid, python.fingerprints(states[ident])) for tid, ident in threads if ident in states)
        tid, stack = next(stacks, (self._pid, []))
        if not any(is_users(frame) or is_call(frame) for frame, _ in stack):
            theirs = (pair for pair in stacks if stack and any(is_users(frame) for frame, _ in pair[1]))
            tid, stack = next(theirs, (tid, stack))
        frames = [frame for frame, _ in stack]
        call = next((index for index, frame in enumerate(frames) if is_call(frame)), None)
        leaving = (not stack and self._count > 2) or (call is not None and is_exit(frames[call]))
        users = max((index + 1 for index, frame in enumerate(frames[:call]) if is_users(frame)), default=0)
        state = procfs.state(tid)
        place = (hash(tuple(frames)), state == "R")
        waits = True if call is not None else None if self._may_wait_natively(image, tid, state) else False
        whole, own = hash(tuple(stack[:call])), hash(tuple(stack[:users]))
        # A loop over an iterator advances though its items may all lie at one address.
        thread = states.get(dict(threads).get(tid, 0), 0)
        may_repeat = call is None and not python.holds_iterator(thread)
        return _Reading(tid, whole, own, place, waits, leaving, _parts(stack if may_repeat else []))

    def _may_wait_natively(self, image: Image, tid: int, state: str) -> bool:
        """MPI spins, and the others wait for a thread of their own."""
        if state == "R":
            return any(image.modules.named("libmpi"))
        call = blocked_call(image.processor, tid)
        return call is not None and call.name == "futex"

    def _read_native(self, image: Image, tid: int | None = None) -> _Reading:
        tid, started = tid or self._pid, time.monotonic()
        seen = sample_threads(image, [tid], (), self._tracer)[tid]
        native = seen.stack.native
        pointers = native.stack_pointers
        start, end = (pointers[0], min(pointers[-1], pointers[0] + _HASHED_STACK)) if pointers else (0, 0)
        memory = image.memory.read(start, max(end - start, 0))
        self._resume()
        if not image.python:
            self.stop_seconds = min(self.stop_seconds or 1.0, time.monotonic() - started)
        frames = Symbolizer(image, brief=True).name([seen.stack])[0]
        call = next((frame for frame in reversed(frames) if is_call(frame)), None)
        addresses = list(native.addresses)
        own = next((i for i, a in enumerate(addresses) if image.modules.at(a) is image.executable), 0)
        outside = addresses.index(call.address) if call and call.address in addresses else own
        # The call has saved its caller's registers, and the loop counters with them.
        state = memory[pointers[outside] - start :] if pointers else b""
        whole = hash((*addresses[outside + bool(call) :], state))
        return _Reading(tid, whole, whole, None, call is not None, call is not None and is_exit(call))

    def _learn(self, reading: _Reading) -> None:
        """Look at the native frames under a Python line at which the rank is often found."""
        seen = self._learned.setdefault(reading.place, []) if len(self._learned) < _WINDOW else None
        times = Counter(place for place, _ in self._window)[reading.place]
        if seen is None or len(seen) >= _LOOKS_PER_PLACE or times < 2 or self._looks >= _MOST_LOOKS:
            return
        self._looks += 1
        image = live_image(self._pid)
        waits = self._read_native(image, reading.tid).waits
        if image.python and self._read_python(image, image.python).place == reading.place:
            seen.append(bool(waits))

    def _share(self, place: Hashable) -> float:
        seen = self._learned.get(place)
        return sum(seen) / len(seen) if seen else 0.0


def _sleep_left(image: Image, tid: int) -> float | None:
    if not (call := blocked_call(image.processor, tid)):
        return None
    arguments = call.arguments
    if call.name == "clock_nanosleep" or (
        call.name == "nanosleep" and arguments[0] < 16
    ):  # or it was restarted
        clock, address, unit = (arguments[0] if arguments[1] & _ABSOLUTE_TIME else None), arguments[2], 1e9
    elif call.name == "nanosleep":
        clock, address, unit = None, arguments[0], 1e9
    elif call.name in ("select", "pselect6") and not arguments[0]:
        clock, address, unit = None, arguments[4], 1e6 if call.name == "select" else 1e9
    else:
        return None
    if len(data := image.memory.read(address, 16)) < 16:
        return None
    seconds, part = struct.unpack("<qq", data)
    start = time.clock_gettime(clock) if clock in (time.CLOCK_REALTIME, time.CLOCK_MONOTONIC) else 0.0
    return float(round(max(seconds + part / unit - start, 0.0), 1))
