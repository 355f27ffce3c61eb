"""gdb, and the tools that number frames as it does: sanitizers, LLVM, PyTorch, eu-stack and coredumpctl."""

import re
from collections.abc import Iterator

from faultlens.logs.frames import SIGNAL_FRAME, native_frame, python_frame
from faultlens.logs.observation import Observation
from faultlens.logs.patterns import ADDRESS, HOST, LIBRARY, NATIVE_SOURCE, either
from faultlens.logs.stacks import Parsed, Stack, gather, observations_of
from faultlens.logs.statements import Statement
from faultlens.logs.stream import Stream
from faultlens.model.stack import Frame

CLUES = (
    *(f"#{digit} " for digit in range(10)),
    *(" 0x0000", "0 0x", "1 0x", "2 0x", " () from ", " () at ", ") at /", "received signal "),
)

_WHO = r"(?:Thread (?:\d+\.)?(?P<thread>\d+) .{0,40}|Thread |Program )"
_DETAILS = (
    rf"si_addr = {ADDRESS}",
    rf"\$_siginfo\S*si_addr\n\$\d+ = \(void ?\*?\) {ADDRESS}",
    r"^=> 0x[0-9a-f]+(?: <.*>)? ?: (?P<instruction>.+)",
    r"^\[Current thread is (?P<thread>\d+)",
)
STATEMENTS = (
    Statement(
        ("received signal SIG",),
        rf"{_WHO}received signal SIG(?:INT|TSTP|STOP)\b",
        "hang",
        likely=True,
        example='Thread 1 "python" received signal SIGINT, Interrupt.',
    ),
    Statement(
        ("received signal SIG", "terminated with signal SIG"),
        rf"{_WHO}(?:received|terminated with) signal (?P<signal>SIG\w+)",
        details=_DETAILS,
        reach=150,
        example='Thread 4 "python" received signal SIGSEGV, Segmentation fault.\n'
        "[Current thread is 4 (Thread 0x7f10a2b3c640 (LWP 71))]\n"
        "=> 0x7f10a2b3c4d5 <pad+21>: mov (%rdi),%eax\n"
        "_sigfault = {si_addr = 0x8}\n"
        "(gdb) p $_siginfo._sifields._sigfault.si_addr\n"
        "$1 = (void *) 0x8",
    ),
    Statement(
        ("Program terminated with signal",),
        r"terminated with signal (?P<signal>\d+),",
        example="Program terminated with signal 11, Segmentation fault.",
    ),
    Statement(
        ("reason: SIG",),
        r"stopped .*, reason: (?P<signal>SIG\w+)",
        source="gef",
        example='[#0] Id 1, Name: "app", stopped 0x401136 in pad (), reason: SIGSEGV',
    ),
    Statement(  # CUDA's own format reads the exceptions that it knows the form of.
        ("CUDA Exception: ",),
        r"(?P<message>CUDA Exception: .+)",
        "device-error",
        example="CUDA Exception: Unknown Exception",
    ),
    Statement(
        ("Attaching to process",),
        r"^Attaching to process \d",
        "hang",
        "stack",
        likely=True,
        example="Attaching to process 4121",
    ),
    Statement(
        ("Signal: ",),
        r"^Signal: \d+ \((?P<signal>[A-Z]+)\)",
        details=(rf"^Hostname: {HOST}$",),
        reach=20,
        source="coredumpctl",
        example="Signal: 11 (SEGV)\nHostname: node1",
    ),
)

_START = rf"(?P<mark>#)? ?(?P<number>\d{{1,8}})(?: (?=0x\w{{4}}){ADDRESS})?(?: in\b)?(?: (?P<rest>.*))?"
_ARGUMENTS = r"(?:^| )\((?:\)$|\.\.\.\)$|[\w#.]+(?:@entry)?=)"
_LIBRARY_AND_OFFSET = r" ?\(((?:[A-Z]:\\[^()]+?|[^()\s]+?))(?::\w+)? ?\+ ?(0x[0-9a-f]+)\)$"
_LIBRARY = either(r"(?: from (?:target:)?| - (?=/))((?:[A-Z]:)?[^\s:]+)$", rf" at (\S+{LIBRARY})$")
_SOURCE = either(
    r"(?:^| )(?:(?:at|from) )?(?P<file>\S*?):(?P<line>\d+)(?::\d+)?$",
    rf" (?:at )?(?P<file_alone>\S+{NATIVE_SOURCE})$",
    r" <null>$",
)
_ENDED = r" (?:at \S+:\d+|from \S+)$"
_NEXT_ITEM = r"#\d|\d+ (?:0x|\S+ \()|\d+$|Thread \d|\(gdb\)"
_CONTINUATION = rf"at \S+(?::\d+|{LIBRARY})$|from \S+$|\((?:\)|\w+=)"
_STOPPED = r"received signal [A-Z]"
_PASSING = r"SIG(?:PIPE|USR[12]|CONT|CHLD|WINCH|URG|PROF|\d\d)"
_MOST_WRAPS = 12


def read(stream: Stream) -> Iterator[Observation]:
    numbered = (index for index, line in enumerate(stream.lines) if line[0] in "#0123456789")
    for stack in gather(stream, numbered, _parse) or _stop_lines(stream):
        if _at_breakpoint(stream, stack) or _at_passing_signal(stream, stack):
            continue
        text = "\n".join(stream.lines[stack.start : min(stack.end + 1, stack.start + 8)])
        from_gdb = re.search(r" \((?:\)|\w+=.*\))\s(?:at|from) | in \S.* \(\)$", text, re.MULTILINE)
        # One line that only looks like a frame is more often a table's row or an issue's number.
        if from_gdb or len(stack.frames) > 1 or stack.frames[0].module or stack.frames[0].file:
            yield from observations_of(stream, "gdb" if from_gdb else "backtrace", [stack])


def _at_breakpoint(stream: Stream, stack: Stack) -> bool:
    """Someone is stepping through code, unless they stopped where programs go to fail."""
    stop = re.search(r"Breakpoint \d[\d.]*, .*", stream.before(stack.start, 4))
    return bool(stop) and not re.search(r"abort|throw|assert|fatal|error|exit", stop[0] if stop else "")


def _at_passing_signal(stream: Stream, stack: Stack) -> bool:
    """gdb also stops for signals that programs ignore or handle."""
    signals = re.findall(r"received signal (SIG\w+)", stream.before(stack.start, 8))
    return bool(signals and re.fullmatch(_PASSING, signals[-1]))


def _stop_lines(stream: Stream) -> list[Stack]:
    """With no backtrace, the line on which gdb stopped still names one frame."""

    def parse(stream: Stream, index: int) -> Parsed | None:
        text, extra = _unwrapped(stream, index, stream.lines[index])
        found = re.fullmatch(r"(?:(0x[0-9a-f]{1,16}) in )?(.+ \(.*\)(?: (?:at|from) \S+)?)", text)
        if found and not text.startswith("[") and re.search(_STOPPED, stream.before(index, 3)):
            return Parsed(_frame(found[2], found[1]), 0, extra)
        return None

    return gather(stream, stream.holding(" ("), parse)


def _parse(stream: Stream, index: int) -> Parsed | None:
    if not (found := re.fullmatch(_START, stream.lines[index])):
        return None
    marked, number, address, rest = bool(found["mark"]), int(found["number"]), found["address"], found["rest"]
    if rest == SIGNAL_FRAME or (not rest and not address and _is_between_frames(stream, index, number)):
        return Parsed(Frame(SIGNAL_FRAME), number)  # Markdown leaves only the number of this frame.
    if not rest and not address:
        return None
    if python := re.match(r'File "(.+)", line (\d+), in (\S+)', rest or ""):
        return Parsed(python_frame(python[3], python[1], python[2]), number)
    text, extra = _unwrapped(stream, index, rest or "")
    unmistakable = address and (marked or len(address) > 9)
    return Parsed(_frame(text, address), number, extra) if unmistakable or _is_frame(text, marked) else None


def _is_between_frames(stream: Stream, index: int, number: int) -> bool:
    follows = re.match(rf"#?{number + 1} ", stream.after(index, 1))
    return bool(follows and re.search(rf"(?m)^#?{number - 1} ", stream.before(index, 4)))


def _is_frame(text: str, marked: bool) -> bool:
    """Whether the text after a number is a frame with no address, and not a numbered line of source code."""
    if text.endswith((";", "{")) or (not marked and re.match(r"(?:def|if|for|while|return) |\S+ = ", text)):
        return False
    if re.search(rf"{_ARGUMENTS}| \(\){_ENDED}|{_LIBRARY_AND_OFFSET}|\(BuildId: \w+\)$", text):
        return True
    return marked and bool(
        re.search(rf" (?:at|from) \S*:\d+$|{LIBRARY}$|\(inlined\)|{NATIVE_SOURCE}:\d+", text)
    )


def _unwrapped(stream: Stream, index: int, text: str) -> tuple[str, int]:
    """`text` with the lines that gdb wrapped it onto, and their count."""
    extra = 0
    for line in stream.lines[index + 1 : index + 1 + _MOST_WRAPS]:
        if re.search(_ENDED, text[-500:]) or re.match(_NEXT_ITEM, line):
            break
        unfinished = not text or text.count("(") > text.count(")") or text.endswith((" at", " from"))
        if not (unfinished or re.match(_CONTINUATION, line)):
            break
        text, extra = f"{text} {line}".strip(), extra + 1
    return text, extra


def _frame(text: str, address: str | None) -> Frame:
    """Takes the parts off the end: the build id, the library, the source, and then the arguments."""
    path = file = line = arguments = build_id = offset = None
    if build := re.search(r" ?\(BuildId: (\w+)\)$", text):
        text, build_id = text[: build.start()], build[1]
    if library := re.search(_LIBRARY_AND_OFFSET, text):
        text, path, offset = text[: library.start()], library[1], int(library[2][:18], 16)
    elif library := re.search(_LIBRARY, text):
        text, path = text[: library.start()], library[1] or library[2]
    if source := re.search(_SOURCE, text):
        text, file, line = text[: source.start()], source["file"] or source["file_alone"], source["line"]
    text, launches = re.subn(r"<<<[\d(),]+>>>", "", text)  # A kernel may come from Python, as Triton's do.
    if file and line and file.endswith(".py") and not launches:
        return python_frame(text, file, line)
    if file and line and re.search(rf"{LIBRARY}$", file):  # PyTorch gives an offset in the line's place.
        path, offset, file, line = file, int(line[:18]), None, None
    if opening := re.search(_ARGUMENTS, text):
        text, arguments = text[: opening.start()], text[opening.start() :].lstrip()[1:].removesuffix(")")
    if text.startswith(("(/", "(<")):  # A module with no offset, or none at all.
        text, path = "", text.strip("()")
    line = None if file == "<null>" else line
    return native_frame(
        text, path, file, line, address=address, offset=offset, arguments=arguments, build_id=build_id
    )
