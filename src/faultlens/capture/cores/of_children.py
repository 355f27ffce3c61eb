"""Where ptrace is refused, let the command dump core, and read that instead.

A core is large and holds secrets, so one that only we asked for is removed, and replaces no file.
"""

import glob
import os
import re
import resource
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from faultlens.capture import procfs
from faultlens.capture.cores.private_folder import LIBRARY, PrivateFolder
from faultlens.errors import FaultlensError

if TYPE_CHECKING:
    from faultlens.model.failure import Failure

MARKER = "FAULTLENS_RUN"
"""The variable that tells the cores of this run from another program's, in the same folder."""
_SETTINGS = "/proc/sys/kernel"
_ALLOW = "ulimit -c unlimited"
_LARGEST = 32 << 30
_MOST_FOLDERS, _MOST_READ = 2000, 8
_END_WITH_STACK = 1 << 20
_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 1.0
_KEEPER_SECONDS = 30.0


class ChildCores:
    def __init__(self, root: int) -> None:
        """Before `root` starts the command."""
        self._token = os.urandom(8).hex()
        self.variables = {MARKER: self._token}
        """To be set for the command."""
        self._pids, self._started, self._pause = {root}, time.time() - 0.05, _FIRST_PAUSE
        self._next_look = 0.0
        self._pattern = os.fsdecode(procfs.read(f"{_SETTINGS}/core_pattern")).strip()
        self._has_keeper = self._pattern.startswith(("|", "@"))
        with_pid = procfs.read(f"{_SETTINGS}/core_uses_pid").strip() == b"1" and "%p" not in self._pattern
        pattern = self._pattern + ".%p" * with_pid
        self._glob = re.sub("%(.?)", lambda code: "%" if code[1] == "%" else "*", glob.escape(pattern))
        self._may_replace = not self._has_keeper and not re.search("%[pPiIt]", pattern)
        self._folders = set() if self._is_relative else {"/"}
        self._private: PrivateFolder | None = None
        soft, self._hard = resource.getrlimit(resource.RLIMIT_CORE)
        self._only_ours = soft == 0
        self.obstacle = self._find_obstacle()
        """Why there will be no core."""
        if self._only_ours and not self.obstacle:
            self._allow_cores(root)

    def _allow_cores(self, root: int) -> None:
        if self._has_keeper:
            self._set_limit(root, self._room("/var"))
        elif not self._is_relative:
            self._set_limit(root, self._room(os.path.dirname(self._pattern.partition("%")[0])))
        else:
            try:
                self._private = PrivateFolder()
                self.variables = self._private.variables(self._room(self._private.path))
            except OSError as error:
                self.obstacle = f"there is no folder for one ({error.strerror})"

    @property
    def why_none(self) -> str:
        if self._private:
            return f"a static program, or a thread out of stack, dumps one only after `{_ALLOW}`"
        return self.obstacle or "the kernel wrote none, or it was not found"

    @property
    def _is_relative(self) -> bool:
        return not self._has_keeper and not self._pattern.startswith("/")

    def _find_obstacle(self) -> str | None:
        if self._hard == 0 or not self._pattern:
            return "the system allows none"
        if self._has_keeper:
            program = self._pattern[1:].partition(" ")[0]
            known = re.search("systemd|apport", program) and os.path.exists(program)
            return None if known else f"the kernel hands them to {program}"
        if self._only_ours and self._is_relative and not LIBRARY.exists():
            return f"`{_ALLOW}` would allow one"
        if self._only_ours and self._may_replace and (taken := next(self._files(self._folders), None)):
            return f"it could have replaced {taken}"
        return None

    def _room(self, folder: str) -> int:
        """Several ranks may crash at once."""
        try:
            room = min(shutil.disk_usage(folder).free // 8, _LARGEST)
        except OSError:
            return 0
        return room if self._hard == resource.RLIM_INFINITY else min(room, self._hard)

    def _set_limit(self, pid: int, size: int) -> None:
        with suppress(OSError, ValueError):
            resource.prlimit(pid, resource.RLIMIT_CORE, (size, self._hard))

    def _files(self, folders: set[str]) -> Iterator[str]:
        for folder in sorted(folders):
            paths = glob.glob(os.path.join(glob.escape(folder), self._glob))
            yield from (path for path in paths if os.path.isfile(path) or os.path.islink(path))

    def follow(self, root: int) -> float:
        """Note where the processes are, since a core is written there, and say when to come back."""
        if self.obstacle or self._private:
            return float("inf")
        if time.monotonic() < self._next_look:
            return self._next_look
        pids = procfs.descendants(root)
        self._pids.update(pids)
        if self._is_relative:
            self._folders.update(filter(None, (procfs.link(f"/proc/{pid}/cwd") for pid in pids)))
        self._pause = min(self._pause * 1.2, _LONGEST_PAUSE)
        self._next_look = time.monotonic() + self._pause
        return self._next_look

    def _is_new(self, path: str) -> bool:
        try:
            return not os.path.islink(path) and os.path.getmtime(path) >= self._started
        except OSError:
            return False

    def collect(self, dumped: bool) -> "list[Failure]":
        """The crashes, the earliest first. `dumped` says that a core is on its way."""
        if self.obstacle:
            return []
        if self._private:
            try:
                return _crashes_in(sorted(self._private.cores(), key=os.path.getmtime))
            finally:
                self._private.remove()
        for pid in self._pids if self._only_ours else ():
            if procfs.environment(pid).get(MARKER) == self._token:  # it outlives the run
                self._set_limit(pid, 0)
        if self._has_keeper:
            return _crashes_in(self._kept(_KEEPER_SECONDS * dumped))
        folders = self._folders | set(_folders_near(".")) if self._is_relative else self._folders
        paths = sorted(
            filter(self._is_ours, filter(self._is_new, self._files(folders))), key=os.path.getmtime
        )
        try:
            return _crashes_in(paths)
        finally:
            for path in paths if self._only_ours else ():
                with suppress(OSError):
                    os.unlink(path)

    def _kept(self, patience: float) -> list[str]:
        from faultlens.capture.cores.kept import kept_cores

        deadline = time.monotonic() + patience
        while True:
            new = (core for core in reversed(kept_cores()) if core.written >= self._started)
            if (
                paths := [core.path for core in new if core.pid in self._pids]
            ) or time.monotonic() >= deadline:
                return paths
            time.sleep(0.1)

    def _is_ours(self, path: str) -> bool:
        from faultlens import arch
        from faultlens.binary.elf import ET_CORE, Elf
        from faultlens.capture.cores.notes import read_notes

        try:
            core = Elf(path)
        except FaultlensError:
            return False
        processor = arch.of_elf(core.machine) if core.type == ET_CORE else None
        if not (notes := processor and read_notes(processor, core)):
            return False
        end = core.read(max(0, os.path.getsize(path) - _END_WITH_STACK), _END_WITH_STACK)
        return not self._pids.isdisjoint((notes.pid, notes.parent)) or self._token.encode() in end


def _folders_near(top: str) -> Iterator[str]:
    """A process may move and crash between two looks, and then it is nearly always still in the project."""
    pending = [os.path.abspath(top)]
    for folder in islice(pending, _MOST_FOLDERS):
        yield folder
        with suppress(OSError), os.scandir(folder) as entries:
            inner = (each for each in entries if each.is_dir(follow_symlinks=False))
            pending += (e.path for e in inner if e.name[0] != "." and not e.name.endswith("-packages"))


def _crashes_in(paths: list[str]) -> "list[Failure]":
    from msgspec.structs import replace

    from faultlens.binary.elf import Elf
    from faultlens.capture.cores.places import Places
    from faultlens.capture.cores.reader import read_core
    from faultlens.capture.cores.unpacking import spooled
    from faultlens.compression import decompressed

    failures = []
    for path in paths[:_MOST_READ]:
        with suppress(FaultlensError, OSError), open(path, "rb") as file:
            stream = decompressed(file, path)
            core = Elf(path) if stream is file else spooled(stream, path)
            failure, _ = read_core(core, Places(), time.time())
            if failure.signal and failure.process:
                failures.append(replace(failure, process=replace(failure.process, host=os.uname().nodename)))
    return failures
