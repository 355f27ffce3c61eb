"""Answer the stops that the seccomp filters cause: read a call's paths, and point it at others.

At first only calls that write are stopped. Once the shadow holds something, every process is made to
install the second filter, so that it reads back what was written.
"""

import errno
import fcntl
import logging
import os
import socket
from collections.abc import Sequence
from typing import NamedTuple

from faultlens.arch.protocol import Processor, Registers
from faultlens.capture import procfs, ptrace
from faultlens.capture.tracer import Tracer
from faultlens.sandbox import syscalls
from faultlens.sandbox.plain_reads import PlainReads
from faultlens.sandbox.redirection import Redirection, Route
from faultlens.sandbox.shadow import Refused, ResolvedPath
from faultlens.sandbox.syscalls import Call

_LONGEST_PATH, _USUAL_PATH = 4096, 256
_LONGEST_SOCKET_PATH = 107
_SKIPPED = -1
# An overlay fails like this on a read-only mount, a folder's rename, and another user's folder.
_WORTH_THE_SHADOW = (errno.EROFS, errno.EXDEV, errno.EOVERFLOW, errno.EACCES)
_CREAT_FLAGS = os.O_CREAT | os.O_WRONLY | os.O_TRUNC


class _Pending(NamedTuple):
    """A call whose end we wait for."""

    registers: Registers
    """As the program set them."""
    is_tentative: bool = False
    is_replaced: bool = False
    """We ran another call in its place, so it has yet to run."""
    awaits_entry: bool = False


class Interceptor:
    """The `capture.tree.Interceptor` of one command."""

    def __init__(
        self, processor: Processor, redirection: Redirection, *, yields_to_tracers: bool, late_entry: bool
    ) -> None:
        self.gave_up = False
        self._processor, self._calls = processor, syscalls.calls_by_number(processor)
        self._redirection = redirection
        self._shadow, self._usage = redirection.shadow, redirection.usage
        self._yields_to_tracers = yields_to_tracers
        self._late_entry = late_entry
        self._sees_reads = self._usage.read is not None or not self._shadow.is_empty
        self._unfiltered: set[int] = set()
        """Processes that have yet to install the second filter."""
        self._pending: dict[int, _Pending] = {}
        self._repeating: set[int] = set()
        self._plain_reads = PlainReads(processor, self._shadow) if self._usage.read is None else None

    def install(self) -> None:
        syscalls.install(self._processor, syscalls.write_filter(self._processor))
        if self._sees_reads:
            syscalls.install(self._processor, syscalls.read_filter(self._processor))

    def adopt(self, pid: int) -> None:
        """In place of `install`, for a process just seized that has the first filter from its parent."""
        if self._sees_reads:
            self._unfiltered.add(pid)
            ptrace.interrupt(pid)

    def follows(self, tid: int, pid: int) -> bool:
        return tid in self._pending or pid in self._unfiltered

    def on_new_process(self, pid: int) -> None:
        if self._unfiltered:
            self._unfiltered.add(pid)

    def on_exec(self, tid: int) -> None:
        self._pending.pop(tid, None)
        if tid in self._unfiltered:  # the next stop is the end of exec, and no call's start
            self._pending[tid] = _Pending({})

    def on_death(self, tid: int) -> None:
        self._pending.pop(tid, None)
        self._unfiltered.discard(tid)

    def on_tracer(self) -> None:
        if self._yields_to_tracers:
            self.gave_up = True
        else:
            self._usage.refused.add("ptrace")

    def on_call(self, tid: int, tracer: Tracer) -> None:
        if self._plain_reads and not self._unfiltered and self._plain_reads.is_one(tid):
            return
        registers = ptrace.registers(self._processor, tid)
        if not (call := self._calls.get(registers.get(self._processor.syscall_number, _SKIPPED))):
            return
        shadowed = tid in self._repeating
        self._repeating.discard(tid)
        try:
            with _Caller(self._processor, tid, registers) as caller:
                route = self._handle(call, caller, shadowed)
        except OSError as error:
            if isinstance(error, Refused):
                logging.getLogger(__name__).debug("refused a change to %s", error.filename, exc_info=True)
                self._usage.refused.add(error.filename)
            _skip(self._processor, tid, registers, -(error.errno or errno.EIO))
            route = None
        if route and route.is_private:
            self._shadow.supplied_folders.clear()
        if route and route.is_private and not self._sees_reads:
            self._see_reads(tracer, tid)
        is_tentative = bool(route and route.is_tentative)
        if is_tentative or caller.is_edited or tracer.process_of[tid] in self._unfiltered:
            self._pending[tid] = _Pending(
                registers if route else {}, is_tentative, awaits_entry=self._late_entry
            )

    def on_syscall(self, tid: int, pid: int) -> None:
        pending, now = self._pending.pop(tid, None), ptrace.registers(self._processor, tid)
        if now and pending and pending.awaits_entry and self._processor.is_syscall_entry(now):
            self._pending[tid] = pending._replace(awaits_entry=False)
            return
        if not now or (pending and not pending.registers):
            return
        result = now[self._processor.syscall_result]
        if pending is None:
            if self._processor.is_syscall_entry(now):
                self._install_read_filter(tid, now)
        elif pending.is_replaced:
            self._unfiltered.discard(pid)
            _repeat(self._processor, tid, pending.registers)
        elif pending.is_tentative and (1 << 64) - result in _WORTH_THE_SHADOW:
            self._repeating.add(tid)
            _repeat(self._processor, tid, pending.registers)
        else:
            ptrace.set_registers(
                self._processor, tid, pending.registers | {self._processor.syscall_result: result}
            )
        if pending and pending.is_tentative:
            self._shadow.forget()

    def _handle(self, call: Call, caller: "_Caller", shadowed: bool) -> Route | None:
        if call.effect == "trace":
            self.on_tracer()
            return None
        if call.effect == "lock":
            if caller.arguments[1] & fcntl.LOCK_EX:
                self._redirection.note_lock(caller.descriptor_path(0))
            return None
        if call.effect in ("bind", "connect"):
            return self._socket(call, caller, shadowed)
        given = caller.arguments[call.flags] if call.flags is not None else 0
        flags = (_CREAT_FLAGS if call.flags is None else given) if call.effect == "open" else 0
        texts = [caller.text(index) if index is not None else "" for _, index in call.paths]
        if not all(texts):
            self._by_descriptor(call, caller)
            return None
        named = [self._absolute(caller, at, text) for (at, _), text in zip(call.paths, texts, strict=True)]
        follows = _follows(call, given) or (texts[0].endswith("/") and call.effect in ("open", "look"))
        nodes = [self._find(path, follows and not i, caller) for i, path in enumerate(named)]
        if call.effect in ("open", "execute", "enter"):
            self._redirection.note_read(self._shadow.visible_path(named[0]), nodes[0], flags)
        route = self._route(call, nodes, flags, shadowed)
        edits = {
            index: os.fsencode(place + "/" * text.endswith("/")) + b"\0"
            for (_, index), text, path, node, place in zip(
                call.paths, texts, named, nodes, route.places, strict=True
            )
            if index is not None and place != path and (node.is_diverted or place != node.path)
        }
        caller.edit(edits)
        return route

    def _route(self, call: Call, nodes: Sequence[ResolvedPath], flags: int, shadowed: bool) -> Route:
        route = self._redirection.route(call.effect, nodes, flags, shadowed=shadowed)
        if route.is_private or call.effect in ("create", "remove", "rename"):
            self._shadow.forget()
        return route

    def _find(self, path: str, follow: bool, caller: "_Caller") -> ResolvedPath:
        return self._shadow.find(path.rstrip("/") or "/", follow, caller.tid)

    @staticmethod
    def _absolute(caller: "_Caller", at: int | None, text: str) -> str:
        if text.startswith("/"):
            return text
        if not (folder := caller.descriptor_path(at)).startswith("/"):
            raise OSError(errno.ENOTDIR if folder else errno.EBADF, text)
        return f"{folder.rstrip('/')}/{text}"

    def _by_descriptor(self, call: Call, caller: "_Caller") -> None:
        """An open file cannot be swapped for a copy, so its real mode, owner and times just stay."""
        if call.effect in ("look", "execute"):
            return
        if (at := call.paths[0][0]) is None or call.effect != "modify":
            raise OSError(errno.ENOENT, "")
        path = caller.descriptor_path(at)
        is_in_overlay = path in self._usage.written and caller.is_open_for_writing(at)
        if not (is_in_overlay or self._redirection.may_change_in_place(path)):
            _skip(self._processor, caller.tid, caller.registers, 0)

    def _socket(self, call: Call, caller: "_Caller", shadowed: bool) -> Route | None:
        address = caller.read(caller.arguments[1], min(caller.arguments[2] & 0xFFFF, 128))
        family, name = int.from_bytes(address[:2], "little"), address[2:]
        if family in (socket.AF_INET, socket.AF_INET6) and call.effect == "bind" and any(name[:2]):
            self._usage.held.add(f"port {int.from_bytes(name[:2], 'big')}")
        if family != socket.AF_UNIX or not name:
            return None
        if not name[0]:  # an abstract name, which is no file
            if call.effect == "bind":
                self._usage.held.add(f"the socket @{os.fsdecode(name.strip(bytes(1)))}")
            return None
        path = self._absolute(caller, None, os.fsdecode(name.partition(b"\0")[0]))
        node = self._find(path, call.follows, caller)
        route = self._route(call, [node], 0, shadowed)
        if (place := route.places[0]) != path and (node.is_diverted or place != node.path):
            if len(os.fsencode(place)) > _LONGEST_SOCKET_PATH:
                place = self._shadow.short_name(place)
            moved = address[:2] + os.fsencode(place) + b"\0"
            caller.edit({1: moved}, {2: len(moved)})
        return route

    def _see_reads(self, tracer: Tracer, stopped: int) -> None:
        self._sees_reads = True
        self._unfiltered = set(tracer.process_of.values())
        for tid in tracer.process_of.keys() - {stopped}:
            tracer.interrupt(tid)

    def _install_read_filter(self, tid: int, registers: Registers) -> None:
        rules = syscalls.read_filter(self._processor)
        try:
            with _Caller(self._processor, tid, registers) as caller:
                header = syscalls.filter_header(rules, caller.push(rules))
                numbers = {0: syscalls.SET_FILTER, 1: syscalls.ALL_THREADS}
                caller.edit({2: header}, numbers, syscalls.seccomp_number(self._processor))
        except OSError:
            self._pending[tid] = _Pending({})  # try again at its next call
        else:
            self._pending[tid] = _Pending(registers, is_replaced=True)


class _Caller:
    """A thread that is stopped at the start of a system call."""

    def __init__(self, processor: Processor, tid: int, registers: Registers) -> None:
        self._processor = processor
        self.tid = tid
        self.registers = registers
        self.arguments = [registers[name] for name in processor.syscall_arguments]
        self.is_edited = False
        self._free = registers[processor.sp] - processor.red_zone
        self._memory = -1

    def __enter__(self) -> "_Caller":
        return self

    def __exit__(self, *_: object) -> None:
        if self._memory >= 0:
            os.close(self._memory)

    def read(self, address: int, size: int) -> bytes:
        if not (data := ptrace.read_memory(self.tid, address, size)) and size:
            data = os.pread(self._opened_memory(), size, address % (1 << 63))
        return data

    def text(self, argument: int) -> str:
        if not (address := self.arguments[argument]):
            return ""
        for size in (_USUAL_PATH, _LONGEST_PATH):
            text, end, _ = self.read(address, size).partition(b"\0")
            if end:
                return os.fsdecode(text)
        raise OSError(errno.ENAMETOOLONG, os.fsdecode(text))

    def descriptor_path(self, argument: int | None) -> str:
        return procfs.link(self._descriptor_link(argument))

    def is_open_for_writing(self, argument: int) -> bool:
        return bool(procfs.is_for_writing(self.tid, self.arguments[argument] % (1 << 32)))

    def push(self, data: bytes) -> int:
        """Put `data` on the unused part of the thread's stack, and return its address."""
        self._free = (self._free - len(data)) & -16
        try:
            is_written = os.pwrite(self._opened_memory(), data, self._free) == len(data)
        except OSError:
            is_written = ptrace.write_words(self.tid, self._free, data)
        if not is_written:
            raise OSError(errno.ENOMEM, os.strerror(errno.ENOMEM))
        return self._free

    def edit(
        self, buffers: dict[int, bytes], numbers: dict[int, int] | None = None, call: int | None = None
    ) -> None:
        values = {index: self.push(data) for index, data in buffers.items()} | (numbers or {})
        if changes := {self._processor.syscall_arguments[index]: value for index, value in values.items()}:
            if call:
                changes[self._processor.syscall_number] = call
            ptrace.set_registers(self._processor, self.tid, self.registers | changes)
            self.is_edited = True

    def _descriptor_link(self, argument: int | None) -> str:
        number = syscalls.AT_FDCWD if argument is None else self.arguments[argument]
        number %= 1 << 32
        return f"/proc/{self.tid}/" + ("cwd" if number == syscalls.AT_FDCWD % (1 << 32) else f"fd/{number}")

    def _opened_memory(self) -> int:
        if self._memory < 0:
            self._memory = os.open(f"/proc/{self.tid}/mem", os.O_RDWR)
        return self._memory


def _follows(call: Call, flags: int) -> bool:
    if call.effect == "open":
        return not (flags & os.O_NOFOLLOW or (flags & os.O_CREAT and flags & os.O_EXCL))
    if call.effect == "link":
        return bool(flags & syscalls.AT_SYMLINK_FOLLOW)
    return call.follows and not flags & syscalls.AT_SYMLINK_NOFOLLOW


def _skip(processor: Processor, tid: int, registers: Registers, result: int) -> None:
    skipped = {processor.syscall_number: _SKIPPED, processor.syscall_result: result}
    ptrace.set_registers(processor, tid, registers | skipped)


def _repeat(processor: Processor, tid: int, registers: Registers) -> None:
    """From the end of a call, go back to the instruction that made it."""
    again = {
        processor.pc: registers[processor.pc] - len(processor.syscall_instruction),
        processor.syscall_selector: registers[processor.syscall_number],
    }
    ptrace.set_registers(processor, tid, registers | again)
