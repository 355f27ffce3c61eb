"""From a line of the text that PoCL compiled, which it deletes, to that line in the user's file."""

import logging
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from faultlens.diagnose.blame import kernel_frames
from faultlens.diagnose.generated import is_generated_file
from faultlens.diagnose.kernels import KernelReader, Locate
from faultlens.diagnose.user_line import as_user_frame, is_users, source_lines
from faultlens.model.failure import Failure, Kernel, UserFrame

_ONE_LINE_LITERAL = r'\s*(?:[^"]*=\s*)?"(?:[^"\\]|\\[^n])*\\n"[\s;,)]*'
# Quotes, escapes, and the fields of a template, any of which may add or drop lines.
_NOT_VERBATIM = r"""["\\$]|'''|\{[\w.]+(?:\(.*\))?\}|\{%|%\(|%s|^\s*%|#\s*line\b"""


def _read(kernel: Kernel, failure: Failure, locate: Locate) -> Iterator[Kernel]:
    # The lines of built-in functions lie in PoCL's own sources, which are not on this machine.
    placed = (f for f in kernel_frames(failure) if f.line and (is_generated_file(f.file) or f.source))
    frame = next(placed, None)
    if frame and is_users(frame):
        yield replace(kernel, stopped_at=as_user_frame(frame))
    elif frame and frame.path and frame.line and kernel.name and len(kernel.lines) == 1:
        definition, declared = (
            kernel.lines[0],
            _declared_at(locate(frame.path), kernel.name, frame.file or ""),
        )
        # Code that belongs to no statement is given the kernel's first line.
        if declared and declared != frame.line:
            lines, line = source_lines(locate(definition.file)), definition.line + frame.line - declared
            first, last = sorted((definition.line, line))
            if first > 0 and last <= len(lines) and _is_line_for_line(lines[first - 1 : last]):
                text = lines[line - 1].strip()
                text = text.strip('";,) ').removesuffix("\\n").strip() if text.startswith('"') else text
                yield replace(kernel, stopped_at=UserFrame(definition.file, line, None, frame.function, text))


def _is_line_for_line(lines: Sequence[str]) -> bool:
    """Whether each of these lines of a program is one line of the kernel's text."""
    if all(re.fullmatch(_ONE_LINE_LITERAL, line) for line in lines):
        return True
    # The string may open on the first line and close on the last.
    inner = (re.sub(r'^.*?(?:"""|R"\w*\()', "", lines[0]), *lines[1:-1])
    return not any(re.search(_NOT_VERBATIM, line) for line in inner)


def _declared_at(library: str, name: str, source: str) -> int | None:
    """The line of the kernel's name, if that is in the same file as the code that stopped."""
    from elftools.elf.elffile import ELFFile

    try:
        with open(library, "rb") as file:
            dwarf = ELFFile(file).get_dwarf_info()
            for unit in dwarf.iter_CUs():
                for entry in unit.get_top_DIE().iter_children():
                    values = {key: attribute.value for key, attribute in entry.attributes.items()}
                    if entry.tag == "DW_TAG_subprogram" and values.get("DW_AT_name") == name.encode():
                        header = dwarf.line_program_for_CU(unit).header
                        own = header.file_entry[values["DW_AT_decl_file"] - (header.version < 5)].name
                        return int(values["DW_AT_decl_line"]) if source.endswith(own.decode()) else None
    except Exception:  # pyelftools raises many types on damaged or newer DWARF; the line is optional
        logging.getLogger(__name__).debug("cannot read %s", library, exc_info=True)
    return None


READERS = (KernelReader("PoCL", _read),)
