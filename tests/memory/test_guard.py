import json
import resource
import sys
from pathlib import Path

import pytest
from support import answer, build, faultlens, python_of

PROGRAMS = Path(__file__).parent / "programs"


def failure_of(*command, flag="--memory"):
    return answer("run", flag, "--", *command)["failures"][0]


def guard_finding(failure):
    return next((finding for finding in failure["findings"] if finding["id"].startswith("guard-")), None)


def innermost(failure):
    return {stack["role"]: stack["frames"][0]["function"] for stack in failure["related"]}


@pytest.mark.parametrize(
    ("mode", "kind", "blamed", "summary"),
    [
        ("overflow", "buffer-overflow", "poke", "write is 8 bytes past the end of a block of 1,024 bytes"),
        ("underflow", "buffer-overflow", "peek", "read is 8 bytes before a block of 65,536 bytes"),
        ("child", "buffer-overflow", "poke", "just past the end"),
        ("padding", "buffer-overflow", "drop_buffer", "Earlier code wrote just past the end"),
        ("interior", "heap-corruption", "drop_buffer", "64 bytes into a block"),
    ],
)
def test_misuse_of_a_live_block(misuse, mode, kind, blamed, summary):
    failure = failure_of(misuse, mode)
    assert (failure["kind"], failure["blame"]["function"]) == (kind, blamed)
    assert summary in guard_finding(failure)["summary"]
    assert innermost(failure) == {"allocated": "make_buffer"}


@pytest.mark.parametrize(
    ("mode", "kind", "blamed", "allocator"),
    [
        ("freed", "use-after-free", "peek", "make_buffer"),
        ("small", "use-after-free", "poke", "make_small"),
        ("twice", "heap-corruption", "drop_again", "make_buffer"),
    ],
)
def test_misuse_of_a_freed_block(misuse, mode, kind, blamed, allocator):
    failure = failure_of(misuse, mode)
    assert (failure["kind"], failure["blame"]["function"]) == (kind, blamed)
    assert innermost(failure) == {"allocated": allocator, "freed": "drop_buffer"}


def test_the_report_gives_all_three_places(misuse):
    done = faultlens("run", "--memory", "--", misuse, "freed")
    assert done.returncode == 139
    assert all(function in done.stderr for function in ("peek", "drop_buffer", "make_buffer"))


def test_a_fault_that_is_near_no_block_names_none(misuse):
    wild, null = failure_of(misuse, "wild"), failure_of(misuse, "null")
    assert (wild["kind"], wild["related"], guard_finding(wild)["id"]) == ("segfault", [], "guard-wild-access")
    assert (null["kind"], null["related"], guard_finding(null)) == ("segfault", [], None)


def test_small_blocks_are_sampled_unless_all_are_asked_for(misuse):
    done = faultlens("run", "--memory", "--", misuse, "late-small")
    assert (done.returncode, done.stdout) == (0, "finished\n")
    assert "--checker guard-all" in done.stderr
    assert failure_of(misuse, "late-small", flag="--checker=guard-all")["kind"] == "use-after-free"


def test_the_python_line_is_kept(misuse_from_python):
    failure = failure_of(sys.executable, *misuse_from_python)
    assert (failure["kind"], failure["blame"]["function"]) == ("use-after-free", "fill")
    frames = next(thread["frames"] for thread in failure["threads"] if thread["failed"])
    assert [frame["line"] for frame in frames if frame["language"] == "python"] == [10]


@pytest.fixture
def correct_use(tmp_path):
    return build(PROGRAMS / "correct_use.c", tmp_path / "correct_use", "-w")


@pytest.mark.parametrize("checker", ["guard", "guard-all"])
def test_a_correct_program_is_unharmed(correct_use, checker):
    done = faultlens("run", "--checker", checker, "--", correct_use)
    assert (done.returncode, done.stdout) == (0, "finished\n")


def test_the_program_keeps_its_share_of_mappings(correct_use, tmp_path):
    blocks = min(int(Path("/proc/sys/vm/max_map_count").read_text()), 1 << 20) // 2
    done = faultlens("run", "--memory", "--json", tmp_path / "answer", "--", correct_use, blocks)
    assert (done.returncode, done.stdout) == (0, "finished\n")
    assert "vm.max_map_count" in done.stderr
    assert "vm.max_map_count" in json.loads((tmp_path / "answer").read_text())["notes"][0]


def test_a_run_without_guards_says_so(misuse, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (16 << 30, 16 << 30))

    assert "ulimit -v" in faultlens("run", "--memory", "--", misuse, "none", preexec_fn=limit).stderr
    static = build(PROGRAMS / "misuse.c", tmp_path / "static", "-w", "-static")
    assert "nothing had a guard" in faultlens("run", "--memory", "--", static, "none").stderr
    assert "had no guard" not in "".join(answer("run", "--memory", "--", misuse, "none")["notes"])


def test_torch_stops_inside_ctc_loss():
    failure = failure_of(python_of("ml"), PROGRAMS / "ctc_labels.py")
    assert failure["kind"] == "buffer-overflow"
    assert "ctc_loss" in failure["blame"]["function"]
    assert any("log_softmax" in (frame["function"] or "") for frame in failure["related"][0]["frames"])


@pytest.mark.parametrize("framework", ["numpy", "torch", "onnxruntime"])
def test_no_alarm_in_a_healthy_framework(framework):
    done = faultlens("run", "--memory", "--", python_of("ml"), PROGRAMS / "healthy_frameworks.py", framework)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("finished")
