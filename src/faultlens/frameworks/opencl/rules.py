"""OpenCL objects that were released too often, C++ headers of two generations, and idle devices."""

from collections.abc import Iterator, Sequence

from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import cite, frame_with, name_of, native_stack_of, through_null
from faultlens.diagnose.rules.steps import CHECK_MEMORY
from faultlens.model.failure import Failure, Finding
from faultlens.model.stack import Frame

_COUNTING = ("clRetain", "clRelease", "cl::detail::ReferenceHandler")
_DEFAULTS = ("cl::Context::getDefault", "cl::CommandQueue::getDefault")


def _released_object(failure: Failure) -> Iterator[Finding]:
    """Counting a reference reads nothing but the object itself."""
    frames = native_stack_of(failure)
    named = [frame for frame in frames[:2] if frame.function or frame.module]
    counting = frame_with(named[:1], *_COUNTING)
    if not counting or failure.kind not in ("segfault", "bus-error") or through_null(failure):
        return
    summary = "The OpenCL object is gone: it was released more often than it was retained."
    evidence, steps = [cite(counting)], ["pair each clRelease with a clCreate or a clRetain"]
    if old := _in_header(frames, "cl.hpp"):
        summary += (
            " In cl.hpp a wrapper takes over the handle that it is given; only cl2.hpp's can retain it."
        )
        evidence.append(f"{name_of(old)} comes from cl.hpp")
        steps = [
            "build with <CL/opencl.hpp> and write cl::Buffer(handle, true), or call clRetainMemObject first"
        ]
    elif any(name_of(frame).startswith("cl::") for frame in frames):
        steps = ["wrap a handle that other code also releases as cl::Buffer(handle, true)"]
    steps.append(f"{CHECK_MEMORY}  # shows where it was freed")
    yield Finding("opencl-released", summary, tuple(evidence), tuple(steps), "likely", actions=("memory",))


def _in_header(frames: Sequence[Frame], *names: str) -> Frame | None:
    return next((frame for frame in frames if (frame.file or "").rpartition("/")[2] in names), None)


def _opencl_headers(failure: Failure) -> Iterator[Finding]:
    """The two headers lay their classes out alike. What they disagree on is the flag of a default object."""
    frames = native_stack_of(failure)
    default = frame_with(frames[:12], *_DEFAULTS)
    if not (default and failure.kind == "hang"):
        return
    from faultlens.diagnose.conflicts.loaded import loaded_libraries
    from faultlens.diagnose.conflicts.opencl_headers import REMEDY, header_conflict

    waits = "It waits for a default context or queue that nobody is making."
    libraries = sorted(loaded_libraries(failure), key=lambda library: library.path != default.path)
    if conflict := header_conflict(libraries):
        yield Finding(
            conflict.id,
            f"{waits} {conflict.summary}",
            (cite(default), *conflict.evidence),
            (REMEDY,),
            "likely",
        )
    elif failure.progress is None and _in_header((default,), "cl.hpp"):
        summary = (
            "This code was built with cl.hpp, which waits here for ever once cl2.hpp has made the default."
        )
        steps = ("faultlens doctor --check LIBRARY OTHER_LIBRARY", REMEDY)
        yield Finding("opencl-headers", summary, (cite(default),), steps, "possible")


def _idle_device(failure: Failure) -> Iterator[Finding]:
    """On PoCL's CPU device a running kernel is a busy thread."""
    waiter = failure.failed_thread
    if not (failure.progress == "stall" and waiter and waiter.wait and waiter.wait.kind == "condition"):
        return
    inside = next((f for f in native_stack_of(failure)[:4] if f.module == "libpocl-devices-pthread.so"), None)
    own = [thread for thread in failure.threads if thread.pid == waiter.pid]
    if inside and all(thread.wait and thread.wait.kind == "condition" and not thread.woke for thread in own):
        yield Finding(
            "opencl-idle",
            "No kernel is running: the host waits for a command that needs an event that is not set.",
            ("it waits in PoCL's CPU device, and every other thread is asleep too",),
            ("check the commands' wait lists, and that clSetUserEventStatus comes before the wait",),
            "likely",
        )


RULES = (
    Rule("opencl-released", find=_released_object, replaces=("released-pointer",)),
    Rule("opencl-headers", find=_opencl_headers, replaces=("spinning",)),
    Rule("opencl-idle", find=_idle_device, replaces=("awaited",)),
)
