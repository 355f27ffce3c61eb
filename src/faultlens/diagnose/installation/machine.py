"""The operating system, the processor and the limits that a process started here would have."""

import os
import platform
import resource
from pathlib import Path

from faultlens.binary.cpu_features import cpu_flags, cpu_name
from faultlens.model.installation import System

_FEATURES = (
    "sse4_2", "avx", "avx2", "fma", "f16c", "avx_vnni", "avx512f", "avx512_vnni", "avx512_bf16",
    "avx512_fp16", "amx_tile", "asimd", "asimddp", "i8mm", "bf16", "sve", "sve2",
)  # fmt: skip
_RESOURCES = {
    "stack": resource.RLIMIT_STACK,
    "address_space": resource.RLIMIT_AS,
    "locked_memory": resource.RLIMIT_MEMLOCK,
    "open_files": resource.RLIMIT_NOFILE,
    "processes": resource.RLIMIT_NPROC,
}
_NO_LIMIT = 1 << 60


def this_system() -> System:
    flags = cpu_flags()
    return System(
        os=_distribution(),
        kernel=platform.release(),
        libc=os.confstr("CS_GNU_LIBC_VERSION") if platform.libc_ver()[0] == "glibc" else None,
        architecture=platform.machine(),
        cpu=cpu_name(),
        cores=len(os.sched_getaffinity(0)),
        cpu_features=tuple(feature for feature in _FEATURES if feature in flags),
        limits=_limits(),
    )


def _distribution() -> str:
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return platform.system()


def _limits() -> dict[str, int | None]:
    limits: dict[str, int | None] = {
        "memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "memory_cgroup": _cgroup_limit("memory.max", "memory.limit_in_bytes"),
    }
    if os.path.isdir("/dev/shm"):
        shm = os.statvfs("/dev/shm")
        limits |= {"shm": shm.f_blocks * shm.f_frsize, "shm_free": shm.f_bavail * shm.f_frsize}
    for name, which in _RESOURCES.items():
        soft = resource.getrlimit(which)[0]
        limits[name] = None if soft == resource.RLIM_INFINITY else soft
    limits["processes"] = min(filter(None, (limits["processes"], _cgroup_limit("pids.max"))), default=None)
    return limits


def _cgroup_limit(*files: str) -> int | None:
    """The tightest limit of this process's cgroup and those above it."""
    values = []
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controller, group = line.split(":", 2)
        for folder in (Path(group), *Path(group).parents):
            values += [_text(Path(f"/sys/fs/cgroup/{controller}{folder}", file)).strip() for file in files]
    return min((int(value) for value in values if value.isdecimal() and int(value) < _NO_LIMIT), default=None)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
