"""Whether a pipe, socket, file lock or shared memory leads out of a process tree.

What cannot be shown to stay inside the tree counts as outside it.
"""

import os
import select
import socket
import struct
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from faultlens.capture import procfs

_TCP_LISTEN = "0A"
_ACCEPTS_CONNECTIONS = 1 << 16
_NETLINK_SOCK_DIAG, _BY_FAMILY, _SHOW_PEER, _PEER = 4, 20, 4, 2
_EVERY = 0xFFFFFFFF


class Peers:
    def __init__(self, tree: Sequence[int]) -> None:
        self._tree = tree
        self._tcp, self._unix = cache(_tcp), cache(_unix)

    @cached_property
    def _outsiders(self) -> list[int]:
        return [pid for pid in procfs.numbers_in("/proc") if pid not in self._tree and pid != os.getpid()]

    @cached_property
    def _held(self) -> set[str]:
        return {target for pid in self._tree for target in procfs.descriptors(pid).values()}

    def pipe_leads_out(self, pipe: str, *, writing: bool) -> bool:
        """`pipe` is as /proc names it, and `writing` is our end."""
        if is_standard_stream(self._tree[0], pipe) or not any(pipe_holders(self._tree, pipe, not writing)):
            return True
        return any(pipe_holders(self._outsiders, pipe, not writing))

    def listens(self, pid: int, inode: str) -> bool:
        if row := self._tcp(pid).get(inode):
            return row[2] == _TCP_LISTEN
        return bool(self._unix(pid).get(inode, 0) & _ACCEPTS_CONNECTIONS)

    def socket_leads_out(self, pid: int, inode: str) -> bool | None:
        """None when its peer cannot be asked for: under gVisor, or in another network namespace."""
        tcp = self._tcp(pid)
        if inode in tcp:
            near, far, _ = tcp[inode]
            peer = next((other for other, row in tcp.items() if row[:2] == (far, near)), None)
        elif (peer := _unix_peer(int(inode))) is None and inode in self._unix(pid):
            return None
        return f"socket:[{peer}]" not in self._held

    def is_connected_out(self, pid: int, inode: str) -> bool:
        """Over TCP, as ranks on different machines are."""
        connected = inode in self._tcp(pid) and not self.listens(pid, inode)
        return connected and bool(self.socket_leads_out(pid, inode))

    def lock_leads_out(self, pid: int) -> bool | None:
        """For the file lock that `pid` waits for. The kernel lists a waiter under its holder's number."""
        if not os.path.exists("/proc/locks"):
            return None
        rows = [line.split() for line in procfs.read("/proc/locks").decode().splitlines()]
        awaited = {row[0] for row in rows if row[1] == "->" and row[5] == str(pid)}
        holders = [int(row[4]) for row in rows if row[1] != "->" and row[0] in awaited]
        return not holders or any(holder not in self._tree for holder in holders)

    def memory_leads_out(self, pid: int, address: int) -> bool:
        shared = next((file for span, file in _shared_mappings(pid) if address in span), None)
        return shared is not None and any(
            file == shared for other in self._outsiders for _, file in _shared_mappings(other)
        )


def is_standard_stream(pid: int, target: str) -> bool:
    return target in (procfs.link(f"/proc/{pid}/fd/{number}") for number in range(3))


def pipe_holders(pids: Sequence[int], pipe: str, writers: bool) -> Iterator[int]:
    """Those of `pids` that hold the pipe's writing end, or its reading end."""
    for pid in pids:
        ends = (number for number, target in procfs.descriptors(pid).items() if target == pipe)
        if any(procfs.is_for_writing(pid, number) == writers for number in ends):
            yield pid


def writes_to_full_pipe(pid: int) -> bool:
    """It holds the writing end of one. While it does, one more writer changes nothing for the reader."""
    for number, target in procfs.descriptors(pid).items():
        if not (target.startswith("pipe:") and procfs.is_for_writing(pid, number)):
            continue
        try:
            with open(os.open(f"/proc/{pid}/fd/{number}", os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as pipe:
                (poll := select.poll()).register(pipe, select.POLLOUT)
                if not poll.poll(0):
                    return True
        except OSError:
            continue
    return False


def _rows(path: str) -> list[list[str]]:
    return [line.split() for line in procfs.read(path).decode(errors="replace").split("\n")[1:]]


def _tcp(pid: int) -> dict[str, tuple[str, str, str]]:
    """By inode: its own address, its peer's, and its state."""
    mapped = "0000000000000000FFFF0000"  # an IPv4 address as an IPv6 socket sees it
    rows = (row for table in ("tcp", "tcp6") for row in _rows(f"/proc/{pid}/net/{table}") if len(row) > 9)
    return {row[9]: (row[1].removeprefix(mapped), row[2].removeprefix(mapped), row[3]) for row in rows}


def _unix(pid: int) -> dict[str, int]:
    """The flags, by inode."""
    rows = _rows(f"/proc/{pid}/net/unix")
    return {row[6]: int(row[3], 16) for row in rows if len(row) > 6 and row[0].endswith(":")}


def _unix_peer(inode: int) -> str | None:
    """/proc does not list a Unix socket's peer, so the kernel is asked as `ss` asks it. None: no answer."""
    request = struct.pack("=BxxxIIIII", socket.AF_UNIX, _EVERY, inode, _SHOW_PEER, _EVERY, _EVERY)
    header = struct.pack("=IHHII", 16 + len(request), _BY_FAMILY, 1, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(header + request)
            kind, attribute, peer = struct.unpack_from("=4xH28xHI", kernel.recv(256, socket.MSG_DONTWAIT))
    except (OSError, struct.error):
        return None
    return None if kind != _BY_FAMILY else str(peer) if attribute == _PEER else ""


def _shared_mappings(pid: int) -> Iterator[tuple[range, list[bytes]]]:
    """Each one's addresses, and its file's device and inode."""
    for line in procfs.read(f"/proc/{pid}/maps").splitlines():
        bounds, permissions, _, *file = line.split()[:5]
        if permissions.endswith(b"s"):
            start, _, end = bounds.partition(b"-")
            yield range(int(start, 16), int(end, 16)), file
