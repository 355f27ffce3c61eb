"""What a GPU's exception means, and what a dump with no exception shows."""

import shlex
from collections.abc import Iterator, Sequence

from faultlens.diagnose.device import access_phrase, host_frames, is_launching, kernel_phrase, launch_phrase
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import line_with
from faultlens.model.device import DeviceState
from faultlens.model.failure import Failure, Finding

_SANITIZE = "faultlens run --checker compute-sanitizer -- COMMAND  # gives the address"
_DUMP = "faultlens run --gpu-dump -- COMMAND  # finds the line that launches it"
STUCK_KERNEL = ("check its loops and barriers; if it is a collective, look at the other ranks",)
_BOUNDS = "check the kernel's indices against its buffers, and that none was freed"
_CORRUPT = "look for a write beyond a local array, or a call through a bad function pointer"
# The first row with words of the exception's name counts: what the kernel did, and what to try.
_MEANINGS = (
    ("illegal address", "reached an address that is not mapped", (_BOUNDS, _SANITIZE)),
    ("mmu fault", "reached an address that is not mapped, or that it may not use so", (_BOUNDS, _SANITIZE)),
    (
        "out of range address",
        "went beyond its shared or local memory, or the range of addresses",
        ("check its indices, and the size of dynamic shared memory given at the launch", _SANITIZE),
    ),
    (
        "misaligned address",
        "used an address that is not a multiple of the access's size",
        ("give it contiguous, aligned buffers: a slice or an offset may break a vector load", _SANITIZE),
    ),
    (
        "invalid address space",
        "used a pointer into a kind of memory that the instruction cannot reach",
        ("look for an atomic on local memory, or a shared pointer used as a global one", _SANITIZE),
    ),
    ("const addr", "read beyond its constant memory", ("check its indices into constant arrays",)),
    ("assert", "failed an assertion", ("run it on the CPU, which names a bad index or label",)),
    ("stack overflow", "used up its stack", ("limit its recursion, or raise cudaLimitStackSize",)),
    ("stack canary", "overwrote its own stack", (_CORRUPT,)),
    (" pc", "jumped to an address that holds no code", (_CORRUPT,)),
    (
        "illegal instr",
        "ran an instruction that the GPU refused",
        ("check that it was built for this GPU, and that all its threads reach each barrier",),
    ),
    ("newer driver", "made a call that this driver lacks", ("upgrade NVIDIA's driver",)),
    (
        "block not present",
        "reached for a block of its cluster that had ended or not begun",
        ("synchronise the cluster before any block ends",),
    ),
)  # fmt: skip


def fault_sentence(state: DeviceState) -> str:
    """Without its full stop."""
    name, kernel = state.exception or "", kernel_phrase(state)
    did = next((did for words, did, _ in _MEANINGS if words in name), f"raised the exception `{name}`")
    text = f"in {kernel}, {access_phrase(state.access)} {did}" if state.access else f"{kernel} {did}"
    return text[0].upper() + text[1:]


def fault_steps(state: DeviceState) -> tuple[str, ...]:
    return next((steps for words, _, steps in _MEANINGS if words in (state.exception or "")), ())


def state_lines(state: DeviceState) -> tuple[str, ...]:
    late = state.exception and not state.exact and any(frame.line for frame in state.frames)
    lines = (
        state.detail,
        "the line is where the thread stopped, which may be a little after the fault" if late else None,
        launch_phrase(state),
        f"also on the GPU: {', '.join(state.running)}" if state.running else None,
    )
    return tuple(filter(None, lines))


def _exception(failure: Failure) -> Iterator[Finding]:
    if not (state := failure.device) or not state.exception:
        return
    evidence, steps, host = state_lines(state), fault_steps(state), host_frames(failure)
    if not is_launching(host):
        if any(frame.language == "python" for frame in host):
            evidence += ("the Python line may be later than the launch, unless launches were blocking",)
        steps = (*steps[:1], _DUMP, *steps[1:])
    if state.dump and not state.block:
        steps = (
            f"faultlens explain {shlex.quote(state.dump)}  # adds the access, thread and source line",
            *steps,
        )
    yield Finding("device-exception", f"{fault_sentence(state)}.", evidence, steps, actions=("sync",))


def _no_exception(failure: Failure) -> Iterator[Finding]:
    if not (state := failure.device) or state.exception or failure.kind != "hang":
        return
    if state.frames or state.block:
        summary = f"The dump holds no fault: {kernel_phrase(state)} was running."
        unknown = "one dump does not show whether it would have ended"
        evidence = (unknown, *state_lines(state))
        yield Finding("kernel-running", summary, evidence, STUCK_KERNEL, role="mechanism")
    else:
        summary = "The dump holds no fault, and no kernel was running."
        advice = ("if it hangs, look at the host's threads: a copy, a callback or the driver holds it up",)
        yield Finding("no-kernel-running", summary, (), advice, role="mechanism")


def _dump_begun(lines: Sequence[str]) -> Iterator[Finding]:
    begun = line_with(lines, "coredump: Writing ELF file to ") or line_with(lines, "Starting GPU coredump")
    if begun:
        summary = "The driver dumped the GPU's state, as it does at a kernel's fault or when asked to."
        named = begun.partition("Writing ELF file to ")[2]
        path = shlex.quote(named) if named else "FILE  # CUDA_COREDUMP_FILE, or core_*.nvcudmp"
        yield Finding("gpu-dump", summary, (begun,), (f"faultlens explain {path}",), role="context")


# These guess at what the dump shows.
_SUPERSEDED = ("gpu-dump", "pipeline-stage", "device-access", "device-instruction")
RULES = (
    Rule("device-exception", find=_exception, upstream=("device-exception",), replaces=_SUPERSEDED),
    Rule("device-dump", find=_no_exception, replaces=_SUPERSEDED),
    Rule("device-dump-begun", read=_dump_begun),
)
