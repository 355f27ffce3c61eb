"""Small C and C++ programs die in each way that a report tells apart."""

import os
import shutil
import subprocess
import sys

import pytest
from support import answer, build, faultlens, program
from watching import PROGRAMS, caught, explanation, frames_of, functions, line_with

BY_PROCESSOR = {
    "x86_64": [
        ("divide", "arithmetic", "SIGFPE", "divide", "its divisor is 0"),
        ("illegal", "illegal-instruction", "SIGILL", "illegal", "ud2"),
    ],
    "aarch64": [("illegal", "abort", "SIGTRAP", "illegal", "brk")],  # and division by zero gives zero
}


@pytest.mark.parametrize(
    ("mode", "kind", "signal", "blamed", "said"),
    [
        ("null", "segfault", "SIGSEGV", "third_field", "null pointer"),
        ("wild", "segfault", "SIGSEGV", "write_wild", "0x7e57deadb000"),
        ("noncanonical", "segfault", "SIGSEGV", "write_noncanonical", "41414141414141"),
        *BY_PROCESSOR[os.uname().machine],
        ("assert", "check-failure", "SIGABRT", "check_rank", "rank < 4"),
        ("double-free", "heap-corruption", "SIGABRT", "free_twice", "double free"),
        ("truncated", "bus-error", "SIGBUS", "read_truncated", "weights.bin"),
        ("read-only", "segfault", "SIGSEGV", "write_read_only", "weights.bin"),
        ("call-null", "segfault", "SIGSEGV", "call_null", "null"),
        ("main-gone", "segfault", "SIGSEGV", "third_field", "null pointer"),
    ],
)
def test_each_kind_is_told_from_its_evidence(crashes, tmp_path, mode, kind, signal, blamed, said):
    failure = caught(crashes, mode, tmp_path / "weights.bin")
    assert (failure["kind"], failure["signal"], failure["blame"]["function"]) == (kind, signal, blamed)
    assert said in f"{failure['message']}\n{explanation(failure)}"


def test_debug_information_gives_inlined_frames_and_lines(crashes):
    inner, outer, *_ = frames_of(caught(crashes, "null"))
    assert (inner["function"], inner["inlined"]) == ("third_field", True)
    assert inner["line"] == line_with(PROGRAMS / "crashes.c", "the inlined read")
    assert (outer["function"], outer["inlined"]) == ("read_null", False)
    assert outer["line"] == line_with(PROGRAMS / "crashes.c", "int read_null")


def test_an_uncaught_exception_blames_the_thrower(tmp_path):
    failure = caught(build(PROGRAMS / "throws.cpp", tmp_path / "throws", "-O1"))
    assert (failure["kind"], failure["exception"]) == ("uncaught-exception", "std::length_error")
    assert "expected 3 extents" in failure["message"]
    assert failure["blame"]["function"].startswith("shapes::Checker<long>::verify(std::vector<long")


@pytest.mark.parametrize(("mode", "size"), [("recursion", "8 MiB"), ("thread-recursion", "256 KiB")])
def test_an_overflow_gives_the_size_the_cycle_and_what_lies_below(crashes, mode, size):
    failure = caught("sh", "-c", f'ulimit -s 8192; exec "$0" {mode}', crashes)
    assert failure["kind"] == "stack-overflow"
    assert size in explanation(failure)
    cycle = next(frame["cycle"] for frame in frames_of(failure) if frame["cycle"])
    assert cycle["length"] == 2
    assert cycle["count"] > 1000
    assert "walk_tree" in functions(failure)
    assert len(frames_of(failure)) < 20


@pytest.mark.parametrize(("handler", "status"), [("raises", 139), ("exits", 11), ("aborts", 134)])
def test_the_first_fault_is_seen_whatever_its_handler_does(crashes, handler, status):
    found = answer("run", "--", crashes, "handler", handler)
    (failure,) = found["failures"]
    assert (failure["signal"], failure["fault"]["address"], found["status"]) == ("SIGSEGV", 8, status)
    assert functions(failure)[0] == "third_field"


def test_a_handler_that_returns_to_the_fault_for_ever_is_caught(crashes):
    failure = caught(crashes, "handler", "returns", options=["--timeout", "4s"])
    assert (failure["kind"], failure["fault"]["endless"]) == ("segfault", True)


def test_a_fault_that_is_survived_is_no_failure(crashes):
    done = faultlens("run", "--", crashes, "survives")
    assert (done.returncode, done.stderr) == (0, "")
    assert caught(crashes, "survives", "then-trap")["blame"]["function"] == "illegal"


def test_a_signal_that_was_sent_has_no_address(crashes):
    failure = caught(crashes, "sent")
    assert failure["fault"]["address"] is None
    assert failure["fault"]["sender"] == failure["process"]["pid"]


def test_the_process_that_failed_first_is_the_cause(crashes):
    first, second = answer("run", "--", crashes, "child-first")["failures"]
    assert (first["kind"], first["process"]["forked"], second["kind"]) == ("segfault", True, "abort")
    assert [each["summary"] for each in first["consequences"]] == ["crashes died of SIGABRT"]


def test_a_stripped_frame_gets_no_neighbours_name(tmp_path):
    stripped = build(PROGRAMS / "crashes.c", tmp_path / "stripped", "-O1", "-s", "-Wl,--build-id")
    top = frames_of(caught(stripped, "wild"))[0]
    assert (top["function"], top["module"]) == (None, "stripped")
    notes = subprocess.check_output([program("readelf"), "-n", stripped], text=True)
    assert f"Build ID: {top['build_id']}" in notes
    whole = build(PROGRAMS / "crashes.c", tmp_path / "whole", "-O1", "-Wl,--build-id")
    named = subprocess.check_output([program("addr2line"), "-fe", whole, hex(top["offset"])], text=True)
    assert named.startswith("write_wild")


def test_generated_code_is_unnamed_and_its_callers_are_found(crashes):
    top, caller, *rest = frames_of(caught(crashes, "generated"))
    assert (top["function"], top["module"]) == (None, None)
    assert (caller["function"], caller["guessed"]) == ("call_generated_code", True)
    assert "main" in [frame["function"] for frame in rest]


def test_a_deleted_program_keeps_its_names(crashes, tmp_path):
    copy = shutil.copy(crashes, tmp_path / "gone")
    with open(copy, "rb") as file:
        os.unlink(copy)
        failure = caught(f"/proc/{os.getpid()}/fd/{file.fileno()}", "wild")
    assert failure["blame"]["function"] == "write_wild"


def test_the_report_folds_equal_threads_onto_one_screen(crashes):
    folded = faultlens("run", "--", crashes, "crowd").stderr
    assert len(folded.strip().splitlines()) <= 24
    assert "40 other threads, with 1 different stack" in folded
    assert "and 39 like it" in faultlens("run", "--full", "--", crashes, "crowd").stderr


def test_a_signature_is_the_same_for_a_bug_and_differs_between_bugs(crashes, tmp_path):
    moved = shutil.copy(crashes, tmp_path)
    signatures = {mode: caught(crashes, mode)["signature"] for mode in ("null", "wild", "thread-recursion")}
    assert len(set(signatures.values())) == 3
    assert signatures == {mode: caught(moved, mode)["signature"] for mode in signatures}


def test_an_erlang_nif_overflows_its_schedulers_stack(tmp_path):
    ask = 'io:format("~s/usr/include", [code:root_dir()]), halt().'
    headers = subprocess.check_output([program("erl"), "-noshell", "-eval", ask], text=True)
    build(PROGRAMS / "deep_nif.c", tmp_path / "deep_nif.so", "-shared", "-fPIC", "-O1", f"-I{headers}")
    subprocess.run([program("erlc"), PROGRAMS / "deep_nif.erl"], cwd=tmp_path, check=True)
    failure = caught("erl", "-noshell", "-s", "deep_nif", "-s", "init", "stop", cwd=tmp_path)
    assert (failure["kind"], failure["blame"]["module"]) == ("stack-overflow", "deep_nif.so")
    assert failure["blame"]["function"].startswith("lower_node")
    assert any("+sssdcpu" in step for finding in failure["findings"] for step in finding["next"])


@pytest.mark.parametrize("flags", [["-O0"], ["-O2", "-fno-optimize-sibling-calls"]])
def test_a_deep_recursion_is_counted_exactly(tmp_path, flags):
    deep = build(PROGRAMS / "crashes.c", tmp_path / "deep", *flags)
    frames = frames_of(caught(deep, "depth", "54321"))
    names = [frame["function"] for frame in frames]
    assert [frame["cycle"] for frame in frames if frame["cycle"]] == [{"length": 1, "count": 54321}]
    assert names[names.index("descend") :][:3] == ["descend", "descend", "main"]


@pytest.mark.parametrize(
    ("body", "said", "unsaid"),
    [
        ("char name[8]; memset(name, 'A', 8 * size);", "return address was overwritten", "null"),
        ("char rows[size << 23]; memset(rows, 0, 1);", "very large local variable", "KiB stack"),
    ],
)
def test_a_local_array_that_breaks_the_stack(tmp_path, body, said, unsaid):
    source = tmp_path / "local.c"
    source.write_text(f"#include <string.h>\nvoid fill(long size) {{ {body} }}\nint main() {{ fill(8); }}")
    built = build(source, tmp_path / "local", "-w", "-fno-stack-protector", "-fno-stack-clash-protection")
    text = explanation(caught("sh", "-c", 'ulimit -s 8192; exec "$0"', built))
    assert said in text and unsaid not in text


def test_threads_at_one_instruction_keep_their_own_callers(tmp_path):
    threads = answer("run", "--", build(PROGRAMS / "pools.c", tmp_path / "pools"))["failures"][0]["threads"]
    names = [[frame["function"] for frame in thread["frames"]] for thread in threads if not thread["failed"]]
    assert [each[each.index("rest") + 1] for each in names] == ["reader", "writer"] * 6


def test_a_report_needs_next_to_no_import_after_preloading(tmp_path):
    script = """if True:
        import sys
        from faultlens.cli import main
        from faultlens.commands.run.preload import preload
        main(["run", "--", "true"]), list(preload())
        before = set(sys.modules)
        main(["run", "--", sys.argv[1]])
        print(*set(sys.modules) - before)
    """
    crash = build(PROGRAMS / "pools.c", tmp_path / "pools")
    done = subprocess.run([sys.executable, "-c", script, crash], capture_output=True, text=True, check=True)
    assert "Segmentation fault" in done.stderr
    assert len(done.stdout.split()) < 15, done.stdout


@pytest.mark.parametrize(("source", "threads"), [("fault_together.c", 5), ("fault_in_worker.c", 32)])
def test_no_thread_is_lost_when_a_handled_fault_ends_the_process(tmp_path, source, threads):
    command = build(PROGRAMS / source, tmp_path / "program", "-g")
    for _ in range(4):  # the order in which the threads end differs from run to run
        assert len(caught(command)["threads"]) == threads
