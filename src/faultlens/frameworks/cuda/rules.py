"""Findings about CUDA."""

import re
from collections.abc import Iterator

from faultlens.diagnose.device import access_phrase, kernel_phrase
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import cite, forked, frame_with, native_stack_of, output_line, stack_of
from faultlens.frameworks.projects import short_path
from faultlens.frameworks.runtimes import CUDA
from faultlens.model.failure import Failure, Finding
from faultlens.model.quantities import counted

_NO_CUDA_IN_WORKERS = (
    "use num_workers=0, or multiprocessing_context='spawn'; keep CUDA tensors out of datasets"
)
_NOT_INITIALISED = (
    "CUDA error: initialization error",
    "CUDA: initialization error",
    "CUDA_ERROR_NOT_INITIALIZED",
    "cudaErrorInitializationError",
)
_FAMILY = r"(libcudart|libcublas|libcublasLt|libcudnn|libnvinfer)(?:-[0-9a-f]{8})?\.so\.(\d+)"
_INT32_RANGE = 1 << 31
# compute-sanitizer's verdicts: its words, what the access did, and what to try.
_CHECKED = (
    (
        "Uninitialized",
        "took what nothing had written",
        "fill the buffer first, or check the kernel's indices",
    ),
    ("is misaligned", "used an address that is not a multiple of its size", "give it aligned buffers"),
    ("inside the nearest", "began inside a buffer and went out of bounds", "check its index bounds"),
    ("out of bounds", "went out of bounds", "check its index bounds, and that no buffer was freed"),
)


def _cuda_after_fork(failure: Failure) -> Iterator[Finding]:
    """CUDA used in a forked child."""
    error = output_line(failure, *_NOT_INITIALISED)
    child = forked(failure, failure.failed_thread) or output_line(
        failure, "DataLoader worker", "popen_fork.py"
    )
    if not error or not child:
        return
    summary, evidence = "A forked worker used CUDA, which cannot be used after fork.", [error, child]
    if release := frame_with(stack_of(failure), "~TensorImpl", "THPVariable_subclass_dealloc"):
        summary = "A forked worker freed a CUDA tensor of its parent's, and CUDA cannot be used after fork."
        evidence.append(cite(release))
    yield Finding("cuda-after-fork", summary, tuple(evidence), (_NO_CUDA_IN_WORKERS,), "likely")


def _two_cuda_runtimes(failure: Failure) -> Iterator[Finding]:
    """Two major releases of a CUDA library, where the failure is inside one of them."""
    if failure.process is None or failure.kind in ("hang", "out-of-memory"):
        return
    for frame in native_stack_of(failure)[:8]:
        ours = _release(frame.module or "")
        if ours is None:
            continue
        for library in failure.process.libraries:
            other = _release(library.path.rpartition("/")[2])
            if other and other[0] == ours[0] and other[1] != ours[1]:
                summary = f"It failed inside {ours[0]} {ours[1]}, and release {other[1]} is loaded as well."
                evidence = (cite(frame), f"{short_path(library.path)} is loaded")
                yield Finding(CUDA.id, summary, evidence, ("faultlens doctor", CUDA.remedy), "possible")
                return


def _release(file_name: str) -> tuple[str, str] | None:
    found = re.match(_FAMILY, file_name)
    return (found[1], found[2]) if found else None


def _device_access(failure: Failure) -> Iterator[Finding]:
    """A GPU kernel touched memory that is not its own."""
    line = output_line(failure, "the nearest allocation at") or ""
    if where := re.search(
        r"([\d,]+) bytes (before|after) the nearest allocation at \S+ of size ([\d,]+)", line
    ):
        yield from _outside_allocation(where, line.lstrip("= "))
    elif (state := failure.device) and state.access and not state.exception:
        said = f"{failure.message}\n{state.detail}"
        for words, did, step in _CHECKED:
            if words in said:
                summary = f"In {kernel_phrase(state)}, {access_phrase(state.access)} {did}."
                yield Finding("device-access", summary, (state.detail or failure.message or "",), (step,))
                return


def _outside_allocation(where: re.Match[str], line: str) -> Iterator[Finding]:
    distance, size = (int(where[group].replace(",", "")) for group in (1, 3))
    place = f"{counted(distance, 'byte')} {where[2]} a buffer of {counted(size, 'byte')}"
    if where[2] == "before" and size > _INT32_RANGE and distance > 1 << 20:
        summary = f"The kernel reached {place}, which points to a 32-bit offset that wrapped round."
        yield Finding("offset-overflow", summary, (line,), ("compute the offset in 64 bits",), "likely")
    else:
        yield Finding("device-access", f"The kernel reached {place}.", (line,), ("check its index bounds",))


RULES = (
    Rule("cuda-after-fork", find=_cuda_after_fork),
    Rule("two-cuda-runtimes", find=_two_cuda_runtimes),
    Rule("device-access", find=_device_access),
)
