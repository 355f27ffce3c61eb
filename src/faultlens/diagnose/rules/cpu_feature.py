"""An instruction that this processor does not have."""

import re
from collections.abc import Iterator

from faultlens.diagnose.platform import platform_of
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import cite, is_local, line_with, lines_of, output_line, stack_of
from faultlens.diagnose.rules.stages import stage_of
from faultlens.diagnose.rules.steps import DEBUGGERS, OLDER_CPU_BUILD, RUN
from faultlens.model.failure import Failure, Finding
from faultlens.model.platform import Advice, Fact, fits

_ID = "cpu-feature"
_TRAPS = ("ud2", "ud1", "ud0", "udf", "brk")
_BEFORE_A_TRAP = ("Fatal error: ", "Precondition failed", "Assertion failed", "Check failed")  # Swift, V8
_DEBUGGER_LISTING = r"\s*(?:=>|->)\s+0x\w+(?: <.*>)?:\s+(\w.*)"
_VALGRIND_BYTES = r"unhandled instruction bytes: ((?:0x[0-9A-Fa-f]{1,2}\b ?)+)"
_USUALLY: tuple[tuple[tuple[Fact, ...], str], ...] = (
    (("x86",), "; on x86-64 that is most often AVX"),
    (
        ("arm", "linux", "android"),
        "; on Arm, one newer than ARMv8.0, or OpenBLAS's probe of the core",
    ),
)
_IN_NUMPY = Advice(
    "OPENBLAS_CORETYPE=ARMV8 COMMAND  # on an Arm board, for NumPy 1.19.5; later releases are fixed",
    ("arm", "linux", "python"),
)
_ON_ARM = (
    _IN_NUMPY,
    Advice('file "$(which python3)"  # it should say arm64 on Apple silicon', ("python",), ("macos", "arm")),
)


def _cpu_feature(failure: Failure) -> Iterator[Finding]:
    is_trap = failure.signal == "SIGTRAP" and failure.fault and failure.fault.instruction
    if failure.kind != "illegal-instruction" and not is_trap:
        return
    from faultlens.binary.cpu_features import disassemble, feature_of

    instruction, code = _instruction(failure)
    # Only x86's tools print an instruction as bytes.
    instruction = instruction or (disassemble(code, failure.machine or "x86_64") if code else None)
    seen = f"the instruction is `{instruction}`" if instruction else f"the code starts with {code}"
    mnemonic = instruction.split()[0] if instruction else "The instruction"
    if mnemonic.startswith(_TRAPS):
        summary = f"The code ran into {mnemonic}, a deliberate trap: a failed check"
        summary += "." if is_trap else ", not a missing CPU feature."
        steps = ("read the check at the blamed line",)
        yield Finding("deliberate-trap", summary, (seen,), steps, role="mechanism")
    elif feature := feature_of(instruction, code):
        yield _missing_feature(failure, mnemonic, feature.name, feature.flag, seen)
    elif fatal := line_with(failure.last_words[-1:], *_BEFORE_A_TRAP):
        summary = "It reported a fatal error and then ran a deliberate trap, so no CPU feature is missing."
        yield Finding("deliberate-trap", summary, (fatal,), confidence="likely", role="mechanism")
    elif not is_local(failure):
        yield _unknown_instruction(failure)


def _instruction(failure: Failure) -> tuple[str | None, str]:
    """Its text and its bytes, as far as either is known."""
    fault = failure.fault
    if fault and (fault.instruction or fault.instruction_bytes):
        return fault.instruction, (fault.instruction_bytes or "").replace(" ", "").lower()
    for line in lines_of(failure):
        if listed := re.match(_DEBUGGER_LISTING, line):
            return " ".join(listed[1].split()), ""
        if dumped := re.search(_VALGRIND_BYTES, line):
            return None, bytes(int(byte, 16) for byte in dumped[1].split()).hex()
    return None, ""


def _missing_feature(failure: Failure, mnemonic: str, feature: str, flag: str, seen: str) -> Finding:
    from faultlens.binary.cpu_features import cpu_flags

    if output_line(failure, "unhandled instruction bytes"):
        summary = f"{mnemonic} needs {feature}, which valgrind does not emulate."
        return Finding(_ID, summary, (seen,), ("run it under valgrind with a build for AVX2",))
    summary = f"{mnemonic} needs {feature}, which this processor lacks."
    if not is_local(failure):
        steps = (Advice(f"grep -cw {flag} /proc/cpuinfo", ("linux", "android")), OLDER_CPU_BUILD)
        return Finding(_ID, summary, (seen,), steps, "likely")
    if flag in cpu_flags():
        summary = f"{mnemonic} needs a variant of {feature} that this processor lacks, or has turned off."
        return Finding(_ID, summary, (seen,), (OLDER_CPU_BUILD,), "possible")
    return Finding(_ID, summary, (seen, f"/proc/cpuinfo does not list {flag}"), (OLDER_CPU_BUILD,))


def _unknown_instruction(failure: Failure) -> Finding:
    """A log that does not show the instruction. While a library loads, it is seldom a trap."""
    facts = platform_of(failure)
    usual = next((text for assumes, text in _USUALLY if fits(facts, assumes)), "")
    if "arm" in facts and "x86" in facts and "macos" in facts:
        usual = ", as when an Intel build runs under Rosetta"
    summary = f"The build uses an instruction that this processor lacks{usual}."
    # Where the processor is unknown, dying in that one import is itself a sign of an Arm board.
    hunch = (_IN_NUMPY,) if output_line(failure, "import numpy") else ()
    steps = (
        *(_ON_ARM if "arm" in facts else hunch),
        f"{RUN}  # names the instruction",
        OLDER_CPU_BUILD,
        *DEBUGGERS,
    )
    stage = stage_of(stack_of(failure))
    if stage and stage[0] == "import":
        evidence = (f"SIGILL came while a library was loading: {cite(stage[1])}",)
        return Finding(_ID, summary, evidence, steps, "likely")
    return Finding(
        _ID, summary, ("the signal is SIGILL, which a deliberate trap also gives",), steps, "possible"
    )


RULES = (Rule("cpu-feature", find=_cpu_feature),)
