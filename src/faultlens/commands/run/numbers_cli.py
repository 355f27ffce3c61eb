"""`faultlens run --numbers -- COMMAND`."""

import argparse
import os
import signal
import sys
from contextlib import suppress
from functools import partial

from faultlens.capture.input_recorder import InputRecorder
from faultlens.capture.supervisor import backend_for
from faultlens.commands.run.reporter import Reporter
from faultlens.errors import FaultlensError
from faultlens.model.case import Case
from faultlens.model.experiment import Experiment, Outcome
from faultlens.trials.numerics.monitor import monitoring
from faultlens.workflows.capturing import Capture, keep


def execute(args: argparse.Namespace) -> int:
    if args.memory or args.sync or args.gpu_dump or args.case:
        raise FaultlensError("--numbers does not go with --memory, --sync, --gpu-dump or --case")
    if not args.command:
        raise FaultlensError("there is no command to run", "Try: faultlens run --numbers -- python model.py")
    experiment = Experiment(args.command, timeout=args.timeout, client=args.client).parsed()
    variables = {name: value for name, value in experiment.env.items() if value is not None}
    unset = [f"--unset={name}" for name in experiment.env if name not in variables]
    recorder = InputRecorder(pipes=not args.direct_output)

    def store(outcome: Outcome, earlier: Case | None) -> Capture:
        return keep(experiment, outcome, earlier, recorder=recorder)

    with monitoring(os.environ | variables) as monitor:

        def start() -> None:
            recorder.start()
            monitor.watch(
                partial(_say, "a result looks wrong. The report comes when the program ends or is ended")
            )

        reporter = Reporter(store, args.json, args.full)
        assignments = (f"{name}={value}" for name, value in {**variables, **monitor.variables}.items())
        backend = backend_for(
            ("env", *unset, *assignments, *experiment.command),
            timeout=args.timeout,
            keep_output=not args.direct_output,
            end_deadlock=args.end_deadlock,
            announce=reporter.announce,
            client=args.client,
            on_start=start,
        )
        backend.run()
        recorder.finish()
        for number in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, signal.default_int_handler)
        outcome = monitor.finish(
            backend.outcome(),
            partial(_say, "the program has ended; checking its last calls (Ctrl-C skips this)"),
            partial(_say, "a result looks wrong; finding the operations at fault (Ctrl-C skips this)"),
        )
    status = reporter.finish(outcome)
    backend.pass_interrupt_to_shell()
    return status or int(not outcome.succeeded)


def _say(text: str) -> None:
    with suppress(OSError):
        print(f"faultlens: {text}", file=sys.stderr, flush=True)
