"""Build the Failure of a process that a signal has reached, from its stopped threads."""

import signal
from collections.abc import Mapping, Sequence
from functools import cache

from faultlens.capture.fault import KINDS, SignalEvent, overflowed_stack, read_fault
from faultlens.capture.image import Image
from faultlens.capture.symbolizer import Symbolizer
from faultlens.model.failure import Failure, Process
from faultlens.model.stack import Thread

_LONGEST_MESSAGE = 8192


def first_unhandled(
    image: Image, events: Sequence[SignalEvent], registers: Mapping[int, dict[str, int]]
) -> SignalEvent | None:
    """The first of `events` that its thread never got past: it is still there, or in the handler."""

    processor = image.processor

    @cache
    def interrupted_at(tid: int) -> set[tuple[int, int]]:
        return image.unwinder.unwind(registers[tid]).interrupted

    for event in sorted(events, key=lambda event: event.time):
        if not (now := registers.get(event.tid)):
            continue
        position = event.position(processor)
        if position == (now[processor.pc], now[processor.sp]) or position in interrupted_at(event.tid):
            # One instruction may fault many times; only its last fault can be the one that is still open.
            key = (event.tid, position, event.number)
            same = (s for s in events if (s.tid, s.position(processor), s.number) == key)
            return max(same, key=lambda s: (s.has_address, s.time))
    return None


def crash_of(
    image: Image,
    event: SignalEvent,
    registers: Mapping[int, dict[str, int]],
    names: Mapping[int, str],
    process: Process,
    source: str,
) -> Failure:
    """The signalled thread is shown as it was when the signal came, without the handlers that ran since."""
    registers = {event.tid: event.registers} | {t: r for t, r in registers.items() if t != event.tid}
    states = image.thread_states()
    stacks = [image.stack(values, states) for values in registers.values()]
    symbolizer = Symbolizer(image)
    holder = image.python and image.python.gil_holder()
    threads = [
        Thread(
            frames,
            failed=tid == event.tid,
            id=tid,
            name=names.get(tid),
            pid=image.pid,
            rank=process.rank,
            truncated=not stack.native.complete,
            holds_gil=holder is not None and image.processor.pthread_of(values, states) == holder,
        )
        for (tid, values), stack, frames in zip(
            registers.items(), stacks, symbolizer.name(stacks), strict=True
        )
    ]
    outer = stacks[0].native.stack_pointers[:3]
    root = f"/proc/{event.tid}/root" if image.live else None
    fault = read_fault(image.processor, event, image.memory, outer[-1] if outer else 0, root)
    return Failure(
        kind="stack-overflow" if overflowed_stack(fault) else KINDS.get(event.number, "abort"),
        signal=signal.Signals(event.number).name
        if event.number in signal.Signals.__members__.values()
        else None,
        threads=(threads[0], *sorted(threads[1:], key=lambda thread: thread.id or 0)),
        message=_abort_message(image) if event.number == signal.SIGABRT else None,
        fault=fault,
        process=process,
        sources=(source,),
        missing=image.missing + symbolizer.missing,
        machine=image.processor.name,
    )


def _abort_message(image: Image) -> str | None:
    """glibc keeps its last words, after a length field, wherever standard error went."""
    record = image.libc_variable("__abort_msg")
    return image.memory.text(record + 4, _LONGEST_MESSAGE).strip() or None if record else None
