"""Objects and threads that were used after their end, or that ended at the wrong time."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile

from faultlens import arch
from faultlens.diagnose.generated import HASHED_NAME
from faultlens.diagnose.machinery import is_machinery
from faultlens.diagnose.names import bare_name
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import (
    MEMORY_FAULTS,
    cite,
    frame_named,
    frame_with,
    is_local,
    is_stuck,
    line_with,
    name_of,
    native_stack_of,
    output_line,
    related_frames,
    stack_of,
    through_null,
    title_of,
    unclipped,
)
from faultlens.diagnose.rules.stages import EXIT_FUNCTIONS
from faultlens.diagnose.rules.steps import CHECK_MEMORY, RUN
from faultlens.model.failure import Failure, Finding
from faultlens.model.platform import Advice

_COLLECTOR = (
    "gc_collect_main", "gc_collect_region", "gc_collect_with_callback", "_PyGC_Collect", "PyGC_Collect",
    "collect_with_callback", "delete_garbage", "visit_decref", "subtract_refs", "deduce_unreachable",
    "gc_collect", "_PyGC_CollectNoFail",
)  # fmt: skip
_GARBAGE_COLLECTION_STEPS = (f"PYTHONMALLOC=debug {RUN}", CHECK_MEMORY)
_RELEASING = r"""(?x)
    ::~                                                     # a destructor
  | (?:^|_|::) (?:release|free|destroy|dealloc|unref|decref) $   # C's way: the verb comes last
  | (?:^|::|^[a-z]{2,5}) (?:Release|Destroy) (?:[A-Z]\w*)? $     # clReleaseKernel, Session::Release
"""
_NOT_OWNERSHIP = r"gil|GIL|barrier|(?<![bB])[lL]ock|Log|logging|visit_|Guard|Scope|(?:is|get|num)_free"
_ENDED_BY_PYTHON = ("PyThread_exit_thread", "take_gil", "PyEval_RestoreThread", "PyEval_AcquireThread")
_UNFINISHED_THREAD_ID = "unfinished-thread"
_RAISED = r"[\w.]*(?:Error|Exception): |KeyboardInterrupt"
_JUST_BEFORE = 10
_OPENMP_REGION = r"\._omp_fn\.|omp_outlined|^GOMP_parallel|^gomp_thread_start|^_*kmpc?_(?:invoke|fork_call)"
_THREAD_STARTS = (
    "start_thread",
    "_pthread_start",
    "thread_start",
    "start_wqthread",
    "execute_native_thread_routine",
)


def _at_exit(failure: Failure) -> Iterator[Finding]:
    """A crash after the work was done."""
    if failure.kind not in (*MEMORY_FAULTS, "abort", "check-failure", "uncaught-exception"):
        return
    frame = frame_named(stack_of(failure), *EXIT_FUNCTIONS)
    clue = cite(frame) if frame else _last_words(failure)
    if not clue:
        return
    if failure.kind == "heap-corruption":
        summary = "The heap broke at exit, as when two libraries share a global and both destroy it."
    else:
        summary = "The crash came at exit, as when a destructor uses something that is already destroyed."
    steps = (CHECK_MEMORY, "release sessions, devices and threads before the program ends")
    yield Finding("at-exit", summary, (clue,), steps, "possible", actions=("memory",))


def _last_words(failure: Failure) -> str | None:
    lines = [line.removeprefix(">>> ") for line in failure.excerpt]
    for typed, following in pairwise(lines):
        if typed in ("exit()", "quit()") and failure.message and failure.message in following:
            return f"it came straight after {typed}"
    return output_line(failure, "Python runtime state: finalizing")


def _freed_block(failure: Failure) -> Iterator[Finding]:
    """A checker saw freed memory being used, and knows who freed it."""
    freed = related_frames(failure, "freed")
    if not freed:
        if failure.kind == "use-after-free" and "guard" not in failure.sources:
            summary = "Memory was used after it had been freed, through a dangling pointer."
            steps = ("keep its owner alive until the last use; the checker's whole report says who freed it",)
            yield Finding("use-after-free", summary, (failure.message or "a checker saw the access",), steps)
        return
    owners = [f for f in freed if f.function and not is_machinery(f)]
    evidence = tuple(f"freed under {name_of(frame)}" for frame in owners[:3]) or ("a checker saw the free",)
    if frame_with(freed, "Operation::erase", "eraseOp", "replaceOp", "eraseFromParent"):
        summary = "An operation was used after it was erased."
        if frame_with(stack_of(failure), "operator++", "UseIterator"):
            summary = "A loop erased operations while it was still iterating over them."
        step = "iterate with llvm::make_early_inc_range, and read what you need before erasing"
    elif "guard" in failure.sources:
        return  # The guard allocator's own finding says as much.
    else:
        freer = name_of(owners[0]) if owners else "other code"
        again = "freed again" if failure.kind == "heap-corruption" else "used"
        summary = f"Memory was {again} after {freer} freed it."
        step = "keep its owner alive until the last use"
    yield Finding("use-after-free", summary, evidence, (step,))


def _garbage_collection(failure: Failure) -> Iterator[Finding]:
    """A crash while Python collected garbage."""
    if failure.kind not in MEMORY_FAULTS:
        return
    frames = stack_of(failure)
    collector = frame_named(frames, *_COLLECTOR)
    if collector is None and _marked_as_collecting(failure):
        summary = "It crashed while the garbage collector ran; the Python line may be only where that began."
        evidence = "the current thread is marked 'Garbage-collecting'"
        yield Finding(
            "garbage-collection",
            summary,
            (evidence,),
            _GARBAGE_COLLECTION_STEPS,
            "likely",
            actions=("memory",),
        )
    elif collector:
        called = next((f for f in frames[: frames.index(collector)] if not is_machinery(f)), None)
        if called:
            who = title_of(called)
            summary = f"The garbage collector called {who}; the Python line is only where collection began."
        else:
            summary = (
                "The garbage collector met an object that native code had broken earlier, not at this line."
            )
        yield Finding(
            "garbage-collection",
            summary,
            (cite(collector),),
            _GARBAGE_COLLECTION_STEPS,
            "likely",
            actions=("memory",),
        )


def _marked_as_collecting(failure: Failure) -> bool:
    """faulthandler also marks a thread that collects while another one crashes."""
    for heading, line in pairwise(line for line in failure.excerpt if line.strip()):
        if line.strip() == "Garbage-collecting":
            return "Current thread" in heading or "Stack (most recent" in heading
    return False


def _released_pointer(failure: Failure) -> Iterator[Finding]:
    """A wild or already freed pointer, released by a destructor."""
    # A fault inside free counts; damage that free merely reports does not.
    if failure.kind != "segfault" and (failure.kind, failure.signal) != ("heap-corruption", "SIGSEGV"):
        return
    frames = native_stack_of(failure)
    if frames and frames[0].omitted:  # The fault itself is not in the log.
        return
    frame = next((frame for frame in frames if not is_machinery(frame)), None)
    name = name_of(frame) if frame else ""
    if not frame or not re.search(_RELEASING, name) or re.search(_NOT_OWNERSHIP, name):
        return
    evidence = (cite(frame), *([f"its arguments were {frame.arguments}"] if frame.arguments else []))
    steps = (CHECK_MEMORY, "look for an object that is released twice, or for an owner that was freed first")
    if through_null(failure):
        summary = f"{name} met a null pointer: its object was already released, or never set up."
    else:
        summary = f"{name} was releasing an object that had already been freed, or was never valid."
    in_doubt = through_null(failure) or failure.kind == "heap-corruption"
    yield Finding(
        "released-pointer",
        summary,
        evidence,
        steps,
        "possible" if in_doubt else "likely",
        actions=("memory",),
    )


def _nested_destructors(failure: Failure) -> Iterator[Finding]:
    """The start of a stack whose end was not pasted, in which a destructor runs under itself."""
    frames = native_stack_of(failure)
    if failure.kind not in ("segfault", "heap-corruption") or failure.message or failure.related:
        return
    if is_local(failure) or through_null(failure) or frame_with(frames, "main", *_THREAD_STARTS, "Py"):
        return
    names = Counter(name for name in map(name_of, frames) if "::~" in name and not name.startswith("std::"))
    if names and (commonest := names.most_common(1)[0])[1] > 1:
        yield Finding(
            "nested-destructors",
            f"{commonest[0]} runs under itself, so freeing a long chain may have recursed until the stack "
            "overflowed. If the whole stack is short, the heap was damaged instead.",
            (f"the stack holds it {commonest[1]} times, and its end is not in the log",),
            (
                Advice("ulimit -s unlimited  # if that cures it, keep the chain shorter", ("linux",)),
                CHECK_MEMORY,
            ),
            "possible",
            actions=("memory",),
        )


def _stale_object(failure: Failure) -> Iterator[Finding]:
    """A virtual call on an object that is no longer one."""
    fault = failure.fault
    if failure.kind != "segfault" or fault is None or fault.access == "execute":
        return
    instruction, code = fault.instruction or "", bytes.fromhex(fault.instruction_bytes or "")
    is_virtual = bool(instruction) and any(
        processor.is_virtual_call(instruction, code) for processor in arch.candidates(failure.machine)
    )
    if is_virtual and not through_null(failure):
        yield Finding(
            "stale-object",
            "A virtual method was called on an object that had been freed or overwritten.",
            ("the fault is in reading the object's table of methods",),
            (f"{CHECK_MEMORY}  # shows who freed it",),
            "likely",
            actions=("memory",),
        )


def _unfinished_thread(failure: Failure) -> Iterator[Finding]:
    """std::terminate with no exception, because a thread was still running when its owner ended."""
    complaint = output_line(failure, "terminate called without an active exception")
    if not complaint or failure.kind not in ("abort", "uncaught-exception"):
        return
    if output_line(failure, "pure virtual method called"):
        return  # That handler ends in terminate too.
    frames = stack_of(failure)
    if frame_with(frames, "pthread_exit", "ForcedUnwind") and (
        frame := frame_with(frames, *_ENDED_BY_PYTHON)
    ):
        summary = "A daemon thread came back from native code after Python had begun to shut down."
        step = "stop and join daemon threads before the program ends"
        yield Finding(_UNFINISHED_THREAD_ID, summary, (complaint, cite(frame)), (step,))
    elif frame := frame_with(frames[:12], "thread::~thread", "thread::operator="):
        summary = "A std::thread was destroyed or replaced before it had been joined."
        yield Finding(
            _UNFINISHED_THREAD_ID, summary, (complaint, cite(frame)), ("join it first, on every path",)
        )
    elif error := _error_before(failure.excerpt, complaint):
        summary = "The abort only followed an earlier error, which ended the program with a thread running."
        yield Finding(
            "after-an-error", summary, (error, complaint), ("fix that error first",), role="mechanism"
        )
    else:
        summary = "A thread was still running when its std::thread was destroyed, or when Python shut down."
        steps = ("join every thread before its owner or the program ends", f"{RUN}  # shows which")[
            : 1 if frames else 2
        ]
        yield Finding(_UNFINISHED_THREAD_ID, summary, (complaint,), steps, "possible")


def _error_before(lines: Sequence[str], quote: str) -> str | None:
    """The exception that was printed shortly before the line that holds `quote`."""
    place = next((index for index, line in enumerate(lines) if unclipped(quote) in line), 0)
    raised = [line for line in lines[max(place - _JUST_BEFORE, 0) : place] if re.match(_RAISED, line)]
    return line_with(raised[-1:], "")


def _escaped_exception(failure: Failure) -> Iterator[Finding]:
    """A C++ exception thrown where nothing could catch it."""
    if failure.kind != "uncaught-exception" or output_line(failure, "without an active exception"):
        return
    frames = stack_of(failure)
    start = frame_named(frames, *_THREAD_STARTS)
    if start and not any(frame.language == "python" for frame in frames):
        what = bare_name(failure.exception) if failure.exception else "An exception"
        yield Finding(
            "escaped-exception",
            f"{what} escaped a background thread, where nothing catches it.",
            (*(failure.message or "").splitlines()[:1], cite(start)),
            ("fix what its message says; no handler of yours can catch it",),
            role="mechanism",
        )


def _thrown_in_openmp(failure: Failure) -> Iterator[Finding]:
    """No exception may leave a parallel region, so an ordinary error there ends the process."""
    if failure.kind != "uncaught-exception" and not failure.exception:
        return
    native = takewhile(lambda frame: frame.language == "native", stack_of(failure))
    region = next((frame for frame in native if re.search(_OPENMP_REGION, frame.function or "")), None)
    if region:
        said = re.sub(rf"^.*{HASHED_NAME}:\d+, ", "", (failure.message or "").partition("\n")[0][:400])
        error = f" The real error is: {said.rstrip('.')}." if said else ""
        yield Finding(
            "openmp-exception",
            f"An exception was thrown inside an OpenMP region, where nothing can catch it.{error}",
            (f"it was thrown under {(region.function or '')[:100]}",),
            ("fix what the message says before the call; no try or except of yours can catch it",),
        )


def _join_in_destructor(failure: Failure) -> Iterator[Finding]:
    """A destructor waits for a thread that does not end."""
    if not is_stuck(failure):
        return
    for thread in failure.threads:
        join = frame_with(thread.frames[:6], "pthread_join", "pthread_clockjoin", "thread::join")
        destructors = [frame for frame in thread.frames if "::~" in name_of(frame)]
        owner = next((frame for frame in destructors if not name_of(frame).startswith("std::")), None)
        if join and owner:
            pool = name_of(owner).partition("::~")[0]
            when = ", at exit," if frame_named(thread.frames, *EXIT_FUNCTIONS) else ""
            yield Finding(
                "join-in-destructor",
                f"The destructor of {pool} waits{when} for a worker thread that does not finish.",
                (cite(join), cite(owner)),
                ("faultlens attach PID  # shows what that worker is doing",),
                role="mechanism",
            )
            return


RULES = (
    Rule("at-exit", find=_at_exit, upstream=("at-exit",)),
    Rule("freed-block", find=_freed_block, upstream=("use-after-free",)),
    Rule("garbage-collection", find=_garbage_collection),
    Rule("released-pointer", find=_released_pointer, upstream=("released-pointer",)),
    Rule("nested-destructors", find=_nested_destructors, replaces=("heap-damage", "released-pointer")),
    Rule("stale-object", find=_stale_object, upstream=("stale-object",)),
    Rule("unfinished-thread", find=_unfinished_thread),
    Rule("escaped-exception", find=_escaped_exception),
    Rule(
        "openmp-exception", _thrown_in_openmp, upstream=("openmp-exception",), replaces=("escaped-exception",)
    ),
    Rule("join-in-destructor", find=_join_in_destructor),
)
