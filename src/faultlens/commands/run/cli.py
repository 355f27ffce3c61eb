"""`faultlens run -- COMMAND`. A healthy run imports nothing but the supervisor."""

from __future__ import annotations

import os

from faultlens.capture.input_recorder import InputRecorder
from faultlens.capture.supervisor import backend_for
from faultlens.commands.run.reporter import Reporter
from faultlens.errors import FaultlensError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import argparse
    from collections.abc import Iterator

    from faultlens.model.case import Case
    from faultlens.model.experiment import Outcome
    from faultlens.workflows.capturing import Capture


def add_arguments(parser: argparse.ArgumentParser) -> None:
    from faultlens.commands.options import add_client_option, add_timeout
    from faultlens.commands.run import second_look_cli

    parser.usage = "faultlens run [options] -- COMMAND ..."
    parser.add_argument("command", nargs="...", metavar="COMMAND", help="the program and its arguments")
    add_timeout(parser, "snapshot and end a program that runs longer")
    parser.add_argument(
        "--end-deadlock", action="store_true", help="end the program once a deadlock is certain"
    )
    parser.add_argument("--full", action="store_true", help="show every thread and frame, unfolded")
    parser.add_argument(
        "--direct-output",
        action="store_true",
        help="give the program our own streams; its messages go unread",
    )
    parser.add_argument(
        "--numbers", action="store_true", help="check compiled calls for wrong results and NaN"
    )
    parser.add_argument("--job", metavar="DIR", help="be one node of a job whose nodes share this folder")
    add_client_option(parser)
    second_look_cli.add_arguments(parser)


def execute(args: argparse.Namespace) -> int:
    looks_again = args.memory or args.sync or args.gpu_dump
    if args.job and (args.numbers or looks_again):
        raise FaultlensError("--job does not go with --numbers, --memory, --sync or --gpu-dump")
    if args.numbers:
        from faultlens.commands.run import numbers_cli

        return numbers_cli.execute(args)
    if looks_again:
        from faultlens.commands.run import second_look_cli

        return second_look_cli.execute(args)
    if args.case:
        raise FaultlensError("--case goes with --memory, --sync or --gpu-dump")
    return run(
        args.command, args.timeout, args.json, args.full, args.end_deadlock, args.direct_output, args.client,
        job=args.job,
    )  # fmt: skip


def _preload() -> Iterator[bool]:
    from faultlens.commands.run.preload import preload

    return preload()


def run(
    command: tuple[str, ...],
    timeout: float | None = None,
    json: str | None = None,
    full: bool = False,
    end_deadlock: bool = False,
    direct_output: bool = False,
    client: tuple[str, ...] = (),
    job: str | None = None,
) -> int:
    if not command:
        raise FaultlensError("there is no command to run", "For example: faultlens run -- python script.py")
    if "=" in command[0]:
        from faultlens.command_line import executable

        command = executable(command)
    recorder = InputRecorder(pipes=not direct_output)

    def store(outcome: Outcome, earlier: Case | None) -> Capture:
        from faultlens.model.experiment import Experiment
        from faultlens.workflows.capturing import keep

        return keep(
            Experiment(command, timeout=timeout, client=client).parsed(), outcome, earlier, recorder=recorder
        )

    reporter, node = Reporter(store, json, full), None
    if job := job or os.environ.get("FAULTLENS_JOB"):
        from faultlens.commands.run.job import node_of

        node = node_of(job, full)
    backend = backend_for(
        command,
        timeout=timeout,
        keep_output=not direct_output,
        end_deadlock=end_deadlock,
        # One node's view of a job misleads: a rank that waits or aborts is most often innocent.
        announce=None if node and not end_deadlock else reporter.announce,
        idle_work=None if node else _preload,
        companion=node,
        client=client,
        on_start=recorder.start,
    )
    backend.run()
    recorder.finish()
    if backend.uneventful and not json and not reporter.announced:
        return 0
    status = reporter.finish(backend.outcome(), node.failures if node else ())
    backend.pass_interrupt_to_shell()
    return status
