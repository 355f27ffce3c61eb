"""Compile the guard-page allocator into the wheel, on the platforms that can use it.

The compiler is Zig's, a build requirement, so installing from source needs none on the machine, and
the library works with any glibc from 2.17 on. FAULTLENS_BUILD_MACHINE=aarch64, or x86_64, builds that
processor's wheel on any machine. After editing the C file: `python hatch_build.py`.
"""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = "src/faultlens/capture/guard_allocator.c"
LIBRARY = "faultlens/capture/libfaultlens-guard.so"
MACHINES = ("x86_64", "aarch64")
FLAGS = (
    "-shared", "-fPIC", "-O2", "-s", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-builtin",
    "-fasynchronous-unwind-tables", "-Wl,-z,now", "-Wl,-Bsymbolic", "-ldl", "-lpthread",
)  # fmt: skip


def compile_allocator(root: str | Path, machine: str, output: str | Path) -> None:
    target = ("-target", f"{machine}-linux-gnu.2.17")
    command = [sys.executable, "-m", "ziglang", "cc", SOURCE, "-o", str(output), *target, *FLAGS]
    subprocess.run(command, cwd=root, check=True)


def allocator_machine() -> str | None:
    """The processor to compile for. None where the allocator cannot be used."""
    if asked := os.environ.get("FAULTLENS_BUILD_MACHINE"):
        if asked not in MACHINES:
            raise ValueError(f"FAULTLENS_BUILD_MACHINE is {asked}, but must be {' or '.join(MACHINES)}")
        return asked
    has_glibc = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
    return platform.machine() if has_glibc and platform.machine() in MACHINES else None


class AllocatorHook(BuildHookInterface):
    """Elsewhere the wheel is pure Python, and `run --memory` offers the other checkers."""

    def dependencies(self):
        return ["ziglang>=0.13"] if allocator_machine() else []

    def initialize(self, version, build_data):
        if not (machine := allocator_machine()):
            return
        build_data.update(tag=f"py3-none-manylinux_2_17_{machine}", pure_python=False)
        if version == "editable":
            compile_allocator(self.root, machine, f"src/{LIBRARY}")
            return
        # Apart from the checkout, whose own copy may be in use and for another processor.
        self.scratch = tempfile.TemporaryDirectory()
        output = Path(self.scratch.name, Path(LIBRARY).name)
        compile_allocator(self.root, machine, output)
        build_data["force_include"][str(output)] = LIBRARY


if __name__ == "__main__":
    compile_allocator(Path(__file__).parent, platform.machine(), f"src/{LIBRARY}")
