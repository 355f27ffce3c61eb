"""Hangs, as a timeout, the watchdog, Ctrl-C and `attach` see them."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import FAULTLENS, answer, faultlens, program, python_of
from watching import (
    PATIENCE,
    PROGRAMS,
    SCRIPT,
    caught,
    explanation,
    frames_of,
    line_with,
    lines_in,
    read_until,
    started,
    state,
    until,
)


def attached(process):
    return answer("attach", process.pid, "--watch", "0.5s")


def first_failure_with(process, progress):
    """The program may take a moment to get stuck."""
    return until(lambda: [f for f in attached(process)["failures"] if f["progress"] == progress])[0]


def test_a_timeout_ends_a_deadlock_and_says_who_waits_for_whom(hangs):
    found = answer("run", "--timeout", "1s", "--", hangs, "mutexes")
    (failure,) = found["failures"]
    assert (found["status"], failure["kind"], failure["progress"]) == (124, "hang", "deadlock")
    waits = {thread["id"]: thread["wait"] for thread in failure["threads"]}
    locks = {tid: wait for tid, wait in waits.items() if wait["kind"] == "mutex"}
    assert {wait["name"] for wait in locks.values()} == {"cache_lock", "queue_lock"}
    assert all(locks[wait["owner"]]["owner"] == tid for tid, wait in locks.items())
    assert state(failure["process"]["pid"]) in "XZ"


@pytest.mark.parametrize(
    ("mode", "progress", "blamed"),
    [("condition", "stall", "await_batch"), ("spin", "spinning", "poll_flag"), ("sleep", "waiting", "main")],
)
def test_only_a_cycle_is_called_a_deadlock(hangs, mode, progress, blamed):
    failure = caught(hangs, mode, options=["--timeout", "1s"])
    assert (failure["progress"], failure["blame"]["function"]) == (progress, blamed)


def test_a_lock_inherited_through_fork(hangs):
    failure = caught(hangs, "fork", options=["--timeout", "1s"])
    assert (failure["blame"]["function"], failure["process"]["forked"]) == ("lock_in_child", True)
    assert "fork" in explanation(failure)


def test_a_deadlock_is_reported_while_the_program_still_hangs(hangs, tmp_path):
    written = tmp_path / "answer.json"
    with started(*FAULTLENS, "run", "--json", written, "--", hangs, "mutexes") as run:
        assert "Deadlock" in read_until(run.stderr.fileno(), "still running")
        until(lambda: written.exists() and written.read_text().endswith("}\n"))
        assert state(json.loads(written.read_text())["failures"][0]["process"]["pid"]) == "S"
        run.terminate()
        assert run.wait(PATIENCE) == 128 + signal.SIGTERM
        assert b"Deadlock" not in run.stderr.read(), "it is told once"


def test_a_deadlock_is_ended_when_asked(hangs):
    assert faultlens("run", "--end-deadlock", "--", hangs, "mutexes").returncode == 124


def test_ctrl_c_shows_where_it_was_stuck(hangs):
    with started(*FAULTLENS, "run", "--", hangs, "condition") as run:
        os.killpg(run.pid, signal.SIGINT)
        assert run.wait(PATIENCE) in (128 + signal.SIGINT, -signal.SIGINT)
        assert b"await_batch" in run.stderr.read()


@pytest.mark.parametrize("mode", ["sleep", "input"])
def test_a_sleep_or_a_wait_for_input_is_no_failure(hangs, mode):
    with started(hangs, mode) as process:
        found = attached(process)
        assert (found["failures"], found["progress"], found["case"]) == ([], "waiting", None)
        assert process.poll() is None


def test_attach_leaves_the_process_as_it_was(hangs):
    with started(hangs, "input") as process:
        attached(process)
        process.communicate(b"y", timeout=PATIENCE)
        assert process.returncode == 0


def test_a_slow_program_is_advancing(tmp_path):
    with (
        open(tmp_path / "log", "w") as log,
        started(sys.executable, SCRIPT, "advances", stderr=log) as process,
    ):
        found = attached(process)
    assert (found["failures"], found["progress"]) == ([], "advancing")


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.12", "3.13", "3.14", "3.15"])
@pytest.mark.parametrize(("mode", "waits"), [("gil", {"gil", "mutex"}), ("joins", {"join"})])
def test_cycles_through_the_gil_and_through_joins(version, mode, waits):
    with started(python_of(f"python{version}"), SCRIPT, mode) as process:
        failure = first_failure_with(process, "deadlock")
    assert {thread["wait"]["kind"] for thread in failure["threads"]} == waits
    assert lines_in(SCRIPT, frames_of(failure))


def test_a_join_during_exit():
    with started(sys.executable, SCRIPT, "join_at_exit") as process:
        assert "exit" in explanation(first_failure_with(process, "stall"))


def test_the_rank_that_is_missing_from_a_collective():
    script = PROGRAMS / "ranks.py"
    launch = [program("mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", "2", python_of("ml")]
    with started(*launch, script, "mpi", "wander") as process:
        try:
            failure = first_failure_with(process, "stall")
        finally:
            process.terminate()  # each rank has a process group of its own, which only mpirun knows
            process.wait(PATIENCE)
    assert failure["process"]["rank"] == 1
    assert lines_in(script, frames_of(failure)) == [line_with(script, "never joins")]
    assert "rank 0" in explanation(failure).lower()


def test_attach_names_a_process_that_does_not_exist():
    with subprocess.Popen(["true"]) as gone:
        gone.wait()
    done = faultlens("attach", gone.pid)
    assert (done.returncode, done.stderr) == (2, f"faultlens: there is no running process {gone.pid}\n")
