from pathlib import Path

import pytest
from cuda_scenes import PROGRAMS, LoadedCode, compile_cubin
from support import build, program


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """The stand-in for libcuda, with the writer of core files. NVIDIA's header comes with cuda-gdb."""
    toolkit = Path(program("cuda-gdb")).resolve().parent.parent
    places = ("include", "extras/Debugger/include", "targets/*/include")
    header = next((path for place in places for path in toolkit.glob(f"{place}/cudacoredump.h")), None)
    if not header:
        pytest.skip(f"{toolkit} has no cudacoredump.h")
    library = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    flags = ("-shared", "-fPIC", f"-I{header.parent}", PROGRAMS / "core_writer.c")
    return build(PROGRAMS / "driver.c", library, *flags)


@pytest.fixture(scope="session")
def code(tmp_path_factory):
    cubin = tmp_path_factory.mktemp("code") / "lookup.cubin"
    return LoadedCode(compile_cubin("lookup.cu", cubin, "-arch=sm_90", "-lineinfo"))
