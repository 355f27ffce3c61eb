"""End to end, with a stand-in for the driver that honours the documented variables."""

import os
import shutil
import subprocess
import sys
import time

import pytest
from cuda_scenes import PROGRAMS, bad_read, endless_loop, line_of
from support import answer, faultlens

from faultlens.commands.triage import schedule, second_look_step
from faultlens.model.experiment import Experiment
from faultlens.model.trial import Settings
from faultlens.trials import checkers, gpu_dump
from faultlens.workflows.subject import Subject

LAUNCH, WAIT = line_of("train.py", "# the launch"), line_of("train.py", "# the wait")
SANITIZER = """#!/bin/sh
env | grep -q CUDA_ENABLE_COREDUMP && exit 9
echo sanitized >> checkpoint
for word; do case $word in --log-file=*) log=${word#*=};; esac; done
cat > "${log%/*}/1.log" <<END
========= Invalid __global__ read of size 4 bytes
=========     at gather(const float *, const long *, float *)+0x90 in /work/lookup.cu:2
=========     by thread (37,0,0) in block (3,0,0)
=========     Address 0x7f40c2a00800 is out of bounds
=========     and is 1,025 bytes after the nearest allocation at 0x7f40c2a00000 of size 1,024 bytes
END
exit 1
"""


@pytest.fixture
def train(driver, tmp_path, monkeypatch):
    """The command that runs a scene, or one of the program's own hangs."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(PROGRAMS / "train.py", tmp_path)

    def command(work):
        if isinstance(work, bytes):
            (tmp_path / "kernel").write_bytes(work)
        return (sys.executable, "train.py", driver, "kernel" if isinstance(work, bytes) else work)

    return command


@pytest.fixture
def triage(monkeypatch, tmp_path):
    """Only the capture and the second look: the searches have tests of their own."""
    steps = [each for each in schedule._SEARCH_STEPS if each.act is second_look_step.second_look]
    monkeypatch.setattr(schedule, "_CHEAPENING_STEPS", ())
    monkeypatch.setattr(schedule, "_SEARCH_STEPS", tuple(steps))
    monkeypatch.setattr(
        schedule, "_undone", lambda planned, done: [s for s in planned if s in steps and len(done.steps) < 2]
    )
    monkeypatch.setattr(schedule, "_REPORT_STEPS", ())

    def run(command, timeout=None):
        subject = Subject(Experiment(command, directory=str(tmp_path), timeout=timeout))
        result = schedule.triage(subject, tmp_path / "out", 120, Settings(timeout=timeout))
        return result.failures[0], result.steps[-1]

    return run


def ids(failure):
    return [finding["id"] for finding in failure["findings"]]


def test_triage_names_kernel_access_and_launch(train, triage, code, tmp_path, monkeypatch):
    tools = tmp_path / "tools"
    tools.mkdir()
    (tools / "compute-sanitizer").write_text(SANITIZER)
    (tools / "compute-sanitizer").chmod(0o755)
    # faultlens looks for a GPU before it starts that tool, here and in its own child.
    monkeypatch.setattr(checkers, "_GPU_DEVICES", [tools])
    (tools / "sitecustomize.py").write_text(
        "import os.path\nreal = os.path.exists\nos.path.exists = lambda p: p == '/dev/nvidiactl' or real(p)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tools))
    monkeypatch.setenv("PATH", f"{tools}:{os.environ['PATH']}")
    monkeypatch.setenv("CUDA_COREDUMP_FILE", str(tmp_path / "elsewhere"))

    failure, step = triage(train(bad_read(code)))
    assert step.summary == (
        "In the kernel gather (lookup.cu:2), a 4-byte read of global memory reached an address that is not"
        f" mapped. It was launched at train.py:{LAUNCH}."
    )
    assert f"the first run had gone on to train.py:{WAIT + 1}" in step.details
    assert any("1,025 bytes after the nearest allocation" in line for line in step.details)
    assert (failure.user_frame.line, failure.device.thread) == (LAUNCH, (37, 0, 0))
    assert "gather" not in failure.signature, "searches must still match plain runs"
    assert not {"checkpoint", "elsewhere"} & set(os.listdir()), "every run is confined"
    assert "the kernel gather (lookup.cu:2), block (3,0,0), thread (37,0,0)" in faultlens("report").stdout


def test_a_driver_that_ignores_the_variables_leaves_the_blocking_run(train, triage, code, monkeypatch):
    monkeypatch.setenv("STAND_IN_CANNOT_DUMP", "1")
    monkeypatch.setattr(checkers, "_GPU_DEVICES", [])
    failure, step = triage(train(bad_read(code)))
    assert failure.device is None
    assert step.summary.endswith(f"the program fails at train.py:{LAUNCH + 1}.")
    assert "the driver wrote no GPU dump that could be read" in step.details
    assert step.details[-1].startswith("not checked further: compute-sanitizer")


def test_the_users_own_dump_blames_the_kernel_and_not_the_abort(train, code):
    env = {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1", "CUDA_COREDUMP_SHOW_PROGRESS": "1"}
    env |= {"CUDA_COREDUMP_FILE": "core", "CUDA_COREDUMP_GENERATION_FLAGS": "skip_global_memory"}
    (failure,) = answer("run", "--", *train(bad_read(code)), env=env)["failures"]
    assert (failure["kind"], failure["signal"]) == ("device-error", "SIGABRT")
    assert failure["blame"]["function"].startswith("gather")
    assert failure["user_frame"]["line"] == WAIT
    assert ids(failure) == ["device-exception"]


def test_triage_names_a_hung_kernel(train, triage, code):
    failure, step = triage(train(endless_loop(code)), timeout=0.7)
    assert [each.id for each in failure.findings] == ["second-look-gpu", "gpu-wait"]
    assert f"wait_for (lookup.cu:12) was still running. It was launched at train.py:{LAUNCH}." in step.summary
    assert (failure.kind, failure.user_frame.line) == ("hang", LAUNCH)


def test_a_hang_on_the_host_is_not_the_gpus(train):
    (failure,) = answer("run", "--timeout", "0.7s", "--", *train("host"))["failures"]
    assert "host-hang" in ids(failure)

    (failure,) = answer("run", "--gpu-dump", "--timeout", "0.7s", "--", *train("callback"))["failures"]
    assert ids(failure) == ["gpu-callback", "no-kernel-running"]


def test_attach_sees_the_wait_and_leaves_the_pipe_alone(train, code, tmp_path):
    env = os.environ | {"CUDA_ENABLE_USER_TRIGGERED_COREDUMP": "1", "CUDA_COREDUMP_PIPE": "pipe"}
    with subprocess.Popen(train(endless_loop(code)), env=env) as process:
        try:
            while not ((tmp_path / "pipe").exists() and (tmp_path / "checkpoint").exists()):
                assert process.poll() is None
                time.sleep(0.05)
            done = faultlens("attach", process.pid)
            assert process.poll() is None
        finally:
            process.kill()
    assert "Waiting for the GPU" in done.stdout + done.stderr
    assert "does not show which kernel" in done.stdout + done.stderr


def test_a_dump_that_is_not_light_cannot_fill_the_disk(tmp_path):
    dumps = gpu_dump.GpuDumps(tmp_path, None)
    path = dumps.variables({})["CUDA_COREDUMP_FILE"].replace("%p", "12")
    with open(path, "wb") as file:
        file.truncate(3 << 30)
    dumps.act()
    assert os.path.getsize(path) == 0
    assert list(dumps.read()) == [(12, None)]
