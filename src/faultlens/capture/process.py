"""The facts about a process that a report names: its command, rank, test, libraries and limits."""

import glob
import os
from collections.abc import Callable

from msgspec.structs import replace

from faultlens.capture import procfs
from faultlens.capture.image import Image
from faultlens.capture.memory_limits import memory_limit
from faultlens.model.failure import Library, Process
from faultlens.packages.installed import owner_of

_VARIABLES = ("RANK=", "OMPI_COMM_WORLD_RANK", "PMI", "SLURM_PROCID", "JAX_PROCESS_ID", "PYTEST_CURRENT_TEST")


def rank_of(image: Image) -> int | None:
    # torch.multiprocessing.spawn hands each worker its number as an argument.
    spawned = (
        image.python.integer_argument(state, "_wrap", "torch/multiprocessing/spawn.py", 1)
        for state in image.thread_states().values()
        if image.python
    )
    rank = procfs.rank(image.environment(*_VARIABLES))
    return rank if rank is not None else next((number for number in spawned if number is not None), None)


def describe(image: Image, owner: Callable[[str], Library]) -> Process:
    """What the process's memory alone says."""
    test = image.environment("PYTEST_CURRENT_TEST").get("PYTEST_CURRENT_TEST")
    return Process(
        pid=image.pid,
        rank=rank_of(image),
        python=image.python_version,
        test=test and test.rpartition(" (")[0],
        libraries=tuple(map(owner, image.modules.paths(image.executable))),
    )


def describe_live(image: Image, tid: int) -> Process:
    try:
        shm = os.statvfs(image.files.locate("/dev/shm") if image.files else "/dev/shm")
    except OSError:
        shm = None
    locate = image.files.locate if image.files else str
    process, container = describe(image, lambda path: owner_of(path, locate)), None
    if image.files:
        from faultlens.capture.container import container_of

        container = container_of(tid, image.files, [each.path for each in process.libraries], process.python)
    return replace(
        process,
        inner_pid=[None, *procfs.ids_of(image.pid)[1:]][-1],
        container=container,
        host=os.uname().nodename or None,
        command=procfs.command(tid),
        parent=int(procfs.status(tid).get("PPid", 0)) or None,
        forked=procfs.is_forked(image.pid),
        resident_bytes=procfs.resident_bytes(tid) or None,
        memory_limit=memory_limit(tid),
        shm_size=shm and shm.f_blocks * shm.f_frsize,
        shm_free=shm and shm.f_bavail * shm.f_frsize,
        notebooks=() if container else _notebooks(tid),
    )


def _notebooks(tid: int) -> tuple[str, ...]:
    """For a kernel: its session's notebook, those that its launchers name, and those in its directory."""
    variables, here = procfs.environment(tid), procfs.link(f"/proc/{tid}/cwd")
    # A program that a cell starts has the variable too, but no connection file.
    if "JPY_PARENT_PID" not in variables or "-f" not in procfs.command(tid):
        return ()
    paths, pid = [os.path.join(here, variables.get("JPY_SESSION_NAME", ""))], tid
    while (pid := int(procfs.status(pid).get("PPid", 0))) not in (0, os.getpid()):
        paths += [os.path.join(procfs.link(f"/proc/{pid}/cwd"), word) for word in procfs.command(pid)]
    paths += sorted(glob.glob(f"{glob.escape(here)}/*.ipynb"))
    return tuple(dict.fromkeys(os.path.normpath(path) for path in paths if path.endswith(".ipynb")))
