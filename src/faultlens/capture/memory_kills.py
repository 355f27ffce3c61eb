"""Tell a kill for memory from any other SIGKILL, and find the limit that it was for."""

from collections.abc import Iterable

from faultlens.capture import procfs
from faultlens.capture.memory_limits import Cgroup, cgroups_of
from faultlens.model.failure import MemoryKill

_FULL = 0.9


class MemoryKills:
    """The kernel only counts them, and does not say whom it killed. `at_start` is the machine's count.

    `before` has each cgroup as it was first seen, by folder. The caller may go on adding to it.
    """

    def __init__(self, at_start: int, before: dict[str, Cgroup]) -> None:
        self._on_machine = self._at_last_look = at_start
        self._before = before
        self._claimed: dict[str, int] = {}

    def look(self, pids: Iterable[int]) -> None:
        """Call now and then, so that a kill of long ago does not explain a later SIGKILL."""
        members = {procfs.read(f"/proc/{pid}/cgroup"): pid for pid in pids}
        cgroups = {each.folder: each for pid in members.values() for each in cgroups_of(pid)}
        count, earlier = procfs.oom_kills(), self._at_last_look
        self._at_last_look = count
        if count == earlier:  # or else a victim may not have died yet
            self._on_machine, self._claimed = count, {}
            self._before.update({key: Cgroup(key, old.name) for key, old in self._before.items()} | cgroups)

    def unclaimed(self) -> int:
        """How many the machine has counted that were not of a process of ours."""
        return procfs.oom_kills() - self._on_machine

    def claim(self, tid: int) -> MemoryKill | None:
        """For a thread that is dying of SIGKILL, or one in the victim's cgroup. A kill counts once."""
        cgroups = [each for each in cgroups_of(tid) if each.kills is not None]
        if not (counted := self._counted(cgroups[0] if cgroups else None)):
            return None
        self._on_machine += 1
        reached = [each for each in cgroups if each.limit and self._was_reached(each)]
        if not reached:
            seen = min((each.limit for each in cgroups if each.limit), default=None)
            hidden = cgroups[-1].inherited_limit() if cgroups else None
            limit = hidden if hidden and (not seen or hidden < seen) else None
            return MemoryKill((counted,), limit, certain=bool(cgroups) and _is_machine_full())
        full = min(reached, key=lambda each: (each.limit or 0) - each.usage())
        is_full = full.usage() >= _FULL * (full.limit or 0)
        whose = f"cgroup {full.name}" + ("" if full is cgroups[0] else ", above its own,")
        return MemoryKill(
            (counted, f"{whose} {self._at_limit(full)}"),
            full.limit,
            full.name,
            # The first version also counts a limit that was met by dropping cached files.
            certain=is_full or (not full.is_first_version and full.folder in self._before),
        )

    def _counted(self, own: Cgroup | None) -> str | None:
        if own is None:
            return "the machine's count of kills for memory (oom_kill) rose" if self.unclaimed() > 0 else None
        before = self._before.get(own.folder)
        start, now = (before and before.kills) or 0, own.kills or 0
        claimed = self._claimed.get(own.folder, 0)
        if now <= start + claimed or (before is None and self.unclaimed() <= 0):
            return None
        self._claimed[own.folder] = claimed + 1
        change = f"rose from {start} to {now}" if before else f"is {now}, and the machine's rose"
        return f"its cgroup's count of kills for memory (oom_kill) {change}"

    def _hits(self, cgroup: Cgroup) -> int:
        before = self._before.get(cgroup.folder)
        return cgroup.hits - (before.hits if before else 0)

    def _was_reached(self, cgroup: Cgroup) -> bool:
        # Some kernels leave the first version's failcnt at 0.
        uncounted = cgroup.is_first_version and not cgroup.hits
        return self._hits(cgroup) > 0 or (uncounted and cgroup.peak() >= (cgroup.limit or 0))

    def _at_limit(self, cgroup: Cgroup) -> str:
        if not (hits := self._hits(cgroup)):
            return "has been at its limit (memory.max_usage_in_bytes)"
        counter = "memory.failcnt" if cgroup.is_first_version else "oom in memory.events"
        return f"met its limit {'once' if hits == 1 else f'{hits:,} times'} ({counter})"


def _is_machine_full() -> bool:
    free, total = (procfs.amount("/proc/meminfo", name) or 0 for name in ("MemAvailable", "MemTotal"))
    return free < (1 - _FULL) * total
