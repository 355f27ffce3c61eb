"""What the driver prints as it dumps a GPU, and what cuda-gdb prints of an exception."""

import re
from collections.abc import Iterator

from faultlens.logs.formats import LogFormat
from faultlens.logs.frames import native_frame
from faultlens.logs.observation import Observation
from faultlens.logs.stream import Stream
from faultlens.model.device import DeviceState, exception_message, index_of, own_name
from faultlens.model.stack import Frame, Thread

_DETECTED = "Detected an exception of type CUDBG_EXCEPTION_"
_DEBUGGER = "CUDA Exception: "
_MARK = "coredump:"
_STACK = "Stack trace (lane masks"
_FRAME = r"#(\d{1,4}) (0x[0-9a-fA-F]{1,16})(?: (.*))?"
# Cleaning may have taken the mark for a launcher's prefix, so the lines are known by their words too.
_PROGRESS = (
    r"- (?:Device|SM|Warp|PC)\b|(?:SMs?|Device) \d\S* (?:has finished|is not used|are not used)"
    r"|Stack trace \(lane|Writing (?:ELF file|out|done)|Finalizing$|All done \(took"
    r"|Current working directory is|\d+%\.\.\.$"
)
_OPENED = "Opening GPU coredump"
_FOCUS = r"focus .*CUDA kernel .*block (\(.*?\)), thread (\(.*?\)), device (\d{1,4})"
_LAUNCH = r"(?m)^(?:#\d+\s+)?(?:0x\w+ in )?(\S.{0,2000}?)<<<(\([\d,]+\)),(\([\d,]+\))>>>"
_LONGEST_GAP = 40
_DEBUGGER_LINES = 8


def _read_progress(stream: Stream) -> Iterator[Observation]:
    for first in stream.holding(_DETECTED):
        if exception := re.match(r"\w+", stream.lines[first].partition(_DETECTED)[2]):
            report = dict(_report_after(stream, first))
            stream.claimed.update((first, *report))
            state = _state(exception[0], list(report.values()))
            yield _observation(stream, "cuda-coredump", first, max(report, default=first), state)


def _report_after(stream: Stream, first: int) -> Iterator[tuple[int, str]]:
    """The driver's lines, without their mark. The program's own output may stand between them."""
    last, in_stack = first, False
    for index in range(first + 1, len(stream.lines)):
        line = stream.lines[index]
        if _DETECTED in line or index - last > _LONGEST_GAP:
            return
        text = line.rpartition(_MARK)[2].strip()
        if _MARK in line or re.match(_PROGRESS, text) or (in_stack and re.fullmatch(_FRAME, text)):
            last, in_stack = index, in_stack or not text or text.startswith(_STACK)
            yield index, text
        else:
            in_stack = False


def _state(exception: str, lines: list[str]) -> DeviceState:
    text = "\n".join(lines)
    gpu, pc = re.search(r"(?m)^- Device: (\d{1,4})", text), re.search(r"(?m)^- PC (0x[0-9a-f]{1,16})", text)
    dump = re.search(r"(?m)^Writing ELF file to (.+)", text)
    frames = _frames(lines)
    return DeviceState(
        exception=exception.lower().replace("_", " "),
        kernel=frames[-1].function if frames else None,
        frames=frames,
        pc=int(pc[1], 16) if pc else None,
        gpu=int(gpu[1]) if gpu else None,
        dump=dump[1] if dump else None,
    )


def _frames(lines: list[str]) -> tuple[Frame, ...]:
    """The first stack. Other ranks write to the same log, with nothing to tell their lines apart."""
    frames: list[Frame] = []
    for found in filter(None, (re.fullmatch(_FRAME, line) for line in lines)):
        if int(found[1]) != len(frames):
            break
        frames.append(native_frame(own_name(found[3] or ""), address=found[2]))
    return tuple(frames)


def _read_debugger(stream: Stream) -> Iterator[Observation]:
    """The frames are gdb's, and its format reads them."""
    for index in stream.holding(_DEBUGGER):
        found = re.fullmatch(
            rf"{_DEBUGGER}((?:Warp|Lane|Device|Cluster) [\w -]+)", stream.lines[index].strip()
        )
        if not found:
            continue
        stream.claimed.add(index)
        yield _observation(
            stream,
            "cuda-gdb",
            index,
            index,
            _focus_near(stream, index, found[1].lower().replace("-of-", " of ")),
        )
    for index in stream.holding(_OPENED):
        if re.search(_FOCUS, stream.after(index, 1)) and _DEBUGGER not in stream.after(
            index, _DEBUGGER_LINES
        ):
            yield _observation(stream, "cuda-gdb", index, index, _focus_near(stream, index, None))


def _focus_near(stream: Stream, index: int, exception: str | None) -> DeviceState:
    near = f"{stream.after(index, _DEBUGGER_LINES)}\n{stream.before(index, 2)}"
    focus, pc = re.search(_FOCUS, near), re.search(r"triggered at PC (0x[0-9a-f]{1,16})", near)
    launch = re.search(_LAUNCH, stream.after(index, _LONGEST_GAP))
    return DeviceState(
        exception=exception,
        kernel=launch[1] if launch else None,
        grid_size=index_of(launch[2]) if launch else None,
        block_size=index_of(launch[3]) if launch else None,
        pc=int(pc[1], 16) if pc else None,
        block=index_of(focus[1]) if focus else None,
        thread=index_of(focus[2]) if focus else None,
        gpu=int(focus[3]) if focus else None,
    )


def _observation(stream: Stream, source: str, first: int, last: int, state: DeviceState) -> Observation:
    return Observation(
        source,
        "report",
        stream.positions[first],
        stream.positions[last],
        stream.origin,
        "device-error" if state.exception else "hang",
        likely=not state.exception,
        message=exception_message(state) if state.exception else None,
        threads=(Thread(state.frames, failed=True),) if state.frames else (),
        device=state,
    )


FORMATS = (
    LogFormat("cuda-coredump", (_DETECTED,), _read_progress),
    LogFormat("cuda-gdb", (_DEBUGGER, _OPENED), _read_debugger),
)
