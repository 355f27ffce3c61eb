"""The questions that rules ask of a failure. Plain substring tests, because they run for every rule."""

from collections.abc import Iterable, Sequence

from faultlens.diagnose.blame import own_frames
from faultlens.diagnose.names import bare_name
from faultlens.frameworks.projects import short_path
from faultlens.model.failure import Failure
from faultlens.model.stack import Frame, Thread

MEMORY_FAULTS = ("segfault", "bus-error", "heap-corruption", "use-after-free", "buffer-overflow")
_QUOTE_LENGTH, _LEAD_IN = 200, 60
_NULL_PAGES = 1 << 16


def lines_of(failure: Failure) -> tuple[str, ...]:
    """What the program said: its last words, then the output around them."""
    return (*(failure.message or "").splitlines(), *failure.excerpt)


def line_with(lines: Sequence[str], *phrases: str) -> str | None:
    """The first line that holds any of the phrases, cut to the part around it."""
    for line in lines:
        for phrase in phrases:
            if phrase in line:
                return _around(line, line.index(phrase))
    return None


def _around(line: str, place: int) -> str:
    if len(line) <= _QUOTE_LENGTH:
        return line.strip()
    start = 0
    if place > _LEAD_IN:
        start = line.find(" ", place - _LEAD_IN, place) + 1 or place
    quote = line[start : start + _QUOTE_LENGTH]
    if start + _QUOTE_LENGTH < len(line):
        quote = (quote.rpartition(" ")[0] or quote) + " ..."
    return ("... " if start else "") + quote.strip()


def unclipped(quote: str) -> str:
    """A quote without the dots that mark where it was cut."""
    return quote.removeprefix("... ").removesuffix(" ...")


def output_line(failure: Failure, *phrases: str) -> str | None:
    return line_with(lines_of(failure), *phrases)


def stack_of(failure: Failure) -> tuple[Frame, ...]:
    """The failed thread's frames, from the fault outwards."""
    if failure.failed_thread is None and len(failure.threads) == 1:
        return failure.threads[0].frames
    return own_frames(failure)


def native_stack_of(failure: Failure) -> tuple[Frame, ...]:
    return tuple(frame for frame in stack_of(failure) if frame.language == "native")


def related_frames(failure: Failure, role: str) -> tuple[Frame, ...]:
    return next((stack.frames for stack in failure.related if stack.role == role), ())


def frame_with(frames: Iterable[Frame], *parts: str) -> Frame | None:
    """The innermost frame whose function, without its arguments, holds any of the parts."""
    for frame in frames:
        name = name_of(frame)
        if any(part in name for part in parts):
            return frame
    return None


def frame_named(frames: Iterable[Frame], *names: str) -> Frame | None:
    return next((frame for frame in frames if name_of(frame) in names), None)


def python_frame(frames: Iterable[Frame], file: str, *functions: str) -> Frame | None:
    """The innermost Python frame in a file whose path holds `file`, and in one of `functions` if given."""
    for frame in frames:
        in_file = frame.language == "python" and file in (frame.file or "").replace("\\", "/")
        if in_file and (not functions or (frame.function or "").rpartition(".")[2] in functions):
            return frame
    return None


def name_of(frame: Frame) -> str:
    """The function without its return type, template arguments and parameters."""
    if frame.language == "python" or not frame.function:
        return frame.function or ""
    return bare_name(frame.function)


def title_of(frame: Frame) -> str:
    """What a sentence calls the frame: a lambda goes by the function that holds it."""
    return name_of(frame).partition("::lambda")[0] or frame.module or "an unnamed function"


def cite(frame: Frame) -> str:
    """A frame as a line of evidence."""
    place = frame.module or short_path(frame.file or "")
    name = name_of(frame) or "an unnamed function"
    return f"the stack holds {name} ({place})" if place else f"the stack holds {name}"


def is_stuck(failure: Failure) -> bool:
    """A hang, and not a program that was still at work when its time ran out."""
    return failure.kind == "hang" and failure.progress != "advancing"


def through_null(failure: Failure) -> bool:
    fault = failure.fault
    return fault is not None and fault.address is not None and fault.address < _NULL_PAGES


def is_local(failure: Failure) -> bool:
    """Whether the failure was seen on this machine, so that its paths name the files that it ran."""
    if "core" in failure.sources:  # only `run` knows where a core is from
        return bool(failure.process and failure.process.host)
    return "ptrace" in failure.sources or "proc" in failure.sources


def forked(failure: Failure, thread: Thread | None) -> str | None:
    """The evidence, if there is any, that the thread's process came from fork without exec."""
    process = failure.process
    if process and process.forked and (thread is None or thread.pid in (None, process.pid)):
        return "the process was made by fork, with no exec since"
    frames = thread.frames if thread else ()
    launch = python_frame(frames, "multiprocessing/popen_fork.py", "_launch")
    if launch and python_frame(frames[: frames.index(launch)], ""):
        return "the stack runs on from multiprocessing's popen_fork, so the process is a forked child"
    return None
