"""Which memory an instruction of an NVIDIA GPU touches, from Volta on.

NVIDIA does not publish the encoding. These are the opcodes that its `nvdisasm` prints as loads, stores and
atomics, which a test checks for each architecture. Any other instruction is unknown.
"""

from faultlens.model.device import DeviceAccess, Space, Verb

INSTRUCTION_BYTES = 16
_ARCHITECTURES = range(7, 13)
_SIZES = (1, 1, 2, 2, 4, 8, 16, None)
_SIZE_BIT = 73
# With no space, the instruction takes a pointer to any. Most have several forms.
_FORMS: dict[tuple[Verb, Space | None], tuple[int, ...]] = {
    ("read", "global"): (0x381, 0x981, 0x97E),
    ("read", "shared"): (0x984,),
    ("read", "local"): (0x983,),
    ("read", None): (0x980,),
    ("write", "global"): (0x386, 0x986, 0x97F),
    ("write", "shared"): (0x388, 0x988),
    ("write", "local"): (0x387,),
    ("write", None): (0x985,),
    ("atomic", "global"): (0x3A8, 0x3A9, 0x98E, 0x9A3, 0x9A6, 0x9A8),
    ("atomic", "shared"): (0x38C, 0x38D),
    ("atomic", None): (0x38B, 0x98A, 0x9A2),
}
_OF_32_BYTES = (0x97E, 0x97F)


def access_of(instruction: bytes, architecture: int) -> DeviceAccess | None:
    """`architecture` is the major number of the compute capability."""
    if architecture not in _ARCHITECTURES or len(instruction) != INSTRUCTION_BYTES:
        return None
    bits = int.from_bytes(instruction, "little")
    opcode = bits & 0xFFF
    size = 32 if opcode in _OF_32_BYTES else _SIZES[bits >> _SIZE_BIT & 7]
    for (kind, space), opcodes in _FORMS.items():
        if opcode in opcodes:
            return DeviceAccess(kind, None if kind == "atomic" else size, space)
    return None
