"""`triage` on a package whose native library began to crash in release 1.2, unless it has one thread."""

import json
import os
import signal
import sys
import time
import zipfile
from pathlib import Path

import pytest
from support import FAULTLENS, answer, build, faultlens
from watching import PATIENCE, PROGRAMS, started
from wheelhouse import activated, only_from, wheel

KERNEL = """
#include <stdlib.h>
#include <string.h>
void split_rows(void) {
  const char *threads = getenv("OMP_NUM_THREADS");
  if (!threads || strcmp(threads, "1")) *(volatile int *)16 = 1;
}
"""
LOAD = "import ctypes, os\nlibrary = ctypes.CDLL(os.path.dirname(__file__) + '/libkernels.so')"
SCRIPT = "import kernels\n" + "".join(f"rate_{n} = {n} / 7\n" for n in range(40)) + "kernels.work()\n"


def with_library(path, library):
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    files["kernels/libkernels.so"] = Path(library).read_bytes()
    files[next(name for name in files if name.endswith("RECORD"))] += b"kernels/libkernels.so,,\n"
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)


@pytest.fixture
def project(tmp_path, monkeypatch):
    wheels, folder = tmp_path / "wheels", tmp_path / "project"
    only_from(wheels, monkeypatch)
    (tmp_path / "kernels.c").write_text(KERNEL)
    library = build(
        tmp_path / "kernels.c", tmp_path / "lib.so", "-shared", "-fPIC", "-Wl,--no-as-needed", "-fopenmp"
    )
    for minor in range(5):
        work = "library.split_rows()" if minor in (2, 3) else "pass"
        with_library(wheel(wheels, "kernels", f"1.{minor}", work, top=LOAD), library)
    activated(tmp_path / "venv", wheels, monkeypatch, "kernels==1.3")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    folder.mkdir()
    (folder / "train.py").write_text(SCRIPT)
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def hangs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    build(PROGRAMS / "hangs.c", tmp_path / "hangs")
    return "./hangs"


def statuses(found):
    return {step["name"]: step["status"] for step in found["steps"]}


def test_one_command_gives_every_answer_and_a_bundle_that_replays(project):
    found = answer("triage", "-o", "out", "--", "python", "train.py")
    assert found["failures"][0]["blame"]["function"] == "split_rows"
    assert (found["failed"], found["runs"]) == (2, 2)
    assert found["workarounds"][0]["env"]["OMP_NUM_THREADS"] == "1"
    assert "rate_" not in Path(found["reproducer"]["output"]).read_text()
    assert [found["boundary"][key] for key in ("last_good", "first_bad", "first_good")] == [
        "1.1",
        "1.2",
        "1.4",
    ]
    assert statuses(found)["replay"] == "done"
    assert "OMP_NUM_THREADS=1" in Path(found["markdown"]).read_text()
    assert answer("replay", "--yes", found["bundle"])["verdict"] == "reproduces"
    assert answer("replay", "--yes", "--with", "kernels==1.1", found["bundle"])["verdict"] == "fixed"
    assert sorted(os.listdir(project)) == ["out", "train.py"]


def test_it_resumes_after_an_interruption(project):
    command = ["triage", "--", "python", "train.py"]
    with started(*FAULTLENS, *command, ready="how often") as triage:
        triage.send_signal(signal.SIGINT)
        assert triage.wait(PATIENCE) == 130
    cases = Path(os.environ["FAULTLENS_HOME"], "cases")
    (section,) = cases.glob("*/triage.json")
    before = json.loads(section.read_text())
    assert before["bundle"] is None
    found = answer(*command)
    assert (found["case"], found["steps"][:2]) == (before["case"], before["steps"][:2])
    assert Path(found["bundle"]) == project / "faultlens-triage/bundle.tar.gz"


def test_the_runs_that_looked_for_a_call_are_not_counted_as_passes(tmp_path):
    (tmp_path / "always.py").write_text(
        'raise RuntimeError("CUDA error: an illegal memory access was encountered")'
    )
    found = answer("triage", "--budget", "30s", "--", sys.executable, "always.py", cwd=tmp_path)
    assert found["failed"] == found["runs"] > 1


def test_a_step_that_fails_ends_no_other(project):
    Path(os.environ["FAULTLENS_HOME"], "switches.toml").write_text("not [ toml")
    found = answer("triage", "--", "python", "train.py")
    assert [statuses(found)[name] for name in ("isolate", "reduce", "bisect")] == ["failed", "done", "done"]


def test_a_deadlock_needs_no_timeout_and_the_budget_holds(hangs):
    began = time.monotonic()
    found = answer("triage", "--budget", "12s", "--", hangs, "mutexes")
    assert (found["failures"][0]["progress"], Path(found["bundle"]).exists()) == ("deadlock", True)
    assert statuses(found)["bisect"] == "skipped"
    assert time.monotonic() - began < PATIENCE, "unbounded, its trials would take minutes"


def test_a_program_that_only_sleeps_is_not_reported_as_a_bug(hangs):
    done = faultlens("triage", "--budget", "20s", "--", hangs, "sleep")
    assert (done.returncode, "give --timeout" in done.stdout) == (1, True)
    assert "still waiting, for process" in done.stdout
    assert not Path("faultlens-triage").exists()


def test_an_ordinary_error_is_shown_as_one(tmp_path):
    done = faultlens("triage", "--", sys.executable, "-c", "import no_such_module", cwd=tmp_path)
    assert (done.returncode, "ModuleNotFoundError" in done.stdout) == (1, True)


def test_another_commands_results_are_never_overwritten(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    done = faultlens("triage", "-o", tmp_path, "--", "true")
    assert (done.returncode, "holds the results of something else" in done.stderr) == (2, True)
    assert (tmp_path / "report.md").read_text() == "mine"
