"""A kill at a cgroup's limit is named, and no other SIGKILL is. The cgroups are real, of either version."""

import json
import os
import subprocess
import sys
from pathlib import Path
from unittest.mock import ANY

import pytest
from support import FAULTLENS, build, program
from watching import PROGRAMS, caught, explanation, frames_of, started, until

from faultlens.capture.memory_kills import MemoryKills
from faultlens.capture.memory_limits import cgroups_of
from faultlens.capture.procfs import oom_kills

LIMIT = 96 << 20
HOG = "def fill():\n    return b'x' * (1 << 30)\nfill()"


class Cgroups:
    """`job` has the limit, and `step` lies below it. Both are below our own."""

    def __init__(self, own):
        self.job = Path(own.folder, f"faultlens-test-{os.getpid()}")
        self.step = self.job / "step"
        self.name = f"{own.name.rstrip('/')}/{self.job.name}"
        self.is_first_version = (self.job.parent / "memory.limit_in_bytes").exists()

    def make(self):
        self.step.mkdir(parents=True)
        first = {"memory.limit_in_bytes": LIMIT, "memory.memsw.limit_in_bytes": LIMIT}
        second = {"memory.max": LIMIT, "memory.swap.max": 0, "cgroup.subtree_control": "+memory"}
        for number, (name, value) in enumerate((first if self.is_first_version else second).items()):
            if not number or (self.job / name).exists():
                (self.job / name).write_text(str(value))

    def remove(self):
        for folder in filter(Path.exists, (self.step, self.job)):
            until(lambda folder=folder: not (folder / "cgroup.procs").read_text())
            folder.rmdir()

    def holding(self, *command):
        return ("sh", "-c", 'echo $$ >"$0" && exec "$@"', self.step / "cgroup.procs", *command)


@pytest.fixture
def cgroups():
    if not (own := cgroups_of(os.getpid())):
        pytest.skip("no memory cgroup is mounted")
    made = Cgroups(own[0])
    try:
        try:
            made.make()
        except OSError as error:
            pytest.skip(f"no cgroup with a memory limit can be made below ours: {error}")
        yield made
    finally:
        made.remove()


def answer_of(*command):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def run(*command):
    return (*FAULTLENS, "run", "--json", "-", "--", *command)


def assert_names_the_limit(failure, confidence="certain"):
    assert failure["kind"] == "out-of-memory"
    assert (failure["findings"][0]["id"], failure["findings"][0]["confidence"]) == (
        "memory-cgroup",
        confidence,
    )
    assert "96 MiB" in failure["findings"][0]["summary"]


def test_from_outside_the_cgroup_that_has_the_limit_is_named_with_the_line(cgroups):
    failure = caught(*cgroups.holding(sys.executable, "-c", HOG))
    assert_names_the_limit(failure)
    assert f"cgroup {cgroups.name}, above its own" in explanation(failure)
    assert ("fill", 2) in [(frame["function"], frame["line"]) for frame in frames_of(failure)]


def test_from_inside_a_container_whose_limit_is_out_of_sight_or_at_its_root(cgroups, tmp_path):
    kind = "cgroup -o memory" if cgroups.is_first_version else "cgroup2"
    mount = f'umount -a -l -t cgroup,cgroup2 && mount -t {kind} none "$0" && exec "$@"'
    inside = (program("unshare"), "--cgroup", "--mount", "sh", "-c", mount, tmp_path)
    if not cgroups.is_first_version:  # which tells nothing of the cgroups above
        (cgroups.step / "memory.max").write_text(str(LIMIT))
        (cgroups.job / "memory.max").write_text("max")
    (failure,) = answer_of(*cgroups.holding(*inside, *run(sys.executable, "-c", HOG)))["failures"]
    # It is certain only if the kernel has not yet taken the victim's memory back.
    assert_names_the_limit(failure, "likely" if cgroups.is_first_version else ANY)
    assert cgroups.name not in explanation(failure)


def test_where_ptrace_is_refused_the_counts_still_tell(cgroups, tmp_path):
    forbid = build(PROGRAMS / "forbid_ptrace.c", tmp_path / "forbid")
    (failure,) = answer_of(*cgroups.holding(forbid, *run(sys.executable, "-c", HOG)))["failures"]
    assert_names_the_limit(failure, "likely")


def test_another_sigkill_is_not_blamed_on_a_kill_before_the_run(cgroups):
    assert subprocess.run(cgroups.holding(sys.executable, "-c", HOG)).returncode == -9
    # Meanwhile the machine's count rises too, for a kill in another cgroup.
    (other := cgroups.job / "other").mkdir()
    waits = cgroups.holding("sh", "-c", "echo ready >&2; read go; kill -9 $$")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(list(map(str, run(*waits))), **pipes) as watched:
        watched.stderr.readline()
        hog = ("sh", "-c", 'echo $$ >"$0" && exec "$@"', other / "cgroup.procs", sys.executable, "-c", HOG)
        status = subprocess.run(hog).returncode
        other.rmdir()
        seen = json.loads(watched.communicate(b"\n")[0])
    assert status == -9
    assert (seen["status"], seen["failures"]) == (137, [])


def test_a_strangers_kill_explains_a_sigkill_only_until_it_is_old(cgroups):
    with started(*cgroups.holding("sh", "-c", "echo ready; read line")) as ours:
        fresh, old = MemoryKills(oom_kills(), {}), MemoryKills(oom_kills(), {})
        subprocess.run(cgroups.holding(sys.executable, "-c", HOG))
        for kills in (fresh, old, old):
            kills.look([ours.pid])
        assert fresh.claim(ours.pid) and not fresh.claim(ours.pid)
        assert not old.claim(ours.pid)


def test_trials_heed_the_limit_of_a_cgroup_above_their_own(cgroups):
    code = "from faultlens.trials.processes import available_memory; print(available_memory())"
    assert answer_of(*cgroups.holding(sys.executable, "-c", code)) == LIMIT
