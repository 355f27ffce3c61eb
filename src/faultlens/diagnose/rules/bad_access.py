"""Reads and writes outside the memory that the code owns."""

import re
from collections.abc import Iterator, Sequence

from faultlens import arch
from faultlens.diagnose.machinery import is_machinery
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import (
    cite,
    frame_named,
    frame_with,
    line_with,
    lines_of,
    name_of,
    native_stack_of,
    output_line,
    related_frames,
    stack_of,
    through_null,
    title_of,
)
from faultlens.diagnose.rules.mapped_files import strayed_into_file
from faultlens.diagnose.rules.stages import generated_frame, stage_of
from faultlens.diagnose.rules.steps import CHECK_MEMORY, RUN_SYNCHRONOUSLY
from faultlens.frameworks.registry import gathered
from faultlens.frameworks.runtimes import OPENMP_LIBRARIES
from faultlens.model.failure import Failure, Finding
from faultlens.model.quantities import counted
from faultlens.model.stack import Frame

_ALLOCATOR = (
    "_int_malloc", "_int_free", "_int_free_chunk", "_int_free_merge_chunk", "_int_realloc", "_int_memalign",
    "malloc_consolidate", "unlink_chunk", "unlink_chunk.constprop.0", "tcache_get", "malloc", "free", "cfree",
    "__libc_malloc", "__libc_free", "__GI___libc_free", "__GI___libc_malloc",
)  # fmt: skip
_FREED_TWICE = (
    "double free detected in tcache",
    "double free or corruption (fasttop)",
    "attempting double-free",
)
_NOT_ALLOCATED = ("free(): invalid pointer", "pointer being freed was not allocated")
# Operators whose input holds positions in another tensor.
_INDEXING_OPERATORS = r"""(?xi)
    roi_?(?:align|pool) | (?<!all)(?<!all_)gather | (?<!reduce)(?<!reduce_)scatter | embedding | unpool
  | index_?(?:select|put|add|copy|fill) | (?:ctc|nll)_?loss
  | (?<![a-z])(?:csr|csc|coo)_ | sparse | spblas | spmm
  | segment_?(?:sum|mean|max|min|prod|reduc)
"""
_UNREADABLE = "unreadable-model"
_READERS = (
    r"(?i)deseriali[sz]e|gguf_init|load_param|ParseFrom|flatbuffers::|BuildFromBuffer|InterpreterBuilder"
)
_NOT_KERNELS = ("MPI_", "nccl", "gloo::", "c10d::", "::~")
_ARRAY_ELEMENT = r"\[\w+ \+ \w+\*[248]"


def _heap_damage(failure: Failure) -> Iterator[Finding]:
    """The allocator noticed damage that was done earlier."""
    if mismatch := output_line(failure, "alloc-dealloc-mismatch", "new-delete-type-mismatch"):
        summary = "A block was freed in a way that does not match its allocation, such as new[] with delete."
        step = (
            "pair new[] with delete[], new with delete and malloc with free; give a base a virtual destructor"
        )
        yield Finding("mismatched-free", summary, (mismatch,), (step,))
        return
    if failure.related:  # A checker saw the mistake itself.
        return
    frames, steps = native_stack_of(failure), (CHECK_MEMORY,)
    in_allocator = frame_named(frames[:1], *_ALLOCATOR)
    if in_allocator and failure.kind in ("segfault", "heap-corruption") and not failure.message:
        summary = "The allocator itself faulted, so the heap was damaged earlier or the pointer is wild."
        yield Finding("heap-damage", summary, (cite(in_allocator),), steps, "likely", actions=("memory",))
    elif failure.kind != "heap-corruption":
        return
    elif complaint := output_line(failure, *_FREED_TWICE):
        freer = next((name_of(frame) for frame in frames if not is_machinery(frame)), None)
        summary = f"The same block was freed twice{f', the second time by {freer}' if freer else ''}."
        yield Finding("double-free", summary, (complaint,), steps, actions=("memory",))
    elif complaint := output_line(failure, *_NOT_ALLOCATED):
        summary = "free was given a pointer that malloc never returned, or whose header was overwritten."
        yield Finding("heap-damage", summary, (complaint,), steps, role="mechanism", actions=("memory",))
    else:
        summary = "An earlier bad write or free damaged the heap; this stack shows only who noticed."
        evidence = (failure.message or "the failure is inside the allocator",)
        yield Finding("heap-damage", summary, evidence, steps, "likely", actions=("memory",))


def _overrun(failure: Failure) -> Iterator[Finding]:
    """A checker saw an access just outside a block."""
    if failure.kind != "buffer-overflow":
        return
    descriptions = [stack.description or "" for stack in failure.related]
    line = line_with((*descriptions, *lines_of(failure)), "bytes after", "bytes before", "bytes to the")
    where = line and re.search(
        r"([\d,]+) bytes (?:to the )?(\w+) (?:of )?(?:a block of size )?(\d[\d,]*)", line
    )
    steps = ("check the sizes and indices that the blamed function was given",)
    if not line or not where:
        if "-buffer-" in (failure.message or ""):  # A checker's heading, without the rest of its report.
            summary = "An access went out of bounds, past the end of a buffer or before its start."
            yield Finding("buffer-overrun", summary, (failure.message or "",), steps)
        return
    fault = failure.fault
    access = fault.access if fault and fault.access else "memory access"
    width = f" of {counted(fault.size, 'byte')}" if fault and fault.size else ""
    side = "past the end" if where[2] in ("after", "right") else "before the start"
    yield Finding(
        "buffer-overrun",
        f"A {access}{width} went {side} of a block of {where[3]} bytes.",
        (line,),
        steps,
    )


def _data_race(failure: Failure) -> Iterator[Finding]:
    """Two threads touched the same memory with nothing to order them."""
    if failure.kind != "data-race":
        return
    stacks = (stack_of(failure), related_frames(failure, "conflicting"))
    sides = [frames[0] for frames in stacks if frames and frames[0].function]
    who = " and ".join(map(name_of, sides)) if len(sides) == 2 else "two accesses"
    evidence = tuple(map(cite, sides)) or (failure.message or "a checker reported the race",)
    in_openmp = any((frame.module or "").startswith(OPENMP_LIBRARIES) for side in stacks for frame in side)
    if in_openmp:
        evidence += ("the checker cannot see the barriers of an OpenMP runtime that was not built for it",)
    yield Finding(
        "data-race",
        f"A data race: {who} touch the same memory from different threads, and nothing orders them.",
        evidence,
        ("order them with a lock, or with release and acquire atomics",),
        "possible" if in_openmp else "certain",
    )


def _while_reading(failure: Failure) -> Iterator[Finding]:
    """Readers of binary formats trust the sizes and offsets that they find."""
    if failure.kind not in ("segfault", "bus-error", "buffer-overflow") or failure.related:
        return
    frames = [frame for frame in native_stack_of(failure) if not is_machinery(frame)][:3]
    if reader := next((frame for frame in frames if re.search(_READERS, name_of(frame))), None):
        yield Finding(
            _UNREADABLE,
            "It crashed in reading a model, as when the file is corrupt or from another version.",
            (cite(reader),),
            ("check the file's checksum, and export or rebuild it with this version",),
            "possible",
        )


def _smashed_return(failure: Failure) -> Iterator[Finding]:
    """A function returned to an address that something had overwritten."""
    fault = failure.fault
    if fault is None or failure.kind not in ("segfault", "bus-error", "illegal-instruction"):
        return
    seen = (fault.instruction or "", fault.registers, fault.address)
    if any(processor.is_bad_return(*seen) for processor in arch.candidates(failure.machine)):
        yield Finding(
            "smashed-return",
            "The function's return address was overwritten, as by a write past the end of a local array.",
            (
                f"the instruction is `{fault.instruction}`, and the stack holds no valid address to return to"
                if fault.instruction
                else "the bad address is in the link register, so it was returned to and not called",
            ),
            ("rebuild it with -fsanitize=address, which stops at the write",),
            "likely",
        )


def _unchecked_index(failure: Failure) -> Iterator[Finding]:
    """A kernel that trusts its indices or sizes ran off its buffer."""
    if not _left_its_memory(failure):
        return
    frames = native_stack_of(failure)
    if generated := generated_frame(frames):
        which = (
            f"The compiled kernel {failure.kernel.name}" if failure.kernel and failure.kernel.name else None
        )
        yield Finding(
            "unchecked-index",
            f"{which or 'A compiled kernel'}, which checks no bounds, went outside its buffer.",
            (f"the fault is in generated code{f', in {name}' if (name := name_of(generated)) else ''}",),
            ("check the indices, sizes and strides that it is given; if they are valid, it was miscompiled",),
            "likely",
        )
    elif operator := _indexing_operator(frames):
        yield _bad_index(failure, operator)


def _left_its_memory(failure: Failure) -> bool:
    if failure.kind not in ("segfault", "buffer-overflow") or through_null(failure):
        return False
    fault = failure.fault
    readable = fault and fault.region and "r" in fault.region.permissions and not strayed_into_file(failure)
    return not readable and not (fault and fault.access == "execute")


def _indexing_operator(frames: Sequence[Frame]) -> Frame | None:
    stage = stage_of(frames)
    if (stage and stage[0] != "runtime") or frame_with(frames[:12], "mlir::", *_NOT_KERNELS):
        return None
    return next((frame for frame in frames[:4] if re.search(_INDEXING_OPERATORS, name_of(frame))), None)


def _bad_index(failure: Failure, operator: Frame) -> Finding:
    steps = ["compare the smallest and largest index with the size of the tensor that they address"]
    queued = frame_with(native_stack_of(failure), *gathered(lambda framework: framework.frames.queue_runners))
    if queued:
        steps.append(f"{RUN_SYNCHRONOUSLY}  # finds the line that queued this work")
    # The processor's own addressing tells a bad index from a bad pointer.
    indexed = failure.fault and re.search(_ARRAY_ELEMENT, failure.fault.instruction or "")
    return Finding(
        "unchecked-index",
        f"An index in the input of {title_of(operator)} is out of range.",
        ("that operator takes positions from its input, and it faulted on an element of an array",)
        if indexed
        else (f"{cite(operator)}, which takes positions from its input",),
        tuple(steps),
        "likely" if indexed else "possible",
        actions=("sync",) if queued else (),
    )


RULES = (
    Rule("heap-damage", find=_heap_damage, upstream=("double-free", "mismatched-free")),
    Rule("overrun", find=_overrun, upstream=("buffer-overrun",)),
    Rule("data-race", find=_data_race, upstream=("data-race",)),
    Rule("while-reading", find=_while_reading, upstream=(_UNREADABLE,), vague=(_UNREADABLE,)),
    Rule("smashed-return", find=_smashed_return, replaces=("misaligned", "cpu-feature")),
    Rule("unchecked-index", find=_unchecked_index),
)
