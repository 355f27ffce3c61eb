"""The files as one process sees them, which in a container or a chroot are not ours."""

import os

from faultlens.capture import procfs

_MOST_LINKS = 40


class FileView:
    """It lasts only as long as the thread does."""

    def __init__(self, tid: int) -> None:
        self._tid = tid
        self._chroot = procfs.link(f"/proc/{tid}/root").rstrip("/")
        self.root = "" if procfs.sees_our_files(tid) else f"/proc/{tid}/root"
        """Empty when it sees what we see."""

    def inside(self, path: str) -> str:
        """The process's own name for a path that /proc gives, which in a chroot is longer."""
        return path.removeprefix(self._chroot) or "/" if f"{path}/".startswith(f"{self._chroot}/") else path

    def link(self, name: str) -> str:
        """Its `exe` or `cwd`."""
        path = procfs.link(f"/proc/{self._tid}/{name}")
        return path and self.inside(path)

    def real_path(self, path: str) -> str:
        """Without links, by the process's own name. The kernel would follow an absolute one from our root."""
        path = os.path.join(self.link("cwd"), path)
        if not self.root:
            return os.path.realpath(path)
        done, left, links = "", path.split("/")[::-1], 0
        while left:
            part = left.pop()
            if part in ("", ".", ".."):
                done = done.rpartition("/")[0] if part == ".." else done
            elif not (target := procfs.link(f"{self.root}{done}/{part}")):
                done = f"{done}/{part}"
            elif (links := links + 1) > _MOST_LINKS:
                return ""
            else:
                done = "" if target.startswith("/") else done
                left += target.split("/")[::-1]
        return done or "/"

    def locate(self, path: str) -> str:
        """Where we can open what the process calls `path`. Empty if nowhere."""
        if not self.root:
            return path
        real = self.real_path(path)
        return real and self.root + real

    def differs_at(self, path: str) -> bool:
        """By this name the process has one file, and we have another or none, or only we have one."""
        if not self.root:
            return False
        return _identity(self.locate(path)) != _identity(os.path.join(self.link("cwd"), path))


def _identity(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino
