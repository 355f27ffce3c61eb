"""Boot an aarch64 machine once, run inside/ there, and read the cores that it leaves."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ENVIRONMENTS, answer, build, program
from watching import PROGRAMS, frames_of

HERE = Path(__file__).parent
SYSROOT = ENVIRONMENTS / "aarch64/root"
INSIDE = (
    "python -m pytest -q -ra --tb=short -p no:faultlens -p no:anyio --timeout 60 tests/aarch64/inside/*.py"
)
LISTING = """python
frame = gdb.newest_frame()
while frame:
    print("pc", frame.pc()) if frame.type() != gdb.INLINE_FRAME else None
    frame = frame.older()
end
"""


def native(failure):
    return [frame for frame in frames_of(failure) if frame["language"] == "native" and not frame["inlined"]]


def addresses_by_gdb(core, executable, folder):
    (folder / "listing").write_text(LISTING)
    settings = [
        f"set sysroot {SYSROOT}",
        "set backtrace past-main",
        f"file {executable}",
        f"core-file {core}",
    ]
    words = [word for each in settings for word in ("-ex", each)]
    command = [program("gdb-multiarch"), "-nx", "-batch", *words, "-x", folder / "listing"]
    listed = subprocess.run(command, capture_output=True, text=True).stdout
    return [int(address) for address in re.findall(r"(?m)^pc (\d+)", listed)]


# One test, so that parallel workers do not each boot their own.
def test_the_guest_passes_and_its_cores_read_here_as_they_did_live_and_as_in_gdb(tmp_path):
    program("qemu-system-aarch64")
    if not (ENVIRONMENTS / "aarch64/created").exists():
        pytest.skip("no aarch64 guest: run tests/aarch64/create")
    given, out = tmp_path / "in", tmp_path / "out"
    given.mkdir(), out.mkdir()
    crashes = build(PROGRAMS / "crashes.c", given / "crashes", "-O1")
    steps = ["-ex", "run", "-ex", f"generate-core-file {given}/core"]
    subprocess.run([program("gdb"), "-nx", "-batch", *steps, "--args", crashes, "wild"], capture_output=True)
    (given / "machine").write_text(os.uname().machine)

    environment = os.environ | {"IN": str(given), "OUT": str(out)}
    done = subprocess.run([HERE / "boot", f"CI=1 {INSIDE}"], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    python = SYSROOT / "usr/bin/python3.13"
    for name, executable in {"signed": out / "arm", "python": python, "onnxruntime": python}.items():
        core, live = out / name / "core", json.loads((out / name / "live.json").read_text())
        (failure,) = answer("explain", core, "--sysroot", SYSROOT, "--sysroot", out)["failures"]
        assert (frames_of(failure), failure["missing"]) == (unquoted(frames_of(live)), [])
        assert (failure["signature"], failure["fault"]["address"]) == (
            live["signature"],
            live["fault"]["address"],
        )
        # A caller's address is inside its call for us, and after it for gdb, which also shows handlers.
        ours = [(frame["address"] + 3) // 4 * 4 for frame in native(live)]
        assert len(ours) > 8 and addresses_by_gdb(core, executable, tmp_path)[-len(ours) :] == ours

    (failure,) = answer("explain", out / "onnxruntime/core")["failures"]
    assert failure["user_frame"]["function"] == "infer"
    assert re.search(r"\(onnxruntime [\d.]+\).*: not ", failure["missing"][0])
    shutil.rmtree(out)


def unquoted(frames):
    return [frame | {"source": None} for frame in frames]
