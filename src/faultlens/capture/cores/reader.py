"""Read a core file, with the same unwinder and Python reader as a live process."""

import os
import signal
import struct
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from faultlens import arch
from faultlens.binary.elf import Elf
from faultlens.capture.cores.dump import Dump
from faultlens.capture.cores.libraries import Libraries, find_libraries, reject_if_disproved
from faultlens.capture.cores.notes import read_notes
from faultlens.capture.cores.packages import Owners
from faultlens.capture.cores.places import MOST_FILES, Places
from faultlens.capture.cores.start import start_of
from faultlens.capture.crash import crash_of
from faultlens.capture.fault import KINDS, SignalEvent
from faultlens.capture.image import Image
from faultlens.capture.memory import DELETED
from faultlens.capture.modules import Modules
from faultlens.capture.process import describe
from faultlens.errors import FaultlensError
from faultlens.model.failure import Failure, Library

_WHAT_CUTS = "`ulimit -c`, a full disk or a broken copy"
_MOST_NAMED = 3


def read_core(core: Elf, places: Places, written: float | None = None) -> tuple[Failure, dict[str, str]]:
    """The failure, undiagnosed, and the process's variables, which tell what in it is secret.

    `written` is when the file was last changed, if that is known.
    """
    if (processor := arch.of_elf(core.machine)) is None:
        raise FaultlensError(
            f"{core.path} comes from another processor; only {arch.supported()} cores can be read"
        )
    cut = _how_cut(core)
    if (notes := read_notes(processor, core)) is None:
        if cut:
            message = f"{core.path} was cut short before its list of threads: {cut}"
            raise FaultlensError(message, f"{_WHAT_CUTS} does that. gdb writes that list last.")
        raise FaultlensError(f"{core.path} is a damaged core file: it lists no threads")

    dump = Dump(core, notes)
    tid = next(iter(notes.registers))
    last = SignalEvent(tid, notes.signal_info, notes.registers[tid])
    libraries = find_libraries(dump, core.machine, places, written)
    reject_if_disproved(libraries, dump, processor, last)
    memory = dump.with_code(libraries.found)
    program = memory.region(notes.program_headers)
    modules = Modules(memory, files=libraries.found)
    image = Image(processor, notes.pid, memory, modules, (program and program.path) or "", live=False)
    event = _first_signal(image, last)
    process = describe(image, Owners(dump.alone, libraries).of)
    listed = tuple(_with_state(library, dump, libraries) for library in process.libraries)
    start = start_of(notes, dump.alone)
    process = replace(process, command=start.command, libraries=listed)
    failure = crash_of(image, event, notes.registers, {}, process, "core")
    if event.number not in KINDS:
        from faultlens.capture.cores.deadlock import with_deadlock

        # Nothing crashed: someone asked for this dump, as gcore and SIGQUIT do.
        failure = replace(failure, kind="hang", signal=None, fault=None, likely=True)
        failure = with_deadlock(failure, image, notes.registers)
    missing = [*_about_files(failure, libraries, places), *failure.missing]
    if cut:
        missing.insert(0, f"the core file was cut short, by {_WHAT_CUTS}: {cut}")
    elif not memory.read(event.position(processor)[1], 1) and failure.kind != "stack-overflow":
        missing.insert(0, "the core holds no memory at the stack pointer; coredump_filter may leave it out")
    return replace(failure, missing=tuple(missing)), start.environment


def _how_cut(core: Elf) -> str | None:
    size = os.fstat(core.descriptor or 0).st_size
    whole = max(
        [core.headers_end, *(each.offset + each.file_size for each in core.segments if each.file_size)]
    )
    return f"it has {size:,} of {whole:,} bytes" if size < whole else None


def _with_state(library: Library, dump: Dump, libraries: Libraries) -> Library:
    names = (library.path, library.path + DELETED)
    build_id = next((dump.headers[name].build_id for name in names if name in dump.headers), None)
    if not libraries.different.keys().isdisjoint(names):
        return replace(library, build_id=build_id, file="different")
    if not libraries.absent.isdisjoint(names):
        return replace(library, build_id=build_id, file="absent")
    return replace(
        library, build_id=build_id, file=None if libraries.unchecked.isdisjoint(names) else "unchecked"
    )


def _about_files(failure: Failure, libraries: Libraries, places: Places) -> Iterator[str]:
    """The libraries on the stacks are named first."""
    used = dict.fromkeys(frame.path for thread in failure.threads for frame in thread.frames)
    order = {path: number for number, path in enumerate(used)}
    listed = sorted(
        failure.process.libraries if failure.process else (), key=lambda e: order.get(e.path, 1e9)
    )
    advice = (
        "put the files or wheels that ran in the sysroot" if places.sysroots else "--sysroot DIR finds them"
    )
    notes = {
        "different": f"no symbols from {{}}: not the build that ran, so not used; {advice}",
        "absent": f"no symbols from {{}}: not found; {advice}",
        "unchecked": "the core has no build id for {}: only the layout was compared, so names may be wrong",
    }
    for state in dict.fromkeys(each.file for each in listed if each.file):
        yield notes[state].format(_named(each for each in listed if each.file == state))
    if places.exhausted and (libraries.absent or libraries.different):
        yield f"only the first {MOST_FILES:,} files of the sysroot were searched"


def _named(libraries: Iterable[Library]) -> str:
    names = [
        os.path.basename(each.path) + (f" ({each.package} {each.version})" if each.version else "")
        for each in libraries
    ]
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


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
