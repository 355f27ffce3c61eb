"""Which compute shader a piece of lavapipe's machine code was compiled from.

Mesa publishes no layout, and distributions strip it. So each record is recognised by its pointers to
itself or to its owner, and a release that lays them out otherwise gives no name rather than a wrong one.
"""

import glob
import os
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec.structs import replace

from faultlens.binary.elf import WORD
from faultlens.binary.spirv import MAGIC, SpirvModule, read_module
from faultlens.capture import procfs
from faultlens.capture.image import Image
from faultlens.capture.jit import Namer, is_heap, occurrences
from faultlens.capture.memory import Memory
from faultlens.model.failure import Region
from faultlens.model.stack import Frame

_LARGEST_CODE = 4 << 20
_LARGEST_MODULE = 16 << 20
_VARIANT_HEAD = 256
_NIR_HEAD = 1024
_HASH_BYTES = 32
_MOST_FILES = 2000
_MOST_CANDIDATES = 4


def _name(image: Image, code: Region, frames: Sequence[Frame]) -> Iterator[Frame]:
    memory = image.memory
    if code.end - code.start > _LARGEST_CODE or not any(image.modules.named("libvulkan_lvp")):
        return
    shaders = set(_shaders_of(memory, code))
    if len(shaders) != 1 or not (name := _entry_point(memory, nir := shaders.pop())):
        return
    held = [(digest, module) for digest, module in _modules(memory) if name in module.entry_points]
    head = memory.read(nir, _NIR_HEAD)
    # Newer releases copy the module's hash into the shader. In older ones those bytes are no hash.
    own = next((module for digest, module in held if _is_random(digest) and digest in head), None)
    if own:
        path = _file_of(own, image.pid)
        module = path and os.path.basename(path)
        yield from (replace(f, function=name, file=own.source, module=module, path=path) for f in frames)
        return
    # Most programs destroy a module once they have its pipeline, so the culprit may be among the files only.
    nearby = ((path, read_module(procfs.read(path, _LARGEST_MODULE))) for path in _files_near(image.pid))
    files = {each.source or path for path, each in nearby if each and name in each.entry_points}
    files |= {file for _, each in held if (file := each.source or _file_of(each, image.pid))}
    names = sorted(set(map(os.path.basename, files)))
    listed = ", ".join(names[:_MOST_CANDIDATES]) + (", ..." if len(names) > _MOST_CANDIDATES else "")
    for frame in frames:
        hint = f"generated code, perhaps of {listed} or a module that is gone" if files else frame.hint
        yield replace(frame, function=name, hint=hint)


def _shaders_of(memory: Memory, code: Region) -> Iterator[int]:
    """The `nir_shader` of each `lp_compute_shader_variant` whose function lies in the region."""
    high_bytes = [high.to_bytes(6, "little") for high in range(code.start >> 16, (code.end - 1 >> 16) + 1)]
    for found in occurrences(memory, filter(is_heap, memory.regions), *high_bytes):
        field = found - 2
        if field % WORD or len(words := memory.words(field, 9 * WORD)) < 9:
            continue
        # The function, a count, two list items that each end in their variant, and the shader.
        function, _, _, following, variant, _, _, variant_again, shader = words
        is_variant = variant == variant_again and 0 <= field - variant < _VARIANT_HEAD
        is_listed = is_variant and memory.pointer(following) == field + 2 * WORD
        if is_listed and code.start <= function < code.end:
            yield memory.pointer(shader + 2 * WORD)


def _entry_point(memory: Memory, nir: int) -> str | None:
    """Inlining leaves one `nir_function`: a list node, a name, the shader."""
    functions = (each for each in memory.words(nir, _NIR_HEAD) if memory.pointer(each + 3 * WORD) == nir)
    names = {memory.text(memory.pointer(each + 2 * WORD), 512) for each in functions}
    named = [name for name in names if name.isascii() and name.replace("$", "_").isidentifier()]
    return named[0] if len(named) == 1 else None


def _modules(memory: Memory) -> Iterator[tuple[bytes, SpirvModule]]:
    """A `vk_shader_module` ends in a hash, a size and the code."""
    for start in occurrences(memory, filter(is_heap, memory.regions), MAGIC):
        size = memory.number(start - 4, 4) or 0
        if size <= _LARGEST_MODULE and (module := read_module(memory.read(start, size))):
            yield memory.read(start - 4 - _HASH_BYTES, _HASH_BYTES), module


def _is_random(digest: bytes) -> bool:
    return len(set(digest)) > _HASH_BYTES // 2


def _files_near(pid: int) -> Iterator[str]:
    """Those of SPIR-V on the command line, or near the working directory."""
    folder = procfs.link(f"/proc/{pid}/cwd")
    near = (
        path for depth in range(3) for path in glob.iglob("*/" * depth + "*.spv", root_dir=folder or None)
    )
    for name in (*procfs.command(pid), *islice(near, _MOST_FILES)):
        path = os.path.normpath(os.path.join(folder, name))
        if os.path.isfile(path) and procfs.read(path, len(MAGIC)) == MAGIC:
            yield path


def _file_of(module: SpirvModule, pid: int) -> str | None:
    size = len(module.code)
    fitting = (path for path in _files_near(pid) if os.path.getsize(path) == size)
    return next((path for path in fitting if procfs.read(path, size) == module.code), None)


NAMERS = (Namer(_name),)
