"""Join what a GPU was running with what the host's threads were doing, and put it in words."""

import os
import re
from collections.abc import Sequence
from itertools import takewhile

from msgspec.structs import replace

from faultlens.diagnose.names import bare_name
from faultlens.diagnose.user_line import innermost_users
from faultlens.model.device import DeviceAccess, DeviceState, Index, exception_message
from faultlens.model.failure import Failure
from faultlens.model.stack import Frame, Thread

_CALL = r"_*(cu(?:da)?[A-Z][A-Za-z0-9]*)(?:_v\d|_pt[sd][zs])*(?:\(.*)?"
_LAUNCH = r"cu(?:da)?(?:Launch(?:Cooperative)?Kernel|GraphLaunch)"
_DRIVER = ("libcuda.", "libcudart", "libcudadebugger", "nvcuda.")


def is_in_driver(frame: Frame) -> bool:
    return (frame.module or "").startswith(_DRIVER)


def cuda_calls(frames: Sequence[Frame]) -> list[str]:
    """The functions of CUDA's that the program is inside, outermost first, without their versions."""
    native = takewhile(lambda frame: frame.language == "native", frames)
    return [found[1] for frame in native if (found := re.fullmatch(_CALL, frame.function or ""))][::-1]


def is_launch(call: str) -> bool:
    return bool(re.match(_LAUNCH, call))


def is_launching(frames: Sequence[Frame]) -> bool:
    return any(map(is_launch, cuda_calls(frames)))


def host_frames(failure: Failure) -> tuple[Frame, ...]:
    """The failed thread's frames, without the kernel's above them."""
    frames = failure.failed_thread.frames if failure.failed_thread else ()
    device = failure.device.frames if failure.device else ()
    is_above = [(f.function, f.address) for f in frames[: len(device)]] == [
        (f.function, f.address) for f in device
    ]
    return frames[len(device) :] if is_above else frames


def with_device_fault(host: Failure, state: DeviceState) -> Failure:
    """The failure as the kernel's. The driver aborts from a thread of its own, which is not to blame."""
    failed = host.failed_thread or Thread()
    threads = [replace(t, frames=host_frames(host)) if t is failed else t for t in host.threads]
    launching = [thread for thread in threads if is_launching(thread.frames)]
    if len(launching) == 1:
        caller = launching[0]
    elif failed.id is None or not any(map(is_in_driver, failed.frames)):
        caller = next((thread for thread in threads if thread.failed), failed)
    else:
        caller = Thread(pid=failed.pid, rank=failed.rank)
    others = (replace(thread, failed=False) for thread in threads if thread is not caller)
    return replace(
        host,
        kind="device-error",
        likely=False,
        # A device-side assertion's own words say more.
        message=host.message if "Assertion" in (host.message or "") else exception_message(state),
        exception=None,
        fault=None,
        threads=(replace(caller, frames=(*state.frames, *caller.frames), failed=True, idle=False), *others),
        device=state,
    )


def access_phrase(access: DeviceAccess) -> str:
    """Such as `a 4-byte read of global memory`."""
    if access.kind == "atomic":
        return f"an atomic update of {access.space or 'device'} memory"
    size = f"{'an' if access.size == 8 else 'a'} {access.size}-byte" if access.size else "a"
    space = f" {'of' if access.kind == 'read' else 'to'} {access.space} memory" if access.space else ""
    return f"{size} {access.kind}{space}"


def kernel_phrase(state: DeviceState) -> str:
    """Such as `the kernel gather (lookup.cu:8)`."""
    name = f"the kernel {bare_name(state.kernel)}" if state.kernel else "a kernel"
    frame = innermost_users(state.frames) or next((each for each in state.frames if each.line), None)
    return f"{name} ({os.path.basename(frame.file or '')}:{frame.line})" if frame else name


def thread_phrase(state: DeviceState) -> str:
    """Such as `block (3,0,0), thread (5,0,0), GPU 0`. Empty when none of it is known."""
    places = (("block", state.block), ("thread", state.thread))
    parts = [f"{name} {_index(index)}" for name, index in places if index]
    return ", ".join(parts + [f"GPU {state.gpu}"] * (state.gpu is not None))


def launch_phrase(state: DeviceState) -> str | None:
    if not (state.grid_size and state.block_size):
        return None
    on = f", on {state.gpu_name}" if state.gpu_name else ""
    return f"launched with a grid of {_index(state.grid_size)} and blocks of {_index(state.block_size)}{on}"


def _index(index: Index) -> str:
    return f"({index[0]},{index[1]},{index[2]})"
