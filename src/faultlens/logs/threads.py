"""Choose the failed thread among the stacks of one failure, and read what a stack alone tells."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from faultlens.logs.patterns import either
from faultlens.logs.signals import KINDS, signal_named
from faultlens.model.failure import Kind
from faultlens.model.stack import Frame, Thread

_TOP = 14
_ABORTING = r"(?m)(?:^|_)abort(?:\(\))?$|^ggml_print_backtrace"
_REPORTING = r"llvm::sys::|Handler|abort|raise|kill|assert|print_backtrace|^_start"
_SIGNALLED = r"(?m)signal handler called|restore_rt|sigtramp|(?:^|_)(?:raise|gsignal|pthread_kill)(?:\(\))?$"
_SYSTEM_CALLS = either(
    r"e?p?poll(?:_wait)?|select|(?:clock_)?nanosleep|u?sleep|sched_yield|wait4|waitpid|read|recv\w*|accept4?",
    r"syscall|pause|mach_msg\w*|ulock_wait|syscall_cancel\w*|(?:Nt|Zw)WaitFor\w+",
)
_WAITING = "(?i)" + either(
    r"futex|lll_lock|cond_?(?:timed|clock)?wait|cvwait|mutex\w*(?:lock|wait)|rwlock|sem_?\w*wait",
    r"take_gil|acquire_lock|pthread_(?:clock)?join|kmp_\w*(?:wait|barrier)|barrier_wait|do_(?:spin|wait)",
    r"MPIDI_\w*progress|MPIR_Wait|opal_progress|ompi_request_\w*wait|ucp_worker_progress",  # MPI spins
    r"clock_gettime|synchronize",  # where a thread spins as it waits for a device
    rf"(?:^|_){_SYSTEM_CALLS}(?:[(@]|$)",
)
_POOL = either(
    r"WaitForWork|blas_thread_server|gomp_thread_start|kmp_fork_barrier|ReadyQueue::pop|wait_until_cold",
    r"ThreadPool\w*::\w*(?:main_loop|[Ww]orker)|[Ww]orker_?[Ll]oop|background_thread|workq_kernreturn",
)
_IDLE_PYTHON = r"(?:threading|selectors|queues?|connection|thread|socket|socketserver|_monitor|pool)\.py$"

_IN_PROSE: tuple[tuple[Kind, str], ...] = (
    ("segfault", r"\bseg(?:mentation)? ?fault|\bSIGSEGV"),
    ("illegal-instruction", r"\billegal instruction|\bSIGILL"),
    ("bus-error", r"\bbus error|\bSIGBUS"),
    ("arithmetic", r"\bfloating.point exception|\bSIGFPE"),
    ("hang", r"\b(?:hangs?|hanging|hung|stuck|deadlock\w*|freezes|never (?:returns|finishes|exits))\b"),
)


def names(frames: Sequence[Frame]) -> list[str | None]:
    return [frame.function for frame in frames]


def _top_text(frames: Sequence[Frame], count: int = _TOP) -> str:
    return "\n".join(frame.function or "" for frame in frames[:count] if frame.language == "native")


def _is_python(thread: Thread) -> bool:
    return all(frame.language == "python" for frame in thread.frames)


def _is_idle(thread: Thread) -> bool:
    if _is_python(thread):
        started = any(frame.function == "_bootstrap_inner" for frame in thread.frames)
        return (started or len(thread.frames) < 5) and bool(
            re.search(_IDLE_PYTHON, thread.frames[0].file or "")
        )
    return _waits(thread.frames) and bool(re.search(_POOL, _top_text(thread.frames, 8)))


def _waits(frames: Sequence[Frame]) -> bool:
    named = [frame for frame in frames if frame.function]
    return any(re.search(_WAITING, frame.function or "") for frame in named[:2])


def _is_main(thread: Thread) -> bool:
    outer = names(thread.frames[-6:])
    return thread.name == "MainThread" or any(n in ("main", "<module>", "_start", "_run_code") for n in outer)


def failed_thread_first(
    threads: Sequence[Thread], site: Frame | None, failed_id: int | None, hang: bool
) -> tuple[Thread, ...]:
    """The failed thread, with the native and the Python stack that tools print apart, and then the others."""
    distinct = _distinct([replace(t, idle=_is_idle(t)) for t in threads if t.frames])
    native = _choose([t for t in distinct if not _is_python(t)], failed_id, hang)
    python = _choose([t for t in distinct if _is_python(t)], None, hang)
    frames = native.frames if native else ()
    if site and not _shows(frames, site):
        frames = (site, *frames)
    if native and python and any(frame.language == "python" for frame in frames):
        python = python if len(python.frames) > len(frames) or python.id is None else None
    chosen = native or python or Thread()
    frames += python.frames if python else ()
    if not frames:
        return ()
    others = (t for t in distinct if t is not native and t is not python and t.id is not None)
    return (
        replace(chosen, frames=frames, failed=True, idle=False),
        *(replace(t, failed=False) for t in others if t.id != chosen.id),
    )


def _shows(frames: Sequence[Frame], site: Frame) -> bool:
    """Whether the stack has names of its own, so that the place which the message gave adds nothing."""
    if not site.function:
        return bool(frames)
    return _has_own_names(frames)


def _has_own_names(frames: Sequence[Frame]) -> bool:
    """Whether any name is not that of the C library or of a crash handler."""
    return any(
        frame.function
        and not (frame.module or "").startswith(("libc.", "libpthread", "libstdc++"))
        and not re.search(_REPORTING, frame.function)
        for frame in frames
    )


def _distinct(threads: Sequence[Thread]) -> list[Thread]:
    """Debuggers print the failed thread's top frame, its stack, and then every stack: keep the fullest."""
    kept: list[Thread] = []
    for thread in threads:
        for index, earlier in enumerate(kept[:4]):
            same = earlier.id == thread.id or None in (earlier.id, thread.id)
            shorter, longer = sorted((earlier, thread), key=lambda t: len(t.frames))
            if same and names(longer.frames[: len(shorter.frames)]) == names(shorter.frames):
                marked = earlier.failed or thread.failed or earlier.id != thread.id
                kept[index] = replace(
                    longer, failed=marked, id=thread.id if earlier.id is None else earlier.id
                )
                break
        else:
            kept.append(thread)
    return kept


def _choose(threads: Sequence[Thread], failed_id: int | None, hang: bool) -> Thread | None:
    def priority(thread: Thread) -> tuple[bool, ...]:
        top = _top_text(thread.frames)
        # A stack with neither a heading nor a top is the end of some thread above the start of the paste.
        alone = thread.id is None and not thread.frames[0].omitted
        marked = thread.failed or alone or (thread.id is not None and thread.id == failed_id)
        if marked:
            return (True, _has_own_names(thread.frames))
        if hang:
            locked = bool(re.search(r"lll_lock|mutex_lock", top))
            return (False, thread.id is not None, not thread.idle, locked, _is_main(thread), thread.holds_gil)
        dying = bool(re.search(f"{_SIGNALLED}|abort", top))
        return (
            False,
            dying,
            thread.id is not None,
            not thread.idle and not _waits(thread.frames),
            thread.id == 1 or _is_main(thread),
        )

    return max(threads, key=priority, default=None)


def signal_in(frames: Sequence[Frame]) -> str | None:
    """The signal that the frames themselves give away."""
    for frame in frames[:_TOP]:
        sent = re.search(r"\bsig(?:no|num)?=(?:\w+@entry=)?(\d+)", frame.arguments or "")
        if sent and (signal := signal_named(sent[1])) in KINDS:
            return signal
    return "SIGABRT" if re.search(_ABORTING, _top_text(frames)) else None


def kind_of_stack(frames: Sequence[Frame], around: str) -> Kind | None:
    """What a stack most likely shows, when no tool says. `around` may hold its author's words."""
    top = _top_text(frames)
    said = next((kind for kind, words in _IN_PROSE if re.search(words, around, re.IGNORECASE)), None)
    if re.search(_SIGNALLED, top):
        return said if said and said != "hang" else "segfault"
    if "cxa_throw" in top or "CxxThrowException" in top:
        return "uncaught-exception"
    return said or ("hang" if _waits(frames) or _spins_in_cuda(frames) else None)


def _spins_in_cuda(frames: Sequence[Frame]) -> bool:
    """The driver's own frames have no names, and are many."""
    called = next((frame.function for frame in frames if frame.function), "")
    is_inside = bool(frames) and (frames[0].module or "").startswith("libcuda.")
    return is_inside and bool(re.match(r"cu(?:da)?(?:Memcpy|(?:Mem)?Free|\w+Synchronize)", called or ""))
