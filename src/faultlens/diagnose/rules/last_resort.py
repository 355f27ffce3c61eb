"""When no rule has named a cause: read the last words by their vocabulary, or else say what is unknown."""

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from faultlens.diagnose.rules.evidence import (
    MEMORY_FAULTS,
    cite,
    is_local,
    native_stack_of,
    stack_of,
    through_null,
    unclipped,
)
from faultlens.diagnose.rules.meanings import MEANINGS
from faultlens.diagnose.rules.stages import is_compiling, stage_of
from faultlens.diagnose.rules.steps import CHECK_MEMORY, DEBUGGERS, RUN, RUN_SYNCHRONOUSLY
from faultlens.logs.complaints import complains, is_prompt, tells_of_an_end, tells_of_success
from faultlens.logs.last_words import Ending, ending_of
from faultlens.logs.patterns import NATIVE_SOURCE
from faultlens.logs.shortening import shortened
from faultlens.logs.signals import FAULTS
from faultlens.model.failure import Failure, Finding
from faultlens.model.platform import Advice, Fact

UNEXPLAINED = "unexplained"
UPSTREAM = ("above-limit", "stated-remedy", "stated-rule", *(each.id for each in MEANINGS if each.upstream))

_QUOTE = 400
_LAST_LINES = 3
_LAST_FRAMES = 12
_SOURCE_FILE = rf"(?<!\S)(?<!fatal error: )\S{{0,300}}{NATIVE_SOURCE}\b"
_AT_MOST = (
    r"(?:ASSERT\(|ASSERT: \S* ?|Check failed: |Assertion [`'(]?)\(?(?P<value>[\w.>()-]{1,60}) (?P<how><=?) "
    r"(?P<limit>[\w.>()-]{0,40}(?i:max|limit|batch|ctx"
    r"|capacity)[\w.]{0,40})\W*?(?: \((?P<seen>\d+ vs\.? \d+)\)|$| fail)"
)
_REMEDY = (
    r"(?:\bPlease (?:try )?|(?:^|(?<=[.;:!] ))(?:Try |Consider |Make sure |You (?:need|must|should) |Either "
    r"|(?=(?:Use|Set|Increase|Reduce|Rebuild|Recompile|Upgrade|Install) )))"
    r"(?i:(?:to )?(?:us|upgrad|updat|downgrad|(?:re)?install|set|unset|rebuild|recompil|increas|reduc|decreas"
    r"|call"
    r"|enabl|disabl|pass|specify|run|convert))\w* (?:[^.'\"]|\.(?=\w)){3,160}"
)
_REQUIREMENT = (
    r"(?:^|(?<=[.:] )|(?<=&& \")|(?<=\] ))(?P<rule>[\w'(][^\":]{0,100}?\b"
    r"(?:only (?:supports?|accepts?|works?)|requires?|must (?:be|have|not)|should be|needs? to be|cannot be)"
    r" (?:[^.\"]|\.(?=\w)){3,200})"
)
_SHORT_PASTE = 25
_ONLY_TO_DEBUG = r"(?i)debug|backtrace|verbos|LAUNCH_BLOCKING|more (?:info|detail)|\blogs?\b|report"
_NOT_LOADED = (
    r"(?i)(?:failed to|unable to|cannot|could not) (?:load|open|read|create|deserialize)\b.*"
    r"(?:model|engine|weights|session|checkpoint)"
)
_OTHER_VERSION = r"(?:linked|compiled|built) (?:against|with) .{0,60}\d.{0,20}\bbut (?:loaded|running)"
# Python raises the others for mistakes in Python code, of which a traceback says enough.
_FROM_NATIVE_CODE = (
    r"Runtime|OSError|Import|Memory|Internal|Backend|Panic|Safetensor|Xla|^Fail$|^Invalid|Status"
)
_OF_DEVICES = (
    r"\b(?:GPUs?|CUDA|HIP|ROCm|NCCL|MPS|XPU|backend|KV cache)\b|gpu_memory|_OpNamespace|invalid load key"
)
_RELAYS = r"(?i)fail|unable to|could ?n[o']t|cannot (?:load|create|open)|error (?:build|load|compil)"
_NOT_LINUX: tuple[Fact, ...] = ("macos", "windows", "android")
_NATIVE_STACK = (
    f"{RUN}  # records the signal, the native stack and the last words",
    *DEBUGGERS,
    Advice("adb logcat -b crash -d  # has the abort message and the native stack", needs=("android",)),
)


def for_failure(failure: Failure, found: Sequence[Finding]) -> Iterator[Finding]:
    causes = [finding for finding in found if finding.role == "cause"]
    if any(cause.confidence != "possible" for cause in causes):
        return
    # Where faultlens watched the process, its own next command is offered anyway.
    was_run = is_local(failure) or any(note.startswith("not traced") for note in failure.missing)
    is_record = failure.sources and not was_run
    if meaning := _meaning_of_failure(failure, found) or _carried_on(failure) or _warned_of(failure):
        yield meaning
    elif not causes and is_record and not any(f.role == "mechanism" and f.next for f in found):
        yield _unexplained(failure)


def for_log(lines: Sequence[str], found: Sequence[Finding]) -> Iterator[Finding]:
    """For a log with no signal, stack or failed check."""
    if any(finding.role == "cause" for finding in found):
        return
    ending = ending_of(lines)
    words = _not_quoted(ending.words, found) if ending else []
    if not ending or not words:
        yield from filter(None, [_in_short_paste(lines, found)])
        return
    quotes = tuple(shortened(line, _QUOTE) for line in words[-3:])
    compiling = is_compiling(lines[-_LAST_FRAMES:])
    if meaning := _meaning_in(_to_read(ending, words), compiling):
        yield meaning
    elif not ending.exception and (earlier := _in_short_paste(lines, found)):
        yield earlier
    elif ending.died:
        summary = (
            "The cause is unknown: the log has no signal, no native stack and no words of known meaning."
        )
        yield Finding(UNEXPLAINED, summary, quotes, _NATIVE_STACK, role="unknown")
    elif ending.exception:
        summary = f"It ends in a Python exception, {ending.exception}, and shows no crash below it."
        yield Finding("python-exception", summary, quotes[::-1], role="context")
    else:
        summary = "It ends in an error of no known cause, and does not show whether the program died of it."
        yield Finding(UNEXPLAINED, summary, quotes, _NATIVE_STACK, "possible", "unknown")


def _in_short_paste(lines: Sequence[str], found: Sequence[Finding]) -> Finding | None:
    """Someone chose these few lines, so a complaint counts wherever it stands among them."""
    if len(lines) > _SHORT_PASTE or any(map(tells_of_success, lines[-_LAST_LINES:])):
        return None
    return _meaning_in(_not_quoted(list(filter(complains, lines)), found), is_compiling(lines), in_doubt=True)


def _to_read(ending: Ending, words: Sequence[str]) -> Sequence[str]:
    """An exception speaks first. What was printed before it counts if the exception reports a failure."""
    if not ending.exception:
        return words
    raised = ending.words[-1]
    is_native = (
        ending.died or re.search(_FROM_NATIVE_CODE, ending.exception) or re.search(_OF_DEVICES, raised)
    )
    own = [raised] if is_native and raised in words else []
    earlier = [line for line in words if line != raised] if ending.died or re.search(_RELAYS, raised) else []
    return (*own, *earlier)


def was_survived(finding: Finding, lines: Sequence[str]) -> bool:
    """A merely possible cause explains nothing in a log that goes on, and shows no bad end."""
    if finding.role != "cause" or finding.confidence != "possible" or not finding.evidence:
        return False
    quote = unclipped(finding.evidence[0])
    return not any(quote in line for line in lines[-_LAST_LINES:]) and not ending_of(lines)


def _not_quoted(lines: Sequence[str], found: Sequence[Finding]) -> list[str]:
    """Another rule has read those, if only to call them noise."""
    quotes = [
        unclipped(each.evidence[0]) for each in found if each.evidence and each.role in ("cause", "noise")
    ]
    return [line for line in lines if not any(quote in line or line in quote for quote in quotes)]


def _meaning_of_failure(failure: Failure, found: Sequence[Finding]) -> Finding | None:
    stage = stage_of(stack_of(failure))
    compiling = bool(stage and stage[0] == "compiler")
    said = ": ".join(filter(None, (failure.exception, failure.message))).splitlines()
    meaning = _meaning_in(_not_quoted(said, found), compiling)
    if meaning and meaning.confidence != "possible":
        return meaning
    before = _not_quoted([line for line in failure.last_words if complains(line)], found)
    # A fault interrupts the program, so what it had just complained of may be unrelated.
    trapped = any(finding.id == "deliberate-trap" for finding in found)
    interrupted = (failure.signal in FAULTS and not trapped) or failure.kind == "hang"
    meaning = _meaning_in(before, compiling, in_doubt=interrupted) or meaning
    return meaning or (None if interrupted or is_local(failure) else _in_short_paste(failure.excerpt, found))


def _meaning_in(lines: Sequence[str], compiling: bool, in_doubt: bool = False) -> Finding | None:
    """Of several complaints the first is the cause, and the others are its callers' reports."""
    for line in lines:
        if wrapped := _wrapped_size(line):
            return wrapped
        text = re.sub(_SOURCE_FILE, "", line)
        for meaning in MEANINGS:
            if not (compiling and meaning.of_input) and (
                match := re.search(meaning.pattern, text, re.IGNORECASE)
            ):
                summary = meaning.summary.format_map(match.groupdict())
                if remedy := _remedy_in(line):
                    summary += f' The library says: "{remedy}".'
                confidence = "possible" if in_doubt else meaning.confidence
                return Finding(meaning.id, summary, (shortened(line, _QUOTE),), meaning.next, confidence)
    readers = () if in_doubt else (_own_remedy,) if compiling else (_above_limit, _own_remedy, _own_rule)
    return next(filter(None, (read(line) for read in readers for line in lines)), None)


def _remedy_in(line: str) -> str | None:
    remedy = re.search(_REMEDY, line)
    return remedy[0].rstrip(".") if remedy and not re.search(_ONLY_TO_DEBUG, remedy[0]) else None


def _own_rule(line: str) -> Finding | None:
    """A check that says in words what it demands."""
    if not (rule := re.search(_REQUIREMENT, line[: 3 * _QUOTE])):
        return None
    summary = f'An input or a setting breaks a rule that the library states: "{rule["rule"].strip()}".'
    steps = ("change that input or setting; if you do not control it, tell the authors of the caller",)
    return Finding("stated-rule", summary, (shortened(line, _QUOTE),), steps, "possible")


def _own_remedy(line: str) -> Finding | None:
    """A library that foresaw the failure says what to do about it."""
    if not (remedy := _remedy_in(line)):
        return None
    summary = f'The library foresaw this failure, and says what to do: "{remedy}".'
    steps = ("do as that message says",)
    return Finding("stated-remedy", summary, (shortened(line, _QUOTE),), steps, "likely")


def _carried_on(failure: Failure) -> Finding | None:
    """A program that ignores a failed load goes on to use what it did not get."""
    if failure.kind != "segfault" or not (
        through_null(failure) or not failure.fault or failure.fault.address is None
    ):
        return None
    before = list(takewhile(lambda line: not tells_of_an_end(line), failure.excerpt))
    since_prompt = list(takewhile(lambda line: not is_prompt(line), reversed(before)))[::-1]
    failed = [line for line in since_prompt if re.search(_NOT_LOADED, line) and complains(line)]
    if not failed:
        return None
    reason = _meaning_in(failed, compiling=False, in_doubt=True)
    summary = "It went on after it had failed to load a model, and may have used the null result."
    return Finding(
        "unchecked-failure",
        f"{summary} {reason.summary}" if reason else summary,
        (shortened(failed[0], _QUOTE),),
        reason.next if reason else ("fix that earlier error first",),
        "possible",
    )


def _warned_of(failure: Failure) -> Finding | None:
    """With no stack to say otherwise, a fault just after a warning about versions may be its result."""
    if failure.kind != "segfault" or stack_of(failure):
        return None
    before = list(takewhile(lambda line: not tells_of_an_end(line), failure.excerpt))[-_LAST_LINES:]
    if not (warning := next((line for line in before if re.search(_OTHER_VERSION, line)), None)):
        return None
    summary = "It had just warned that a library is not the version that it was built with."
    steps = ("install the version that it was built with, or put that one first on the search path", RUN)
    return Finding("version-mismatch", summary, (shortened(warning, _QUOTE),), steps, "possible")


def _wrapped_size(line: str) -> Finding | None:
    """Two numbers that a check compared, and that are equal in their low 32 bits alone."""
    pair = re.search(r"\((-?\d{1,20}) vs\.? (-?\d{1,20})\)", line)
    if not pair or int(pair[1]) == int(pair[2]) or (int(pair[1]) - int(pair[2])) % (1 << 32):
        return None
    summary = f"A size overflowed a 32-bit integer: {pair[1]} and {pair[2]} differ only above those bits."
    steps = ("use a smaller batch, or split the tensor, so that it has under 2**31 elements",)
    return Finding("size-overflow", summary, (shortened(line, _QUOTE),), steps, "likely")


def _above_limit(line: str) -> Finding | None:
    """A failed comparison whose right side is named as limits are."""
    if not (check := re.search(_AT_MOST, line)):
        return None
    relation = "exceeds" if check["how"] == "<=" else "has reached"
    seen = f" ({check['seen']})" if check["seen"] else ""
    summary = f"{check['value']} {relation} its limit, {check['limit']}{seen}."
    step = f"give it a smaller input, or raise the setting behind {check['limit']}"
    if "token" in check["value"]:
        step = f"pass fewer tokens at once, or raise the batch size or context behind {check['limit']}"
    return Finding("above-limit", summary, (shortened(line, _QUOTE),), (step,), "likely")


def _unexplained(failure: Failure) -> Finding:
    native = native_stack_of(failure)
    words = (*(failure.message or "").splitlines()[:1], *filter(complains, failure.last_words))
    quotes = [shortened(line, _QUOTE) for line in words or filter(tells_of_an_end, failure.excerpt)][:1]
    has_stack = len(native) > 1
    if failure.kind == "hang":
        gap, steps = "what it waits for", _or_elsewhere("faultlens attach PID  # shows who waits for whom")
    elif failure.kind == "device-error":
        gap, steps = (
            "which work failed",
            _or_elsewhere(f"{RUN_SYNCHRONOUSLY}  # stops at the call that fails"),
        )
    elif not has_stack:
        gap, steps = "which native code led there" if native or words else "where it failed", _NATIVE_STACK
    elif failure.kind in MEMORY_FAULTS:
        gap = "where the bad pointer or index came from"
        steps = (
            f"{CHECK_MEMORY}  # stops at the first bad access",
            Advice("rebuild it with AddressSanitizer, which stops at the first bad access", needs=_NOT_LINUX),
        )
    else:
        gap = "which input or setting leads there"
        steps = _or_elsewhere(
            "faultlens triage -- COMMAND  # finds the input, setting or release that matters"
        )
    evidence = tuple(quotes or map(cite, stack_of(failure)[:1])) or (
        f"it ended with {failure.signal or failure.kind}",
    )
    summary = (
        f"The cause is unknown: the {'core' if 'core' in failure.sources else 'log'} does not show {gap}."
    )
    return Finding(UNEXPLAINED, summary, evidence, steps, role="unknown")


def _or_elsewhere(step: str) -> tuple[str, ...]:
    return (step, Advice("run it under a debugger, and print every thread's stack", needs=_NOT_LINUX))
