"""A program behaves under `run` as it does alone."""

import fcntl
import json
import os
import resource
import shlex
import signal
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager

import pytest
from support import FAULTLENS, answer, build, faultlens, program
from watching import (
    PATIENCE,
    PROGRAMS,
    SCRIPT,
    caught,
    frames_of,
    lines_in,
    read_until,
    started,
    state,
    until,
)

RUN = [*FAULTLENS, "run", "--"]
PROMPT = "prompt>"


def python(code):
    return [sys.executable, "-c", code]


@contextmanager
def shell():
    """The master side of a terminal on which an interactive bash runs."""
    master, slave = os.openpty()
    fcntl.ioctl(slave, termios.TIOCSWINSZ, struct.pack("4H", 31, 101, 0, 0))
    command = [program("setsid"), "--ctty", program("bash"), "--norc", "--noediting", "-i"]
    env = os.environ | {"PS1": PROMPT, "TERM": "xterm", "HISTFILE": os.devnull}
    with subprocess.Popen(command, stdin=slave, stdout=slave, stderr=slave, env=env) as bash:
        os.close(slave)
        try:
            read_until(master, PROMPT)
            yield master
        finally:
            os.close(master)  # a hang-up, which bash passes on to its jobs
            bash.wait(PATIENCE)


def type_in(terminal, text, wait_for=PROMPT):
    os.write(terminal, text.encode())
    return read_until(terminal, wait_for)


def script_under_run(tmp_path, code):
    (tmp_path / "script.py").write_text(code)
    return shlex.join([*RUN, sys.executable, str(tmp_path / "script.py")])


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 42", 42), ("kill -TERM $$", 143)])
def test_the_exit_status_is_the_programs(script, status):
    done = faultlens("run", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout, done.stderr) == (status, "", "")


def test_a_command_that_cannot_start(tmp_path):
    done = faultlens("run", "--", "no-such-program")
    assert (done.returncode, "cannot run no-such-program" in done.stderr) == (127, True)
    assert faultlens("run", "--", tmp_path).returncode == 126
    assert faultlens("run").returncode == 2


def test_input_and_both_outputs_pass_byte_for_byte():
    data = os.urandom(3 << 20)
    done = subprocess.run([*RUN, "sh", "-c", r"cat; printf 'a\r\n\377' >&2"], input=data, capture_output=True)
    assert (done.stdout == data, done.stderr) == (True, b"a\r\n\xff")


def test_the_environment_descriptors_and_signal_settings_are_untouched():
    script = ["sh", "-c", "env | sort; ls /proc/self/fd; grep -E '^Sig(Blk|Ign)' /proc/self/status; umask"]
    env = {"PATH": os.environ["PATH"], "LANG": "C"}
    alone, supervised = (subprocess.check_output(words, env=env) for words in (script, [*RUN, *script]))
    assert supervised == alone


def test_json_on_standard_output_is_alone_there():
    done = faultlens("run", "--json", "-", "--", "echo", "hello")
    assert (json.loads(done.stdout)["schema"], done.stderr) == (1, "hello\n")


def test_a_reader_that_leaves_gives_the_program_its_sigpipe():
    with started(*RUN, "yes", "ready") as run:
        run.stdout.close()
        assert run.wait(PATIENCE) == 128 + signal.SIGPIPE


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(send):
    code = """
import signal, sys, time
got = []
signal.signal(signal.SIGUSR1, lambda *_: got.append(1))
print("ready", flush=True)
while not got:
    time.sleep(0.001)
time.sleep(0.5)
sys.exit(len(got))
"""
    with started(*RUN, *python(code)) as run:
        send(run.pid, signal.SIGUSR1)
        assert run.wait(PATIENCE) == 1


def test_the_program_runs_on_when_faultlens_is_killed():
    with started(*RUN, "sh", "-c", "echo ready; read word; echo got $word") as run:
        run.kill()
        run.wait()
        run.stdin.write(b"it\n")
        run.stdin.flush()
        assert "got it" in read_until(run.stdout.fileno(), "got it")


def test_a_daemon_outlives_the_command_untraced(tmp_path):
    os.mkfifo(tmp_path / "go")
    script = "(read word <go; grep TracerPid /proc/self/status) &"
    with started(*RUN, "sh", "-c", script, ready=None, cwd=tmp_path) as run:
        assert run.wait(PATIENCE) == 0
        (tmp_path / "go").write_text("\n")
        assert run.stdout.read().split() == [b"TracerPid:", b"0"]


@pytest.mark.skipif(os.uname().machine == "aarch64", reason="that kernel hides the call from a tracer")
def test_an_ignored_signal_interrupts_no_system_call():
    code = """
import ctypes, os, time
if os.fork() == 0:
    time.sleep(0.2)
    os._exit(0)
libc = ctypes.CDLL(None)
print(libc.epoll_wait(libc.epoll_create(1), ctypes.create_string_buffer(16), 1, 600))
"""
    assert faultlens("run", "--", *python(code)).stdout == "0\n"


def test_a_terminal_stays_a_terminal(tmp_path):
    code = """
import os
print("is", [os.isatty(n) for n in range(3)], *os.get_terminal_size())
print(input("name? ") * 2)
"""
    with shell() as terminal:
        assert "is [True, True, True] 101 31\r\n" in type_in(
            terminal, script_under_run(tmp_path, code) + "\n", "name? "
        )
        assert "abab\r\n" in type_in(terminal, "ab\n")


def test_a_full_screen_program_reads_single_keys(tmp_path):
    code = """
import curses
def ask(screen):
    screen.addstr("press")
    return screen.getkey()
print("key", curses.wrapper(ask))
"""
    with shell() as terminal:
        type_in(terminal, script_under_run(tmp_path, code) + "\n", "press")
        assert "key q" in type_in(terminal, "q")
        assert termios.tcgetattr(terminal)[3] & termios.ICANON


def test_ctrl_z_stops_the_job_and_fg_resumes_it(tmp_path):
    code = "import os\nprint('pid', os.getpid(), 'end')\nprint('got', input())"
    with shell() as terminal:
        pid = type_in(terminal, script_under_run(tmp_path, code) + "\n", " end").split()[-2]
        assert "Stopped" in type_in(terminal, "\x1a")
        until(lambda: state(pid) in "Tt")
        assert "got more" in type_in(terminal, "fg\nmore\n")


def test_ctrl_c_reaches_a_program_that_handles_it(tmp_path):
    code = """
import time
try:
    print("sleeping")
    time.sleep(600)
except KeyboardInterrupt:
    time.sleep(0.3)
    print("saved")
"""
    with shell() as terminal:
        type_in(terminal, script_under_run(tmp_path, code) + "; echo status=$?\n", "sleeping")
        assert "saved\r\nstatus=0" in type_in(terminal, "\x03")


def test_ctrl_c_ends_a_shell_loop_too():
    with shell() as terminal:
        loop = f'for n in 1 2; do {shlex.join(RUN)} sh -c "echo round-$n; exec sleep 60"; done\n'
        type_in(terminal, loop, "round-1")
        os.write(terminal, b"\x03")
        assert "round-2" not in type_in(terminal, "echo $((6 * 7))th\n", "42th")


def test_leak_sanitizer_is_left_alone_and_its_report_is_read(tmp_path):
    checked = build(PROGRAMS / "crashes.c", tmp_path / "checked", "-g", "-fsanitize=address")
    assert faultlens("run", "--", checked, "healthy").returncode == 0
    failure = caught(checked, "wild")
    assert failure["blame"]["function"] == "write_wild"
    assert "LeakSanitizer" in failure["missing"][0]


def test_a_debugger_can_run_inside(crashes):
    done = faultlens("run", "--", program("gdb"), "-nx", "-batch", "-ex", "run", "--args", crashes, "wild")
    assert "write_wild ()" in done.stdout


def test_without_ptrace_python_frames_remain_and_the_gap_is_named(tmp_path):
    forbid = build(PROGRAMS / "forbid_ptrace.c", tmp_path / "forbid")
    done = subprocess.run(
        [forbid, *FAULTLENS, "run", "--json", "-", "--", sys.executable, SCRIPT, "sort_records"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)),
    )
    (failure,) = json.loads(done.stdout)["failures"]
    assert (done.returncode, failure["kind"]) == (139, "segfault")
    assert len(lines_in(SCRIPT, frames_of(failure))) == 4
    assert "ptrace was refused" in failure["missing"][0] and "no core" in failure["missing"][1]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="it poses as i686")
def test_another_processor_gets_the_fallback():
    command = [program("setarch"), "i686", *FAULTLENS, "run", "--json", "-", "--"]
    done = subprocess.run([*command, sys.executable, SCRIPT, "sort_records"], capture_output=True)
    (failure,) = json.loads(done.stdout)["failures"]
    assert (done.returncode, len(lines_in(SCRIPT, frames_of(failure)))) == (139, 4)
    assert "x86-64" in failure["missing"][0]


def test_a_kill_from_outside_is_not_called_out_of_memory():
    found = answer("run", "--", "sh", "-c", "kill -KILL $$")
    assert (found["status"], found["failures"]) == (137, [])
