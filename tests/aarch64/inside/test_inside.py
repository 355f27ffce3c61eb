"""Runs in the guest. Emulation makes each start of faultlens slow, so most tests share one process."""

import mmap
import os
import resource
import sys
from contextlib import chdir
from pathlib import Path

import msgspec
import pytest
from support import answer, build
from watching import (
    PROGRAMS,
    SCRIPT,
    explanation,
    frames_of,
    functions,
    line_with,
    lines_in,
    started,
    state,
    until,
)

from faultlens import arch
from faultlens.api import explain_file
from faultlens.capture import ptrace
from faultlens.capture.supervisor import backend_for, supervise
from faultlens.capture.tracer import Tracer
from faultlens.diagnose.outcome import conclude

if not Path("/work/command").exists():
    pytest.skip("only for tests/aarch64/boot", allow_module_level=True)

OUT = Path(os.environ["OUT"])
OWN_PROGRAMS = Path(__file__).parents[1] / "programs"
EXAMPLES = Path(__file__).parents[3] / "examples"
SIGNED = ("-O1", "-mbranch-protection=standard", "-fno-stack-protector")


def caught(*command, **options):
    outcome = conclude(supervise(list(map(str, command)), **options))
    return msgspec.json.decode(msgspec.json.encode(outcome.failures[0]))


def caught_with_core(name, *command):
    """Both are left for the host, to compare with what it and gdb make of the core."""
    (OUT / name).mkdir()
    resource.setrlimit(resource.RLIMIT_CORE, (-1, -1))
    with chdir(OUT / name):
        failure = caught(*command)
    resource.setrlimit(resource.RLIMIT_CORE, (0, -1))
    (OUT / name / "live.json").write_bytes(msgspec.json.encode(failure))
    return failure


@pytest.fixture(scope="module")
def arm():
    return build(OWN_PROGRAMS / "arm.c", OUT / "arm", *SIGNED)


@pytest.fixture(scope="module")
def crashes(tmp_path_factory):
    return build(PROGRAMS / "crashes.c", tmp_path_factory.mktemp("built") / "crashes", *SIGNED)


@pytest.mark.parametrize(
    ("mode", "kind", "blamed", "said"),
    [
        ("null", "segfault", "read_null", "null pointer"),
        ("call-null", "segfault", "call_null", "null"),
        ("double-free", "heap-corruption", "free_twice", "double free"),
        ("truncated", "bus-error", "read_truncated", "weights.bin"),
        ("thread-recursion", "stack-overflow", "visit_", "256 KiB"),
        ("illegal", "abort", "illegal", "brk"),
    ],
)
def test_each_kind_of_crash(crashes, tmp_path, mode, kind, blamed, said):
    failure = caught(crashes, mode, tmp_path / "weights.bin")
    assert (failure["kind"], failure["machine"]) == (kind, "aarch64")
    assert failure["blame"]["function"].startswith(blamed)
    assert said in f"{failure['message']}\n{explanation(failure)}"


def test_generated_code_has_its_callers(crashes):
    assert functions(caught(crashes, "generated"))[:3] == [None, "call_generated_code", "main"]


def test_signed_return_addresses_through_a_leaf_libc_and_a_signal_frame(arm):
    names = functions(caught_with_core("signed", arm, "handler"))
    own = ["leaf", "compare", "sort_rows", "on_timer", "interrupted", "main"]
    assert [name for name in names if name in own] == own


@pytest.mark.parametrize(
    ("mode", "said"),
    [
        ("atomic", "aligned"),
        ("sve", "SVE"),
        ("smash", "return address was overwritten"),
        ("large", "very large local"),
    ],
)
def test_findings_of_this_processor(arm, mode, said):
    assert said in explanation(caught(arm, mode))


def test_a_handled_signal_still_breaks_off_a_call(arm):
    assert supervise([arm, "handled"]).status == 0


def test_a_look_at_a_process_breaks_off_no_call(arm):
    with started(arm, "input") as process:
        until(lambda: state(process.pid) == "S")
        tracer = Tracer(arch.native())
        assert ptrace.seize(process.pid, 0) == 0
        tracer.halt([process.pid])
        tracer.release(*tracer.next_event())
        until(lambda: state(process.pid) in "SZ")
        assert process.communicate(b"go") and process.returncode == 0


def test_python_frames_and_the_fault_behind_faulthandler():
    failure = caught_with_core("python", sys.executable, "-S", SCRIPT, "handled")
    assert lines_in(SCRIPT, frames_of(failure))[0] == line_with(SCRIPT, "the bad read")
    assert len(lines_in(SCRIPT, frames_of(failure))) == 5


def test_a_crash_in_onnx_runtime():
    script = OWN_PROGRAMS / "short_input.py"
    failure = caught_with_core("onnxruntime", sys.executable, script)
    assert failure["user_frame"]["line"] == line_with(script, "reads past the end")
    assert failure["blame"]["module"].startswith("onnxruntime_pybind11_state")
    assert (failure["fault"]["access"], failure["fault"]["address"] % mmap.PAGESIZE) == ("read", 0)
    assert failure["findings"][0]["id"] == "past-the-end"


def test_a_deadlock_through_the_gil():
    failure = caught(sys.executable, "-S", SCRIPT, "gil", timeout=1.5)
    assert failure["progress"] == "deadlock"
    assert {thread["wait"]["kind"] for thread in failure["threads"]} == {"gil", "mutex"}


def test_attach_finds_a_cycle_of_joins():
    with started(sys.executable, "-S", EXAMPLES / "deadlock.py", ready="trained") as process:
        (failure,) = answer("attach", process.pid, "--watch", "0.3s")["failures"]
    assert failure["progress"] == "deadlock"


def test_a_confined_rerun_with_guard_pages_finds_a_use_after_free(tmp_path):
    source = "void *malloc(unsigned long); void free(void *);"
    source += "int main() { char *volatile row = malloc(99999); free(row); row[5000] = 1; }"
    (tmp_path / "stale.c").write_text(source)
    (failure,) = answer("run", "--memory", "--", build(tmp_path / "stale.c", tmp_path / "stale"))["failures"]
    assert (failure["kind"], len(failure["related"])) == ("use-after-free", 2)


def test_a_core_from_the_host_is_read_here():
    if not (given := Path("/work/in")).exists():
        pytest.skip("tests/aarch64/test_guest.py gives the core")
    (failure,) = explain_file(given / "core")
    assert (failure.machine, failure.blame.function) == ((given / "machine").read_text(), "write_wild")


# Last, since Yama's scope cannot be lowered again. Only a guest's settings may be changed like this.
def test_where_yama_refuses_ptrace_the_core_comes_from_the_systems_handler(crashes, tmp_path):
    (handler := tmp_path / "systemd-coredump").write_text(
        "#!/bin/sh\nmkdir -p /var/lib/systemd/coredump; cd /var/lib/systemd/coredump; busybox gzip -1 >.new\n"
        f"mv .new core.crashes.0.{'0' * 32}.$1.1.gz\n"
    )
    handler.chmod(0o755)
    Path("/proc/sys/kernel/core_pattern").write_text(f"|{handler} %P")
    Path("/proc/sys/kernel/yama/ptrace_scope").write_text("3")
    (backend := backend_for([crashes, "wild"])).run()
    (failure,) = conclude(backend.outcome()).failures
    assert (failure.blame.function, failure.sources) == ("write_wild", ("core",))
