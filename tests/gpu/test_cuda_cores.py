"""Core files are written from NVIDIA's header and hold code from nvcc. No GPU wrote them."""

import random
import re
import struct
import subprocess
import tracemalloc
from pathlib import Path

import pytest
from cuda_scenes import (
    LONGER,
    OLDEST,
    LoadedCode,
    bad_read,
    compile_cubin,
    endless_loop,
    line_of,
    scene,
    write_core,
)
from support import answer, faultlens, program

from faultlens.binary.cubin import Cubin
from faultlens.binary.elf import Elf
from faultlens.binary.sass import access_of
from faultlens.capture.cuda_core import read_cuda_core
from faultlens.diagnose.verdict import diagnose
from faultlens.errors import FaultlensError
from faultlens.model.device import DeviceAccess

READ, CALLER = line_of("lookup.cu", "return table"), line_of("lookup.cu", "= fetch(")


@pytest.fixture
def core(driver, tmp_path):
    return lambda state: write_core(driver, tmp_path / "core.nvcudmp", state)


def read(path):
    return diagnose(read_cuda_core(Elf(path)))


def in_memory(data):
    return Elf("core", lambda offset, size: bytes(data[offset : offset + size]))


def places(state):
    return [(frame.function.partition("(")[0], frame.line) for frame in state.frames]


def test_explain_agrees_with_cuda_gdb(core, code):
    path = core(bad_read(code))
    (failure,) = answer("explain", path)["failures"]
    device = failure["device"]
    assert (failure["kind"], failure["user_frame"]["line"]) == ("device-error", READ)
    assert device["access"] == {"kind": "read", "size": 4, "space": "global"}
    assert (device["block"], device["thread"], device["gpu_name"]) == ([3, 0, 0], [37, 0, 0], "NVIDIA H100")

    words = [program("cuda-gdb"), "-nx", "-batch", "-ex", f"target cudacore {path}"]
    theirs = subprocess.run(words, capture_output=True, text=True).stdout
    assert f"cuda exception: {device['exception']}" in theirs.lower()
    assert "block (3,0,0), thread (37,0,0)" in theirs
    assert f"PC {device['pc']:#x}  {device['kernel']}" in theirs
    lines = re.search(r"lookup.cu:(\d+) in \w+ inlined from lookup.cu:(\d+)", theirs).groups()
    assert [frame["line"] for frame in device["frames"]] == list(map(int, lines))

    (pasted,) = answer("explain", "-", input=theirs)["failures"]
    for field in ("exception", "pc", "block", "thread", "grid_size", "block_size"):
        assert pasted["device"][field] == device[field]
    assert pasted["device"]["kernel"] == "gather"


@pytest.mark.parametrize("shape", [{"rows": OLDEST}, {"rows": LONGER}, {"sections_last": 1}])
def test_other_drivers_layouts_give_the_same(core, code, shape):
    usual = read(core(bad_read(code))).device
    assert read(core(bad_read(code, **shape))).device == usual
    assert places(usual) == [("fetch", READ), ("gather", CALLER)]


def test_a_called_function_has_its_callers(core, code):
    store, back = code.address("gather", "STG"), code.address("gather", "EXIT")
    state = read(core(bad_read(code, error_pc=store, pc=store + 16, return_address=back))).device
    assert places(state) == [
        ("put", line_of("lookup.cu", "out[index] =")),
        ("gather", line_of("lookup.cu", "put(out,")),
    ]
    assert state.access == DeviceAccess("write", 4, "global")


def test_without_the_faults_address_no_access_is_claimed(core, code):
    failure = read(core(bad_read(code, error_pc=0, pc=code.address("gather", "LDG"))))
    assert (failure.device.access, failure.device.exact) == (None, False)
    assert "a little after the fault" in " ".join(failure.findings[0].evidence)


def test_a_warp_that_has_ended_still_names_its_kernel(core, code):
    failure = read(core(bad_read(code, blocks=0)))
    assert (failure.device.thread, places(failure.device)[0]) == (None, ("fetch", READ))
    assert failure.device.kernel.startswith("gather(")
    assert "block and thread are unknown" in failure.missing[0]


def test_a_dump_without_a_fault_says_what_ran(core, code):
    running = read(core(endless_loop(code)))
    assert places(running.device) == [("wait_for", line_of("lookup.cu", "while (!"))]
    assert (running.kind, [each.id for each in running.findings]) == ("hang", ["kernel-running"])
    assert read(core(scene(code, blocks=0))).findings[0].id == "no-kernel-running"


def test_what_the_file_lacks_is_named(core, code, tmp_path):
    plain = LoadedCode(compile_cubin("lookup.cu", tmp_path / "plain.cubin", "-arch=sm_90"))
    failure = read(core(bad_read(plain)))
    assert places(failure.device) == [("gather", None)]
    assert "-lineinfo" in failure.missing[0]

    failure = read(core(bad_read(code, image=b"", exception=77)))
    assert (failure.device.kernel, failure.device.exception) == (None, "number 77")
    assert "holds no code" in failure.missing[0]


def test_a_huge_core_is_read_in_little_memory(core, code):
    path = core(bad_read(code, blocks=12, warps=64, memory=8 << 30))
    with path.open("rb") as file:
        assert struct.unpack("<60xH", file.read(62)) == (0,), "too many sections for the header to count"
    tracemalloc.start()
    state = read_cuda_core(Elf(path)).device
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (state.block, places(state)[0]) == ((11, 0, 0), ("fetch", READ))
    assert peak < 10 << 20


def test_a_cut_core_gives_what_it_holds_or_an_error(core, code):
    path = core(bad_read(code))
    data = path.read_bytes()
    failure = read_cuda_core(in_memory(data[:-100]))
    assert failure.device.thread == (37, 0, 0)
    assert "cut short" in failure.missing[0]

    # The faulting warp is lost, and the others must not pass for a hang.
    path.write_bytes(data[:-10_000])
    done = faultlens("explain", path)
    assert done.returncode == 2
    assert "is a CUDA core file that cannot be read: it was cut short" in done.stderr

    with pytest.raises(FaultlensError, match="ends before its list of sections"):
        read_cuda_core(in_memory(core(bad_read(code, sections_last=1)).read_bytes()[:5000]))


def test_garbled_cores_raise_only_our_error(core, code):
    data = core(bad_read(code, blocks=1)).read_bytes()
    chance, image, outcomes = random.Random(1), data.index(b"\x7fELF", 4), set()
    for _ in range(300):
        garbled = bytearray(data)
        start, size = chance.choice([(20, 1000), (image, len(code.image)), (20, len(data) - 20)])
        for _ in range(chance.choice([2, 20, 200])):
            garbled[start + chance.randrange(size)] = chance.choice([0, 255, chance.randrange(256)])
        try:
            outcomes.add(read_cuda_core(in_memory(garbled)).kind)
        except FaultlensError:
            outcomes.add("refused")
    assert {"device-error", "refused"} <= outcomes


def by_mnemonic(text):
    name, *suffixes = text.split()[0].split(".")
    found = re.fullmatch(r"(LD|ST|ATOM|RED)([GSL]?)", name)
    if not found:
        return None
    space = {"G": "global", "S": "shared", "L": "local"}.get(found[2], "global" if name == "RED" else None)
    bits = next((int(each.lstrip("US")) for each in suffixes if re.fullmatch(r"[US]?\d+", each)), 32)
    kind = {"LD": "read", "ST": "write"}.get(found[1], "atomic")
    return DeviceAccess(kind, None if kind == "atomic" else bits // 8, space)


@pytest.mark.parametrize("architecture", [75, 80, 90, 120])
def test_accesses_and_their_lines_agree_with_nvdisasm(architecture, tmp_path):
    flags = (f"-arch=sm_{architecture}", "-lineinfo")
    loaded = LoadedCode(compile_cubin("accesses.cu", tmp_path / "accesses.cubin", *flags))
    cubin, kinds = Cubin(in_memory(loaded.image)), set()
    for section, offset, text, lines in loaded.rows:
        address = loaded.starts[section] + offset
        access = access_of(cubin.instruction_at(address), architecture // 10)
        assert access == by_mnemonic(text), text
        if access:
            kinds.add(access)
            assert [(Path(frame.file).name, frame.line) for frame in cubin.frames_at(address)] == lines
    assert len(kinds) > 35
