"""In a pid namespace, the ids in a process's memory and system calls are not those that /proc lists."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from faultlens.capture import procfs


class NamespaceIds:
    """Turns the ids that one process uses into ours."""

    def __init__(self, pid: int | None) -> None:
        """`pid` is None for the process of a core, whose number may be a stranger's here."""
        self._pid = pid
        self._depth = len(procfs.ids_of(pid) if pid else ()) - 1
        """How many namespaces lie between it and us. -1 where /proc does not tell."""

    @cached_property
    def threads(self) -> dict[int, int]:
        """Our id for each of its threads, by its own."""
        return self._by_inner_id(procfs.threads(self._pid) if self._pid else ())

    def learn(self, inner_ids: Mapping[int, int | None]) -> None:
        """Takes the id that each thread keeps for itself, for where /proc has no NSpid."""
        differ = any(inner not in (tid, None) for tid, inner in inner_ids.items())
        if self._depth < 0 and (differ or not self._pid):
            self.threads = {inner: tid for tid, inner in inner_ids.items() if inner}

    def among(self, inner: int, children: Iterable[int]) -> int | None:
        """`children` are in its namespace, or in one below."""
        return self._by_inner_id(children).get(inner)

    def anywhere(self, inner: int, tree: Iterable[int]) -> int | None:
        """A thread of any process that shares its namespace."""
        if self._depth <= 0 or inner in self.threads:
            return self.threads.get(inner, inner)
        namespace = procfs.link(f"/proc/{self._pid}/ns/pid")
        neighbours = (pid for pid in tree if procfs.link(f"/proc/{pid}/ns/pid") == namespace)
        return self.among(inner, (tid for pid in neighbours for tid in procfs.threads(pid)))

    def _by_inner_id(self, tids: Iterable[int]) -> dict[int, int]:
        if self._depth <= 0:
            return {tid: tid for tid in tids}
        return {inner: tid for tid in tids for inner in procfs.ids_of(tid)[self._depth : self._depth + 1]}
