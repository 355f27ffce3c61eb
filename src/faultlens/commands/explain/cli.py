"""faultlens explain FILE..."""

import argparse
import os
import sys

from faultlens.commands.answer import print_answer
from faultlens.commands.explain.files import (
    NO_TEXT,
    STANDARD_INPUT,
    check_sysroots,
    explain_file,
    store_explained,
)
from faultlens.errors import FaultlensError
from faultlens.report.cases import render_no_failure, render_survey
from faultlens.workflows.github import report_to_github
from faultlens.workflows.history import history_lines

_MOST_WORKERS = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        nargs="*",
        metavar="FILE",
        help="a log, a core file, a folder of them or of a job; - is standard input",
    )
    parser.add_argument("--full", action="store_true", help="show every frame, thread and file")
    parser.add_argument(
        "--sysroot",
        action="append",
        default=[],
        metavar="DIR",
        help="for a core: where its machine's files or wheels are; may be repeated",
    )


def execute(args: argparse.Namespace) -> int:
    paths = [*args.files, *args.command]
    if not paths and (sys.stdin is None or sys.stdin.isatty()):
        raise FaultlensError(
            "explain needs a log", _kept_core() or "Give a file or a folder, or - and then paste."
        )
    check_sysroots(args.sysroot)
    if len(paths) > 1 or (paths and os.path.isdir(paths[0])):
        from faultlens.commands.explain.job import explain_job

        if not explain_job(args, paths):
            _explain_many(args, paths)
    else:
        _explain_one(args, paths[0] if paths else STANDARD_INPUT)
    return 0


def _kept_core() -> str | None:
    """An offer of the newest."""
    import shlex
    import time

    from faultlens.capture.cores.kept import kept_cores

    if not (cores := kept_cores()):
        return None
    core, when = cores[0], time.strftime("%Y-%m-%d %H:%M", time.localtime(cores[0].written))
    command = f"faultlens explain {shlex.quote(core.path)}"
    return f"The newest core that {core.keeper} kept is of {core.program}, from {when}: {command}"


def _explain_many(args: argparse.Namespace, paths: list[str]) -> None:
    from faultlens.commands.explain.groups import survey_files

    survey = survey_files(paths, workers=min(os.cpu_count() or 1, _MOST_WORKERS), sysroots=args.sysroot)
    print_answer(args, render_survey(survey, args.full), survey)
    report_to_github(survey.failures, None)


def _explain_one(args: argparse.Namespace, path: str) -> None:
    from faultlens.report.terminal import render_failures

    found = explain_file(path, args.sysroot)
    if found.missing == (NO_TEXT,) and not (args.files or args.command) and (offer := _kept_core()):
        raise FaultlensError("explain needs a log", offer)
    if not found.failures and path != STANDARD_INPUT:
        from faultlens.commands.explain.job import explain_job

        if explain_job(args, [path]):
            return
    case_id = None
    if found.failures:
        try:
            case = store_explained(path, found.failures)
            case_id, footer = case.id, history_lines(case)
        except FaultlensError as error:
            footer = [f"{error}. {error.hint or ''}"]
        text = render_failures(found.failures, full=args.full, footer=footer)
    else:
        text = render_no_failure(
            "the input" if path == STANDARD_INPUT else path, found.findings, found.missing
        )
    print_answer(args, text, {"case": case_id, "failures": found.failures, "findings": found.findings})
    report_to_github(found.failures, case_id)
