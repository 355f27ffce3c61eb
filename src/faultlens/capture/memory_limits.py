"""The memory cgroups of a process, in either version of the interface: their limits and their counts."""

import os

from faultlens.capture import procfs

_UNLIMITED = 1 << 60


class Cgroup:
    """As it is at one moment. What its version or the kernel does not count is None."""

    def __init__(self, folder: str, name: str) -> None:
        self.folder, self.name = folder, name
        events = procfs.fields(f"{folder}/memory.events", " ")
        self.is_first_version = not events
        if self.is_first_version:
            self.kills = _count(procfs.fields(f"{folder}/memory.oom_control", " ").get("oom_kill"))
            self.limit = _limit(self._read("memory.limit_in_bytes"))
            # With a limit on swap too, that one is met first.
            self.hits = sum(_count(self._read(f"memory{part}.failcnt")) or 0 for part in ("", ".memsw"))
        else:
            self.kills = _count(events.get("oom_kill"))
            self.limit = _limit(self._read("memory.max"))
            # The plain file also counts what happens at the limits below it.
            self.hits = (
                _count((procfs.fields(f"{folder}/memory.events.local", " ") or events).get("oom")) or 0
            )

    def usage(self) -> int:
        return _count(self._read("memory.usage_in_bytes" if self.is_first_version else "memory.current")) or 0

    def peak(self) -> int:
        return (
            _count(self._read("memory.max_usage_in_bytes" if self.is_first_version else "memory.peak")) or 0
        )

    def inherited_limit(self) -> int | None:
        """The first version tells the lowest limit at or above it, even of a cgroup that is out of sight."""
        return _limit(procfs.fields(f"{self.folder}/memory.stat", " ").get("hierarchical_memory_limit"))

    def _read(self, name: str) -> str:
        return procfs.read(f"{self.folder}/{name}").decode().strip()


def cgroups_of(pid: int) -> list[Cgroup]:
    """The process's memory cgroup, then each one above it, as far as they are mounted here."""
    rows = [line.split(":", 2) for line in os.fsdecode(procfs.read(f"/proc/{pid}/cgroup")).splitlines()]
    first_version = [path for _, controllers, path in rows if "memory" in controllers.split(",")]
    for path in (first_version or [path for _, controllers, path in rows if not controllers])[:1]:
        for top, mount in _mounts(bool(first_version)):
            if (parts := _way_down(top, mount, path, pid)) is not None:
                above = "" if ".." in top.split("/") else top.rstrip("/")
                ends = ("".join(f"/{part}" for part in parts[:count]) for count in range(len(parts), -1, -1))
                return [Cgroup(mount + end, above + end or "/") for end in ends]
    return []


def memory_limit(pid: int) -> int | None:
    cgroups = cgroups_of(pid)
    limits = [each.limit for each in cgroups] + [each.inherited_limit() for each in cgroups[-1:]]
    return min(filter(None, limits), default=None)


def _mounts(first_version: bool) -> list[tuple[str, str]]:
    """The cgroup at the top of each mount, and where that is. The last mount at a place hides the others."""
    found = {}
    for line in os.fsdecode(procfs.read("/proc/self/mountinfo")).splitlines():
        own, _, shared = line.partition(" - ")
        is_first = shared.startswith("cgroup ") and "memory" in shared.rpartition(" ")[2].split(",")
        if is_first if first_version else shared.startswith("cgroup2 "):
            top, mount = (_unescaped(word) for word in own.split(" ")[3:5])
            found[mount] = top
    return [(top, mount) for mount, top in found.items()]


def _unescaped(word: str) -> str:
    return word.replace("\\040", " ").replace("\\134", "\\")


def _way_down(top: str, mount: str, path: str, pid: int) -> list[str] | None:
    """The folders that lead from a mount to the process's cgroup."""
    above, own = ([part for part in each.split("/") if part] for each in (top, path))
    if own[: len(above)] == above and ".." not in own[len(above) :]:
        return own[len(above) :] if os.path.isdir("/".join([mount, *own[len(above) :]])) else None
    if set(above) != {".."}:
        return None
    import glob  # late, since it would slow the start of `run`

    # The host's mount in a cgroup namespace: only the depth of the namespace's root is told.
    outside = own.count("..")
    pattern = "/".join(
        [glob.escape(mount), *"*" * (len(above) - outside), *map(glob.escape, own[outside:]), ""]
    )
    member = b"%d" % procfs.process_of(pid)
    folders = (each for each in glob.glob(pattern) if member in procfs.read(f"{each}cgroup.procs").split())
    return next((folder[len(mount) :].strip("/").split("/") for folder in folders), None)


def _count(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() else None


def _limit(text: str | None) -> int | None:
    limit = _count(text)
    return limit if limit and limit < _UNLIMITED else None
