"""`faultlens report`."""

import argparse
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from faultlens.commands.answer import print_answer
from faultlens.commands.options import add_confinement_options
from faultlens.errors import FaultlensError
from faultlens.frameworks.bug_templates import TEMPLATES
from faultlens.model.case import Case
from faultlens.model.durations import duration
from faultlens.model.trial import Settings
from faultlens.report.plain import printable
from faultlens.report.progress import progress_display
from faultlens.store import outputs
from faultlens.store.cases import load_case

_DEFAULT_BUDGET = 600.0


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With no option, it prints everything that the case holds."
    parser.add_argument("case", nargs="?", metavar="CASE", help="default: the last case")
    parser.add_argument(
        "--markdown", metavar="FILE", help="write a bug report for the owning project; - is standard output"
    )
    parser.add_argument("--html", metavar="FILE", help="write one self-contained page")
    parser.add_argument(
        "--bundle", metavar="PATH", help="pack a reproducer, as NAME.tar.gz or NAME.zip or into a folder"
    )
    parser.add_argument("-o", "--output", metavar="DIR", help="write all three into a folder")
    parser.add_argument("--project", choices=TEMPLATES, help="follow this project's bug template")
    reruns = parser.add_argument_group(
        "reruns", "For a bundle, the command is rerun to see what it needs, and the bundle is replayed."
    )
    reruns.add_argument(
        "--budget", type=duration, metavar="TIME", help="for the reruns together (default: 10m)"
    )
    reruns.add_argument("--no-rerun", action="store_true", help="pack only the files known so far, unchecked")
    add_confinement_options(reruns)


def execute(args: argparse.Namespace) -> int:
    from faultlens.workflows.report_data import stored_report_data

    if [args.markdown, args.html, args.json].count("-") > 1:
        raise FaultlensError("only one of --markdown, --html and --json can go to standard output")
    case = load_case(args.case)
    data = stored_report_data(case)
    answer: dict[str, object] = {
        "case": case.id,
        "failures": case.failures,
        "isolate": data.isolation,
        "bisect": data.boundary,
        "reduce": data.reduction,
    }
    if not (args.markdown or args.html or args.bundle or args.output):
        if args.project:
            raise FaultlensError("--project chooses the Markdown's template", "Add `--markdown FILE`.")
        from faultlens.commands.report.text import render_case
        from faultlens.workflows.fingerprints import changed_files, file_list
        from faultlens.workflows.history import history_lines

        if changed := changed_files(case):
            data = replace(data, notes=(f"changed since: {file_list(changed, case)}",))
        print_answer(args, render_case(data, history_lines(case, point_to_report=False)), answer)
        return 0
    # The bundle comes first, since the reports tell what its reruns found.
    of_bundle = _write_bundle(case, args, answer)
    lines = [*_write_reports(case, args, answer, list_notes=not of_bundle), *of_bundle]
    text = printable("\n".join(lines))
    if "-" in (args.markdown, args.html):
        print(text, file=sys.stderr)
        text = ""
    print_answer(args, text, answer)
    return 0


def _write_reports(
    case: Case, args: argparse.Namespace, answer: dict[str, object], *, list_notes: bool
) -> list[str]:
    from faultlens.commands.report.documents import make_reports
    from faultlens.workflows.report_data import shareable_report_data

    reports = make_reports(case, args.project)
    answer |= {"title": reports.title, "tracker": reports.tracker}
    lines = [reports.title]
    for kind, name, text in (
        ("markdown", "report.md", reports.markdown),
        ("html", "report.html", reports.html),
    ):
        destination = getattr(args, kind) or (args.output and Path(args.output, name))
        if destination == "-":
            sys.stdout.buffer.write(text.encode(errors="replace"))
        elif destination:
            answer[kind] = str(outputs.write(destination, text))
            lines.append(f"  {kind:<9} {answer[kind]}")
    if args.markdown or args.html or args.output:
        shared = shareable_report_data(case)
        if quoted := [file.name for file in shared.inputs if file.text is not None or file.encoded]:
            lines.append(f"  quotes    {', '.join(quoted)}")
        lines += [f"  note      {note}" for note in shared.notes if list_notes]
    if reports.tracker:
        lines.append(f"  tracker   {reports.tracker}")
    if reports.to_attach and not (args.bundle or args.output):
        lines.append(f"  attach    {', '.join(reports.to_attach)}, which --bundle packs")
    return lines


def _write_bundle(case: Case, args: argparse.Namespace, answer: dict[str, object]) -> list[str]:
    if not (args.bundle or args.output):
        return []
    if not args.bundle and case.container:
        return ["  bundle    none: the files that failed are a container's"]
    if not args.bundle and not case.experiment:
        return ["  bundle    none: the case has no command"]
    from faultlens.commands.report.bundle import bundle_path, write_bundle
    from faultlens.commands.report.bundle_check import check_bundle, trace_once
    from faultlens.report.bundle_scripts import listing
    from faultlens.store.cases import load_case

    path = bundle_path(case, args.bundle or args.output)
    (outputs.check if path == Path(args.bundle or "") else outputs.check_place)(path)
    settings = Settings(deadline=time.monotonic() + (args.budget or _DEFAULT_BUDGET), in_place=args.in_place)
    # Nobody gave us the command of an attached process, which may be a service that is still running.
    if args.no_rerun or case.origin == "attach":
        bundle, verdict = write_bundle(case, path), None
        why = (
            "--no-rerun was given"
            if args.no_rerun
            else f"to rerun its command: faultlens triage --case {case.id}"
        )
        told = [f"the bundle is not checked; {why}"]
    else:
        with progress_display() as on_progress:
            trace_once(case, settings, on_progress)
            case = load_case(case.id)  # the reruns may have found that it needs a cache
            checked = check_bundle(case, write_bundle(case, path), settings, on_progress)
        bundle, verdict = checked.bundle, checked.replayed and checked.replayed.verdict
        told = [
            checked.summary,
            *checked.details,
            *([] if checked.replayed else ["A larger --budget gives it time."]),
        ]
    answer |= {"bundle": str(bundle.path), "contents": bundle.manifest.contents, "replay": verdict}
    return [
        f"  bundle    {bundle.path}, which holds:",
        *listing(bundle.manifest),
        *(f"  {'' if index else 'replay':<9} {line}" for index, line in enumerate(told)),
    ]
