"""Whether a hang is the GPU's or the host's, as far as the host's stacks show."""

import re
from collections.abc import Iterator
from itertools import dropwhile

from faultlens.diagnose.device import cuda_calls, is_in_driver, is_launch
from faultlens.diagnose.machinery import is_machinery
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import frame_with, is_stuck, python_frame
from faultlens.diagnose.user_line import is_users
from faultlens.diagnose.wait_words import place_of, thread_label, wait_sentence
from faultlens.model.failure import Failure, Finding
from faultlens.model.stack import Frame, Thread

GPU_WAIT, GPU_CALLBACK = "gpu-wait", "gpu-callback"
_SYNCHRONISES = r"cu(?:da)?(?:Stream|Device|Ctx|Event|Thread)Synchronize|torch"
# These wait for earlier kernels too, as a launch does, but have work of their own.
_MAY_SYNCHRONISE = r"cu(?:da)?(?:Memcpy|(?:Mem)?Free(?:Host)?$)"
_LOCKS = ("mutex_lock", "rwlock_", "lll_lock_wait")
_C_LIBRARY = ("libc.", "libc-", "libpthread")
_NVIDIAS = ("libnv", "libcupti")
_DUMP = "faultlens run --gpu-dump --timeout 1m -- COMMAND  # names the kernel; allow it the time to hang"
_UNKNOWN = "the host's stack does not show which kernel, or whether it is stuck or only slow"
# What is said of any thread that spins or waits.
_GENERAL = ("spinning", "suspected-stall", "waiting", "pipeline-stage")


def _awaiting_call(thread: Thread) -> str | None:
    """The call in which a thread waits for work on the GPU."""
    if _waits_for_lock(thread):
        return None
    for call in cuda_calls(thread.frames):
        if re.match(_SYNCHRONISES, call) or re.match(_MAY_SYNCHRONISE, call) or is_launch(call):
            return call
    return (
        "torch.cuda's synchronize" if python_frame(thread.frames[:1], "torch/cuda/", "synchronize") else None
    )


def _waits_for_lock(thread: Thread) -> bool:
    if thread.wait and thread.wait.kind in ("mutex", "abandoned", "gil", "lock"):
        return True
    # The driver takes locks as it spins, so a live thread that was caught in one does not count.
    return thread.activity is None and frame_with(thread.frames[:4], *_LOCKS) is not None


def _runs_callback(thread: Thread) -> bool:
    """A thread that the driver started is in the program's code, as `cudaLaunchHostFunc` has it be."""
    started = list(dropwhile(_is_thread_start, reversed(thread.frames)))
    if (
        thread.activity == "advancing"
        or len(started) in (0, len(thread.frames))
        or not is_in_driver(started[0])
    ):
        return False
    called = [frame for frame in started if not is_in_driver(frame)]
    if any((frame.module or "").startswith(_NVIDIAS) for frame in called[:1]):
        return False
    return any(f.language == "python" or (f.function and f.module and not is_machinery(f)) for f in called)


def _is_thread_start(frame: Frame) -> bool:
    name = (frame.function or "").lstrip("_")
    return name in ("clone", "clone3", "start_thread") or (
        not name and (frame.module or "").startswith(_C_LIBRARY)
    )


def _process_of(failure: Failure) -> list[Thread]:
    """The threads beside the one that holds the rest up. None unless the program is stuck."""
    culprit = failure.failed_thread
    return [t for t in failure.threads if t.pid == culprit.pid] if culprit and is_stuck(failure) else []


def _waiting(failure: Failure) -> list[tuple[Thread, str]]:
    return [(thread, call) for thread in _process_of(failure) if (call := _awaiting_call(thread))]


def _gpu_wait(failure: Failure) -> Iterator[Finding]:
    waiting, threads = _waiting(failure), failure.threads
    if not waiting or failure.progress == "deadlock":
        return
    waiter, call = max(waiting, key=lambda pair: pair[0].failed)
    seen = f"{thread_label(waiter, threads)} is in {call}"
    if runner := next(filter(_runs_callback, _process_of(failure)), None):
        summary = "The GPU's queue is held up by a callback on the host, which has not returned."
        doing = wait_sentence(runner, threads) if runner.activity else place_of(runner)
        steps = ("a stream's callback must not call CUDA, or need a lock or the GIL that the waiter holds",)
        yield Finding(
            GPU_CALLBACK, summary, (f"the driver runs the callback: {doing}", seen), steps, "likely"
        )
    elif waiter.failed:
        summary = (
            "The host waits for the GPU: an endless or very slow kernel, or a collective that lacks a rank."
        )
        evidence = [seen + "; the driver spins as it waits" * (failure.progress == "spinning"), _UNKNOWN]
        if not re.match(_SYNCHRONISES, call):
            evidence.append("that call waits for earlier kernels, but may also be slow or stuck by itself")
        yield Finding(GPU_WAIT, summary, tuple(evidence), (_DUMP,), "likely", "mechanism", ("sync",))


def _host_hang(failure: Failure) -> Iterator[Finding]:
    culprit, threads, waiting = failure.failed_thread, _process_of(failure), _waiting(failure)
    if not culprit or not threads or any(thread is culprit for thread, _ in waiting):
        return
    calls = cuda_calls(culprit.frames)
    if (
        (calls or not failure.progress)
        and _waits_for_lock(culprit)
        and any(map(is_in_driver, culprit.frames[:6]))
    ):
        call = calls[0] if calls else "CUDA"
        summary = f"It waits in {call} for a lock of the driver's, which another thread holds."
        holders = tuple(f"{thread_label(t, threads)} waits for the GPU in {call}" for t, call in waiting[:2])
        steps = (_DUMP,) if holders else ("look at the other threads that are inside CUDA",)
        yield Finding("cuda-lock", summary, holders, steps, "likely", "mechanism")
    elif waiting:
        summary = f"Meanwhile {thread_label(waiting[0][0], threads)} waits for the GPU, in {waiting[0][1]}."
        yield Finding("gpu-wait-elsewhere", summary, (_UNKNOWN,), (_DUMP,), role="context")
    elif failure.progress and _is_beside_cuda(threads):
        yield from _on_host(failure, culprit)


def _is_beside_cuda(threads: list[Thread]) -> bool:
    """The driver's threads have started, which loading it does not do, and no other is inside it."""
    inside = [thread for thread in threads if any(map(is_in_driver, thread.frames))]
    return bool(inside) and all(thread.idle and not cuda_calls(thread.frames) for thread in inside)


def _on_host(failure: Failure, culprit: Thread) -> Iterator[Finding]:
    """A framework may wait for the GPU on a condition of its own, so only the user's code counts."""
    own = next((frame for frame in culprit.frames if not is_machinery(frame)), None)
    if failure.progress != "deadlock" and not (own and is_users(own)):
        return
    polls = culprit.wait is None or culprit.wait.timed or culprit.wait.kind == "sleep"
    unless = ", unless this code polls the GPU" if polls and failure.progress != "deadlock" else ""
    summary = f"No thread is inside a call to CUDA, so the hang is on the host{unless}."
    unknown = ("whether a kernel is running as well is unknown",)
    yield Finding("host-hang", summary, unknown, confidence="likely", role="context")


RULES = (
    Rule("device-wait", find=_gpu_wait, replaces=_GENERAL),
    Rule("device-wait-host", find=_host_hang),
)
