"""Run a command and see how it ends. This is where tracing is chosen, or the fallback without it.

Imported at start-up, so whatever only a failure needs is imported when one comes.
"""

from __future__ import annotations

from faultlens import arch
from faultlens.capture import log

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Protocol

    from faultlens.capture.traced import Companion
    from faultlens.capture.tree import Interceptor
    from faultlens.model.experiment import Outcome
    from faultlens.model.failure import Failure

    class Backend(Protocol):
        """One run of a command."""

        launch_error: int
        """The errno with which the command could not be started, or 0."""

        @property
        def uneventful(self) -> bool:
            """There is nothing to report, so the caller need not build an outcome."""

        def run(self) -> None: ...
        def outcome(self) -> Outcome: ...
        def pass_interrupt_to_shell(self) -> None:
            """Call last. A shell leaves its loop or script only if the command itself died of Ctrl-C."""


def backend_for(
    command: Sequence[str],
    *,
    timeout: float | None = None,
    owns_tree: bool = False,
    keep_output: bool = True,
    end_deadlock: bool = False,
    announce: Callable[[Outcome], None] | None = None,
    inspect: Callable[[Failure], Failure] | None = None,
    interceptor: Interceptor | None = None,
    capture: bool = True,
    client: Sequence[str] = (),
    on_start: Callable[[], None] | None = None,
    idle_work: Callable[[], Iterator[bool]] | None = None,
    companion: Companion | None = None,
) -> Backend:
    """The options are `TracedRun`'s. Where nothing can be traced, only `timeout` applies."""
    processor = arch.native()
    log(__name__, "running %s; processor: %s", tuple(command), processor.name if processor else "unsupported")
    if processor is None:
        from faultlens.capture.untraced import UntracedRun
        from faultlens.errors import FaultlensError

        if client:
            raise FaultlensError(f"--client needs Linux on {arch.supported()}")
        return UntracedRun(tuple(command), timeout)
    from faultlens.capture.traced import TracedRun

    return TracedRun(
        processor,
        tuple(command),
        timeout=timeout,
        owns_tree=owns_tree,
        keep_output=keep_output,
        end_deadlock=end_deadlock,
        announce=announce,
        inspect=inspect,
        interceptor=interceptor,
        capture=capture,
        client=tuple(client),
        on_start=on_start,
        idle_work=idle_work,
        companion=companion,
    )


def supervise(
    command: Sequence[str],
    *,
    timeout: float | None = None,
    inspect: Callable[[Failure], Failure] | None = None,
    interceptor: Interceptor | None = None,
    capture: bool = True,
    client: Sequence[str] = (),
    on_start: Callable[[], None] | None = None,
    companion: Companion | None = None,
) -> Outcome:
    """Run `command` with this process's environment, directory, limits and streams, leaving nothing behind.

    Call it on the main thread of a process that has no other children. SIGALRM means that the time is up
    now, and SIGTERM ends the tree. `inspect` may add to a crash while its process can still be read.
    Without `capture`, neither stacks nor output are kept.
    """
    backend = backend_for(
        command,
        timeout=timeout,
        owns_tree=True,
        keep_output=capture,
        inspect=inspect,
        interceptor=interceptor,
        capture=capture,
        client=client,
        on_start=on_start,
        companion=companion,
    )
    backend.run()
    return backend.outcome()
