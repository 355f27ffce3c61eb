"""A hang in which a kernel is at work on a CPU device, and the host has only to wait."""

from collections.abc import Iterator

from faultlens.diagnose.blame import kernel_frames
from faultlens.diagnose.kernels import kernel_label
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.user_line import user_frame
from faultlens.diagnose.wait_words import thread_label
from faultlens.model.failure import Failure, Finding

_STEP = "check the kernel's loops, and the sizes and values that end them"


def _running_kernel(failure: Failure) -> Iterator[Finding]:
    worker, kernel = failure.failed_thread, failure.kernel
    if not (failure.progress == "spinning" and worker and kernel and kernel.name and kernel_frames(failure)):
        return
    main = next((thread for thread in failure.threads if thread.id == worker.pid), None)
    host = (user_frame(failure) or (main,))[0]
    # A thread that calls the kernel itself looks the same whether it does so once or for ever.
    if host is None or host is worker or host.wait is None:
        return
    label = kernel_label(failure)
    busy = f"{thread_label(worker, failure.threads)} was in it in every snapshot"
    waiter = thread_label(host, failure.threads)
    if not host.woke:
        summary = f"The host is only waiting: {label} does not end, or is very slow."
        evidence = (f"{busy}, and {waiter} slept throughout",)
        yield Finding("endless-kernel", summary, evidence, (_STEP,), "likely")
    else:
        summary = (
            f"The time goes in {label}: either it does not end, or the host launches it again and again."
        )
        evidence = (f"{busy}, but {waiter} woke many times between them",)
        steps = ("check the host's loop around the launch", _STEP)
        yield Finding("busy-kernel", summary, evidence, steps, "likely", "mechanism")


RULES = (Rule("running-kernel", find=_running_kernel, replaces=("spinning",)),)
