"""Add the GPU's dumps to the outcome of the run that wrote them."""

from collections.abc import Iterable

from msgspec.structs import replace

from faultlens.diagnose.device import with_device_fault
from faultlens.diagnose.user_line import with_source_text
from faultlens.diagnose.verdict import diagnose
from faultlens.model.experiment import Outcome
from faultlens.model.failure import Failure, Process

_NO_DUMP = "no GPU dump was written: no kernel faulted, or NVIDIA's driver is absent or cannot write one"
_UNREADABLE = "the GPU's dump cannot be read: it was cut short, or was too large to keep"


def with_dumps(outcome: Outcome, dumps: Iterable[tuple[int, Failure | None]]) -> Outcome:
    """`outcome` is diagnosed, and so is the result."""
    found = dict(dumps)
    readable = {pid: dump for pid, dump in found.items() if dump}
    faulted = next((pid for pid, dump in readable.items() if dump.kind == "device-error"), None)
    hang = next((failure for failure in outcome.failures if failure.kind == "hang"), None)
    if faulted is not None:
        host = next((each for each in outcome.failures if _may_be_of(each, faulted)), None)
        first = _as_fault(host or Failure("device-error", process=Process(faulted)), readable[faulted])
    elif hang and hang.process and (dump := readable.get(hang.process.pid or 0)):
        host, first = hang, _joined(replace(hang, device=dump.device), dump)
    else:
        note = _UNREADABLE if len(readable) < len(found) else _NO_DUMP
        failures = [_without_dump(each, note) for each in outcome.failures[:1]]
        return replace(outcome, failures=(*failures, *outcome.failures[1:]), missing=(*outcome.missing, note))
    return replace(outcome, failures=(first, *(each for each in outcome.failures if each is not host)))


def _without_dump(failure: Failure, note: str) -> Failure:
    """The driver's lines may name the file, which does not outlast the run."""
    useless = ("faultlens explain", "faultlens run --gpu-dump", "faultlens run --sync")
    findings = tuple(
        replace(each, next=tuple(step for step in each.next if not step.startswith(useless)))
        for each in failure.findings
    )
    return replace(failure, findings=findings, missing=(*failure.missing, note))


def _may_be_of(failure: Failure, pid: int) -> bool:
    return failure.kind != "hang" and (failure.process is None or failure.process.pid in (None, pid))


def _as_fault(host: Failure, dump: Failure) -> Failure:
    assert dump.device
    return _joined(with_device_fault(host, dump.device), dump)


def _joined(failure: Failure, dump: Failure) -> Failure:
    sources, missing = (*failure.sources, *dump.sources), (*failure.missing, *dump.missing)
    return diagnose(with_source_text(replace(failure, findings=(), sources=sources, missing=missing)))
