"""The rules that give findings: a module here for each subject, and a `rules.py` in a framework's folder.

Every rule is imported for every failure, so anything costly is imported late.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

from msgspec.structs import replace

from faultlens.diagnose.platform import fitted, platform_in, platform_of
from faultlens.diagnose.rules.evidence import lines_of, unclipped
from faultlens.diagnose.rules.steps import with_command, without_needless_tracker
from faultlens.model.failure import Failure, Finding
from faultlens.model.platform import Fact
from faultlens.model.record import Record
from faultlens.model.stack import Thread
from faultlens.plugins import Source, exported, results_of

_ROLES = ("cause", "mechanism", "unknown", "context", "noise")
_CONFIDENCES = ("certain", "likely", "possible")
_GENERAL = Source("diagnose", "")


class Rule(Record, frozen=True):
    """An entry of a module's `RULES`."""

    name: str
    """Findings of equal role and confidence are listed in the order of their rules' names."""
    find: Callable[[Failure], Iterable[Finding]] | None = None
    read: Callable[[Sequence[str]], Iterable[Finding]] | None = None
    """For when the program's words are evidence enough. Its first evidence quotes the line."""
    decode: Callable[[Sequence[str], tuple[Fact, ...]], Iterable[Finding]] | None = None
    """The same as `read`, for words whose meaning depends on the platform."""
    lines: Callable[[Failure], Sequence[str]] = lines_of
    """What `read` and `decode` are given of a failure's output."""
    vague: tuple[str, ...] = ()
    """The ids of its findings that are dropped when another says as much."""
    upstream: tuple[str, ...] = ()
    """The ids of its causes that may be a bug in the code that failed, and so are worth reporting."""
    replaces: tuple[str, ...] = ()
    """The ids of more general findings, which are dropped when `find` gives one."""


def findings_for(failure: Failure) -> tuple[Finding, ...]:
    """What the rules conclude about a failure whose kind and blame are known, most telling first."""
    from faultlens.diagnose.rules import last_resort
    from faultlens.diagnose.rules.messages import by_relevance

    facts = platform_of(failure)
    found: list[Finding] = []
    replaced: set[str] = set()
    for source, rule in _rules():
        if rule.find and (new := results_of(source, partial(rule.find, failure), Finding)):
            found += (_within_proof(finding, failure) for finding in new)
            replaced.update(rule.replaces)
    given = {finding.id for finding in found}
    printed = (
        finding for finding in _printed(lambda rule: rule.lines(failure), facts) if finding.id not in given
    )
    found += filter(None, (by_relevance(finding, failure) for finding in printed))
    upstream = {id for _, rule in _rules() for id in rule.upstream}
    found = _without_vague([each for each in found if each.id not in replaced])
    found += list(last_resort.for_failure(failure, found))
    kept = without_needless_tracker(found, upstream.union(last_resort.UPSTREAM))
    return _ranked(with_command(fitted(finding, facts), failure) for finding in kept)


def _within_proof(finding: Finding, failure: Failure) -> Finding:
    """A cause is not certain that rests on a guessed kind, or on a line that the program printed earlier."""
    if finding.role != "cause" or finding.confidence != "certain":
        return finding
    quote = unclipped(finding.evidence[0]) if finding.evidence else None
    if quote and any(quote in line for line in (failure.message or "", *failure.last_words)):
        return finding
    printed_earlier = quote and not failure.related and any(quote in line for line in failure.excerpt)
    return replace(finding, confidence="likely") if printed_earlier or failure.likely else finding


def findings_of_log(lines: Sequence[str]) -> tuple[Finding, ...]:
    """For a log with no failure: `findings_in`, and else what its end shows."""
    from faultlens.diagnose.rules import last_resort

    facts = platform_in(lines)
    found = [finding for finding in findings_in(lines, facts) if not last_resort.was_survived(finding, lines)]
    last = list(last_resort.for_log(lines, found))
    if not any(each.role == "cause" for each in (*found, *last)):
        last = _of_interruption(lines) or last
    return _ranked((*found, *(fitted(finding, facts) for finding in last)))


def _of_interruption(lines: Sequence[str]) -> list[Finding]:
    """Ctrl-C is how people learn where a program waits. It may not have hung, so nothing is sure."""
    from faultlens.logs.last_words import interrupted_stack

    if not (frames := interrupted_stack(lines)):
        return []
    found = findings_for(Failure("hang", threads=(Thread(frames, failed=True),)))
    return [replace(each, confidence="possible") for each in found if each.role in ("cause", "mechanism")]


def findings_in(lines: Sequence[str], facts: tuple[Fact, ...] | None = None) -> tuple[Finding, ...]:
    """What output shows without any failure: harmless noise, and libraries that refuse each other."""
    facts = platform_in(lines) if facts is None else facts
    return _ranked(fitted(finding, facts) for finding in _without_vague(_printed(lambda _: lines, facts)))


def _printed(lines_for: Callable[[Rule], Sequence[str]], facts: tuple[Fact, ...]) -> list[Finding]:
    """Of the findings with one id, the surest counts. Each piece of noise is named."""
    found: list[Finding] = []
    for source, rule in _rules():
        if rule.read:
            found += results_of(source, partial(rule.read, lines_for(rule)), Finding)
        if rule.decode:
            found += results_of(source, partial(rule.decode, lines_for(rule), facts), Finding)
    surest = {finding.id: finding for finding in reversed(_ranked(found))}
    return [finding for finding in found if finding.role == "noise" or surest[finding.id] is finding]


def _without_vague(findings: Sequence[Finding]) -> list[Finding]:
    """A vague finding gives way to a cause, and to one of its own role that is no less sure."""
    vague = {id for _, rule in _rules() for id in rule.vague}
    others = [each for each in findings if each.id not in vague]

    def outranks(other: Finding, finding: Finding) -> bool:
        is_weak = finding.confidence == "possible" or finding.role != other.role
        is_sure_enough = other.confidence != "possible" or is_weak
        return other.role in ("cause", finding.role) and is_sure_enough

    return [each for each in findings if each.id not in vague or not any(outranks(o, each) for o in others)]


@cache
def _rules() -> list[tuple[Source, Rule]]:
    from faultlens.diagnose.rules import (  # noqa: I001
        alignment, bad_access, clashes, codes, compilers, containers, cpu_feature, device_faults,
        device_waits, duplicates, fork, gil, hosts, initialisers, lifetime, loader, mapped_files, messages,
        mismatches, out_of_memory, ranks, running_kernel, signals, stack_overflow, waits,
    )  # fmt: skip

    general = (
        *bad_access.RULES, *compilers.RULES, *cpu_feature.RULES, *duplicates.RULES, *fork.RULES,
        *lifetime.RULES, *messages.RULES, *mismatches.RULES, *out_of_memory.RULES, *ranks.RULES,
        *signals.RULES, *stack_overflow.RULES, *waits.RULES, *codes.RULES, *loader.RULES,
        *alignment.RULES, *gil.RULES, *hosts.RULES, *initialisers.RULES, *clashes.RULES, *containers.RULES,
        *device_faults.RULES, *device_waits.RULES, *running_kernel.RULES, *mapped_files.RULES,
    )  # fmt: skip
    rules = [*((_GENERAL, rule) for rule in general), *exported("rules", "RULES", Rule)]
    return sorted(rules, key=lambda pair: str(pair[1].name))


def _ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (_ROLES.index(f.role), _CONFIDENCES.index(f.confidence))))
