"""Real GPU code from nvcc, placed as a driver would, and the states of a GPU that runs it."""

import ctypes
import re
import struct
import subprocess
from functools import cached_property
from pathlib import Path

from elftools.elf.elffile import ELFFile
from support import program

PROGRAMS = Path(__file__).parent / "gpu/programs"
ILLEGAL_ADDRESS = 14
OLDEST, LONGER = 1, 2
_BASE, _APART = 0x7F31AB000000, 0x10000


def line_of(name, words):
    return next(n for n, text in enumerate((PROGRAMS / name).read_text().splitlines(), 1) if words in text)


def compile_cubin(source, output, *flags):
    subprocess.run([program("nvcc"), "-cubin", PROGRAMS / source, "-o", output, *flags], check=True)
    return output


def disassembly(cubin):
    """Each instruction's section, offset, text and source lines, innermost first, by NVIDIA's own tool."""
    listing = subprocess.check_output([program("nvdisasm"), "-c", "-gi", "-ndf", cubin], text=True)
    section, lines, is_new = None, [], True
    for text in listing.splitlines():
        if found := re.match(r"\s*\.section\s+([^,]+)", text):
            section, lines = found[1], []
        elif found := re.match(r'\s*//## File "(.*?)", line (\d+)', text):
            lines, is_new = [*([] if is_new else lines), (Path(found[1]).name, int(found[2]))], False
        elif found := re.match(r"\s*/\*([0-9a-f]+)\*/\s+(?:@\S+ )?(.*?) ?;", text):
            is_new = True
            yield section, int(found[1], 16), found[2], lines


class LoadedCode:
    """A cubin with an address for each function, in its sections, its symbols and its debugging tables."""

    def __init__(self, cubin):
        self.cubin, self.image, self.starts = cubin, bytearray(cubin.read_bytes()), {}
        with cubin.open("rb") as file:
            elf = ELFFile(file)
            bases = {}
            for index, section in enumerate(elf.iter_sections()):
                if section.name.startswith(".text."):
                    bases[index] = self.starts[section.name] = _BASE + index * _APART
                    self._put(elf["e_shoff"] + index * elf["e_shentsize"] + 16, bases[index])
            table = elf.get_section_by_name(".symtab")
            values = [each["st_value"] + bases.get(each["st_shndx"], 0) for each in table.iter_symbols()]
            for index, value in enumerate(values):
                self._put(table["sh_offset"] + index * table["sh_entsize"] + 8, value)
            for section in elf.iter_sections():
                if re.match(r"\.rela?\.(nv_)?debug_(line|frame)", section.name):
                    target = elf.get_section(section["sh_info"])["sh_offset"]
                    for each in section.iter_relocations():
                        if each["r_info_type"] == 2:  # a whole address
                            value = values[each["r_info_sym"]] + each.entry.get("r_addend", 0)
                            self._put(target + each["r_offset"], value)

    @cached_property
    def rows(self):
        return list(disassembly(self.cubin))

    def _put(self, offset, value):
        struct.pack_into("<Q", self.image, offset, value)

    def address(self, kernel, instruction=""):
        """Of the kernel's start, or of its last instruction that begins so."""
        name = next(name for name in self.starts if kernel in name)
        if not instruction:
            return self.starts[name]
        return self.starts[name] + max(
            at for where, at, text, _ in self.rows if where == name and text.startswith(instruction)
        )


def scene(code, kernel="gather", *, exception=0, pc=0, error_pc=0, return_address=0, **shape):
    """The bytes of a `struct scene`."""
    shape = {"blocks": 4, "warps": 2, "rows": 0, "memory": 0, "sections_last": 0} | shape
    image = shape.pop("image", code.image)
    numbers = (exception, code.address(kernel), pc, error_pc, return_address, *shape.values(), len(image))
    return struct.pack("<11Q", *numbers) + bytes(image)


def bad_read(code, **changes):
    """`fetch` reads beyond its table, and the thread has gone on to the next line."""
    places = {"error_pc": code.address("gather", "LDG"), "pc": code.address("gather", "CALL")}
    return scene(code, **({"exception": ILLEGAL_ADDRESS} | places | changes))


def endless_loop(code, **changes):
    return scene(code, "wait_for", pc=code.address("wait_for", "ISETP.NE"), **changes)


def write_core(driver, path, state):
    assert ctypes.CDLL(driver).write_core(bytes(path), state) == 0
    return path
