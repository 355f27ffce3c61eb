"""gVisor from outside: its processes are a kernel at work, and their stacks say nothing of the program."""

import os
from collections.abc import Sequence

from faultlens.capture import procfs


def is_gvisor(pid: int) -> bool:
    names = (procfs.link(f"/proc/{pid}/exe"), *procfs.command(pid)[:1])
    return any(os.path.basename(name) in ("runsc", "runsc-sandbox", "runsc-gofer") for name in names)


def without_guests(pids: Sequence[int]) -> list[int]:
    """One process is left to stand for each sandbox."""
    below = {each for pid in filter(is_gvisor, pids) for each in procfs.tree_stats(pid)}
    return [pid for pid in pids if pid not in below]
