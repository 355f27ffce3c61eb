"""NVIDIA's compute-sanitizer, and cuda-memcheck before it."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from faultlens.logs.frames import native_frame, python_frame
from faultlens.logs.observation import Observation
from faultlens.logs.stream import Stream
from faultlens.model.device import DeviceAccess, DeviceState, Space, Verb, index_of
from faultlens.model.failure import Fault, Kind, RelatedStack
from faultlens.model.stack import Frame, Thread

CLUES = ("========= ",)

_MARK = "========= "
_MOST_ERRORS = 20
_ERRORS: tuple[tuple[str, Kind], ...] = (
    (r"(?:Error: |Warning: )?(?:Race reported|Potential \w+ hazard)", "data-race"),
    (r"Invalid |Uninitialized _*\w+ memory|Misaligned|Out-of-range", "device-error"),
    (r"Barrier error|Illegal|Warp |Trace/", "device-error"),
    (r"Malloc/Free [Ee]rror|Stack overflow", "device-error"),
    (r"Program hit (?!.*(?:NotReady|NOT_READY|NOT_FOUND|AlreadyEnabled|INVALID_CONTEXT))", "device-error"),
)
_SOURCE = r"(?P<file>\S+?):(?P<line>\d+)"
_KERNELS = (
    rf"(?:at|Device Frame:) ?0x\w+ in (?:{_SOURCE}:)?(?P<function>.+)",
    rf"(?:at|Device Frame:|.* access at) ?(?P<function>.+?)[+:]0x\w+(?: in {_SOURCE})?(?: \[.*)?",
    rf"Device Frame: ?{_SOURCE}:(?P<function>.+?) \[0x\w+\]",
    rf"Device Frame: ?(?:{_SOURCE}:)?(?P<function>.+?) \(.+ : 0x\w+\)",
)
_HOST = (
    rf"Host Frame: ?(?P<function>.*?)(?: in {_SOURCE})? ?"
    r"(?:\[(?P<offset>0x[0-9a-f]{1,16})\])?(?: in (?P<path>\S+))?"
)
_NOT_ERRORS = ("Program hit", "Leaked", "LEAK SUMMARY", "Unused memory")
_VERBS: dict[str, Verb] = {"read": "read", "write": "write", "atomic": "atomic"}
_SPACES: dict[str, Space] = {"global": "global", "shared": "shared", "local": "local"}
_BANNERS = ("COMPUTE-SANITIZER", "CUDA-MEMCHECK")

_Block = tuple[Kind | None, list[int]]


def read(stream: Stream) -> Iterator[Observation]:
    blocks: list[_Block] = []
    for index in stream.holding(_MARK):
        text = stream.lines[index].partition(_MARK)[2]
        kind = next((kind for pattern, kind in _ERRORS if re.match(pattern, text)), None)
        if kind or not blocks or text.startswith(("Program hit", "Leaked", "ERROR SUMMARY")):
            blocks.append((kind, []))
        blocks[-1][1].append(index)
    if not any(kind for kind, _ in blocks):
        blocks = _with_unknown_error(stream, blocks)
    for kind, indices in blocks[:_MOST_ERRORS]:
        if kind:
            yield _observation(stream, kind, indices)
    for kind, indices in blocks:
        if kind or "Program hit" in stream.lines[indices[0]]:
            stream.claimed.update(indices)


def _with_unknown_error(stream: Stream, blocks: list[_Block]) -> list[_Block]:
    """The summary counts errors, and no heading is known. It also counts leaks and calls that only probe."""
    texts = {index: stream.lines[index].partition(_MARK)[2] for _, indices in blocks for index in indices}
    counted = any(re.match(r"ERROR SUMMARY: [1-9]", text) for text in texts.values())
    if not counted or any(text.startswith(_NOT_ERRORS) for text in texts.values()):
        return blocks
    return [("device-error", [index for index, text in texts.items() if text not in _BANNERS])]


def _observation(stream: Stream, kind: Kind, indices: list[int]) -> Observation:
    lines = [stream.lines[index].partition(_MARK)[2] for index in indices]
    text = re.sub(r"\n(?=in )", " ", "\n".join(lines))
    kernel = tuple(filter(None, map(_kernel_frame, text.split("\n"))))
    host = _with_script_lines(tuple(filter(None, map(_host_frame, text.split("\n")))))
    access = re.search(r"(read|write) of size (\d{1,9})", lines[0])
    address = re.search(r"(?:Address|Access (?:at|to)) (0x[0-9a-f]{1,16})", text)
    fault = Fault(
        address=int(address[1], 16) if address else None,
        access=("read" if access[1] == "read" else "write") if access else None,
        size=int(access[2]) if access else None,
    )
    return Observation(
        "compute-sanitizer",
        "warning" if lines[0].startswith("Program hit") else "report",
        stream.positions[indices[0]],
        stream.positions[indices[-1]],
        stream.origin,
        kind,
        message=lines[0],
        fault=fault if access or address else None,
        threads=(Thread(kernel or host, failed=True),),
        related=(RelatedStack("launched", host),) if kernel and host else (),
        device=_device(text, kernel, fault) if kernel and kind == "device-error" else None,
    )


def _device(text: str, frames: tuple[Frame, ...], fault: Fault) -> DeviceState:
    space = re.match(r"\w+ __(\w+)__ ", text)
    verb = re.match(r".*\b(read|write|atomic) of size (\d{1,9})", text)
    place = re.search(r"by thread (\(.*?\)) in block (\(.*?\))", text)
    why = re.findall(r"(?m)^(?:(?:Address|Access (?:at|to)) 0x|and is ).*", text)
    return DeviceState(
        kernel=frames[-1].function,
        frames=frames,
        access=verb
        and DeviceAccess(
            _VERBS[verb[1]], int(verb[2]), _SPACES.get(space[1] if space else ""), fault.address
        ),
        exact=True,
        block=index_of(place[2]) if place else None,
        thread=index_of(place[1]) if place else None,
        detail=" ".join(why[:2]) or None,
    )


def _with_script_lines(frames: tuple[Frame, ...]) -> tuple[Frame, ...]:
    """Python files come without their folders, so only the script's own lines are surely the user's."""
    last = frames[-1] if frames else Frame()
    script = last.file if last.function == "<module>" and last.file != "__main__.py" else None
    return tuple(
        frame
        if frame.language == "native" or frame.file == script or "/" in (frame.file or "")
        else replace(frame, line=None)
        for frame in frames
    )


def _kernel_frame(line: str) -> Frame | None:
    for pattern in _KERNELS:
        if found := re.fullmatch(pattern, line):
            return native_frame(found["function"], None, found["file"], found["line"])
    return None


def _host_frame(line: str) -> Frame | None:
    if python := re.fullmatch(r"Host Frame: ?(\S+) in (\S+\.py):(\d+)", line):
        return python_frame(*python.groups())
    if old := re.fullmatch(r"Host Frame:(/\S+)(?: \((.+) \+ 0x\w+\))? \[0x\w+\]", line):
        return native_frame(old[2], old[1])
    if found := re.fullmatch(_HOST, line):
        offset = int(found["offset"], 16) if found["offset"] else None
        return native_frame(found["function"], found["path"], found["file"], found["line"], offset=offset)
    return None
