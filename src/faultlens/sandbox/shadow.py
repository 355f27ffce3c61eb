"""A copy-on-write view of the file system, kept in an ordinary folder. The tracer sends calls into it.

The folder mirrors absolute paths. A private folder with a link called `_ORIGIN` in it is partial: names
that it lacks are looked up in the real folder that the link names. Before it is listed or loses a real
name it is filled, with a partial folder for each real folder and a stand-in for each real file. So the
kernel itself removes, renames and lists, and nothing needs to remember what was deleted.
"""

import ctypes
import errno
import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from faultlens.sandbox.mounts import is_inside, is_inside_any

SHARED_MEMORY = "/dev/shm"

_ORIGIN = ".faultlens-origin"
_STAND_IN = stat.S_IFREG | stat.S_ISVTX | stat.S_IRUSR
"""The mode of a file that holds only the path of the real one."""
_MOST_LINKS = 40
_LARGEST_BLIND_COPY = 1 << 30
_MOST_ENTRIES = 200_000

_libc = ctypes.CDLL(None, use_errno=True)


class Refused(OSError):
    """The change would have worked without us, but cannot be made private."""

    def __init__(self, path: str) -> None:
        super().__init__(errno.EROFS, os.strerror(errno.EROFS), path)


class ResolvedPath(NamedTuple):
    path: str
    """As the program sees it, without links."""
    private: str | None
    real: str | None
    """A partial folder has both this and `private`."""
    mode: int
    """0 when nothing is there."""
    parent: "ResolvedPath | None"
    is_diverted: bool = False
    """The kernel alone would not have got here by the same names."""

    @property
    def is_real(self) -> bool:
        """Its name is an entry of the real folder, and nothing private hides it."""
        return self.private is None and self.real == self.path and bool(self.parent and self.parent.real)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Shadow:
    """`direct` are the places that have no private side. `memory` holds that of /dev/shm."""

    def __init__(self, folder: str, memory: str | None, direct: Sequence[str]) -> None:
        self._homes = {"/": folder} | ({SHARED_MEMORY: memory} if memory else {})
        self._aliases = {home: path for path, home in self._homes.items()}
        self._direct = frozenset(direct)
        self._folders: dict[str, ResolvedPath] = {}
        self.supplied_folders: set[bytes] = set()
        """Real folders that are private only because `make_room` put a file in or below them."""
        self._untouched: set[bytes] = set()
        """Folders in which every name means what it does to the kernel."""
        for path, home in self._homes.items():
            if not os.path.isdir(home):
                _make_partial(home, path)

    @property
    def is_empty(self) -> bool:
        return all(os.listdir(home) == [_ORIGIN] for home in self._homes.values())

    def visible_path(self, path: str) -> str:
        """The program's name for a path that the kernel gave."""
        for home, seen in self._aliases.items():
            if is_inside(path, home):
                return seen.rstrip("/") + path.removeprefix(home) or "/"
        return path

    def find(self, path: str, follow: bool, pid: int | str = "self") -> ResolvedPath:
        """Look up an absolute path for the process `pid`. Raises OSError unless its folder exists."""
        folder, _, name = path.rpartition("/")
        if (parent := self._folders.get(folder)) is None:
            parent = self._walk(self._home("/", None), folder + "/.", True, pid, _MOST_LINKS)
            if not folder.startswith(("/proc", "/dev/fd")):
                self._folders[folder] = parent
                is_real = parent.real == parent.path == folder and not (parent.private or parent.is_diverted)
                if is_real and not is_inside_any(parent.path, self._direct):
                    self._untouched.add(os.fsencode(folder))
        return self._walk(parent, name, follow, pid, _MOST_LINKS)

    def is_untouched(self, path: bytes) -> bool:
        """Whether `find` is known to lead to the real file, unless that is a link."""
        folder, _, name = path.rpartition(b"/")
        if name in (b"", b".", b".."):
            return False
        if folder not in self._untouched:
            if not self.is_untouched(folder) or os.fsdecode(folder) in self._direct or os.path.islink(folder):
                return False
            self._untouched.add(folder)
        return True

    def forget(self) -> None:
        """Call when a name may have changed its meaning."""
        self._folders.clear()
        self._untouched.clear()

    def _walk(
        self, node: ResolvedPath, path: str, follow: bool, pid: int | str, links_left: int
    ) -> ResolvedPath:
        names = [name for name in path.split("/") if name]
        for index, name in enumerate(names, 1):
            if not stat.S_ISDIR(node.mode):
                raise _error(errno.ENOTDIR if node.mode else errno.ENOENT)
            if name == "..":
                node = (node.parent or node)._replace(is_diverted=node.is_diverted)
            elif name != ".":
                node = self._child(node, name)
            if stat.S_ISLNK(node.mode) and (follow or index < len(names)):
                node = self._follow(node, pid, links_left - 1)
        return node

    def _follow(self, link: ResolvedPath, pid: int | str, links_left: int) -> ResolvedPath:
        if not links_left or link.parent is None:
            raise _error(errno.ELOOP)
        is_own = link.path in ("/proc/self", "/proc/thread-self")
        target = f"/proc/{pid}" if is_own and pid != "self" else os.readlink(link.private or link.real or "")
        is_nameless = not target.startswith("/") or target.endswith(" (deleted)")
        if is_nameless and link.path.startswith("/proc/") and link.path.count("/") > 2:
            return link._replace(mode=os.stat(link.path).st_mode)  # a pipe, or an unlinked file
        start = self._home("/", None) if target.startswith("/") else link.parent
        return self._walk(start._replace(is_diverted=link.is_diverted), target, True, pid, links_left)

    def _home(self, path: str, parent: ResolvedPath | None) -> ResolvedPath:
        return ResolvedPath(path, self._homes[path], _origin(self._homes[path]), stat.S_IFDIR, parent)

    def _child(self, folder: ResolvedPath, name: str) -> ResolvedPath:
        path = f"{folder.path.rstrip('/')}/{name}"
        if path in self._aliases:
            return self.find(self._aliases[path], True)._replace(is_diverted=True)
        if path in self._homes:
            return self._home(path, folder)
        if path in self._direct:
            return ResolvedPath(
                path, None, path, _mode(path), folder._replace(real=folder.path), folder.is_diverted
            )
        if folder.private:
            slot = f"{folder.private}/{name}"
            mode = _mode(slot)
            if mode == _STAND_IN:
                with open(slot, "rb") as file:
                    real = os.fsdecode(file.read())
                return ResolvedPath(path, None, real, _mode(real), folder, folder.is_diverted or real != path)
            if mode or not folder.real:
                origin = _origin(slot) if stat.S_ISDIR(mode) else None
                return ResolvedPath(path, slot, origin, mode, folder, folder.is_diverted or origin != path)
        real = f"{(folder.real or '').rstrip('/')}/{name}"
        return ResolvedPath(path, None, real, _mode(real), folder, folder.is_diverted)

    def to_read(self, node: ResolvedPath, *, listed: bool = False) -> str:
        """Where the content is."""
        if not (node.private and node.real):
            return node.private or node.real or ""
        if node.real == node.path and os.listdir(node.private) == [_ORIGIN]:
            return node.real
        return self._fill(node) if listed else node.private

    def to_change(self, node: ResolvedPath, *, keep_content: bool = True) -> str:
        """A private copy of something that exists."""
        if stat.S_ISDIR(node.mode):
            return self._fill(node) if keep_content else self._private_folder(node)
        if node.private:
            return node.private
        if not stat.S_ISREG(node.mode):
            return self._entry(node)
        slot = self._slot(node)
        try:
            _copy(node.real or "", slot, keep_content)
        except OSError as error:
            raise Refused(node.path) from error
        return slot

    def to_create(self, node: ResolvedPath) -> str:
        """Where a new entry goes. What it would replace is there, so the kernel's own checks apply."""
        require_permission(node.parent)
        if not node.mode:
            return self._slot(node)
        return self._fill(node) if stat.S_ISDIR(node.mode) else self._entry(node)

    def to_remove(self, node: ResolvedPath, *, with_content: bool = False) -> str:
        """An entry that can be removed or moved away without the real one showing again."""
        require_permission(node.parent)
        if not (node.mode and node.parent):
            raise _error(errno.EBUSY if node.mode else errno.ENOENT)
        if node.parent.real and os.path.lexists(f"{node.parent.real}/{node.name}"):
            self._fill(node.parent)
        return self._fill(node) if stat.S_ISDIR(node.mode) and not with_content else self._entry(node)

    def to_move_out(self, node: ResolvedPath) -> str:
        """As `to_remove`, for a move to where stand-ins mean nothing."""
        if stat.S_ISREG(node.mode):
            self.to_change(node)
        elif stat.S_ISDIR(node.mode) and (node.real or _refers_to_real_files(node.private or "")):
            raise _error(errno.EXDEV)  # callers then copy it
        return self.to_remove(node)

    def make_room(self, path: str) -> str:
        """A free place for a new file at `path`. Missing folders are made, and permissions are no bar."""
        self.forget()
        folder = os.path.dirname(path)
        try:
            node = self.find(path, False)
        except FileNotFoundError:
            os.mkdir(self.make_room(folder))
            return self.make_room(path)
        if is_inside_any(node.path, self._direct) and not is_inside(node.path, SHARED_MEMORY):
            raise Refused(node.path)
        slot = self._slot(node)
        above = node.parent
        while above and above.real == above.path:
            self.supplied_folders.add(os.fsencode(above.path))
            above = above.parent
        self.forget()  # its folder has a private side now
        with suppress(FileNotFoundError):
            os.unlink(slot)
        return slot

    def short_name(self, place: str) -> str:
        """Another path to a private file, for a socket's address, which holds about 100 bytes."""
        folder, name = os.path.split(place)
        link = f"{self._homes['/']}-{os.stat(folder).st_ino:x}"
        with suppress(FileExistsError):
            os.symlink(folder, link)
        return f"{link}/{name}"

    def _private_folder(self, folder: ResolvedPath) -> str:
        return folder.private or self._entry(folder)

    def _slot(self, node: ResolvedPath) -> str:
        if node.parent is None or node.parent.path in self._direct:
            raise Refused(node.path)
        return f"{self._private_folder(node.parent)}/{node.name}"

    def _entry(self, node: ResolvedPath) -> str:
        slot = node.private or self._slot(node)
        if not _mode(slot):
            _stand_in(slot, node.real or "", node.mode)
        return slot

    def _fill(self, folder: ResolvedPath) -> str:
        private = self._private_folder(folder)
        if (origin := _origin(private)) is None:
            return private
        with os.scandir(origin) as found:
            entries = list(islice(found, _MOST_ENTRIES + 1))
        if len(entries) > _MOST_ENTRIES:
            raise Refused(folder.path)
        for entry in entries:
            with suppress(FileExistsError, FileNotFoundError):
                kind = stat.S_IFDIR if entry.is_dir(follow_symlinks=False) else stat.S_IFREG
                _stand_in(f"{private}/{entry.name}", entry.path, stat.S_IFLNK if entry.is_symlink() else kind)
        os.unlink(f"{private}/{_ORIGIN}")
        self.forget()
        return private


def require_permission(node: ResolvedPath | None) -> None:
    """A write that the user may not make fails as it always would."""
    is_denied = node and node.real and _libc.access(os.fsencode(node.real), os.W_OK)
    if is_denied and ctypes.get_errno() in (errno.EACCES, errno.EPERM):  # EROFS is our own doing
        raise _error(ctypes.get_errno())


def _stand_in(slot: str, real: str, mode: int) -> None:
    if stat.S_ISDIR(mode):
        _make_partial(slot, real)
    elif stat.S_ISLNK(mode):
        os.symlink(os.readlink(real), slot)
    else:
        handle = os.open(slot, os.O_WRONLY | os.O_CREAT | os.O_EXCL, stat.S_IMODE(_STAND_IN))
        os.write(handle, os.fsencode(real))
        os.close(handle)


def _make_partial(slot: str, real: str) -> None:
    mode = stat.S_IMODE(os.stat(real).st_mode) | stat.S_IRWXU
    os.mkdir(slot)
    os.chmod(slot, mode)
    os.symlink(real, f"{slot}/{_ORIGIN}")


def _copy(real: str, slot: str, with_content: bool) -> None:
    """Holes stay holes. The copy appears whole, in place of any stand-in."""
    info, draft = os.stat(real), f"{os.path.dirname(slot)}/{_ORIGIN}.copy"
    if with_content and info.st_blocks * 512 > shutil.disk_usage(os.path.dirname(slot)).free // 2:
        raise _error(errno.ENOSPC)
    try:
        with open(draft, "wb", buffering=0) as copy:
            if with_content:
                with open(real, "rb", buffering=0) as source:
                    _copy_data(source.fileno(), copy.fileno())
                copy.truncate(info.st_size)
        os.chmod(draft, stat.S_IMODE(info.st_mode) | (0 if info.st_uid == os.getuid() else stat.S_IWUSR))
        os.utime(draft, ns=(info.st_atime_ns, info.st_mtime_ns))
        os.replace(draft, slot)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _copy_data(source: int, copy: int) -> None:
    position = 0
    while True:
        try:
            position = os.lseek(source, position, os.SEEK_DATA)
            end = os.lseek(source, position, os.SEEK_HOLE)
        except OSError as error:
            if error.errno == errno.ENXIO:
                return
            # gVisor's tmpfs tells neither where the holes are nor how much room it has.
            if error.errno != errno.EINVAL or (end := os.fstat(source).st_size) > _LARGEST_BLIND_COPY:
                raise
        os.lseek(copy, position, os.SEEK_SET)
        if not (sent := os.sendfile(copy, source, position, end - position)):
            return
        position += sent


def _refers_to_real_files(folder: str) -> bool:
    return any(
        name == _ORIGIN or _mode(f"{parent}/{name}") == _STAND_IN
        for parent, folders, files in os.walk(folder)
        for name in (*folders, *files)
    )


def _origin(folder: str) -> str | None:
    try:
        return os.readlink(f"{folder}/{_ORIGIN}")
    except FileNotFoundError:
        return None


def _mode(path: str) -> int:
    try:
        return os.lstat(path).st_mode
    except FileNotFoundError:
        return 0


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
