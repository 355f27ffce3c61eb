"""End a tree's containers before podman, which would otherwise go on listing them as running."""

import os
import signal
import time

from faultlens.capture import procfs
from faultlens.capture.job_signals import send
from faultlens.capture.tree import Tree


def end_containers(tree: Tree, term_timeout: float, kill_timeout: float) -> None:
    """Returns once podman has removed them and gone, or after the two limits."""
    depth = len(procfs.ids_of(os.getpid()))
    inside = {pid for pid in tree.processes() if len(procfs.ids_of(pid)) > depth}
    below = procfs.descendants(tree.root)
    engines = [pid for pid in below if os.path.basename(procfs.link(f"/proc/{pid}/exe")) == "podman"]
    if not (inside and engines):
        return
    # A script around podman goes first, or it would run its next step.
    for pid in below:
        if pid not in engines and not set(engines).isdisjoint(procfs.descendants(pid)):
            send(pid, signal.SIGTERM)
    for number, wait in ((signal.SIGTERM, term_timeout), (signal.SIGKILL, kill_timeout)):
        deadline = time.monotonic() + wait
        for pid in inside.intersection(tree.processes()):
            send(pid, number)
        while tree.survivors(engines) and time.monotonic() < deadline:
            signal.sigtimedwait([signal.SIGCHLD], 0.02)
            tree.drain()
