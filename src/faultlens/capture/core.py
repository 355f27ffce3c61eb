"""Read a core file, with the same unwinder and Python reader as a live process."""

import os
import signal
import struct
from bisect import bisect_right

from msgspec.structs import replace

from faultlens import arch
from faultlens.arch.protocol import Processor
from faultlens.binary.elf import ET_CORE, MAGIC, WORD, Elf
from faultlens.capture.crash import crash_of
from faultlens.capture.fault import KINDS, SignalEvent
from faultlens.capture.image import Image
from faultlens.capture.memory import Memory
from faultlens.capture.modules import Modules
from faultlens.capture.process import describe
from faultlens.errors import FaultlensError
from faultlens.model.failure import Failure, Region
from faultlens.model.record import Record

_THREAD, _PROCESS, _AUXILIARY, _SIGNAL, _FILES = 1, 3, 6, 0x53494749, 0x46494C45
_PROGRAM_HEADERS, _PAGE_SIZE, _KERNEL_CODE = 3, 6, 33  # AT_PHDR, AT_PAGESZ, AT_SYSINFO_EHDR
_THREAD_ID_OFFSET, _REGISTERS_OFFSET = 32, 112  # in prstatus, on every 64-bit processor
_SIGNAL_INFO_SIZE = 128


class _Notes(Record, frozen=True):
    registers: dict[int, dict[str, int]]
    """By thread, the signalled one first."""
    signal_info: bytes
    pid: int
    command: str
    files: list[Region]
    auxiliary: dict[int, int]


def read_core(path: str | os.PathLike[str]) -> Failure:
    """Undiagnosed. Code is read from the files that the core names, unless they have changed since."""
    core = Elf(path)
    if core.type != ET_CORE:
        raise FaultlensError(f"{core.path} is a program or a library, not a core file")
    if (processor := arch.of_elf(core.machine)) is None:
        raise FaultlensError(
            f"{core.path} comes from another processor; only {arch.supported()} cores can be read"
        )
    try:
        notes = _read_notes(processor, core)
    except (struct.error, ValueError, StopIteration) as error:
        hint = "`ulimit -c` or a full disk may have cut it short."
        raise FaultlensError(f"{core.path} is a damaged core file: it lists no threads", hint) from error

    page_size = notes.auxiliary.get(_PAGE_SIZE) or processor.smallest_page
    contents = _Contents(core, notes.files, page_size)
    memory = Memory(_regions(core, notes, contents), contents.read, page_size)
    program = memory.region(notes.auxiliary.get(_PROGRAM_HEADERS, 0))
    modules = Modules(memory, changed=contents.changed)
    image = Image(processor, notes.pid, memory, modules, (program and program.path) or "")
    tid = next(iter(notes.registers))
    event = _first_signal(image, SignalEvent(tid, notes.signal_info, notes.registers[tid]))
    process = replace(describe(image), command=tuple(notes.command.split()))
    failure = crash_of(image, event, notes.registers, {}, process, "core")
    missing = list(failure.missing)
    if changed := sorted(map(os.path.basename, contents.changed)):
        listed = ", ".join(changed[:3]) + (f" and {len(changed) - 3} more" if len(changed) > 3 else "")
        missing.append(f"frames in {listed}: absent here, or not the build that ran")
    if any(load.file_size and not core.read(load.offset + load.file_size - 1, 1) for load in core.loads):
        missing.append("the end of the core file: `ulimit -c` or a full disk cut it short")
    if event.number not in KINDS:
        # Nothing crashed: someone asked for this dump, as gcore and SIGQUIT do.
        failure = replace(failure, kind="hang", signal=None, fault=None, likely=True)
    return replace(failure, missing=tuple(missing))


def _read_notes(processor: Processor, core: Elf) -> _Notes:
    notes = [(kind, data) for owner, kind, data in core.notes() if owner in (b"CORE", b"LINUX")]
    first = dict(reversed(notes))
    registers = _thread_registers(processor, notes)
    tid = next(iter(registers))
    number = struct.unpack_from("<h", first[_THREAD], 12)[0]
    info = first.get(_SIGNAL) or struct.pack("<i", number if number in KINDS else signal.SIGSTOP)
    process = first.get(_PROCESS)
    return _Notes(
        registers,
        info.ljust(_SIGNAL_INFO_SIZE, b"\0"),
        struct.unpack_from("<i", process, 24)[0] if process else tid,
        process[56:].partition(b"\0")[0].decode(errors="replace") if process else "",
        _mapped_files(first[_FILES]) if _FILES in first else [],
        dict(struct.iter_unpack("<QQ", first.get(_AUXILIARY, b""))),
    )


def _thread_registers(processor: Processor, notes: list[tuple[int, bytes]]) -> dict[int, dict[str, int]]:
    """A thread's other register sets follow its status note."""
    threads: dict[int, dict[str, int]] = {}
    registers: dict[str, int] = {}
    for kind, data in notes:
        names = processor.register_sets.get(kind, ())
        if kind == _THREAD:
            registers = threads[struct.unpack_from("<i", data, _THREAD_ID_OFFSET)[0]] = {}
            values = struct.unpack_from(f"<{len(names)}Q", data, _REGISTERS_OFFSET)
        else:
            values = struct.unpack_from(f"<{len(names)}Q", data.ljust(WORD * len(names), b"\0"))
        registers.update(zip(names, values, strict=True))
    return threads


def _mapped_files(note: bytes) -> list[Region]:
    count, unit = struct.unpack_from("<QQ", note)
    ranges = struct.iter_unpack("<QQQ", note[16 : 16 + 24 * count])
    names = note[16 + 24 * count :].split(b"\0")
    files = zip(ranges, map(os.fsdecode, names), strict=False)
    return [Region(start, end, "r--p", name, offset * unit) for (start, end, offset), name in files]


class _Contents:
    """Memory as the core holds it, and from the mapped libraries where the kernel left it out."""

    def __init__(self, core: Elf, files: list[Region], page_size: int) -> None:
        self._core = core
        self._loads = sorted(core.loads, key=lambda load: load.address)
        self._files = Memory(sorted(files, key=lambda region: region.start), self._dumped, page_size)
        self.libraries: dict[str, Elf] = {}
        changed = set()
        for region in files:
            # The kernel dumps the first page of each library, which holds its build id.
            head = self._dumped(region.start, page_size) if region.file_offset == 0 else b""
            if not region.path or region.path in self.libraries or not head.startswith(MAGIC):
                continue
            try:
                library = Elf(region.path)
            except FaultlensError:
                changed.add(region.path)
                continue
            if head.startswith(library.read(0, page_size)):
                self.libraries[region.path] = library
            else:
                changed.add(region.path)
        self.changed = frozenset(changed)

    def _dumped(self, address: int, size: int) -> bytes:
        index = bisect_right(self._loads, address, key=lambda load: load.address)
        load = self._loads[index - 1] if index else None
        if load is None or (inside := address - load.address) >= load.file_size:
            return b""
        return self._core.read(load.offset + inside, min(size, load.file_size - inside))

    def read(self, address: int, size: int) -> bytes:
        if data := self._dumped(address, size):
            return data if len(data) == size else data + self._dumped(address + len(data), size - len(data))
        region = self._files.region(address)
        if region is None or region.path not in self.libraries:
            return b""
        offset = address - region.start + region.file_offset
        return self.libraries[region.path].read(offset, min(size, region.end - address))


def _regions(core: Elf, notes: _Notes, contents: _Contents) -> list[Region]:
    regions = {}
    for file in notes.files:
        # gdb writes no segment at all for unchanged code.
        loads = contents.libraries[file.path].loads if file.path in contents.libraries else ()
        end = file.file_offset + file.end - file.start
        code = any(
            s.flags & 1 and s.offset < end and file.file_offset < s.offset + s.file_size for s in loads
        )
        regions[file.start] = replace(file, permissions="r-xp" if code else "r--p")
    for load in core.loads:
        permissions = "".join(c if load.flags & bit else "-" for c, bit in zip("rwx", (4, 2, 1), strict=True))
        name = "[vdso]" if load.address == notes.auxiliary.get(_KERNEL_CODE) else None
        known = regions.get(load.address) or Region(load.address, load.address + load.memory_size, "", name)
        regions[load.address] = replace(known, permissions=permissions + "p")
    return sorted(regions.values(), key=lambda region: region.start)


def _first_signal(image: Image, last: SignalEvent) -> SignalEvent:
    """When a handler raised the signal again, the fault itself is in the context that the kernel saved."""
    processor = image.processor
    contexts = image.unwinder.unwind(last.registers).signal_contexts
    for context in reversed(contexts) if last.code <= 0 else ():
        registers, numbers, address = processor.read_signal_context(image.memory.words(context, 2048))
        pc = registers.get(processor.pc, 0)
        syscall = processor.syscall_instruction
        # A signal that broke into a system call was sent, and the trap number is then a stale one.
        around = image.memory.read(pc - len(syscall), 2 * len(syscall))
        if not numbers or around.startswith(syscall) or around.endswith(syscall):
            continue
        if last.number in numbers or (last.number == signal.SIGABRT and signal.SIGSEGV in numbers):
            number = last.number if last.number in numbers else signal.SIGSEGV
            code = 0x80 if address is None else 2 if image.memory.region(address) else 1
            info = struct.pack("<iiiiQ", number, 0, code, 0, address or 0)
            return SignalEvent(last.tid, info, last.registers | registers)
    return last
