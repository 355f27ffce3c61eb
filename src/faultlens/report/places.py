"""The generated kernel and the ranks of a failure, as every kind of report words them."""

import os
from collections.abc import Iterable

from msgspec.structs import replace

from faultlens.diagnose.device import kernel_phrase, thread_phrase
from faultlens.diagnose.wait_words import ranks_label
from faultlens.model.failure import Failure, RankClass, UserFrame
from faultlens.model.stack import Frame
from faultlens.report.stack import frame_place

_MOST_LINES = 3
_MOST_RUNS = 6
_MOST_OPERATIONS = 12


def _place(line: UserFrame) -> str:
    return frame_place(Frame(file=line.file, line=line.line, cell=line.cell))


def _listed(items: Iterable[str], most: int) -> str:
    listed = list(items)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" if len(listed) > most else "")


def kernel_text(failure: Failure) -> str | None:
    """Such as `cpp_fused_mul_sum_0, compiled by Inductor from mul, sum at model.py:10`."""
    if (state := failure.device) and (state.kernel or state.block):
        return ", ".join(filter(None, (kernel_phrase(state), thread_phrase(state))))
    if not (kernel := failure.kernel):
        return None
    text = f"{kernel.name}, compiled by" if kernel.name else "code compiled by"
    origin = (_listed(kernel.operations, _MOST_OPERATIONS), _listed(map(_place, kernel.lines), _MOST_LINES))
    text = " from ".join(filter(None, (f"{text} {kernel.compiler}", " at ".join(filter(None, origin)))))
    line = kernel.stopped_at
    return f"{text}; it stopped at {_place(line)}   {line.source or ''}".rstrip() if line else text


def class_line(ranks: RankClass) -> str:
    """Such as `ranks 0-510, 512-1023: waiting in all_reduce at train.py:88`."""
    own, runs = ranks.user_frame, ranks_label(ranks.ranks).split(", ")
    label = ", ".join(runs[:_MOST_RUNS]) + f"... ({len(ranks.ranks):,} ranks)" * (len(runs) > _MOST_RUNS)
    where = f" at {_place(replace(own, file=os.path.basename(own.file)))}" if own else ""
    return f"{label}: {ranks.doing}{where}"


def rank_lines(failure: Failure) -> list[str]:
    """A line for each place at which there are ranks. The fewest come first, as the likeliest to be wrong."""
    if failure.classes:
        return list(map(class_line, failure.classes))
    alike: dict[tuple[str | None, UserFrame | None], list[int]] = {}
    for each in failure.ranks:
        alike.setdefault((each.call, each.user_frame), []).append(each.rank)
    lines = []
    for (call, own), ranks in sorted(alike.items(), key=lambda pair: len(pair[1])):
        where = f" at {_place(own)}   {own.source or own.function or ''}" if own else ""
        lines.append(f"{ranks_label(ranks)}: {call or 'in no collective'}{where}".rstrip())
    return lines
