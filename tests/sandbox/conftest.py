import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).parent / "programs"
ORDINARY_USER = 4321

MOUNT_SETATTR, LANDLOCK = 442, 444
UNSHARE, MOUNT, PTRACE = {"x86_64": (272, 165, 101), "aarch64": (97, 40, 117)}[os.uname().machine]
DENIED = {
    "full": (),
    "old-mounts": (MOUNT_SETATTR,),
    "no-ptrace": (PTRACE,),
    "docker": (UNSHARE, MOUNT),
    "old-kernel": (UNSHARE, MOUNT, LANDLOCK),
    "nothing": (UNSHARE, MOUNT, LANDLOCK, PTRACE),
}


class Machine:
    """A user's folders, on a system that denies some calls."""

    def __init__(self, top, system, user):
        self.top, self.system, self.user = top, system, user
        self.home, self.project, self.elsewhere = (
            top / "files/home",
            top / "files/work/project",
            top / "files/data",
        )
        for folder in (self.home, self.project, self.elsewhere, top / "tmp", top / "layers"):
            folder.mkdir(parents=True)

    def run(self, *command, env=None):
        for parent, folders, files in os.walk(self.top / "files"):
            for path in (
                parent,
                self.top,
                self.top / "tmp",
                *(f"{parent}/{name}" for name in folders + files),
            ):
                if not str(path).endswith("foreign"):
                    os.chown(path, self.user, self.user if os.getuid() == 0 else -1, follow_symlinks=False)
        variables = {
            "HOME": self.home, "TMPDIR": self.top / "tmp", "FAULTLENS_HOME": self.top / "store",
            "LAYERS": self.top / "layers", **(env or {}),
        }  # fmt: skip
        denied = ",".join(map(str, DENIED[self.system]))
        return subprocess.run(
            [sys.executable, PROGRAMS / "restricted.py", str(self.user), denied, *map(str, command)],
            cwd=self.project,
            env=os.environ | {name: str(value) for name, value in variables.items()},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def faultlens(self, *words, env=None):
        return self.run(sys.executable, "-m", "faultlens", *words, env=env)

    def trials(self, *commands, files=None, settings=None, env=None, **trial):
        """The result of each command, which is a list of words or a line for the shell."""
        commands = [
            ["sh", "-c", each] if isinstance(each, str) else list(map(str, each)) for each in commands
        ]
        asked = {"commands": commands, "files": files or {}, "trial": trial, "settings": settings or {}}
        done = self.run(sys.executable, PROGRAMS / "trial.py", json.dumps(asked), env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def snapshot(self):
        """Every name, content, mode and time among the user's files."""
        paths = [path for path in (self.top / "files").rglob("*") if not path.is_socket()]
        return {
            path: (path.is_file() and path.read_bytes(), path.lstat().st_mode, path.lstat().st_mtime_ns)
            for path in paths
        }


@pytest.fixture
def machine_like():
    """Not under `tmp_path`, which only its owner may enter."""
    made = []

    def make(system, user=None):
        made.append(Path(tempfile.mkdtemp()).resolve())
        return Machine(made[-1], system, os.getuid() if user is None else user)

    yield make
    for top in made:
        shutil.rmtree(top)


@pytest.fixture(params=["root", "user"] if os.getuid() == 0 else ["user"])
def user(request):
    return ORDINARY_USER if request.param == "user" and os.getuid() == 0 else os.getuid()


@pytest.fixture(params=["full", "docker", "old-kernel"])
def machine(request, machine_like, user):
    return machine_like(request.param, user)
