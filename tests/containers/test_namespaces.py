"""From the host, a process with another root is read from its own files, though ours have the same paths."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import answer, build, faultlens, program, python_of
from watching import caught, explanation, frames_of, functions, started, state, until

from faultlens.capture import procfs

PROGRAMS = Path(__file__).parent / "programs"
NAMESPACES = ("--user", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")


class Twins:
    """A project, an environment and a Python of one path on the host and in the container."""

    def __init__(self, top):
        self.root, self.project = top / "root", top / "project"
        self.python = Path(python_of("python3.13"))
        self.library = self.project / "site-packages/acme/libacme.so"
        self.script = self.project / "train.py"
        self._install(Path("/"), "host", "1.0")
        self._install(self.root, "guest", "2.0")
        self.script.write_text("the_hosts_text()\n" * 50)
        # An absolute link, which the kernel would follow from our root to our file.
        (linked := top / "linked.py").write_text("the_hosts_text()\n" * 50)
        shutil.copy(PROGRAMS / "train.py", self.inside(linked))
        self.inside(self.script).symlink_to(linked)
        (top / "os-release").write_text('PRETTY_NAME="The host\'s"\n')
        self.inside(top / "os-release").write_text('PRETTY_NAME="Guest Linux"\n')
        (self.root / "etc").mkdir()
        (self.root / "etc/os-release").symlink_to(top / "os-release")

    def inside(self, path):
        return self.root / path.relative_to("/")

    def _install(self, root, name, version):
        library = root / self.library.relative_to("/")
        library.parent.mkdir(parents=True)
        build(PROGRAMS / "locks.c", library, "-shared", "-fPIC", f"-DNAME={name}")
        (metadata := library.parent.with_name(f"acme-{version}.dist-info")).mkdir()
        (metadata / "METADATA").write_text(f"Name: acme\nVersion: {version}\n")
        (metadata / "RECORD").write_text("acme/libacme.so,,\n")

    def command(self, situation, how="pivot", before=()):
        pythons = f"{Path(python_of('python3.9')).parents[1]}:{self.python.parents[1]}"
        enter = (PROGRAMS / "enter", how, self.root, self.project, pythons)
        inner = (*before, self.python, "train.py", self.library, situation)
        return (program("unshare"), *NAMESPACES, *enter, "--", *inner)


@pytest.fixture(scope="module")
def twins(tmp_path_factory):
    if subprocess.run([program("unshare"), *NAMESPACES, "true"]).returncode:
        pytest.skip("namespaces are not allowed here")
    return Twins(tmp_path_factory.mktemp("twins"))


def assert_is_the_guests(failure, twins, function, source):
    process, frames = failure["process"], frames_of(failure)
    assert function in functions(failure)
    assert next(frame["source"] for frame in frames if frame["language"] == "python") == source
    assert process["python"].split(".")[:2] == ["3", "9"]
    assert process["container"]["os"] == "Guest Linux"
    assert process["container"]["packages"]["acme"] == "2.0"
    assert [each["version"] for each in process["libraries"] if each["path"] == str(twins.library)] == ["2.0"]
    assert "the_hosts_text" not in json.dumps(failure)


def deadlocked(process):
    pid = procfs.descendants(process.pid)[-1]
    until(lambda: all(state(tid) == "S" for tid in procfs.threads(pid)))
    return pid


@pytest.mark.parametrize("how", ["pivot", "chroot"])
def test_attach_reads_the_containers_own_files_and_lock_owners(twins, how):
    with started(*twins.command("deadlock", how)) as process:
        pid = deadlocked(process)
        (failure,) = answer("attach", pid, "--watch", "0.2s")["failures"]
        first, second = procfs.threads(pid)
    assert failure["progress"] == "deadlock"
    assert {each["id"]: each["wait"]["owner"] for each in failure["threads"]} == {
        first: second,
        second: first,
    }
    assert {each["wait"]["name"] for each in failure["threads"]} == {"guest_locks"}
    assert (failure["process"]["pid"], failure["process"]["inner_pid"]) == (pid, 1)
    assert_is_the_guests(failure, twins, "guest_take", "library.take(1 - first)")


@pytest.mark.parametrize("before", [(), ("sh", "-c", '"$@"; exit', "-")], ids=["as process 1", "below it"])
def test_a_crash_in_a_container_is_read_before_its_files_go(twins, before):
    failure = caught(*twins.command("crash", before=before), cwd=twins.project, timeout=60)
    assert failure["signal"] == "SIGSEGV"
    assert_is_the_guests(failure, twins, "guest_store", "library.store()")
    assert "ran in a container" in explanation(failure)


def test_a_containers_case_is_reported_but_never_rerun_or_packed_with_our_files(twins, tmp_path):
    with started(*twins.command("deadlock")) as process:
        answer("attach", deadlocked(process), "--watch", "0.2s")
    assert faultlens("report", "-o", tmp_path / "out", cwd=twins.project).returncode == 0
    assert {path.suffix for path in (tmp_path / "out").iterdir()} == {".md", ".html"}
    for path in (tmp_path / "out").iterdir():
        assert "the_hosts_text" not in path.read_text() and "Guest Linux" in path.read_text()
    assert "failed in a container" in faultlens("isolate", cwd=twins.project).stderr


def test_namespaces_with_our_own_files_are_no_container(twins):
    inner = (sys.executable, PROGRAMS / "train.py", twins.library, "crash")
    failure = caught("unshare", *NAMESPACES, *inner, timeout=60)
    assert failure["process"]["container"] is None and "host_store" in functions(failure)
    assert failure["process"]["pid"] not in (1, os.getpid())
