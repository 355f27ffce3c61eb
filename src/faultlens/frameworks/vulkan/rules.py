"""What a fault in one of lavapipe's shaders can mean."""

from collections.abc import Iterator

from faultlens.diagnose.blame import kernel_frames
from faultlens.diagnose.kernels import kernel_label
from faultlens.diagnose.rules import Rule
from faultlens.diagnose.rules.evidence import native_stack_of
from faultlens.model.failure import Failure, Finding

_VERBS = {"read": "read", "write": "wrote to"}


def _shader_access(failure: Failure) -> Iterator[Finding]:
    inside, fault = kernel_frames(failure), failure.fault
    if not (failure.kind == "segfault" and inside and fault and fault.access != "execute"):
        return
    callers = native_stack_of(failure)[len(inside) :]
    if not (callers and (callers[0].module or "").startswith("libvulkan_lvp")):
        return
    yield Finding(
        "shader-access",
        f"In lavapipe, {kernel_label(failure)} {_VERBS.get(fault.access or '', 'used')} memory that it does"
        " not have: through an index into a shared array, a device address, or a buffer whose memory is gone.",
        ("lavapipe checks the indices into a storage buffer, so one of those would not fault",),
        (
            "check the shader's indices into shared arrays, and its device addresses",
            "bind each buffer's memory, and keep it until the queue has finished",
        ),
        "likely",
    )


RULES = (Rule("shader-access", find=_shader_access, replaces=("unchecked-index",)),)
