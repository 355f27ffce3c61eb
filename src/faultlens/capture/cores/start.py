"""The arguments and variables with which a core's process began: the kernel put them atop its stack."""

import os
from typing import NamedTuple

from faultlens.binary.elf import WORD
from faultlens.capture.cores.notes import Notes
from faultlens.capture.memory import Memory

_LARGEST = 8 << 20
_AUXILIARY_BYTES = 1024
_LEFT_OUT = "..."


class Start(NamedTuple):
    command: tuple[str, ...]
    environment: dict[str, str]


def start_of(notes: Notes, memory: Memory) -> Start:
    """Without the stack there is only the program's name.

    The notes have 79 characters of the command. But a secret among those could not be known, since the
    variable that holds it is gone, or its telling end is cut off.
    """
    program, *arguments = notes.command.split() or [""]
    named = (program, _LEFT_OUT) if arguments else (program,)
    return _from_stack(notes, memory) or Start(tuple(filter(None, named)), {})


def _from_stack(notes: Notes, memory: Memory) -> Start | None:
    """Upwards it holds argc, the pointers, random bytes, the strings, and the executable's name."""
    low, high = notes.random_bytes, notes.executable_name
    if not 0 < high - low < _LARGEST or len(texts := memory.read(low, high - low)) < high - low:
        return None
    region = memory.region(low)
    bottom = max(region.start if region else low, low - _AUXILIARY_BYTES - WORD * texts.count(0)) & -WORD
    words = memory.words(bottom, (low - bottom) & -WORD)
    for index in range(len(words) - 2, 0, -1):
        count, first = words[index - 1], words[index]
        if low < first < high and 0 < count < len(words) - index and not words[index + count]:
            strings = os.fsdecode(texts[first - low :]).split("\0")
            pairs = (each.partition("=") for each in strings[count:])
            # A program that has set its title has overwritten some of them.
            return Start(tuple(strings[:count]), {name: value for name, equals, value in pairs if equals})
    return None
