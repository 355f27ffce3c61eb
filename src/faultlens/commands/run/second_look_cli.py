"""`run --memory`, `--sync` and `--gpu-dump`: run again in a way that moves the failure to its cause."""

import argparse

from faultlens.errors import FaultlensError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from faultlens.model.experiment import Outcome
    from faultlens.workflows.capturing import Capture

# trials.checkers has the same names; importing it here would slow every plain run.
CHECKERS = ("guard", "guard-all", "asan", "valgrind", "compute-sanitizer")


class _ChooseChecker(argparse.Action):
    def __call__(self, parser: object, args: argparse.Namespace, name: object, flag: object = None) -> None:
        args.memory, args.checker = True, name


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from faultlens.commands.options import add_confinement_options

    group = parser.add_argument_group("a second look", "Without a command, these run the last case's again.")
    group.add_argument("--memory", action="store_true", help="stop where memory is misused, not later")
    group.add_argument(
        "--checker",
        choices=CHECKERS,
        default="guard",
        action=_ChooseChecker,
        help="what checks the memory (default: guard); implies --memory",
    )
    group.add_argument("--sync", action="store_true", help="turn the frameworks' asynchronous execution off")
    group.add_argument(
        "--gpu-dump", action="store_true", help="name the CUDA kernel that faults or hangs, and its launch"
    )
    group.add_argument("--case", metavar="ID", help="the case to run again")
    add_confinement_options(group)


def execute(args: argparse.Namespace) -> int:
    from msgspec.structs import replace

    from faultlens.capture.input_recorder import InputRecorder
    from faultlens.commands.run.reporter import Reporter
    from faultlens.commands.run.second_look import run_second_look, store_second_look
    from faultlens.workflows.standard_input import with_recorded_input
    from faultlens.workflows.subject import resolve_subject

    if args.end_deadlock or args.direct_output:
        raise FaultlensError(
            "--end-deadlock and --direct-output do not go with --memory, --sync or --gpu-dump"
        )
    if args.gpu_dump and args.memory:
        raise FaultlensError("--gpu-dump does not go with a memory checker", "Run one after the other.")
    checker = args.checker if args.memory else None
    subject = resolve_subject(args.command, args.case, None, args.client, takes_input=False)
    recorder = InputRecorder() if args.command else None

    def keep(outcome: "Outcome", _earlier: object) -> "Capture":
        experiment = with_recorded_input(subject.experiment, recorder if outcome.failures else None)
        return store_second_look(
            replace(subject, experiment=experiment),
            outcome,
            checker=checker,
            sync=args.sync,
            gpu_dump=args.gpu_dump,
            timeout=args.timeout,
        )

    reporter = Reporter(keep, args.json, args.full)
    outcome = run_second_look(
        subject,
        checker=checker,
        sync=args.sync,
        gpu_dump=args.gpu_dump,
        timeout=args.timeout,
        in_place=args.in_place,
        on_start=recorder.start if recorder else None,
    )
    if recorder:
        recorder.finish()
    return reporter.finish(outcome)
