"""The first line of a report: what happened, and in whose code."""

from faultlens.diagnose.generated import is_generated_file
from faultlens.diagnose.kernels import kernel_label
from faultlens.diagnose.wait_words import thread_label
from faultlens.model.failure import Failure, Finding
from faultlens.report.names import short_hashes

_KINDS = {
    "segfault": "Segmentation fault",
    "stack-overflow": "Stack overflow",
    "abort": "Abort",
    "check-failure": "Failed check",
    "uncaught-exception": "Uncaught C++ exception",
    "heap-corruption": "Heap corruption",
    "use-after-free": "Use after free",
    "buffer-overflow": "Buffer overflow",
    "illegal-instruction": "Illegal instruction",
    "bus-error": "Bus error",
    "arithmetic": "Arithmetic error",
    "out-of-memory": "Out of memory",
    "device-error": "Device error",
    "data-race": "Data race",
    "hang": "Hang",
    "wrong-result": "Wrong result",
    "not-finite": "NaN or infinity",
    "exception": "Uncaught exception",
    "exit": "Early exit",
    "lost-node": "Silent node",
}
_PROGRESS = {
    "deadlock": "Deadlock",
    "stall": "Suspected stall",
    "spinning": "Spinning",
    "advancing": "Still advancing",
    "waiting": "Still waiting",
}
# By finding. The driver spins as it waits, and is not to blame.
_AWAITED = {"gpu-wait": "Waiting for the GPU", "gpu-callback": "Waiting for a callback on the host"}


def title(failure: Failure) -> str:
    """Such as `Stack overflow in jaxlib 0.4.30`."""
    what = _PROGRESS[failure.progress] if failure.progress else _KINDS[failure.kind]
    if failure.progress and (awaited := [_AWAITED[f.id] for f in failure.findings if f.id in _AWAITED]):
        return awaited[0]
    if failure.likely:
        what = f"Likely {what[0].lower()}{what[1:]}"
    blame = failure.blame
    owner = (" ".join(filter(None, (blame.package, blame.version))) or blame.module) if blame else None
    owner = "generated code" if is_generated_file(owner) else owner
    if failure.kernel and failure.kernel.supplied:
        owner = kernel_label(failure)
    # Damage to the heap is found by whichever code next allocates or frees.
    return f"{what}{', noticed' if failure.kind == 'heap-corruption' else ''} in {owner}" if owner else what


def message_of(failure: Failure) -> str:
    """The exception's type and the message. `std::bad_alloc` is both."""
    said = ": ".join(dict.fromkeys(filter(None, (failure.exception, failure.message))))
    return short_hashes(said) if failure.kernel else said


def final_lines(failure: Failure) -> tuple[str, ...]:
    """Its last words, unless it has a message and the cause is known without them."""
    explained = any(each.role == "cause" and each.confidence != "possible" for each in failure.findings)
    return () if explained and failure.message else failure.last_words


def with_confidence(finding: Finding) -> str:
    return (
        finding.summary
        + {"certain": "", "likely": " (likely)", "possible": " (possibly)"}[finding.confidence]
    )


def circumstances(failure: Failure) -> str:
    """Such as `SIGSEGV, rank 1, thread 4711, one of 31`."""
    process, thread = failure.process, failure.failed_thread
    parts = [failure.signal]
    if process and process.rank is not None:
        parts.append(f"rank {process.rank}")
    elif process and process.forked:
        parts.append(f"forked process {process.pid}")
    siblings = [other for other in failure.threads if thread and other.pid == thread.pid]
    if thread and thread.id is not None and len(siblings) > 1:
        parts.append(f"{thread_label(thread, siblings)}, one of {len(siblings)}".removeprefix("the "))
    return ", ".join(filter(None, parts))
