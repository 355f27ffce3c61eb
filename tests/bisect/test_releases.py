import json
import os
import subprocess

import pytest
from support import FAULTLENS, answer, faultlens, program
from wheelhouse import ABORT, SEGFAULT, activated, wheel

COMMAND = ("--", "python", "main.py")


@pytest.fixture
def history(wheels, tmp_path, monkeypatch):
    """Publish `engine` with one statement per release, and install one of them."""

    def publish(installed, **works):
        for version, work in works.items():
            wheel(wheels, "engine", version[1:].replace("_", "."), work)
        (tmp_path / "work/main.py").write_text("import engine\nengine.work()\n")
        activated(tmp_path / "venv", wheels, monkeypatch, f"engine=={installed}")

    return publish


def test_the_release_that_broke_it_is_found_past_those_that_do_not_tell(history, wheels):
    history("5", v1="pass", v2=ABORT, v4=SEGFAULT, v4_1rc1="pass", v5=SEGFAULT)
    wheel(wheels, "engine", "3", requires=["lost"])
    found = answer("bisect", "--package", "Engine", "--from", "1", "--to", "5", *COMMAND)
    assert (found["last_good"], found["first_bad"], found["first_good"]) == ("1", "4", None)
    assert found["skipped"] == found["between"] == ["2", "3"]
    assert "2, 3 could not be judged" in found["summary"]
    assert [step["name"] for step in found["steps"]] == ["1", "2", "3", "4", "5"]


def test_without_bounds_both_ends_of_a_failure_are_found(history, tmp_path):
    history("3", v1="pass", v2="pass", v3=SEGFAULT, v4=SEGFAULT, v5="raise ValueError('bad size')")
    done = faultlens("bisect", "--json", tmp_path / "out.json", "--package", "engine", *COMMAND)
    found = json.loads((tmp_path / "out.json").read_text())
    assert done.returncode == 0
    assert [found[end] for end in ("last_good", "first_bad", "last_bad", "first_good")] == [
        "2",
        "3",
        "4",
        "5",
    ]
    assert "pip install engine==5" in done.stdout
    assert "clean exception at the same line: ValueError: bad size" in done.stdout


def test_installs_stop_before_the_disk_is_full_and_go_on_once_there_is_room(history, wheels, tmp_path):
    history("9", v9=SEGFAULT)
    for version in range(1, 9):
        wheel(wheels, "engine", str(version), SEGFAULT if version > 5 else "pass", top="#" * (3 << 20))
    (small := tmp_path / "small").mkdir()
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    script = f'mount -t tmpfs -o size=10m tmpfs {small}; "$@"; echo $?; stat -f -c %a {small}'
    search = ("bisect", "--package", "engine", "--from", "1", *COMMAND)
    done = subprocess.run(
        [program("unshare"), *as_root, "--mount", "sh", "-c", script, "sh", *FAULTLENS, *search],
        capture_output=True,
        text=True,
        env=os.environ | {"UV_CACHE_DIR": str(small)},
    )
    status, free_blocks = map(int, done.stdout.split()[-2:])
    assert status == 2 and free_blocks > 0
    assert f"before it filled the disk of {small}" in " ".join(done.stderr.split())
    found = answer(*search)
    assert (found["first_bad"], found["skipped"]) == ("6", [])


def test_nightlies_are_searched_from_a_release_that_works(history):
    history("1", v1="pass", v2_dev20250101="pass", v2_dev20250102=SEGFAULT, v2_dev20250103=SEGFAULT)
    found = answer("bisect", "--package", "engine", "--from", "1", "--pre", *COMMAND)
    assert (found["last_good"], found["first_bad"]) == ("2.dev20250101", "2.dev20250102")


def test_the_latest_release_alone_is_tried_for_the_last_case(history):
    history("1", v1=SEGFAULT, v2=SEGFAULT, v3="pass")
    faultlens("run", *COMMAND)
    found = answer("bisect", "--latest", "--package", "engine")
    assert (found["newest"], found["newest_fails"], found["first_good"]) == ("3", False, None)
    assert [step["name"] for step in found["steps"]] == ["1", "3"]


def test_a_failure_in_every_release_has_no_boundary(history):
    history("2", v1=SEGFAULT, v2=SEGFAULT)
    done = faultlens("bisect", "--package", "engine", *COMMAND)
    assert done.returncode == 1
    assert "at both ends of engine 1 to 2" in done.stdout


def test_a_command_that_picks_its_own_interpreter_is_refused(history, tmp_path):
    history("2", v1="pass", v2=SEGFAULT)
    done = faultlens("bisect", "--package", "engine", "--", "sh", "-c", f"{tmp_path}/venv/bin/python main.py")
    assert done.returncode == 2
    assert "never sees another release" in done.stderr


def test_wrong_use_names_the_cause(history):
    history("2", v1="pass", v2="pass")
    complaints = {
        ("--package", "engin"): "the indexes have no engin",
        ("--package", "engine==1"): "takes a name",
        ("--package", "engine", "--from", "main"): "'main' is not a version",
        ("--package", "engine", "--from", "7"): "the indexes have 1 to 2",
        ("--package", "engine", "--attempts", "1"): "the failure did not show (2: succeeds)",
        ("--build", "make"): "needs --git",
    }
    for words, complaint in complaints.items():
        done = faultlens("bisect", *words, *COMMAND)
        assert (done.returncode, complaint in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("listed", [True, False])
def test_a_build_with_no_others_like_it_is_compared_with_ordinary_releases(listed, history, wheels):
    for version, work in {"1": "pass", "2": SEGFAULT, "2+cu121": ABORT, "3": "pass"}.items():
        wheel(wheels, "engine", version, work)
    own = wheel(wheels, "engine", "2+cpu", SEGFAULT)
    history("2+cpu")
    if not listed:
        own.unlink()
    found = answer("bisect", "--package", "engine", *COMMAND)
    assert (found["last_good"], found["first_bad"], found["first_good"]) == ("1", "2", "3"), found
    assert "no other +cpu build of engine, so ordinary releases were tried" in found["notes"][0]
    latest = answer("bisect", "--latest", "--package", "engine")
    assert (latest["newest"], latest["newest_fails"], latest["notes"]) == ("3", False, found["notes"])
