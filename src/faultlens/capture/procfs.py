"""Read /proc. A process may go at any moment, so what cannot be read is empty."""

import os

PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
_CHUNK = 1 << 16
TICKS = os.sysconf("SC_CLK_TCK")


def read(path: str, size: int = -1) -> bytes:
    """Without a file object, which would double the cost for each of a thousand threads."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    parts, left = [], size if size >= 0 else 1 << 62
    try:
        while left and (part := os.read(descriptor, min(left, _CHUNK))):
            parts.append(part)
            left -= len(part)
    except OSError:
        return b""
    finally:
        os.close(descriptor)
    return b"".join(parts)


def link(path: str) -> str:
    try:
        return os.readlink(path)
    except OSError:
        return ""


def numbers_in(folder: str) -> list[int]:
    try:
        return sorted(int(name) for name in os.listdir(folder) if name.isdigit())
    except OSError:
        return []


def fields(path: str, separator: str = ":") -> dict[str, str]:
    rows = (line.partition(separator) for line in read(path).decode(errors="replace").splitlines())
    return {name: value.strip() for name, _, value in rows}


def amount(path: str, name: str) -> int | None:
    """In bytes, a field such as `MemAvailable: 812 kB`."""
    value = fields(path).get(name)
    return int(value.split()[0]) * 1024 if value else None


def status(tid: int) -> dict[str, str]:
    return fields(f"/proc/{tid}/status")


def process_of(tid: int) -> int:
    """Quicker than `status`, since every new thread waits for the answer."""
    return int(read(f"/proc/{tid}/status", 256).partition(b"\nTgid:")[2].partition(b"\n")[0] or tid)


def ids_of(tid: int) -> list[int]:
    """The thread's id in each pid namespace, from ours to its own. Empty under gVisor."""
    return [int(word) for word in status(tid).get("NSpid", "").split()]


def sees_our_files(tid: int) -> bool:
    """It has our mounts and our root. The link to a root that is not ours may read `/` too."""
    same_mounts = link(f"/proc/{tid}/ns/mnt") == link("/proc/self/ns/mnt")
    return same_mounts and link(f"/proc/{tid}/root") in ("/", "")


def has_spare_processor() -> bool:
    """No more threads want to run, our own included, than there are processors for us."""
    running = b"".join(read("/proc/loadavg").split()[3:4]).partition(b"/")[0]
    return running.isdigit() and int(running) <= len(os.sched_getaffinity(0))


def descriptors(pid: int) -> dict[int, str]:
    return {number: link(f"/proc/{pid}/fd/{number}") for number in numbers_in(f"/proc/{pid}/fd")}


def counts_transfers() -> bool:
    """False on kernels built without CONFIG_TASK_IO_ACCOUNTING, as for some boards."""
    return os.path.exists("/proc/self/io")


def transferred(pid: int) -> int:
    """The bytes read and written. Where they are not counted, how far it is into its open files."""
    if counts_transfers():
        counts = fields(f"/proc/{pid}/io")
        return sum(int(counts.get(name, 0)) for name in ("rchar", "wchar", "char"))  # gVisor has the last
    return sum(
        int(fields(f"/proc/{pid}/fdinfo/{each}").get("pos", 0)) for each in numbers_in(f"/proc/{pid}/fd")
    )


def is_for_writing(pid: int, descriptor: int) -> bool | None:
    try:
        mode = os.lstat(f"/proc/{pid}/fd/{descriptor}").st_mode
    except OSError:
        return None
    if mode & 0o077:  # gVisor gives every link the same mode
        flags = fields(f"/proc/{pid}/fdinfo/{descriptor}").get("flags")
        return int(flags, 8) & os.O_ACCMODE != os.O_RDONLY if flags else None
    return bool(mode & 0o200)


def threads(pid: int) -> list[int]:
    return numbers_in(f"/proc/{pid}/task")


def _stat(pid: int, tid: int | None = None) -> list[bytes]:
    return read(f"/proc/{pid}/task/{tid}/stat" if tid else f"/proc/{pid}/stat").rpartition(b") ")[2].split()


def state(tid: int) -> str:
    """R, S, D, T, t or Z, and X for a thread that has gone."""
    return (_stat(tid, tid) or [b"X"])[0].decode()


def is_forked(pid: int) -> bool:
    stat, no_exec_flag = _stat(pid, pid), 0x40
    if stat and not int(stat[6]):  # gVisor shows no flags. Every exec gives other addresses.
        return read(f"/proc/{pid}/auxv") == (read(f"/proc/{int(stat[1])}/auxv") or None)
    return bool(stat and int(stat[6]) & no_exec_flag)


def cpu_seconds(pid: int, tid: int | None = None) -> float:
    """The processor time of one thread, or of a whole process."""
    if tid is not None and (precise := read(f"/proc/{pid}/task/{tid}/schedstat").split()) and int(precise[0]):
        return int(precise[0]) / 1e9
    stat = _stat(pid, tid)
    return (int(stat[11]) + int(stat[12])) / TICKS if stat else 0.0


def resident_bytes(pid: int) -> int:
    pages = read(f"/proc/{pid}/statm").split()
    return int(pages[1]) * PAGE_SIZE if pages else 0


def thread_name(tid: int) -> str:
    return read(f"/proc/{tid}/comm").decode(errors="replace").strip()


def command(pid: int) -> tuple[str, ...]:
    data = read(f"/proc/{pid}/cmdline")
    return tuple(map(os.fsdecode, data.removesuffix(b"\0").split(b"\0"))) if data else ()


def environment(pid: int) -> dict[str, str]:
    """As it was at exec."""
    entries = (os.fsdecode(entry).partition("=") for entry in read(f"/proc/{pid}/environ").split(b"\0"))
    return {name: value for name, _, value in entries if name}


def tree_stats(root: int) -> dict[int, list[bytes]]:
    """For every process below `root`, parents first: the fields of its `stat` that follow its name."""
    stats = {pid: stat for pid in numbers_in("/proc") if (stat := _stat(pid))}
    children: dict[int, list[int]] = {}
    for pid, stat in stats.items():
        children.setdefault(int(stat[1]), []).append(pid)
    below = children.pop(root, [])
    for pid in below:
        below += children.pop(pid, ())
    return {pid: stats[pid] for pid in below if pid != root}


def descendants(root: int) -> list[int]:
    """`root` and every process below it, parents first."""
    return [root, *tree_stats(root)]


def has_signal(mask: str | None, number: int) -> bool:
    """Whether a mask of `status`, such as SigCgt, holds the signal."""
    return bool(int(mask or "0", 16) >> (number - 1) & 1)


def shows_timers() -> bool:
    """gVisor does not tell which signals a process catches, and some kernels are built to list no timers."""
    return "SigCgt" in status(os.getpid()) and os.path.exists("/proc/self/timers")


def syscall(tid: int) -> tuple[int, ...]:
    """The call that a thread is blocked in, its six arguments, stack pointer and program counter."""
    words = read(f"/proc/{tid}/syscall").split()
    return tuple(int(word, 0) for word in words) if len(words) == 9 else ()


def shows_call(tid: int) -> bool:
    """False under gVisor, which has no such file, and for a thread that we may not trace."""
    return bool(read(f"/proc/{tid}/syscall", 1))


def oom_kills() -> int:
    """How many processes the machine has killed for memory."""
    return int(read("/proc/vmstat").partition(b"\noom_kill ")[2].partition(b"\n")[0] or 0)


def rank(variables: dict[str, str]) -> int | None:
    for name in ("RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID", "JAX_PROCESS_ID"):
        if (value := variables.get(name, "")).isdecimal():
            return int(value)
    return None
