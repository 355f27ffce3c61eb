"""gVisor shows no calls, handlers or timers in /proc, and stops a traced call in another order."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import FAULTLENS, answer, build, program
from watching import PROGRAMS, explanation, started

HERE = Path(__file__).parent
DEADLOCK = HERE.parents[1] / "examples/deadlock.py"


@pytest.fixture
def gvisor(tmp_path_factory):
    """The words that run a command in a sandbox with no network, whose writes are thrown away."""
    as_user = ["--rootless"] if os.getuid() else []
    state = tmp_path_factory.mktemp("runsc")
    return [program("runsc"), f"--root={state}", "--network=none", "--ignore-cgroups", *as_user, "do"]


def output(*command, **options):
    done = subprocess.run(
        list(map(str, command)),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
    assert done.stdout, done.stderr
    return done.stdout


def test_the_examples_deadlock_is_found_long_before_the_time_limit(gvisor):
    command = (
        *FAULTLENS,
        "run",
        "--json",
        "-",
        "--end-deadlock",
        "--timeout",
        "200s",
        "--",
        sys.executable,
        DEADLOCK,
    )
    (failure,) = json.loads(output(*gvisor, "timeout", "100", *command))["failures"]
    assert failure["progress"] == "deadlock"
    assert "2 threads wait for each other" in explanation(failure)


def test_waits_and_crashes_are_told_apart_or_called_unknown(gvisor, tmp_path):
    built = [build(PROGRAMS / f"{name}.c", tmp_path / name, "-O1") for name in ("hangs", "crashes")]
    said = json.loads(output(*gvisor, sys.executable, HERE / "programs/sandboxed.py", *built))
    assert said["mutexes"][:2] == ["deadlock", "mutex"]
    assert said["spin"][:2] == ["spinning", None]
    assert said["sleep"][:2] == ["waiting", "sleep"]
    assert said["condition"][:2] == ["stall", "condition"] and "shows no timers" in said["condition"][2]
    assert said["loop"][0] == "waiting" and "cannot be seen" in said["loop"][2]
    assert [kind for kind, function in said["null"] if function] == ["segfault"]
    assert said["survives"] == []


def test_a_rerun_reads_its_own_writes_and_changes_nothing(gvisor, tmp_path):
    trial = "echo private >>kept; echo new >made; rm doomed; ls; cat kept"
    asked = json.dumps({"commands": [["sh", "-c", trial]], "files": {}, "trial": {}, "settings": {}})
    script = 'echo real >kept; touch doomed; "$@"; echo; ls; cat kept'
    command = ("sh", "-c", script, "-", sys.executable, HERE.parent / "sandbox/programs/trial.py", asked)
    results, *after = output(*gvisor, *command, cwd=tmp_path).splitlines()
    assert json.loads(results)[0]["outcome"]["output"].split() == ["kept", "made", "real", "private"]
    assert list(filter(None, after)) == ["doomed", "kept", "real"]


def test_from_outside_the_sandboxs_own_threads_are_not_taken_for_the_program(gvisor):
    with started(*gvisor, "sh", "-c", "echo ready; read line") as process:
        try:
            seen = answer("attach", process.pid, "--watch", "0.1s")
        finally:
            process.communicate(b"\n", timeout=60)
    assert (seen["failures"], seen["progress"]) == ([], "waiting")
    assert [(each["wait"]["kind"], each["frames"]) for each in seen["threads"]] == [("unknown", [])]
