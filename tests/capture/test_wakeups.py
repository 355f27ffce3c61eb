"""A wait that something visible may end is no hang, and its twin that nothing can end is one."""

import fcntl
import os
import socket
import sys
import time
from contextlib import closing

import pytest
from support import build, python_of
from watching import PROGRAMS, caught, started, state, until

from faultlens import arch
from faultlens.capture import procfs, wakeups
from faultlens.capture.waits import blocked_call
from faultlens.commands.attach.snapshot import attach
from faultlens.model.experiment import Experiment
from faultlens.model.trial import Settings, Trial
from faultlens.trials.stalls import has_failed, run_until_stuck
from faultlens.workflows.searching import open_runner

WAITS = PROGRAMS / "waits.py"


def at_rest(pid):
    threads = [tid for each in procfs.descendants(pid) for tid in procfs.threads(each)]
    return all(state(tid) in "STZ" for tid in threads)


def verdict(*command, **options):
    """What may end the program's wait, or None when `attach` finds a failure."""
    with started(*command, **options) as process:
        until(lambda: at_rest(process.pid) and not time.sleep(0.05) and at_rest(process.pid))
        capture, seen = attach(process.pid, 0.02)
    assert (seen.progress, bool(capture.failures)) in (("waiting", False), ("stall", True))
    assert (seen.waiting_for is None) == (seen.progress == "stall")
    return seen.waiting_for


def of(*situation, **options):
    return verdict(sys.executable, WAITS, *situation, **options)


@pytest.mark.parametrize(
    ("situation", "awaited"),
    [
        ("pool_worker_sleeps", "sleeps"),
        ("timer_thread", "time limit"),
        ("asyncio_sleeps", "time limit"),
        ("subprocess_sleeps", "sleeps"),
        ("child_is_stopped", "stopped"),
        ("alarm", "alarm"),
        ("interval_timer", "alarm"),
        ("posix_timer", "POSIX timer"),
        ("timerfd 3600", "timerfd"),
        ("listens", "listens"),
    ],
)
def test_what_goes_on_in_the_program_may_end_its_wait(situation, awaited):
    assert awaited in of(*situation.split())


@pytest.mark.parametrize(
    "situation",
    [
        "asyncio_awaits_nothing",
        "child_is_stuck",
        "idle_pools",
        "alarm_that_kills",
        "timerfd 0",
        "own_flock lock",
        "own_pipe",
        "own_connection",
    ],
)
def test_what_only_waits_for_the_program_ends_nothing(situation, tmp_path):
    assert of(*situation.split(), cwd=tmp_path) is None


@pytest.mark.parametrize("how", ["flock", "lockf"])
def test_a_file_lock_that_is_held_outside(how, tmp_path):
    with (tmp_path / "lock").open("w") as held:
        getattr(fcntl, how)(held, fcntl.LOCK_EX)
        assert f"a lock on {held.name}" in of(how, held.name)


def test_a_semaphore_ends_only_if_another_program_shares_it(tmp_path):
    (path := tmp_path / "shared").write_bytes(bytes(64))
    assert of("semaphore", path) is None
    with started(sys.executable, WAITS, "semaphore", path):
        assert "shared" in of("semaphore", path)


def test_what_is_served_from_outside(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    assert "outside" in of("fifo", tmp_path / "fifo")
    assert "pipe" in of("descriptor", 0)
    with socket.create_server(("127.0.0.1", 0)) as server:
        assert "socket" in of("connection", server.getsockname()[1])
    ours, theirs = socket.socketpair()
    with closing(ours), closing(theirs):
        assert "socket" in of("descriptor", theirs.fileno(), pass_fds=[theirs.fileno()])


def test_a_wrapper_that_would_only_kill_it_ends_nothing(hangs):
    script = 'trap true EXIT; timeout --foreground 1h "$@"'
    assert verdict("bash", "-c", script, "-", hangs, "condition") is None


def test_a_handler_is_no_alarm_where_the_machine_shows_that_none_is_set(monkeypatch):
    read = procfs.read
    listing = b" #0: <0>, tick_nohz_handler, S:01\n"
    monkeypatch.setattr(
        wakeups.procfs, "read", lambda path, *size: listing if "timer_list" in path else read(path, *size)
    )
    assert of("alarm") is None


def test_a_native_worker_counts_unless_it_is_a_frameworks_own(tmp_path):
    code = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).main(1, (ctypes.c_char_p * 1)(b'timed_worker'))"
    verdicts = []
    for package in ("acme", "torch"):
        (folder := tmp_path / "site-packages" / package).mkdir(parents=True)
        library = build(PROGRAMS / "hangs.c", folder / "libpool.so", "-shared", "-fPIC")
        verdicts.append(verdict(sys.executable, "-c", code, library))
    assert ("time limit" in verdicts[0], verdicts[1]) == (True, None)


def test_a_stuck_data_loader_worker_is_a_stall_though_the_loader_polls(tmp_path):
    (tmp_path / "load.py").write_text(
        "import threading, torch; lock = threading.Lock()\n"
        "def stuck(_): print('ready', flush=True); lock.acquire(); lock.acquire()\n"
        "list(torch.utils.data.DataLoader(range(1), num_workers=2, collate_fn=stuck))"
    )
    with started(python_of("ml"), tmp_path / "load.py") as process:
        assert until(lambda: attach(process.pid, 0.02)[0].failures)[0].progress == "stall"


def test_ranks_that_all_receive_are_stalled_despite_their_time_limits(tmp_path):
    (tmp_path / "ranks.py").write_text(
        "import os, torch, torch.distributed as dist\n"
        "rank = int(os.fork() == 0)\n"
        "dist.init_process_group('gloo', f'file://{os.getcwd()}/store', rank=rank, world_size=2)\n"
        "print('ready', flush=True)\n"
        "dist.recv(torch.zeros(1), 1 - rank)\n"
    )
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    with started(python_of("ml"), "ranks.py", cwd=tmp_path, env=env) as process:
        assert until(lambda: attach(process.pid, 0.02)[0].failures)[0].progress == "stall"
        (other,) = procfs.descendants(process.pid)[1:]
        assert "outside" in attach(other, 0.02)[1].waiting_for


def test_a_stopped_child_under_run_is_seen_as_stopped():
    failure = caught(sys.executable, WAITS, "child_is_stopped", options=["--timeout", "3s"])
    assert (failure["progress"], "stopped" in failure["waiting_for"]) == ("waiting", True)


def test_looking_at_an_event_loop_does_not_start_its_sleep_afresh():
    code = "import asyncio; print('ready', flush=True); asyncio.run(asyncio.sleep(3600))"
    with started(sys.executable, "-c", code) as process:
        until(lambda: (call := blocked_call(arch.native(), process.pid)) and call.name.startswith("epoll_"))
        before = procfs.status(process.pid)["voluntary_ctxt_switches"]
        seen = attach(process.pid, 0.02)[1]
        assert procfs.status(process.pid)["voluntary_ctxt_switches"] == before
    assert "run_forever" in [frame.function for frame in seen.threads[0].frames]


@pytest.mark.parametrize(("then", "has_hung"), [("pass", False), ("threading.Event().wait()", True)])
def test_a_first_run_is_waited_for_until_nothing_can_end_its_wait(then, has_hung, tmp_path):
    code = f"import threading; e = threading.Event(); threading.Timer(3, e.set).start(); e.wait(); {then}"
    experiment = Experiment((sys.executable, "-c", code), str(tmp_path))
    with open_runner("test", experiment, Settings()) as runner:
        outcome = run_until_stuck(runner, lambda: Trial(experiment), 0.45).outcome
    assert (has_failed(outcome), outcome.status) == (has_hung, 124 if has_hung else 0)
