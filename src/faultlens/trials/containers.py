"""The container engine that runs images, and the removal of what it leaves running."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from faultlens.errors import FaultlensError

_PATIENCE = 30


def working_engine() -> str:
    """The first that answers. Docker's client is often installed with no daemon in reach."""
    complaints = []
    for engine in filter(None, map(shutil.which, ("docker", "podman"))):
        try:
            asked = _ask(engine, "ps", "--quiet")
        except (OSError, subprocess.TimeoutExpired) as error:
            complaints.append(f"{engine}: {error}")
            continue
        if not asked.returncode:
            return engine
        complaints.append(f"{engine}: {asked.stderr.strip()}")
    if complaints:
        raise FaultlensError("no container engine answers", "\n".join(complaints))
    raise FaultlensError("running an image needs docker or podman, and neither is installed")


@contextmanager
def containers_removed(engine: str, label: str) -> Iterator[None]:
    """Ending the engine's client, after a timeout or an interrupt, does not end its container."""
    try:
        yield
    finally:
        with suppress(OSError, subprocess.TimeoutExpired):
            if ours := _ask(engine, "ps", "--quiet", "--filter", f"label={label}").stdout.split():
                _ask(engine, "rm", "--force", *ours)


def _ask(*command: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=_PATIENCE
    )
