"""Choose the frame to blame: the first that is not machinery."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import dropwhile, takewhile

from msgspec.structs import replace

from faultlens.diagnose.generated import generated_file, generator_of, installed, is_generated, supplied_name
from faultlens.diagnose.machinery import is_reporter, plain_name, role_of
from faultlens.diagnose.messages import message_site
from faultlens.diagnose.names import bare_name, file_name
from faultlens.model.cycles import FEWEST_REPEATS
from faultlens.model.failure import Blame, Failure
from faultlens.model.stack import Frame

_TRAMPOLINES = ("restore_rt", "sigtramp", "kernel_rt_sigreturn", "killpg")
_FROM_OUTSIDE = frozenset(
    ("ptrace", "core", "gdb", "lldb", "sanitizer", "valgrind", "jvm", "android", "coredumpctl", "julia")
)
_HANDLER_DEPTH = 40
_CYCLE_DEPTH = 200
_NEAR_CALLER = 4
_RECURRING_SHARE = 0.095  # No ratio of small whole numbers is near it, so a frame more or less never tips it.
_OPENMP_RUNTIME = r"(?:void |bool )?_*kmpc?_"
# The interpreter doing what Python code asked of it, as opposed to failing in its own data.
_ON_REQUEST = (
    r"(?i)eval|call|os_|signal_|kill|abort|fatal|string_at|_set$|_get$|pymain|run|thread|bootstrap|^main$"
)


def own_frames(failure: Failure) -> tuple[Frame, ...]:
    """The failed thread's frames from the fault outwards, without the signal handlers that ran after it."""
    thread = failure.failed_thread
    frames = thread.frames if thread else ()
    if failure.kind == "hang":
        # A watchdog's own stack never shows who is late.
        watchdog = any(
            "ProcessGroupNCCL::" in (f.function or "") and "atchdog" in (f.function or "") for f in frames
        )
        return () if watchdog else frames
    handlers = [index for index, frame in enumerate(frames[:_HANDLER_DEPTH]) if _is_trampoline(frame)]
    if handlers:
        return frames[handlers[-1] + 1 :]
    printed_by_handler = failure.signal and not _FROM_OUTSIDE & set(failure.sources)
    return _without_nameless_reporters(frames[_nameless_handler(frames) :] if printed_by_handler else frames)


def _without_nameless_reporters(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """What a reporter called to print the stack is no more the program's than the reporter is."""
    top = list(takewhile(lambda f: not f.function or role_of(f) == "machinery", frames[:_HANDLER_DEPTH]))
    end = max((index for index, frame in enumerate(top) if is_reporter(frame)), default=0)
    return (*(frame for frame in top[:end] if role_of(frame) == "machinery"), *frames[end:])


def _nameless_handler(frames: Sequence[Frame]) -> int:
    """How many frames a handler's own trace starts with. The C library does not export its trampoline."""
    in_libc = [
        (frame.module or "").startswith(("libc.", "libc-", "libpthread")) for frame in frames[:_HANDLER_DEPTH]
    ]
    first = in_libc.index(True) if True in in_libc else 0
    trampoline = (
        0 < first <= _NEAR_CALLER and plain_name(frames[first].function or "sigaction") == "sigaction"
    )
    goes_on = any(role_of(frame) != "machinery" for frame in frames[first + 1 : _HANDLER_DEPTH])
    return first + 1 if trampoline and goes_on else 0


def _is_trampoline(frame: Frame) -> bool:
    name = frame.function
    return name is not None and (name == "<signal handler called>" or plain_name(name) in _TRAMPOLINES)


def kernel_frames(failure: Failure) -> tuple[Frame, ...]:
    """The generated code that the failed thread was running, without the C library that it called."""
    frames = dropwhile(lambda f: role_of(f) == "machinery" and not is_generated(f), own_frames(failure))
    return tuple(takewhile(is_generated, frames))


def _supplied_label(failure: Failure) -> str | None:
    """A kernel that the program supplied keeps its name from run to run. Every GLSL shader is `main`."""
    framework, frames = generator_of(failure, own_frames(failure)), kernel_frames(failure)
    if not (frames and framework and framework.kernels and framework.kernels.supplied):
        return None
    name = supplied_name(framework.kernels, frames) or "unnamed_kernel"
    file = file_name(frames[-1].file or frames[-1].module) if name == "main" else None
    return f"{file}::{name}" if file else f"kernel::{name}"


def without_generated_names(failure: Failure) -> Failure:
    """For comparing failures. A generated file's name and lines follow from the whole program's text."""
    blamed, thread = blamed_frame(failure), failure.failed_thread
    if thread and (label := _supplied_label(failure)):
        return replace(failure, threads=(replace(thread, frames=(Frame(label),)),))
    if not (blamed and thread and generated_file(blamed)):
        return failure
    # The callers are left out too, because a pool's thread has none.
    package = (_generator(failure, blamed) or (None,))[0]
    kernel = Frame(f"{package}::generated_kernel" if package else "generated_kernel")
    inner = takewhile(lambda frame: role_of(frame) == "machinery", thread.frames)
    return replace(failure, threads=(replace(thread, frames=(*inner, kernel)),))


def recursion(frames: Sequence[Frame]) -> tuple[Frame, ...]:
    """The frames of the longest recursion near the top of a stack."""
    cycles = [(frame.cycle, index) for index, frame in enumerate(frames[:_CYCLE_DEPTH]) if frame.cycle]
    if not cycles:
        return ()
    cycle, start = max(cycles, key=lambda found: found[0].length * found[0].count)
    return tuple(frames[start : start + cycle.length])


def recurring(frames: Sequence[Frame]) -> list[Frame]:
    """One frame for each function of the program that fills the stack.

    Counting, unlike looking for a cycle, gives the same functions wherever the stack ran out, and also when
    they call each other in no fixed order, as a tree's visitors do.
    """
    counts: Counter[object] = Counter()
    examples: dict[object, Frame] = {}
    repeats, cycle_end = 1, 0
    for index, frame in enumerate(frames):
        if frame.cycle:
            repeats, cycle_end = frame.cycle.count, index + frame.cycle.length
        place = frame.function or frame.function_offset or frame.offset
        if place and role_of(frame) in ("program", "helper"):
            counts[place, frame.module] += repeats if index < cycle_end else 1
            examples[place, frame.module] = frame
    most = max(counts.values(), default=0)
    fewest = max(min(most, FEWEST_REPEATS), 2, most * _RECURRING_SHARE)
    return [examples[key] for key, count in counts.items() if count >= fewest]


def blamed_frame(failure: Failure) -> Frame | None:
    if failure.mismatch:
        return None
    frames = own_frames(failure)
    if failure.kind == "stack-overflow" and (members := recurring(frames)):
        return min(members, key=_rank_in_recursion)
    if _supplied_label(failure):
        return kernel_frames(failure)[0]  # never the runtime, which only called it
    if failure.kind == "data-race":
        # A race lies in the code that made the access, be that the interpreter or a container.
        accesses = (f for f in frames if role_of(f) != "machinery" and "atomic" not in (f.function or ""))
        return next(accesses, None)
    if failure.kind == "hang":
        outside_openmp = tuple(f for f in frames if not re.match(_OPENMP_RUNTIME, f.function or ""))
        frames = outside_openmp or frames
    elif inside := _interpreter_fault(frames):
        return inside
    return _first_of_program(frames, live=bool({"ptrace", "core"} & set(failure.sources)))


def _first_of_program(frames: Sequence[Frame], live: bool) -> Frame | None:
    # What a compiler inlined into a generated kernel, from its headers, is part of that kernel.
    candidates = [f for f in frames if role_of(f) == "program" and not (f.inlined and generated_file(f))]
    helper = next((frame for frame in frames if role_of(frame) == "helper"), None)
    named = next((frame for frame in candidates if frame.function), None)
    if named is None:
        return helper or next(iter(candidates), None)
    first = candidates[0]
    if first.function_offset is None and not (first.module and live):
        return named
    # The code is pinned down though it may be nameless, so only a close caller in its library stands for it.
    near = (frame for frame in candidates[:_NEAR_CALLER] if frame.function and frame.module == first.module)
    return next(near, first)


def _rank_in_recursion(frame: Frame) -> tuple[object, ...]:
    """A telling name comes first, and the alphabet settles the rest."""
    name = frame.function or ""
    generic = "operator()" in name or "lambda" in name or "<" in name.partition("(")[0]
    place = frame.function_offset or frame.offset or 0
    return (not name, role_of(frame) == "helper", frame.language == "python", generic, name, place)


def _interpreter_fault(frames: Sequence[Frame]) -> Frame | None:
    """The interpreter's own function, when it failed with no extension between it and Python code."""
    first = None
    for frame in frames:
        role = role_of(frame)
        if frame.language == "python" or "_PyEval_Eval" in (frame.function or ""):
            break
        if role in ("program", "helper"):
            if frame.function != "main":
                return None
        elif role == "interpreter" and frame.function:
            first = first or frame
    return first if first and not re.search(_ON_REQUEST, bare_name(first.function or "")) else None


def blame_for(failure: Failure) -> Blame | None:
    """None when no frame is worth blaming, which is so for about a fifth of failures."""
    frame = blamed_frame(failure)
    if frame is None or not (frame.function or frame.module or frame.hint):
        site = message_site(failure.message) if failure.kind == "check-failure" else None
        return Blame(file=site[0], line=site[1]) if site else None
    package, version = _generator(failure, frame) or _owner(failure, frame)
    return Blame(
        function=frame.function,
        module=frame.module,
        package=package,
        version=version,
        file=frame.file,
        line=frame.line,
        offset=frame.offset,
        build_id=frame.build_id,
        hint=frame.hint or _nameless_callee(failure, frame),
    )


def _nameless_callee(failure: Failure, blamed: Frame) -> str | None:
    first = next((frame for frame in own_frames(failure) if role_of(frame) == "program"), blamed)
    if first.function or first is blamed or failure.kind == "stack-overflow":
        return None
    return f"the nearest named caller of code in {first.module or 'no known library'}"


def _generator(failure: Failure, blamed: Frame) -> tuple[str | None, str | None] | None:
    """Generated code is its framework's. Of a framework that we do not know, that is whoever called it."""
    frames = own_frames(failure)
    if framework := generator_of(failure, frames):
        is_supplied = framework.kernels and framework.kernels.supplied
        return (None, None) if is_supplied else installed(framework, failure)
    if not generated_file(blamed) or blamed not in frames:
        return None
    callers = (f for f in frames[frames.index(blamed) :] if role_of(f) == "program" and not generated_file(f))
    return next((_owner(failure, caller) for caller in callers), None)


def _owner(failure: Failure, frame: Frame) -> tuple[str | None, str | None]:
    for library in failure.process.libraries if failure.process else ():
        same = library.path == frame.path if frame.path else library.path.endswith(f"/{frame.module}")
        if same and library.package:
            return library.package, library.version
    for path in (frame.path, frame.file):
        if path and (installed := re.search(r"(?:site|dist)-packages[/\\]+([A-Za-z]\w*)", path)):
            return installed[1], None
    return None, None
