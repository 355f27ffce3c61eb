"""Where CPython keeps its threads and frames, in bytes from the start of each structure.

Releases up to 3.12 are tabulated from their headers. Later ones publish their offsets at the start of
`_PyRuntime`, and the tables say where in that block each one is.
"""

from msgspec.structs import replace

from faultlens.capture.memory import Memory
from faultlens.model.record import Record

OFFSETS_COOKIE = b"xdebugpy"
GIL_SIZE, GIL_HOLDER, GIL_LOCKED = 216, 8, 16  # where mutexes are larger, all of the futexes still lie within


class Offsets(Record, frozen=True):
    interpreters: int
    next_interpreter: int
    threads: int
    next_thread: int
    thread_ident: int
    previous_frame: int
    frame_code: int
    frame_position: int
    frame_locals: int
    code_file: int
    code_name: int
    code_first_line: int
    code_lines: int
    thread_frame: int = 0
    thread_c_frame: int = 0
    c_frame_current: int = 0
    c_frame_previous: int = 0
    frame_owner: int = 0
    frame_is_entry: int = 0
    code_instructions: int = 0
    runtime_gil: int = 0
    interpreter_gil: int = 0
    thread_join_lock: int = 0
    bytes_size: int = 16
    bytes_data: int = 32
    text_length: int = 16
    text_state: int = 32
    text_ascii_data: int = 48
    text_wide_header: int = 24
    integer_size: int = 16
    integer_digits: int = 24
    frame_copy_index: int = 0
    code_copies: int = 0
    free_threaded: bool = False


_3_8 = Offsets(
    interpreters=32, next_interpreter=0, threads=8, next_thread=8, thread_ident=176, thread_frame=24,
    thread_join_lock=208, previous_frame=24, frame_code=32, frame_position=104, frame_locals=360,
    code_file=104, code_name=112, code_first_line=40, code_lines=120, runtime_gil=1152,
)  # fmt: skip
_3_11 = Offsets(
    interpreters=40, next_interpreter=0, threads=16, next_thread=8, thread_ident=152, thread_c_frame=56,
    thread_join_lock=192, c_frame_current=8, c_frame_previous=16, previous_frame=48, frame_code=32,
    frame_position=56, frame_locals=72, frame_owner=69, frame_is_entry=68, code_file=112, code_name=120,
    code_first_line=72, code_lines=136, code_instructions=184, runtime_gil=360,
)  # fmt: skip
_TABULATED = {
    8: _3_8,
    9: replace(_3_8, runtime_gil=352),
    10: replace(
        _3_8, runtime_gil=352, frame_position=96, frame_locals=352, thread_c_frame=48, c_frame_previous=8
    ),
    11: _3_11,
    12: replace(
        _3_11, threads=72, thread_ident=136, thread_join_lock=176, c_frame_current=0, c_frame_previous=8,
        previous_frame=8, frame_code=0, frame_owner=70, frame_is_entry=0, code_first_line=68,
        code_instructions=192, runtime_gil=0, interpreter_gil=384, text_ascii_data=40, text_wide_header=16,
    ),
}  # fmt: skip

# Positions in _Py_DebugOffsets for 3.13, 3.14 and 3.15.
_FIRST_PUBLISHED = 13
_PUBLISHED = {
    "interpreters": (40, 40, 40),
    "next_interpreter": (64, 64, 64),
    "threads": (72, 72, 72),
    "interpreter_gil": (112, 120, 120),
    "next_thread": (168, 192, 192),
    "thread_frame": (184, 208, 208),
    "thread_ident": (192, 216, 240),
    "previous_frame": (232, 256, 320),
    "frame_code": (240, 264, 328),
    "frame_position": (248, 272, 336),
    "frame_locals": (256, 280, 344),
    "frame_owner": (264, 288, 352),
    "frame_copy_index": (None, 304, 368),
    "code_file": (280, 320, 384),
    "code_name": (288, 328, 392),
    "code_lines": (304, 344, 408),
    "code_first_line": (312, 352, 416),
    "code_instructions": (344, 384, 448),
    "code_copies": (None, 392, 456),
    "integer_size": (496, 576, 672),
    "integer_digits": (504, 584, 680),
    "bytes_size": (520, 600, 696),
    "bytes_data": (528, 608, 704),
    "text_state": (544, 624, 720),
    "text_length": (552, 632, 728),
    "text_ascii_data": (560, 640, 736),
}


def tabulated(minor: int) -> Offsets | None:
    return _TABULATED.get(minor)


def offsets_of(minor: int, memory: Memory, runtime: int) -> Offsets | None:
    """None for a release that is not known here."""
    if minor in _TABULATED:
        return _TABULATED[minor]
    column = minor - _FIRST_PUBLISHED
    if not 0 <= column < len(_PUBLISHED["threads"]) or memory.read(runtime, 8) != OFFSETS_COOKIE:
        return None
    offsets = {
        name: memory.pointer(runtime + place)
        for name, places in _PUBLISHED.items()
        if (place := places[column]) is not None
    }
    return Offsets(**offsets, text_wide_header=16, free_threaded=bool(memory.pointer(runtime + 16)))
