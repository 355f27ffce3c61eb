"""What a signal says of the fault, and when its address, thread or stack is not what it seems."""

import re
from collections.abc import Iterator

from faultlens import arch
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import line_with, lines_of, output_line
from faultlens.diagnose.rules.mapped_files import strayed_into_file
from faultlens.diagnose.rules.steps import DEBUGGERS, RUN
from faultlens.model.failure import Failure, Fault, Finding, Region
from faultlens.model.quantities import binary_size

_NULL_REACH = 1 << 16
_UNSEEN_DIVISION = "integer-division"
_JUST_PAST = 1 << 12
_MINUS_ONE = (-1, *((1 << bits) - 1 for bits in (8, 16, 32, 64)))


def _bad_address(failure: Failure) -> Iterator[Finding]:
    """What kind of address a memory fault touched."""
    fault = failure.fault
    if fault is None or fault.address is None or failure.kind not in ("segfault", "bus-error"):
        return
    if fault.region and fault.region.is_file and fault.access != "execute":
        # The rule on mapped files says more of an access that was meant for the file.
        described = (
            _describe_stray(fault, fault.address, fault.region) if strayed_into_file(failure) else None
        )
    else:
        has_map = bool(fault.registers and (fault.region or fault.region_before or fault.stack))
        described = _describe(fault, fault.address, has_map, failure.machine)
    if described:
        action = {"read": "A read of", "write": "A write to", "execute": "A jump to", None: "An access to"}
        evidence = (f"the instruction is `{fault.instruction}`",) if fault.instruction else ()
        summary = f"{action[fault.access]} {fault.address:#x}, {described[1]}."
        yield Finding(
            described[0], summary, evidence or (f"the fault address is {fault.address:#x}",), role="mechanism"
        )


def _describe(fault: Fault, address: int, has_map: bool, machine: str | None) -> tuple[str, str] | None:
    region = fault.region
    if address < _NULL_REACH:
        return "null-pointer", "a null pointer" + (" plus an offset" if address else "")
    if not has_map:
        return None
    processors = arch.candidates(machine)
    if processors and not any(processor.is_canonical(address) for processor in processors):
        return "wild-pointer", "which cannot be an address: the pointer is garbage"
    usable = region is not None and region.permissions[:3] != "---"
    if not usable and (past := _just_past(fault.region_before, address)):
        return past
    if region is None:
        return (
            "wild-pointer",
            "where nothing is mapped: a wild or freed pointer, or a bad index",
        )
    if fault.code == "SI_KERNEL" and fault.size and address % fault.size:
        return None  # The rule on alignment says more.
    if not usable:
        return "protected-memory", "in memory that is reserved but not accessible"
    state = {"write": "read-only", "execute": "not executable"}.get(fault.access or "")
    return ("protected-memory", f"in memory that is {state} ({region.permissions})") if state else None


def _describe_stray(fault: Fault, address: int, region: Region) -> tuple[str, str]:
    before = fault.region_before
    return (_just_past(before, address) if before and before.path != region.path else None) or (
        "wild-pointer",
        f"through a bad index or a wild pointer; {region.path} only happens to lie there",
    )


def _just_past(before: Region | None, address: int) -> tuple[str, str] | None:
    if not (before and "r" in before.permissions and address - before.end < _JUST_PAST):
        return None
    distance = binary_size(address - before.end) + " past" if address > before.end else "at"
    return "past-the-end", f"{distance} the end of a mapping of {binary_size(before.end - before.start)}"


def _trapping_division(failure: Failure) -> Iterator[Finding]:
    """The integer division behind a SIGFPE."""
    fault = failure.fault
    if failure.signal != "SIGFPE" or fault is None or not fault.instruction:
        return
    if not (processors := arch.candidates(failure.machine)):
        return
    evidence = f"the instruction is `{fault.instruction}`"
    steps: tuple[str, ...] = ()
    if not any(processor.is_integer_division(fault.instruction) for processor in processors):
        summary = f"A floating-point operation trapped ({fault.code}): the program turned such traps on."
    elif fault.divisor is None:
        summary = "An integer division trapped: by zero, or by overflow, with a quotient too large."
    elif fault.divisor == 0:
        summary, evidence = "An integer division or modulo by zero.", f"{evidence}, and its divisor is 0"
        steps = ("check the divisors for 0 first, or divide as floating point",)
    else:
        is_minus_one = fault.divisor in _MINUS_ONE
        evidence += f", and its divisor is {'-1' if is_minus_one else hex(fault.divisor)}"
        summary = "An integer division overflowed, as the most negative number divided by -1 does."
        steps = ("check for the most negative dividend first, or divide in a wider type",) * is_minus_one
    yield Finding("trapping-division", summary, (evidence,), steps)


def _unseen_division(failure: Failure) -> Iterator[Finding]:
    """Floats give NaN or infinity unless a program asks for traps, whatever the signal's name suggests."""
    if failure.signal == "SIGFPE" and not (
        failure.fault and (failure.fault.instruction or failure.fault.code)
    ):
        yield Finding(
            _UNSEEN_DIVISION,
            "SIGFPE is usually an integer division by zero, as by the size of an empty tensor. In a program "
            "that turns on floating-point traps, it is an overflow or a NaN instead.",
            ("the signal is SIGFPE",),
            ("check the inputs for a dimension, stride or divisor of 0, and for values that diverge",),
            "possible",
        )


def _endless_fault(failure: Failure) -> Iterator[Finding]:
    """A handler that returns to the instruction that faulted."""
    if failure.fault and failure.fault.endless:
        yield Finding(
            "endless-fault",
            f"The program's {failure.signal} handler returns to the same fault for ever, so it never dies.",
            ("the handler came back to the same instruction, with the same registers, over a hundred times",),
            ("remove the handler; one set with Python's signal.signal can never run for a fault",),
            role="context",
        )


def _raised_again(failure: Failure) -> Iterator[Finding]:
    """A handler raised the signal again, so the printed address is a process id."""
    line = output_line(failure, "on unknown address 0x", "Failing at address: 0x")
    printed = line and re.search(r"address:? 0x([0-9a-fA-F]+)", line)
    pid = failure.process.pid if failure.process else None
    # In siginfo, the sender's pid and uid lie where a fault's address would.
    if line and printed and pid and int(printed[1], 16) & 0xFFFFFFFF == pid:
        yield Finding(
            "raised-again",
            f"The address {int(printed[1], 16):#x} is only the process id, {pid}: a handler raised the "
            "signal again, so it says nothing about the fault.",
            (line,),
            (f"{RUN}  # sees the first signal",),
            role="mechanism",
        )


def _sent_signal(failure: Failure) -> Iterator[Finding]:
    """A crash signal that another process sent."""
    fault, process = failure.fault, failure.process
    if fault and fault.sender and process and process.pid and fault.sender != process.pid and fault.registers:
        yield Finding(
            "sent-signal",
            f"Process {fault.sender} sent this {failure.signal}: the stack shows only where it arrived.",
            (f"the signal's code is {fault.code} and its sender {fault.sender}",),
        )


def _other_thread(failure: Failure) -> Iterator[Finding]:
    """faulthandler showed Python threads, and none of them is the one that crashed."""
    frames = [frame for thread in failure.threads for frame in thread.frames]
    lines = lines_of(failure)
    if not frames or any(frame.language == "native" for frame in frames):
        return
    if not line_with(lines, "Thread 0x") or line_with(lines, "Current thread 0x", "Stack (most recent"):
        return
    crashes = max((line.count("Fatal Python error:") for line in lines), default=0)
    if not crashes or line_with(lines, "Timeout (") or line_with(lines, "...") == "...":
        return
    evidence = ["no stack is headed 'Current thread'"]
    if crashes > 1:
        evidence.append(f"'Fatal Python error' is printed {crashes} times on one line")
    # A paste that stops short of the dump's last line may have lost the current thread, which comes last.
    whole = crashes > 1 or line_with(lines, "Extension modules:", "(core dumped)")
    who = (
        f"{crashes} native worker threads faulted at once" if crashes > 1 else "A native worker thread failed"
    )
    yield Finding(
        "worker-thread",
        f"{who}; the Python stack shown belongs to another thread.",
        tuple(evidence),
        (f"{RUN}  # shows the native stack", *DEBUGGERS),
        "likely" if whole else "possible",
        "mechanism",
    )


RULES = (
    Rule("bad-address", find=_bad_address),
    Rule("trapping-division", find=_trapping_division, upstream=("trapping-division",)),
    Rule("unseen-division", find=_unseen_division, upstream=(_UNSEEN_DIVISION,), vague=(_UNSEEN_DIVISION,)),
    Rule("endless-fault", find=_endless_fault),
    Rule("raised-again", find=_raised_again),
    Rule("sent-signal", find=_sent_signal),
    Rule("other-thread", find=_other_thread),
)
