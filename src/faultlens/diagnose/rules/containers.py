"""Say that a failure's paths and ids are not the reader's own."""

from collections.abc import Iterator

from faultlens.diagnose.rules import Rule
from faultlens.model.failure import Failure, Finding


def _container(failure: Failure) -> Iterator[Finding]:
    process = failure.process
    if not (process and process.container and process.libraries):
        return
    system = f" ({process.container.os})" if process.container.os else ""
    summary = f"It ran in a container or chroot{system}: the paths and versions here are those inside."
    ids = (f"process {process.pid} is process {process.inner_pid} there",) if process.inner_pid else ()
    yield Finding(
        "container", summary, ids or ("its files are not those at the same paths here",), role="context"
    )


RULES = (Rule("container", find=_container),)
