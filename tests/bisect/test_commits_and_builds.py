import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import FAULTLENS, answer, faultlens, program
from uv import find_uv_bin
from wheelhouse import SEGFAULT, activated, wheel

from faultlens.commands.bisect.builds import with_build
from faultlens.model.experiment import Experiment

USE_ENGINE = ("--", "python", "-c", "import engine; engine.work()")


def git(folder, *words):
    settings = ("user.name=Test", "user.email=test@example.invalid", "protocol.file.allow=always")
    command = [program("git"), "-C", folder, *(word for each in settings for word in ("-c", each)), *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, subject, files):
    if not (folder / ".git").exists():
        git(folder.parent, "init", folder.name)
    for name, text in files.items():
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", subject)
    return git(folder, "rev-parse", "--short=12", "HEAD")


def test_a_submodules_change_is_found_and_the_repository_is_left_alone(tmp_path):
    inner, outer = tmp_path / "inner", tmp_path / "outer"
    commit(inner, "Start", {"where.h": "int cell; int *volatile where = &cell;"})
    main = '#include "inner/where.h"\nint main(void) { return *where; }\n'
    commit(outer, "Start", {"main.c": main})
    git(outer, "submodule", "add", "../inner")
    commit(outer, "Add inner", {})
    commit(outer, "Break the build", {"main.c": "not C"})
    good = commit(outer, "Mend the build", {"main.c": main})
    commit(outer / "inner", "Unpublished", {"where.h": "int *volatile where;"})
    bad = commit(outer, "Update inner", {})
    commit(outer, "Later", {})
    (outer / "main.c").write_text("work in progress")
    (outer / "try.sh").write_text("./main")
    before = git(outer, "status", "--porcelain"), git(outer, "reflog"), git(outer, "worktree", "list")

    build = f"{program('gcc')} main.c -o main"
    found = answer("bisect", "--git", "--build", build, "--from", "HEAD~4", "--", "sh", "try.sh", cwd=outer)
    assert (found["last_good"], found["first_bad"]) == (good, bad)
    assert found["notes"] == [f"{bad}: Update inner"]
    assert (
        git(outer, "status", "--porcelain"),
        git(outer, "reflog"),
        git(outer, "worktree", "list"),
    ) == before
    assert (outer / "main.c").read_text() == "work in progress"


def test_commits_of_a_checkout_on_pythonpath_are_searched_from_outside(tmp_path, wheels):
    repository = tmp_path / "engine"
    works = ["pass", "pass", SEGFAULT, SEGFAULT]
    commits = [commit(repository, "Change", {"engine.py": work}) for work in works]
    command = ("--", sys.executable, "-B", "-c", "import engine")
    found = answer("bisect", "--git", repository, *command, env={"PYTHONPATH": "../engine"})
    assert (found["last_good"], found["first_bad"]) == (commits[1], commits[2])


@pytest.fixture
def pinning_commits(tmp_path, wheels, monkeypatch):
    """The user's environment, with engine 3, and two commits that pin a good and a bad engine."""
    wheel(wheels, "engine", "1")
    wheel(wheels, "engine", "2", SEGFAULT)
    wheel(wheels, "engine", "3")
    theirs = activated(tmp_path / "venv", wheels, monkeypatch, "engine==3")
    return theirs, [commit(Path.cwd(), "Pin", {"pins": f"engine=={version}"}) for version in (1, 2)]


@pytest.mark.parametrize("installer", ["{uv} pip install", "pip install", "{uv} pip install -p {python}"])
def test_a_build_that_installs_does_not_reach_the_users_environment(pinning_commits, wheels, installer):
    theirs, commits = pinning_commits
    python = theirs / "bin/python"
    build = installer.format(uv=find_uv_bin(), python=python) + f" --no-index --find-links {wheels} -r pins"
    found = answer("bisect", "--git", "--build", build, *USE_ENGINE, env={"UV_PYTHON": str(python)})
    assert [found["last_good"], found["first_bad"]] == commits
    assert [path.name for path in theirs.glob("lib/*/site-packages/engine-*")] == ["engine-3.dist-info"]


def test_a_build_that_activates_the_users_environment_stops_the_search(pinning_commits, wheels):
    theirs, _ = pinning_commits
    build = f". {theirs}/bin/activate; {find_uv_bin()} pip install --no-index --find-links {wheels} -r pins"
    done = faultlens("bisect", "--git", "--build", build, *USE_ENGINE)
    assert done.returncode == 2
    assert "activate no environment" in done.stderr
    assert [path.name for path in theirs.glob("lib/*/site-packages/engine-*")] == ["engine-3.dist-info"]


def test_a_build_that_installs_outside_its_tree_needs_that_place_opened(tmp_path, wheels):
    prefix = tmp_path / "prefix"
    prefix.mkdir()
    (prefix / "tool").write_text("the user's own")
    commits = [commit(Path.cwd(), "Change", {"tool": text}) for text in ("exit 0", "kill -SEGV $$")]
    search = ("--git", "--build", f"cp tool {prefix}", "--", "sh", str(prefix / "tool"))
    done = faultlens("bisect", *search)
    assert done.returncode == 2
    assert str(prefix / "tool") in done.stderr and "--allow-write" in done.stderr
    assert (prefix / "tool").read_text() == "the user's own"
    assert answer("bisect", "--allow-write", prefix, *search)["first_bad"] == commits[1]


def test_a_terminated_search_leaves_no_build_running(writable, wheels):
    for _ in range(2):
        commit(Path.cwd(), "Change", {})
    record = writable / "record"
    build = f"echo $$ $PWD > {record}.new; mv {record}.new {record}; exec sleep 600"
    search = subprocess.Popen([*FAULTLENS, "bisect", "--git", "--build", build, "--", "true"])
    while search.poll() is None and not record.exists():
        time.sleep(0.05)
    search.terminate()
    search.wait()
    pid, tree = record.read_text().split()
    assert not Path("/proc", pid).exists()
    assert not Path(tree).exists()


def test_wrong_commits_are_named(tmp_path):
    assert "not in a git repository" in faultlens("bisect", "--git", "--", "true", cwd=tmp_path).stderr
    commit(tmp_path / "r", "Start", {})
    assert (
        "no commit v9" in faultlens("bisect", "--git", "r", "--from", "v9", "--", "true", cwd=tmp_path).stderr
    )


def test_the_build_that_fixed_it_is_found_among_folders(tmp_path):
    names = ["a", "b", "c", "d"]
    for name in names:
        (tmp_path / name).mkdir()
        (tmp_path / name / "engine.py").write_text(SEGFAULT if name < "c" else "")
    found = answer("bisect", "--builds", *names, "--", sys.executable, "-c", "import engine", cwd=tmp_path)
    assert (found["last_bad"], found["first_good"], found["last_good"]) == ("b", "c", None)


def test_an_exit_status_can_be_the_failure(tmp_path):
    command = ("--", "sh", "-c", "test {} -lt 3 || exit 7")
    found = answer("bisect", "--status", "7", "--builds", "1", "2", "3", "4", *command, cwd=tmp_path)
    assert (found["last_good"], found["first_bad"]) == ("2", "3")


def test_each_kind_of_build_edits_the_command(tmp_path):
    experiment = Experiment((sys.executable, "x.py"), directory=str(tmp_path))
    python = tmp_path / "old/bin/python"
    python.parent.mkdir(parents=True)
    python.symlink_to(sys.executable)
    assert with_build(experiment, "old").command == (str(python), "x.py")
    assert with_build(experiment, "old/bin/python").command == (str(python), "x.py")
    assert with_build(experiment, "LD_LIBRARY_PATH=/a").env == {"LD_LIBRARY_PATH": "/a"}


def test_spare_processors_run_entries_ahead_and_change_no_answer(tmp_path, writable):
    def search(jobs):
        log = writable / jobs
        script = f"echo in >> {log}; sleep 0.3; echo out >> {log}; test {{}} -lt 6 || kill -SEGV $$"
        found = answer("bisect", "-j", jobs, "--builds", *"12345678", "--", "sh", "-c", script, cwd=tmp_path)
        return found, "in\nin\n" in log.read_text()

    (one, one_overlaps), (three, three_overlap) = search("1"), search("3")
    assert (one_overlaps, three_overlap) == (False, True)
    assert (three["steps"], three["confidence"], three["first_bad"]) == (one["steps"], 0.95, "6")
