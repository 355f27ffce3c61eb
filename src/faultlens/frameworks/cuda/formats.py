"""What the driver prints as it dumps a GPU, and what cuda-gdb prints of an exception."""

import re
from collections.abc import Iterator

from faultlens.logs.formats import LogFormat
from faultlens.logs.frames import native_frame
from faultlens.logs.observation import Observation
from faultlens.logs.stream import Stream
from faultlens.model.device import DeviceState, exception_message, index_of
from faultlens.model.stack import Frame, Thread

_MARK = "coredump: "
_DETECTED = "coredump: Detected an exception of type "
_DEBUGGER = "CUDA Exception: "
_EXCEPTION = re.escape(_DETECTED) + r"(?:CUDBG_EXCEPTION_)?(\w+)"
_FRAME = r"#(\d{1,4})\s+(0x[0-9a-fA-F]{1,16})(?:\s+(.*))?"
_PROGRESS = (
    r"- |SMs? |Device |Stack trace|#\d|Writing |Calculating |Finalizing|All done|Current working|\d+%|ERROR"
)
_LAUNCH = r"(?m)^#\d+\s+(?:0x\w+ in )?(\S.{0,2000}?)<<<(\([\d,]+\)),(\([\d,]+\))>>>"
_LONGEST_GAP = 40
_DEBUGGER_LINES = 8


def _read_progress(stream: Stream) -> Iterator[Observation]:
    reports: list[list[int]] = []
    for index in stream.holding(_MARK):
        if re.search(_EXCEPTION, stream.lines[index]):
            reports.append([index])
        elif reports and index - reports[-1][-1] <= _LONGEST_GAP:
            reports[-1].append(index)
    for report in reports:
        stream.claimed.update(report)
        found = re.search(_EXCEPTION, stream.lines[report[0]])
        assert found
        state = _state(found[1], [stream.lines[index].partition(_MARK)[2] for index in report[1:]])
        yield _observation(stream, "cuda-coredump", report[0], report[-1], state)


def _state(exception: str, lines: list[str]) -> DeviceState:
    text = "\n".join(line.strip() for line in lines)
    gpu, pc = re.search(r"(?m)^- Device: (\d{1,4})", text), re.search(r"(?m)^- PC (0x[0-9a-f]{1,16})", text)
    dump = re.search(r"(?m)^Writing ELF file to (.+)", text)
    # Newer drivers describe some exceptions in a line of their own.
    details = (
        line.strip() for line in lines if line.startswith("  ") and not re.match(_PROGRESS, line.strip())
    )
    frames = _frames(lines)
    return DeviceState(
        exception=exception.lower().replace("_", " "),
        kernel=frames[-1].function if frames else None,
        frames=frames,
        pc=int(pc[1], 16) if pc else None,
        gpu=int(gpu[1]) if gpu else None,
        detail=next(details, None),
        dump=dump[1] if dump else None,
    )


def _frames(lines: list[str]) -> tuple[Frame, ...]:
    """The first stack. Other ranks write to the same log, with nothing to tell their lines apart."""
    frames: list[Frame] = []
    for found in filter(None, (re.fullmatch(_FRAME, line.strip()) for line in lines)):
        if int(found[1]) != len(frames):
            break
        name = found[3] or ""
        frames.append(
            native_frame(name.rpartition("$")[2] if name.startswith("$") else name, address=found[2])
        )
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
        near = f"{stream.after(index, _DEBUGGER_LINES)}\n{stream.before(index, 2)}"
        focus = re.search(r"focus .*CUDA kernel .*block (\(.*?\)), thread (\(.*?\)), device (\d{1,4})", near)
        launch = re.search(_LAUNCH, stream.after(index, _LONGEST_GAP))
        pc = re.search(r"triggered at PC (0x[0-9a-f]{1,16})", near)
        state = DeviceState(
            exception=found[1].lower(),
            kernel=launch[1] if launch else None,
            grid_size=index_of(launch[2]) if launch else None,
            block_size=index_of(launch[3]) if launch else None,
            pc=int(pc[1], 16) if pc else None,
            block=index_of(focus[1]) if focus else None,
            thread=index_of(focus[2]) if focus else None,
            gpu=int(focus[3]) if focus else None,
        )
        yield _observation(stream, "cuda-gdb", index, index, state)


def _observation(stream: Stream, source: str, first: int, last: int, state: DeviceState) -> Observation:
    return Observation(
        source,
        "report",
        stream.positions[first],
        stream.positions[last],
        stream.origin,
        "device-error",
        message=exception_message(state),
        threads=(Thread(state.frames, failed=True),) if state.frames else (),
        device=state,
    )


FORMATS = (
    LogFormat("cuda-coredump", (_DETECTED,), _read_progress),
    LogFormat("cuda-gdb", (_DEBUGGER,), _read_debugger),
)
