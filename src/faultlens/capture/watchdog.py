"""Notice a hang with no time limit. It reads only /proc until something looks wrong."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from faultlens.capture import procfs
from faultlens.capture.culprit import PASSIVE
from faultlens.capture.image import live_image
from faultlens.capture.relay import Relay
from faultlens.capture.tree import Tree
from faultlens.capture.waits import BlockedCall, WaitReader, blocked_call
from faultlens.model.failure import Failure
from faultlens.model.stack import Thread
from faultlens.model.wait_graph import is_abandoned, wait_cycle

INTERVAL = 1.5
STALL_SECONDS = 15.0
_LONG_WAIT = 60.0
_SHARE_OF_TIME = 0.005
_QUIET_CPU = 0.05
_RECENT_OUTPUT = 3.0
_CRASH_SETTLES = 4.0
_LOCK_WAIT = (0, 2)  # FUTEX_WAIT on a contended lock

Snapshot = Callable[[], Failure | None]


class Watchdog:
    def __init__(self, tree: Tree, relay: Relay) -> None:
        self.next_look = 0.0
        self._tree = tree
        self._relay = relay
        self._written = relay.written
        self._last_output = float("-inf")
        self._cpu: dict[int, float] = {}
        self._last_look = self._quiet_since = time.monotonic()
        self._stall_after = STALL_SECONDS
        self._mentioned = False
        self._looks_asleep = 0
        self._silence_examined: float | None = None
        self._blocked: set[tuple[int, BlockedCall]] = set()
        self._examined: set[tuple[int, BlockedCall]] = set()

    def note_output(self) -> float:
        """Remember when the program last wrote, and say when to look again."""
        if (written := self._relay.written) != self._written:
            self._written, self._last_output = written, time.monotonic()
        return time.monotonic() + INTERVAL

    def wrote_recently(self) -> bool:
        self.note_output()
        return time.monotonic() - self._last_output < _RECENT_OUTPUT

    def settled_crashes(self) -> int:
        """How many crashes the rest of the tree has outlived for long enough to be told of now."""
        detector = self._tree.detector
        return (
            len(detector.failures) if detector and time.monotonic() - detector.latest > _CRASH_SETTLES else 0
        )

    def check(self, known: Failure | None, snapshot: Snapshot) -> Failure | None:
        """The hang that the tree is in: `known` while that lasts."""
        started = time.process_time()
        pids = self._tree.processes()
        self._tree.memory_kills.look(pids)
        quiet = self._quiet_for(pids)
        if known is not None and (known.progress != "stall" or quiet or is_abandoned(known.threads[0])):
            found: Failure | None = known
        elif self._may_be_deadlocked(pids) or self._is_newly_asleep(pids):
            found = snapshot()
            if found and found.progress != "deadlock" and not is_abandoned(found.threads[0]):
                found = None
        else:
            found = self._stall(quiet, snapshot)
        cost = time.process_time() - started
        self.next_look = time.monotonic() + min(max(INTERVAL, cost / _SHARE_OF_TIME), 4 * INTERVAL)
        return found

    def still(self, earlier: Failure, snapshot: Snapshot) -> Failure | None:
        """A new snapshot, if it shows the same thread stuck in the same place."""
        if earlier.progress in ("waiting", "advancing") or (now := snapshot()) is None:
            return None
        before, after = ([frame.function for frame in each.threads[0].frames] for each in (earlier, now))
        return now if before == after and now.progress == earlier.progress else None

    def _quiet_for(self, pids: list[int]) -> float:
        """How long the tree has written nothing and used next to no processor time."""
        now, cpu = time.monotonic(), {pid: procfs.cpu_seconds(pid) for pid in pids}
        used = sum(seconds - self._cpu.get(pid, 0.0) for pid, seconds in cpu.items())
        self.note_output()
        if used > _QUIET_CPU * (now - self._last_look) or self._last_output > self._last_look:
            self._quiet_since, self._stall_after = now, STALL_SECONDS
        self._cpu, self._last_look = cpu, now
        return now - self._quiet_since

    def _may_be_deadlocked(self, pids: list[int]) -> bool:
        """Memory is read only when a thread has newly stayed in one untimed wait for two looks."""
        processor = self._tree.tracer.processor
        calls = {(pid, tid): blocked_call(processor, tid) for pid in pids for tid in procfs.threads(pid)}
        blocked = {(tid, call) for (_, tid), call in calls.items() if call and _may_have_owner(call)}
        lasting, self._blocked = blocked & self._blocked, blocked
        locked = any((call.arguments[1] & 0x7F, call.arguments[2]) == _LOCK_WAIT for _, call in lasting)
        if lasting <= self._examined and not locked:
            return False
        self._examined = lasting
        suspects = {pid for (pid, tid), call in calls.items() if (tid, call) in lasting}
        readers = {pid: WaitReader(live_image(pid), pids) for pid in suspects}
        threads = [
            Thread(id=tid, wait=readers[pid].wait_of(tid, call))
            for (pid, tid), call in calls.items()
            if pid in readers
        ]
        return bool(wait_cycle(threads)) or any(map(is_abandoned, threads))

    def _is_newly_asleep(self, pids: list[int]) -> bool:
        """Where /proc shows no calls only a stop tells a deadlock: one for each silence is enough."""
        if procfs.shows_call(os.getpid()) or self._last_output == self._silence_examined:
            return False
        asleep = all(procfs.state(tid) != "R" for pid in pids for tid in procfs.threads(pid))
        self._looks_asleep = self._looks_asleep + 1 if asleep and not self.wrote_recently() else 0
        if self._looks_asleep < 2:
            return False
        self._looks_asleep, self._silence_examined = 0, self._last_output
        return True

    def _stall(self, quiet: float, snapshot: Snapshot) -> Failure | None:
        if quiet < self._stall_after:
            return None
        self._stall_after *= 2
        found = snapshot()
        if found and not found.is_stuck_for_good and quiet >= _LONG_WAIT:
            self._mention(found)
        return found if found and found.is_stuck_for_good else None

    def _mention(self, seen: Failure) -> None:
        """Once, and not for a plain sleep or read: a heartbeat thread can hide a real stall."""
        wait = seen.threads[0].wait
        if self._mentioned or not (seen.waiting_for and wait) or wait.kind in PASSIVE:
            return
        self._mentioned = True
        line = f"faultlens: still waiting, for {seen.waiting_for}; give --timeout if that is too long"
        with suppress(OSError):
            os.write(2, "".join(c if c.isprintable() else "?" for c in line).encode() + b"\n")


def _may_have_owner(call: BlockedCall) -> bool:
    is_untimed_futex = call.name == "futex" and not call.arguments[3]
    return is_untimed_futex or call.family in ("wait4", "waitid", "read", "write")
