"""Have NVIDIA's driver write a light core dump at a kernel's fault, or when the time is up.

Everything is asked for through variables, and lands in the run's scratch folder. A driver that ignores them
leaves an ordinary run.
"""

import logging
import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from faultlens.binary.elf import Elf
from faultlens.capture.cuda_core import read_cuda_core
from faultlens.capture.relay import Relay
from faultlens.capture.tree import Tree
from faultlens.errors import FaultlensError
from faultlens.model.failure import Failure

LONGEST_WAIT = 10.0
"""For the dumps of a hang to be written."""
_FIRST_BYTES_WITHIN = 5.0
_SETTLED_AFTER = 1.0
_LOOK_EVERY = 0.25
_LARGEST = 2 << 30
_SKIPPED = ("nonrelocated_elf_images", "global_memory", "shared_memory", "local_memory", "constbank_memory")
# A short write has been seen to go unnoticed.
_REQUEST = bytes(1 << 20)


class GpuDumps:
    """The dumps of one run. As its companion, it asks for them at the time limit, and bounds their size."""

    def __init__(self, scratch: Path, limit: float | None) -> None:
        self._folder = scratch / "gpu"
        self._folder.mkdir()
        self._limit = limit
        self._deadline = float("inf")
        self._next_look = 0.0

    def variables(self, env: dict[str, str]) -> dict[str, str]:
        """`skip_abort` is not used: with it, some drivers let the program go on as if nothing had failed."""
        wanted = {
            "CUDA_LAUNCH_BLOCKING": "1",
            "CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1",
            "CUDA_COREDUMP_SHOW_PROGRESS": "1",
            "CUDA_COREDUMP_FILE": f"{self._folder}/core.%p",
            "CUDA_COREDUMP_GENERATION_FLAGS": ",".join(f"skip_{part}" for part in _SKIPPED),
            "CUDA_ENABLE_LIGHTWEIGHT_COREDUMP": "1",  # for drivers from before the flags
        }
        if self._limit:
            wanted["CUDA_ENABLE_USER_TRIGGERED_COREDUMP"] = "1"
            wanted["CUDA_COREDUMP_PIPE"] = f"{self._folder}/pipe.%p"
        return without_dump_variables(env) | wanted

    def start(self, tree: Tree, relay: Relay) -> None:
        self._tree = tree
        self._deadline = time.monotonic() + (self._limit or float("inf")) - _LOOK_EVERY

    def act(self) -> float:
        """A driver that ignores the flags would write all of the GPU's memory."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + _LOOK_EVERY
            for path in self._cores():
                with suppress(OSError):
                    if path.stat().st_size > _LARGEST:
                        os.truncate(path, 0)
        return self._next_look

    def on_stop(self) -> None:
        """The hang's stacks have been taken. A run that is only interrupted is not kept waiting."""
        asked = time.monotonic()
        if asked < self._deadline:
            return
        self._deadline = float("inf")
        self._tree.capturing = False  # The driver aborts after a dump, which is no crash of the program's.
        count = sum(map(_request_dump, self._folder.glob("pipe.*")))
        sizes: list[int] = []
        changed = asked
        while count and (now := time.monotonic()) < asked + LONGEST_WAIT and self._tree.root_status is None:
            self._tree.drain()  # The driver's own system calls wait for us.
            self.act()
            if (seen := [path.stat().st_size for path in self._cores()]) != sizes:
                sizes, changed = seen, now
            if now - changed > (
                _SETTLED_AFTER if len(sizes) >= count and all(sizes) else _FIRST_BYTES_WITHIN
            ):
                return
            time.sleep(0.002)

    def finish(self, status: int) -> None:
        pass

    def read(self) -> Iterator[tuple[int, Failure | None]]:
        """Each process's id and dump, the earliest first. None for one that cannot be read."""
        for path in sorted(self._cores(), key=lambda path: path.stat().st_mtime_ns):
            pid = int(path.name.split(".")[1])
            try:
                yield pid, read_cuda_core(Elf(path))
            except FaultlensError:
                logging.getLogger(__name__).debug("cannot read %s", path, exc_info=True)
                yield pid, None

    def _cores(self) -> list[Path]:
        paths = sorted(self._folder.glob("core.*"))
        return [p for p in paths if p.name.split(".")[1].isdecimal() and p.is_file() and not p.is_symlink()]


def without_dump_variables(env: dict[str, str]) -> dict[str, str]:
    """The user's own settings could send a dump elsewhere, or leave the GPU waiting for a debugger."""
    return {
        name: value
        for name, value in env.items()
        if not (name.startswith("CUDA_") and ("COREDUMP" in name or "WAITS_ON_EXCEPTION" in name))
    }


def _request_dump(pipe: Path) -> bool:
    """Never blocks: a pipe whose process has gone has no reader."""
    try:
        descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    except OSError:
        return False
    try:
        return stat.S_ISFIFO(os.fstat(descriptor).st_mode) and os.write(descriptor, _REQUEST) > 0
    except OSError:
        return False
    finally:
        os.close(descriptor)
