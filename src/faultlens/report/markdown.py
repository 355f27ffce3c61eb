"""A bug report in GitHub's Markdown, under the headings of the owning project's template."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import PurePath

from faultlens.diagnose.blame import blamed_frame
from faultlens.diagnose.machinery import role_of
from faultlens.diagnose.user_line import is_users, user_line
from faultlens.frameworks.bug_templates import GENERAL
from faultlens.frameworks.schema import BugTemplate
from faultlens.logs.shortening import shortened
from faultlens.model.failure import Failure
from faultlens.model.quantities import binary_size
from faultlens.model.record import Record
from faultlens.model.stack import Thread
from faultlens.report import reduction
from faultlens.report.data import ReportData, step_text
from faultlens.report.environment import environment_of, template_answers
from faultlens.report.headline import circumstances, message_of, title
from faultlens.report.isolation import evidence
from faultlens.report.markup import abridged, code, fenced, folded, prose
from faultlens.report.names import clipped, short_name
from faultlens.report.numerics import LONG_LABELS, mismatch_rows
from faultlens.report.places import kernel_text, rank_lines
from faultlens.report.plain import printable
from faultlens.report.stack import frame_name, frame_place, group_heading, stack_lines, thread_groups
from faultlens.report.waits import wait_graph

LARGEST_BODY = 65536
_LONGEST_TITLE = 200
_MOST_ITEMS = 6
_MOST_WORKAROUNDS = 3
_OUTPUT_LINES = 40
_STACK_LINES = 40
_STACK_WIDTH = 170
_NOT_KNOWN = "_No response_"
# For a part that follows others under one heading.
_LEADS = {"reproducer": "**To reproduce:**", "environment": "**Environment:**"}
_LANGUAGES = {
    ".py": "python", ".sh": "sh", ".mlir": "mlir", ".ll": "llvm", ".c": "c", ".cc": "cpp", ".cpp": "cpp",
    ".cu": "cuda", ".cl": "opencl", ".rs": "rust", ".ex": "elixir", ".exs": "elixir",
}  # fmt: skip


class SizeLimits(Record, frozen=True):
    """In characters."""

    inputs: int
    """For the reproducer's files together."""
    block: int
    """For each stack, log or list."""

    @property
    def sentence(self) -> int:
        return max(40, self.block // 8)


# The reproducer is the last to give way, and it goes whole: half of one is worth nothing.
_LIMITS = (
    SizeLimits(56000, 12000),
    SizeLimits(56000, 3000),
    SizeLimits(56000, 1000),
    SizeLimits(20000, 3000),
    SizeLimits(0, 3000),
    SizeLimits(0, 300),
)


def bug_title(data: ReportData, template: BugTemplate) -> str:
    text = template.title_prefix + data.title + (_location(data.failure) if data.failure else "")
    return clipped(printable(" ".join(text.split())), _LONGEST_TITLE)


def _location(failure: Failure) -> str:
    """In a stripped library, the nearest caller that has a name."""
    if failure.operations:
        return f", in {', '.join(list(dict.fromkeys(failure.operations))[:_MOST_ITEMS])}"
    if failure.kernel and failure.kernel.name:
        return "" if failure.kernel.supplied else f", in {failure.kernel.name}"
    if failure.blame and failure.blame.function:
        return f", at {short_name(failure.blame.function)}"
    frames = failure.failed_thread.frames if failure.failed_thread else ()
    named = (frame.function for frame in frames if role_of(frame) == "program" and not is_users(frame))
    caller = next(filter(None, named), None)
    return f", under {short_name(caller)}" if caller else ""


def render_markdown(data: ReportData, template: BugTemplate) -> str:
    """The title as a heading, then the body. The whole is within GitHub's limit for an issue."""
    heading = f"# {prose(bug_title(data, template))}"
    for limits in _LIMITS:
        text = "\n\n".join([heading, *_fields(data, template, limits)]) + "\n"
        # Counted as strictly as a browser could send it: in bytes, with CRLF.
        if len(text.encode(errors="replace")) + text.count("\n") <= LARGEST_BODY:
            break
    return text


def _fields(data: ReportData, template: BugTemplate, limits: SizeLimits) -> Iterator[str]:
    answers = template_answers(data.case, template.project)
    for heading, parts in template.fields.items():
        blocks: list[str] = []
        for part in parts:
            if part in PARTS and (own := list(PARTS[part](data, limits))):
                blocks += [_LEADS[part], *own] if blocks and part in _LEADS else own
            elif part in answers:
                blocks.append(_list(answers[part], limits))
        if template.script and "environment" in parts:
            blocks.append(f"<!-- {template.project} also asks for the output of: {template.script} -->")
        if blocks or template is not GENERAL:
            yield f"### {heading}"
            yield from blocks or [_NOT_KNOWN]


def _list(items: list[str], limits: SizeLimits) -> str:
    lines = [prose(item, limits.sentence) for item in items[: max(_MOST_ITEMS, limits.block // 50)]]
    return lines[0] if len(lines) == 1 else "\n".join(f"- {line}" for line in lines)


def _summary(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    if not (failure := data.failure):
        yield prose(f"The command below shows {data.symptom}.", limits.sentence)
        if facts := list(_history(data)):
            yield "\n".join(f"- {fact}" for fact in facts)
        return
    details = circumstances(failure)
    yield prose(f"{title(failure)} ({details})." if details else f"{title(failure)}.", limits.sentence)
    if said := [*failure.last_words, *message_of(failure).splitlines()]:
        room = limits.block // 3
        whole = "\n".join(said)
        yield fenced(whole if len(whole) <= room else shortened(" ".join(said), room))
    if failure.mismatch:
        rows = [f"{LONG_LABELS[label]}: {text}" for label, text in mismatch_rows(failure.mismatch)]
        yield fenced(abridged(rows, limits.block // 4))
    if facts := [*_places(failure, limits), *_history(data), *_other_facts(data, failure, limits)]:
        yield "\n".join(f"- {fact}" for fact in facts)


def _places(failure: Failure, limits: SizeLimits) -> Iterator[str]:
    def quoted(text: str) -> str:
        return code(clipped(text, limits.sentence))

    blamed, own = blamed_frame(failure), user_line(failure)
    if blamed and not (own and own[1] == blamed):
        # With the build id, whoever has the library's symbols can name a bare offset.
        place = frame_place(blamed, full=not blamed.function)
        parts = (blamed.function and frame_name(blamed), place)
        yield "At " + " in ".join(map(quoted, filter(None, parts)))
    if kernel := kernel_text(failure):
        yield f"In {prose(kernel, limits.sentence)}"
    if own:
        frame = own[1]
        code_there = quoted(frame.source or frame_name(frame))
        yield f"{'At' if frame == blamed else 'From'} {quoted(frame_place(frame))}: {code_there}"
    for line in rank_lines(failure)[:_MOST_ITEMS]:
        yield prose(line[0].upper() + line[1:], limits.sentence)


def _history(data: ReportData) -> Iterator[str]:
    if (isolation := data.isolation) and isolation.runs:
        yield f"It showed in {isolation.failed} of {isolation.runs} runs."
    if (boundary := data.boundary) and boundary.first_bad and boundary.last_good:
        yield f"A regression: {code(boundary.last_good)} passes, and {code(boundary.first_bad)} fails."
    if boundary and boundary.first_good:
        yield f"It is gone in {code(boundary.first_good)}."


def _later_title(failure: Failure) -> str:
    own = user_line(failure) if failure.mismatch else None
    return f"{title(failure)}, at {frame_place(own[1])}" if own else title(failure)


def _other_facts(data: ReportData, failure: Failure, limits: SizeLimits) -> Iterator[str]:
    victims = () if failure.classes else failure.consequences
    later = [*map(_later_title, data.case.failures[1:]), *(each.summary for each in victims)]
    for text in list(dict.fromkeys(later))[:_MOST_ITEMS]:
        yield f"Also: {prose(text, limits.sentence)}"
    for text in failure.missing[:_MOST_ITEMS]:
        yield f"Not seen: {prose(text, limits.sentence)}"
    if failure.signature:
        yield f"Signature: {code(clipped(failure.signature, limits.sentence))}"


def _findings(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    findings = [each for each in (data.failure.findings if data.failure else ()) if each.role != "noise"]
    lines = []
    for finding in findings[:_MOST_ITEMS]:
        doubt = "" if finding.confidence == "certain" else f"{finding.confidence.capitalize()}: "
        lines.append(f"- {doubt}{prose(finding.summary, limits.sentence)}")
        lines += [f"  - {prose(line, limits.sentence)}" for line in finding.evidence[:_MOST_ITEMS]]
    if lines:
        yield "**Diagnosis**, by the rules of faultlens, each point with its evidence:"
        yield "\n".join(lines)


def _stack(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    if not (failure := data.failure) or failure.mismatch:
        return
    deadlocked = {thread.id for cycle in wait_graph(failure).cycles for thread in cycle}
    own = user_line(failure)
    leading: list[tuple[str, Thread]] = []
    others: list[tuple[str, Thread]] = []
    for group in thread_groups(failure.threads):
        first = group[0]
        has_users_line = own is not None and any(thread is own[0] for thread in group)
        if first.frames and (not first.idle or not leading or has_users_line):
            stacks = leading if not leading or has_users_line or first.id in deadlocked else others
            stacks.append((group_heading(group, failure.threads), first))
    leading += [(each.description or f"{each.role} at", Thread(each.frames)) for each in failure.related]
    if leading:
        yield "**Stack**, innermost call first:"
        yield _stacks(leading, limits)
    if others:
        yield folded("Other threads", _stacks(others, limits))


def _stacks(stacks: list[tuple[str, Thread]], limits: SizeLimits) -> str:
    lines: list[str] = []
    for heading, thread in stacks:
        lines += [
            heading,
            *(f"  {line}" for line in stack_lines(thread, limit=_STACK_LINES, width=_STACK_WIDTH)),
            "",
        ]
    is_only_stack = len(stacks) == 1 and stacks[0][1].id is None
    return fenced(abridged(lines[1:] if is_only_stack else lines, limits.block))


def _output(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    excerpt = data.failure.excerpt if data.failure else ()
    lines = list(excerpt) or data.case.output.splitlines()[-_OUTPUT_LINES:]
    if any(line.strip() for line in lines):
        yield folded("The program's output", fenced(abridged(lines, limits.block)))


def _files(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    left = limits.inputs
    for file in data.inputs:
        name = code(clipped(file.name, limits.sentence))
        if file.text is not None and len(file.text) <= left:
            left -= len(file.text)
            yield f"{name}:"
            yield fenced(file.text, _LANGUAGES.get(PurePath(file.name).suffix, "text"))
        elif file.encoded and len(file.encoded) <= left:
            left -= len(file.encoded)
            yield f"{name} is binary; this writes it:"
            yield fenced(f"base64 -d > {shlex.quote(file.name)} <<'END'\n{file.encoded}END", "sh")
        else:
            yield f"{name} ({binary_size(file.size)}) is not shown here; the attached bundle holds it."


def _command(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    if not data.command:
        yield "The command is not known: this report was made from a log or a core file."
        return
    yield fenced(clipped(data.command, limits.block), "sh")
    if data.is_reduced and data.reduction:
        yield f"{prose(reduction.headline(data.reduction))}. It fails the same way in an empty directory."
        if data.reduction.criterion and data.reduction.outcome:
            yield "It prints:"
            yield fenced(abridged(data.reduction.outcome.output.splitlines(), limits.block // 4))
    if data.notes:
        yield _list(list(data.notes), limits)


def _reproducer(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    yield from _files(data, limits)
    yield from _command(data, limits)


def _workaround(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    if not (isolation := data.isolation):
        return
    for index, workaround in enumerate(isolation.workarounds[:_MOST_WORKAROUNDS]):
        summary = prose(workaround.summary, limits.sentence)
        lead = "Also works" if index else "Workaround"
        yield f"**{lead}:** {summary}. {_sentence(evidence(workaround, isolation))}"
        if workaround.code and workaround.code != workaround.paste:
            yield fenced(clipped(workaround.code, limits.block), "python")
        yield fenced(
            clipped(workaround.paste, limits.block), "python" if workaround.paste == workaround.code else "sh"
        )
        remarks = (workaround.where and f"Where: {workaround.where}", workaround.suggests)
        if any(remarks):
            yield prose(" ".join(map(_sentence, filter(None, remarks))), limits.sentence)
    if not isolation.workarounds:
        cut_short = "" if isolation.complete else ", but the search was cut short"
        yield f"No workaround was found in {isolation.trials} trials{cut_short}."
    if useless := [attempt.summary for attempt in isolation.attempts if attempt.verdict == "same"]:
        yield folded("Changes that made no difference", fenced(abridged(useless, limits.block // 4)))


def _boundary(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    if (boundary := data.boundary) and boundary.summary:
        yield f"**Other {boundary.unit}s:** {prose(boundary.summary, limits.sentence)}"
        if boundary.notes:
            yield _list(list(boundary.notes), limits)
        if steps := [f"{step.name}  {step_text(step)}" for step in boundary.steps]:
            yield folded(f"Each {boundary.unit} that was tried", fenced(abridged(steps, limits.block // 4)))


def _environment(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    if facts := environment_of(data.case):
        yield fenced(abridged([f"{name}: {value}" for name, value in facts.items()], limits.block))
    if (context := data.case.context) and context.packages:
        pins = [f"{name}=={version}" for name, version in sorted(context.packages.items())]
        yield folded("All installed packages", fenced(abridged(pins, limits.block)))


def _expected(data: ReportData, limits: SizeLimits) -> Iterator[str]:
    if not (data.failure and data.case.criterion.by_signature):
        yield data.case.criterion.expectation
    elif data.failure.kind == "hang":
        yield "The program finishes."
    else:
        yield "The program finishes, or raises an error that it can handle."


def _sentence(text: str) -> str:
    return re.sub(r"^[a-z](?=[a-z]* )", lambda first: first[0].upper(), text.rstrip(".")) + "."


PARTS: dict[str, Callable[[ReportData, SizeLimits], Iterator[str]]] = {
    "summary": _summary,
    "findings": _findings,
    "stack": _stack,
    "output": _output,
    "files": _files,
    "command": _command,
    "reproducer": _reproducer,
    "workaround": _workaround,
    "boundary": _boundary,
    "environment": _environment,
    "expected": _expected,
}
