"""Memory ran out: the host's, a cgroup's, a GPU's or /dev/shm."""

import re
from collections.abc import Iterator

from faultlens.diagnose.platform import platform_of
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import cite, frame_with, line_with, lines_of, output_line, stack_of
from faultlens.diagnose.rules.steps import LARGER_SHM, watch_gpu
from faultlens.model.failure import Confidence, Failure, Finding, MemoryKill, Process
from faultlens.model.platform import Advice, fits
from faultlens.model.quantities import binary_size

_REQUESTS = (
    r"large alloc (\d{1,20}) bytes",
    r"DefaultCPUAllocator.*you tried to allocate (\d+) bytes",
    r"memory allocation of (\d+) bytes failed",
    r"Out of memory allocating (\d+) bytes",
)
_BEYOND_ANY_MACHINE = 1 << 44
_PAGE = 4096
_COMPLAINTS = (
    "CUDA out of memory",
    "CUDA: out of memory",
    "CUDA error: out of memory",
    "cudaMalloc failed",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "HIP out of memory",
    "hipErrorOutOfMemory",
    "MPS backend out of memory",
    "CL_MEM_OBJECT_ALLOCATION_FAILURE",
    "ErrorOutOfDeviceMemory",
    "_ERROR_OUT_OF_DEVICE_MEMORY",
    "XPU out of memory",
    "CommandBufferCallbackErrorOutOfMemory",
    "Allocator (GPU_",
    "thrust::system::detail::bad_alloc",
    "rmm::bad_alloc",
    "rmm::out_of_memory",
)
_HELD_BY_OTHER = r"Process \d+ has ([\d.]+) GiB memory in use"
_HELD_BY_THIS = r"this process has ([\d.]+) GiB"
_FREE = r"Memory usage: (\d+) bytes free, (\d+) bytes total"
_NEARLY_NONE = 0.01
_GPU_MEMORY_ID = "gpu-memory"
_CGROUP = (
    "CONSTRAINT_MEMCG",
    "Memory cgroup out of memory",
    "oom_kill event",
    "oom-kill event",
    "OOMKilled",
    "xceeded job memory limit",
)
_MACHINE = ("Out of memory: Kill", "global_oom", "due to the node running low on memory")
_FEWER = "use fewer workers or a smaller batch"
_RAISE_LIMIT = f"raise the limit (--mem, --memory), or {_FEWER}"
_CONFIRM = Advice("sudo dmesg -T | grep -iE 'out of memory|oom-kill'", ("linux",))
_SUSPICIONS = ("insufficient shared memory", "out of shared memory", "ncclShm")
_USERS = (
    "NCCL",
    "nccl",
    "torchrun",
    "torch.distributed",
    "mpirun",
    "mpiexec",
    "BAD TERMINATION",
    "DataLoader",
    "RayWorker",
    "raylet",
)
_MAPS_FILES = r"memmap|safetensors|lmdb|indexed_dataset|pyarrow|libarrow"
_NEARLY_FULL = 1 << 20


def _failed_allocation(failure: Failure) -> Iterator[Finding]:
    """One allocation of host memory that was refused."""
    if failure.kind != "out-of-memory":
        return
    last_words = f"{failure.exception or ''} {failure.message or ''}"
    if request := next(filter(None, (re.search(pattern, last_words) for pattern in _REQUESTS)), None):
        size, evidence = int(request[1]), (request[0],)
        if size >= _BEYOND_ANY_MACHINE:
            summary = f"One allocation asked for {binary_size(size)}, so a shape or a size is wrong."
            shapes = (
                "print the shapes that the operation is given",
                "if they are sound, check that the libraries on the stack were built for each other",
            )
            yield Finding("absurd-allocation", summary, evidence, shapes, "likely")
        else:
            summary = f"An allocation of {binary_size(size)} was refused: that much memory was not free."
            advice = (Advice("free -h; ulimit -v", ("linux",)), _FEWER)
            # An allocator that could not start refuses even a few bytes, and says why first.
            if size >= _PAGE or not failure.last_words:
                yield Finding("host-memory", summary, evidence, advice, "likely")
    elif line := line_with(last_words.splitlines(), "std::bad_alloc"):
        summary = "An allocation was refused: memory ran out, or its size was computed wrongly."
        doubt = "with memory to spare, suspect the size, or libraries that clash"
        steps = (
            Advice(f"free -h; ulimit -v  # {doubt}", ("linux",)),
            Advice(f"watch the process's memory; {doubt}", needs=("macos", "windows", "android")),
        )
        yield Finding("host-memory", summary, (line,), steps, role="mechanism")


def _gpu_memory(failure: Failure) -> Iterator[Finding]:
    """The GPU's memory is full."""
    # Frameworks log and survive failed allocations, so only the last words count for other kinds.
    lines = lines_of(failure) if failure.kind == "out-of-memory" else (failure.message or "").splitlines()
    complaint = line_with(lines, *_COMPLAINTS)
    if complaint and "illegal" not in complaint:
        yield _held_by_another(failure) or Finding(
            _GPU_MEMORY_ID,
            "It ran out of GPU memory: more was asked for than is free.",
            (complaint,),
            (*watch_gpu("is another process holding some?"), "use a smaller batch size or model"),
        )
    elif failure.kind == "device-error":
        yield from _none_left_for_a_library(failure)


def _held_by_another(failure: Failure) -> Finding | None:
    """In a container PyTorch lists itself as another process, and then does not say `this process`."""
    own = re.search(_HELD_BY_THIS, failure.message or "")
    others = list(re.finditer(_HELD_BY_OTHER, failure.message or ""))
    if not own or sum(_number(other[1]) for other in others) <= _number(own[1]):
        return None
    summary = "The GPU's memory is full, and other processes hold more of it than this one."
    evidence = "; ".join(each[0] for each in (*others, own))
    return Finding(_GPU_MEMORY_ID, summary, (evidence,), watch_gpu("end those, or choose another GPU"))


def _number(text: str) -> float:
    return float(text) if text.replace(".", "", 1).isdecimal() else 0.0


def _none_left_for_a_library(failure: Failure) -> Iterator[Finding]:
    usage = re.search(_FREE, line_with(lines_of(failure), "bytes free, ") or "")
    if usage and int(usage[1][:20]) < _NEARLY_NONE * int(usage[2][:20]):
        summary = "The GPU's memory is full, which leaves none for the library that failed."
        steps = (
            *watch_gpu("is another process or framework holding it?"),
            "XLA_PYTHON_CLIENT_PREALLOCATE=false TF_FORCE_GPU_ALLOW_GROWTH=true COMMAND",
        )
        yield Finding(_GPU_MEMORY_ID, summary, (usage[0],), steps, "likely")


def _host_memory(failure: Failure) -> Iterator[Finding]:
    """The host's memory, or the share of it that a cgroup allows, ran out."""
    if failure.kind != "out-of-memory":
        return
    if failure.process and failure.process.memory_kill:
        yield _counted_kill(failure.process, failure.process.memory_kill)
    elif line := output_line(failure, *_CGROUP):
        summary = "The job went over its memory cgroup's limit, whatever the machine itself had free."
        yield Finding("memory-cgroup", summary, (line,), (_RAISE_LIMIT,))
    elif line := output_line(failure, *_MACHINE):
        summary = "The machine ran out of memory, and the process was killed to free some."
        yield Finding("host-memory", summary, (line,), (_FEWER,))
    elif failure.signal == "SIGKILL":
        yield _killed(failure)


def _counted_kill(process: Process, kill: MemoryKill) -> Finding:
    confidence: Confidence = "certain" if kill.certain else "likely"
    held = [f"it held {process.resident_bytes >> 20:,} MiB"] if process.resident_bytes else []
    evidence = (*kill.evidence, *held)
    if kill.limit is None:
        summary = (
            "The machine ran out of memory, and the process was killed to free some."
            if kill.certain
            else "It was killed for memory at no limit in sight: the machine's ran out, or an outer cgroup's."
        )
        return Finding("host-memory", summary, evidence, (_CONFIRM, _FEWER), confidence)
    limit = f"{kill.limit >> 20:,} MiB"
    if kill.cgroup is None:
        evidence += (f"a cgroup above those in sight allows {limit} (hierarchical_memory_limit)",)
    summary = f"It was killed at the memory limit of its container or cgroup, {limit}."
    steps = (_RAISE_LIMIT,) if kill.certain else (_RAISE_LIMIT, _CONFIRM)
    return Finding("memory-cgroup", summary, evidence, steps, confidence)


def _killed(failure: Failure) -> Finding:
    process = failure.process
    confidence: Confidence = "likely" if failure.likely else "certain"
    if process and process.memory_limit:
        limit = f"{process.memory_limit >> 20:,} MiB"
        evidence = [failure.message or "the process got SIGKILL", f"its memory cgroup allows {limit}"]
        if process.resident_bytes:
            evidence.append(f"it held {process.resident_bytes >> 20:,} MiB")
        summary = f"The process was killed in a memory cgroup that allows {limit}."
        steps = (_RAISE_LIMIT, _CONFIRM)
        return Finding("memory-cgroup", summary, tuple(evidence), steps, confidence)
    summary = "The process was killed with SIGKILL, as the kernel does when memory runs out."
    seen = failure.message or output_line(failure, "Killed", "SIGKILL") or "the process got SIGKILL"
    return Finding("host-memory", summary, (seen,), (_CONFIRM, _FEWER), confidence)


def _shared_memory(failure: Failure) -> Iterator[Finding]:
    """SIGBUS from a full /dev/shm."""
    if failure.signal != "SIGBUS" or not fits(platform_of(failure), ("linux",)):
        return
    process, region = failure.process, failure.fault.region if failure.fault else None
    if process and process.shm_free is not None:
        in_shm = region is None or (region.path or "").startswith("/dev/shm/")
        if in_shm and process.shm_free < _NEARLY_FULL:
            size = f"{(process.shm_size or 0) >> 20:,} MiB"
            evidence = [f"/dev/shm had {process.shm_free:,} bytes free"]
            evidence += [f"the fault is in a mapping of {region.path}"] if region else []
            summary = f"/dev/shm, which holds {size}, is full."
            yield Finding(
                "shared-memory", summary, tuple(evidence), LARGER_SHM, "certain" if region else "likely"
            )
    elif region is None:
        yield from _from_log(failure)


def _from_log(failure: Failure) -> Iterator[Finding]:
    summary = "SIGBUS in a job that shares memory between processes usually means that /dev/shm is full."
    frames = stack_of(failure)
    frame = frame_with(
        frames, "ncclShm", "shm_open", "_share_fd", "_share_filename", "Pickle5Writer", "plasma::"
    )
    if clue := (cite(frame) if frame else output_line(failure, *_SUSPICIONS)):
        yield Finding("shared-memory", summary, (clue,), LARGER_SHM, "likely")
    elif output_line(failure, "EXC_BAD_ACCESS", "BUS_ADRALN", "alignment"):
        return
    elif reader := next((f for f in frames[:6] if re.search(_MAPS_FILES, f"{f.file} {f.module}")), None):
        summary = "A memory-mapped file became unreadable: it was cut short, or its disk or share failed."
        steps = ("copy the file to a local disk, and let nothing write to it meanwhile",)
        yield Finding("truncated-file", summary, (cite(reader),), steps, "possible")
    elif user := output_line(failure, *_USERS):
        yield Finding("shared-memory", summary, ("the signal is SIGBUS", user), LARGER_SHM, "possible")


RULES = (
    Rule("failed-allocation", find=_failed_allocation),
    Rule("gpu-memory", find=_gpu_memory),
    Rule("host-memory", find=_host_memory),
    Rule("shared-memory", find=_shared_memory),
)
