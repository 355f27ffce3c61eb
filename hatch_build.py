"""Compile the preloaded libraries into the wheel, on the platforms that can use them.

The compiler is Zig's, a build requirement, so installing from source needs none on the machine, and
the libraries work with any glibc from 2.17 on. FAULTLENS_BUILD_MACHINE=aarch64, or x86_64, builds that
processor's wheel on any machine. After editing a C file: `python hatch_build.py`.
"""

import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCES = {
    "faultlens/capture/libfaultlens-guard.so": "src/faultlens/capture/guard_allocator.c",
    "faultlens/capture/cores/libfaultlens-core.so": "src/faultlens/capture/cores/private_core.c",
}
MACHINES = ("x86_64", "aarch64")
FLAGS = (
    "-shared", "-fPIC", "-O2", "-s", "-Wall", "-Wextra", "-fvisibility=hidden", "-fno-builtin",
    "-fasynchronous-unwind-tables", "-Wl,-z,now", "-Wl,-Bsymbolic", "-ldl", "-lpthread",
)  # fmt: skip


def compile_libraries(root: str | Path, machine: str, folder: str | Path) -> None:
    target = ("-target", f"{machine}-linux-gnu.2.17")
    for library, source in SOURCES.items():
        (output := Path(root, folder, library)).parent.mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "ziglang", "cc", source, "-o", str(output), *target, *FLAGS]
        subprocess.run(command, cwd=root, check=True)


def target_machine() -> str | None:
    """The processor to compile for. None where the libraries cannot be used."""
    if asked := os.environ.get("FAULTLENS_BUILD_MACHINE"):
        if asked not in MACHINES:
            raise ValueError(f"FAULTLENS_BUILD_MACHINE is {asked}, but must be {' or '.join(MACHINES)}")
        return asked
    has_glibc = sys.platform == "linux" and platform.libc_ver()[0] == "glibc"
    return platform.machine() if has_glibc and platform.machine() in MACHINES else None


class LibrariesHook(BuildHookInterface):
    """Elsewhere the wheel is pure Python, and `run --memory` offers the other checkers."""

    def dependencies(self):
        return ["ziglang>=0.13"] if target_machine() else []

    def initialize(self, version, build_data):
        if not (machine := target_machine()):
            return
        build_data.update(tag=f"py3-none-manylinux_2_17_{machine}", pure_python=False)
        if version == "editable":
            compile_libraries(self.root, machine, "src")
            return
        # Apart from the checkout, whose own copy may be in use and for another processor.
        self.scratch = tempfile.TemporaryDirectory()
        compile_libraries(self.root, machine, self.scratch.name)
        build_data["force_include"].update({f"{self.scratch.name}/{library}": library for library in SOURCES})


if __name__ == "__main__":
    compile_libraries(Path(__file__).absolute().parent, platform.machine(), "src")
