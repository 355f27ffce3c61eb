"""Failures for the terminal: the answer first, then the folded stack, on one screen."""

import sys
import textwrap
from collections.abc import Sequence

from faultlens.diagnose.blame import blamed_frame
from faultlens.diagnose.signature import same_bug
from faultlens.diagnose.user_line import user_line
from faultlens.diagnose.wait_words import place_of, thread_label
from faultlens.logs.shortening import shortened
from faultlens.model.failure import Consequence, Failure, Finding, Process
from faultlens.model.quantities import counted
from faultlens.model.stack import Frame, Thread
from faultlens.report.headline import circumstances, final_lines, message_of, title, with_confidence
from faultlens.report.job import tree_lines, tree_of
from faultlens.report.names import clipped, short_name
from faultlens.report.numerics import mismatch_rows
from faultlens.report.places import kernel_text, rank_lines
from faultlens.report.plain import printable
from faultlens.report.stack import frame_name, frame_place, group_heading, stack_lines, thread_groups
from faultlens.report.style import Style

SCREEN_LINES = 24
_FEWEST_STACK_LINES = 5
_LABEL = 8
_MOST_OTHERS = 3
_MOST_RANK_LINES = 4
_MOST_QUOTED_LINES = 6


class _Page:
    """Lines of labelled text. Everything passes through `printable` here."""

    def __init__(self, style: Style, full: bool, hosts: bool) -> None:
        self.style = style
        self.full = full
        self.hosts = hosts
        """Whether the processes are on several hosts, so that each needs its host's name."""
        self.lines: list[str] = []
        self.room = style.width - _LABEL

    def on(self, *processes: Process | Consequence | None) -> str:
        """Such as ` on node2, node3`, where that tells processes apart."""
        names = list(dict.fromkeys(process.host for process in processes if process and process.host))
        if not self.full and len(names) > _MOST_OTHERS:
            return f" on {counted(len(names), 'host')}"
        return f" on {', '.join(names)}" if self.hosts and names else ""

    def add(self, label: str, text: str, *, most: int = 2, faint: bool = False, whole: bool = False) -> None:
        """`whole` is for a command, which must stay on one line to be pasted."""
        width = self.room
        paragraphs = printable(text).splitlines() if self.full else [" ".join(printable(text).split("\n"))]
        for paragraph in paragraphs:
            lines = [paragraph] if whole else textwrap.wrap(paragraph[:20_000], width, break_on_hyphens=False)
            if not self.full and len(lines) > most:
                lines[most - 1 :] = [clipped(" ".join(lines[most - 1 :]), width)]
            for line in lines:
                self.lines.append(
                    f"  {self.style.bold(f'{label:<6}')}{self.style.dim(line) if faint else line}"
                )
                label = ""

    def quote(self, label: str, words: str) -> None:
        """The program's own words, cut only where they are very long, and never at the complaint."""
        lines = words.splitlines()
        if not self.full and sum(len(line) // self.room + 1 for line in lines) > _MOST_QUOTED_LINES:
            lines = [shortened(" ".join(words.split()), _MOST_QUOTED_LINES * self.room)]
        for index, line in enumerate(lines):
            self.add("" if index else label, line, most=SCREEN_LINES)

    def section(self, heading: str, lines: Sequence[str] = ()) -> None:
        heading = printable(heading)
        self.lines.append(
            "  " + self.style.bold(heading if self.full else clipped(heading, self.style.width - 2))
        )
        self.lines += [f"    {line}" for line in lines]


def render_failures(
    failures: Sequence[Failure], *, full: bool = False, footer: Sequence[str] = (), style: Style | None = None
) -> str:
    """The first failure whole and the others in a line each; with `full`, every one, unfolded."""
    style = style or Style.of(sys.stderr)
    if not failures:
        return "\n".join(map(printable, footer))
    processes = [each for failure in failures for each in (failure.process, *failure.consequences) if each]
    hosts = len({process.host for process in processes} - {None}) > 1
    if full:
        pages = (
            _render(each, (), () if i else footer, _Page(style, True, hosts))
            for i, each in enumerate(failures)
        )
        return "\n\n".join(pages)
    return _render(failures[0], failures[1:], footer, _Page(style, False, hosts))


def _render(failure: Failure, later: Sequence[Failure], footer: Sequence[str], page: _Page) -> str:
    details = circumstances(failure)
    headline = textwrap.wrap(
        printable(title(failure) + page.on(failure.process) + (f" ({details})" if details else "")),
        page.style.width,
    )
    page.lines += [page.style.bold(page.style.red(line)) for line in headline]
    _add_place(failure, page)
    _add_findings(failure, page)
    _add_other_failures(failure, later, page)
    for line in map(printable, footer):
        # Two spaces part its sentences, and a command must not be broken.
        parts = [line] if len(line) + 2 <= page.style.width else line.split("  ")
        page.lines += [f"  {part.strip()}" for part in parts if part.strip()]
    has_stacks = any(each.frames for each in failure.threads) or any(each.frames for each in failure.related)
    if has_stacks and (page.full or not failure.mismatch):
        page.lines.append("")
        _add_stacks(failure, page)
    if page.full and any(each.stack for each in failure.classes):
        page.section(
            "all ranks, outermost frames first", list(map(printable, tree_lines(tree_of(failure.classes))))
        )
    return "\n".join(page.lines)


def _add_place(failure: Failure, page: _Page) -> None:
    blamed, own = blamed_frame(failure), user_line(failure)
    if failure.mismatch:
        test = [("test", failure.process.test)] if failure.process and failure.process.test else []
        at = [("at", _users_line(*own, failure))] if own else []
        for label, text in (*at, *test, *mismatch_rows(failure.mismatch)):
            page.add(label, text, most=3)
        return
    is_own = bool(own and blamed and _same_line(own[1], blamed))
    if blamed and not is_own:
        _add_blamed(blamed, failure, page)
    elif not blamed and failure.kind != "out-of-memory":
        has_stack = any(thread.frames for thread in failure.threads)
        page.add("at", "unknown: no frame is worth blaming" if has_stack else "unknown: there is no stack")
    if kernel := kernel_text(failure):
        page.add("in", kernel)
    if own:
        page.add("at" if is_own and not kernel else "from", _users_line(*own, failure))
    ranks = rank_lines(failure)
    if not page.full and len(ranks) > _MOST_RANK_LINES + bool(failure.classes):
        largest = ranks[-1:] if failure.classes else []
        kept = _MOST_RANK_LINES - 1
        ranks[kept:] = [*largest, f"others at {len(ranks) - kept - len(largest)} more places"]
    for index, line in enumerate(ranks):
        page.add("" if index else "job", line, most=1)
    if failure.process and failure.process.test:
        page.add("test", failure.process.test)
    if said := message_of(failure):
        page.quote("said", said)
    if lines := failure.last_words if page.full else final_lines(failure):
        page.quote("last", "\n".join(lines))


def _add_blamed(frame: Frame, failure: Failure, page: _Page) -> None:
    place = frame_place(frame, page.full)
    if frame.build_id and not frame.function and not page.full:
        place += f", build id {frame.build_id[:12]}"
    page.add("at", frame_name(frame, page.full) + (f"   {place}" if place else ""))
    if frame.function and failure.blame and failure.blame.hint:
        page.add("", failure.blame.hint, faint=True, most=1)


def _users_line(thread: Thread, frame: Frame, failure: Failure) -> str:
    elsewhere = "" if thread.failed else f" ({thread_label(thread, failure.threads).removeprefix('the ')})"
    return f"{frame_place(frame)}{elsewhere}   {frame.source or frame_name(frame)}"


def _same_line(first: Frame, second: Frame) -> bool:
    return first.line is not None and (first.file, first.line) == (second.file, second.line)


def _add_findings(failure: Failure, page: _Page) -> None:
    explaining = _explaining(failure.findings, page.full)
    for index, finding in enumerate(explaining):
        shown = "\n".join((failure.message or "", *final_lines(failure)))
        _add_explanation(finding, shown, page, is_first=not index)
    context = _add_notes("note", [each for each in failure.findings if each.role == "context"], page)
    _add_notes("noise", [each for each in failure.findings if each.role == "noise"], page)
    _add_steps(explaining, context, page)


def _explaining(findings: Sequence[Finding], full: bool) -> list[Finding]:
    """Causes and mechanisms. What was seen for certain comes before a mere possibility."""
    explaining = [finding for finding in findings if finding.role in ("cause", "mechanism", "unknown")]
    explaining.sort(key=lambda finding: finding.confidence == "possible")
    if full:
        return explaining
    if any(finding.role == "cause" and finding.confidence != "possible" for finding in explaining):
        explaining = [finding for finding in explaining if finding.id != "suspected-stall"]
    return explaining[:2]


def _add_explanation(finding: Finding, message: str, page: _Page, is_first: bool) -> None:
    page.add("why" if is_first else "and", with_confidence(finding), most=4 if is_first else 2)
    unsaid = [line for line in finding.evidence if not _is_part(line, message)]
    for line in finding.evidence if page.full else unsaid[: 3 if is_first else 1]:
        most = 2 if is_first else 1
        page.add("", line if page.full else shortened(line, most * page.room), most=most + 1, faint=True)


def _is_part(quote: str, text: str) -> bool:
    return all(part.strip(". ") in text for part in quote.split("..."))


def _add_notes(label: str, findings: Sequence[Finding], page: _Page) -> Sequence[Finding]:
    """Returns those that were shown."""
    shown = findings if page.full else findings[:1]
    for finding in shown:
        page.add(label, with_confidence(finding))
        for line in finding.evidence if page.full else ():
            page.add("", line, faint=True)
    return shown


def _add_steps(explaining: Sequence[Finding], context: Sequence[Finding], page: _Page) -> None:
    remedies = [step for finding in explaining for step in finding.next]
    general = [step for finding in context for step in finding.next]
    if all(finding.role == "unknown" for finding in explaining if finding.next):
        remedies += general
    by_command: dict[str, str] = {}
    for step in remedies + general if page.full else remedies:
        by_command.setdefault(step.partition("  # ")[0], step)
    steps = list(by_command.values())[: None if page.full else 2]
    for index, step in enumerate(steps):
        page.add("" if index else "try", step, whole=True)


def _add_other_failures(failure: Failure, later: Sequence[Failure], page: _Page) -> None:
    if failure.consequences and not failure.classes:
        page.add("then", _consequences(failure, page), most=1)
    others = [other for other in later if not same_bug(failure, other, strict=False)]
    if repeats := [other.process for other in later if other not in others]:
        page.add("also", f"the same failure in {counted(len(repeats), 'more place')}{page.on(*repeats)}")
    for other in others[:_MOST_OTHERS]:
        function = other.blame and other.blame.function
        place = f", at {short_name(function)}" if function else ""
        if other.mismatch and (own := user_line(other)):
            place = f", at {frame_place(own[1])}"
        page.add("later", title(other) + page.on(other.process) + place, most=1)
    for note in failure.missing if page.full else failure.missing[:2]:
        page.add("lacks", note, faint=True)


def _consequences(failure: Failure, page: _Page) -> str:
    alike: dict[str, list[Consequence]] = {}
    for each in failure.consequences:
        alike.setdefault(each.summary, []).append(each)
    return "; ".join(summary + page.on(*processes) for summary, processes in alike.items())


def _add_stacks(failure: Failure, page: _Page) -> None:
    failed, width = failure.failed_thread, page.style.width - 4
    groups = thread_groups([thread for thread in failure.threads if thread is not failed])
    related = [(each.description or f"{each.role} at", Thread(each.frames)) for each in failure.related]
    if page.full:
        for heading, thread in (
            *_headed([[failed]] if failed else [], failure),
            *related,
            *_headed(groups, failure),
        ):
            page.section(heading, stack_lines(thread, True))
        return

    related = related[:2]
    if (own := user_line(failure)) and failed and own[0] is not failed:
        groups = thread_groups([t for t in failure.threads if t is not failed and t is not own[0]])
        related.insert(0, (group_heading([own[0]], failure.threads), own[0]))
    others = _other_threads(groups, failure, width)
    room = SCREEN_LINES - len(page.lines) - len(others) - 1
    limit = max(3 if related else _FEWEST_STACK_LINES, room // (1 + len(related)) - bool(related))
    for heading, thread in (*_headed([[failed]] if failed and failed.frames else [], failure), *related):
        page.section(heading, stack_lines(thread, limit=limit, width=width))
    page.lines += [f"  {page.style.dim(line)}" for line in others]


def _headed(groups: Sequence[list[Thread]], failure: Failure) -> list[tuple[str, Thread]]:
    return [(group_heading(group, failure.threads), group[0]) for group in groups]


def _other_threads(groups: Sequence[list[Thread]], failure: Failure, width: int) -> list[str]:
    """In a hang, a line for each busy or blocked group; otherwise one line for all."""
    shown = [group for group in groups if not group[0].idle][:_MOST_OTHERS] if failure.progress else []
    lines = [
        f"{group_heading(group, failure.threads)}{f', in {place}' if (place := place_of(group[0])) else ''}"
        for group in shown
    ]
    if rest := [group for group in groups if group not in shown]:
        adjective = "idle" if all(group[0].idle for group in rest) else "other"
        threads = counted(sum(map(len, rest)), f"{adjective} thread")
        lines.append(f"{threads}, with {counted(len(rest), 'different stack')} (--full shows them)")
    return [clipped(printable(line), width + 2) for line in lines]
