"""Error codes. The tables, and the code that reads them, load only when the output holds a clue."""

from collections.abc import Sequence

from faultlens.diagnose.platform import platform_of
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.messages import lines_near
from faultlens.frameworks.registry import gathered
from faultlens.model.failure import Failure, Finding
from faultlens.model.platform import Fact

ANY_CODE = "error-code"
"""The id for a code that has many causes, or none of its own."""

_TABLES = gathered(lambda framework: framework.codes.items())
# The library that noticed one of these often reports it long after the line that says why.
_REPORTED_LATE = ("device-error", "hang")
_PLAIN_SIGNAL_CODES = ("SI_", "SEGV_MAPERR", "SEGV_ACCERR", "BUS_ADRERR", "FPE_", "ILL_ILLOP", "TRAP_")


def _codes(lines: Sequence[str], facts: tuple[Fact, ...]) -> list[Finding]:
    text = "\n".join(lines).lower()
    present = {path: found for path, clues in _TABLES if (found := [c for c in clues if c in text])}
    if not present:
        return []
    from faultlens.diagnose.codes import decoded

    return decoded(present, lines, facts)


def _telling_lines(failure: Failure) -> Sequence[str]:
    return lines_near(failure, everywhere=failure.kind in _REPORTED_LATE)


def _signal_code(failure: Failure) -> list[Finding]:
    """Other rules say more about the plain ones, from the registers and the memory map."""
    code = failure.fault.code if failure.fault else None
    if not code or code.startswith(_PLAIN_SIGNAL_CODES):
        return []
    fault = failure.fault
    if code == "BUS_ADRALN" and fault and fault.address and not fault.address % max(fault.size or 0, 16):
        return []  # gVisor gives every bus error this code.
    return _codes([f"the signal's si_code is {code}"], platform_of(failure))


RULES = (
    Rule("error-codes", decode=_codes, lines=_telling_lines, upstream=(ANY_CODE,), vague=(ANY_CODE,)),
    Rule("signal-code", find=_signal_code),
)
