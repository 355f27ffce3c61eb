"""A real engine, with its own store, no network and an image made of this machine's programs."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from support import answer, build, faultlens, program
from watching import PROGRAMS, caught

CRASH = ("./crashes", "wild")


def podman(*words, **options):
    return subprocess.run(["podman", *map(str, words)], capture_output=True, text=True, **options)


@pytest.fixture
def image(tmp_path, tmp_path_factory, monkeypatch):
    """Imports the image under a name, with variables."""
    program("podman"), program("runc"), program("catatonit")
    monkeypatch.chdir(tmp_path)
    home = tmp_path_factory.mktemp("podman")
    settings = {
        "CONTAINERS_STORAGE_CONF": f'[storage]\ndriver="vfs"\ngraphroot="{home}/s"\nrunroot="{home}/r"\n',
        "CONTAINERS_CONF": '[containers]\nnetns="none"\ndefault_ulimits=[]\n[engine]\nruntime="runc"\n'
        f'cgroup_manager="cgroupfs"\nevents_logger="none"\npull_policy="never"\ntmp_dir="{home}/t"\n',
    }
    for name, text in settings.items():
        (home / name).write_text(text)
        monkeypatch.setenv(name, str(home / name))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{home}/no-daemon")
    with tarfile.open(home / "root.tar", "w", dereference=True) as archive:
        tools = {f"/bin/{name}": shutil.which(name) for name in ("sh", "mkdir", "dirname", "sleep")}
        linked = subprocess.check_output(["ldd", *tools.values()], text=True)
        for inside, path in (tools | {each: each for each in re.findall(r"(/\S+) \(0x", linked)}).items():
            archive.add(path, inside)

    def imported(name, *variables):
        changes = [f"--change=ENV {each}" for each in ("PATH=/bin", *variables)]
        podman("import", *changes, home / "root.tar", name, check=True)
        return name

    tried = podman("run", "--rm", "--init", imported("localhost/plain"), "sh", "-c", ":")
    if tried.returncode:
        pytest.skip(f"podman cannot run a container here: {tried.stderr}")
    build(PROGRAMS / "crashes.c", Path("crashes").absolute(), "-O1")
    yield imported
    assert not podman("ps", "--quiet").stdout


def test_run_sees_into_a_container_that_podman_starts(image):
    words = ("run", "--rm", "--init", f"--volume={os.getcwd()}:/app", "--workdir=/app", "localhost/plain")
    failure = caught("podman", *words, *CRASH, timeout=120)
    assert failure["blame"]["function"] == "write_wild"
    assert failure["process"]["inner_pid"] < failure["process"]["pid"]
    assert "/app/crashes" in [each["path"] for each in failure["process"]["libraries"]]


@pytest.mark.parametrize(
    "script", [(), ("sh", "-c", '"$@"; touch next-step', "sh")], ids=["alone", "in a script"]
)
def test_ending_a_hang_lets_the_engine_remove_its_container(image, script):
    words = ("podman", "run", "--rm", "localhost/plain", "sleep", "999")
    assert faultlens("run", "--timeout", "4s", "--", *script, *words).returncode == 124
    assert not podman("ps", "--all", "--quiet").stdout and not Path("next-step").exists()


def test_a_bundles_dockerfile_builds_and_crashes(image):
    faultlens("run", "--", *CRASH)
    assert faultlens("report", "--bundle", "bundle.tar.gz").returncode == 0
    shutil.unpack_archive("bundle.tar.gz", "unpacked", filter="data")
    (file,) = Path("unpacked").rglob("Dockerfile")
    base = re.search(r"(?m)^FROM (\S+)", file.read_text())[1]
    image(f"docker.io/library/{base}")
    built = podman("build", "--pull-never", "--network=none", "--tag", "reproducer", file.parent)
    assert built.returncode == 0, built.stderr
    assert podman("run", "--rm", "--init", "localhost/reproducer").returncode == 139


def test_bisect_finds_the_image_that_hangs_and_leaves_no_container(image):
    builds = [f"docker://{image(f'localhost/app:{n}', f'PAUSE={pause}')}" for n, pause in enumerate((0, 999))]
    command = ("sh", "-c", "echo >written; sleep $PAUSE")
    found = answer(
        "bisect", "--hang", "--timeout", "5s", "--confidence", "0.5", "--builds", *builds, "--", *command
    )
    assert found["first_bad"] == builds[1] and not Path("written").exists()
