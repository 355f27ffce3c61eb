"""The processor as one object, and what is recorded of the machine."""

import copy
import os
import re
import subprocess
from pathlib import Path

import pytest
from support import FAULTLENS, answer, build, program
from watching import PROGRAMS, caught, started, state, until

from faultlens import arch
from faultlens.capture import ptrace
from faultlens.capture.tracer import Tracer
from faultlens.commands.attach import snapshot
from faultlens.diagnose.outcome import conclude
from faultlens.diagnose.rules import findings_for
from faultlens.model.experiment import Outcome
from faultlens.model.failure import Failure, Fault
from faultlens.sandbox.syscalls import CALLS

SOURCE = Path(arch.__file__).parent.parent


def test_only_arch_names_a_processors_module():
    importing = re.compile(rf"^\s*(?:from|import) .*\b{arch.native().name}\b", re.M)
    assert [path.name for path in SOURCE.rglob("*.py") if importing.search(path.read_text())] == []


def test_system_call_numbers_are_the_kernels():
    command = [program("gcc"), "-E", "-dM", "-include", "sys/syscall.h", "-xc", "/dev/null"]
    macros = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    kernel = {int(number): name for name, number in re.findall(r"__NR_(\w+) (\d+)", macros)}
    ours = arch.native().syscall_names
    assert {number: name for number, name in ours.items() if kernel.get(number, name) != name} == {}
    assert set(CALLS) & set(kernel.values()) <= set(ours.values())


def test_register_sets_give_what_the_processors_own_requests_give():
    native = arch.native()
    by_sets = copy.copy(native)
    by_sets.register_requests = None
    with started("sh", "-c", "echo ready; read line") as process:
        until(lambda: state(process.pid) == "S")
        assert ptrace.seize(process.pid, 0) == 0
        Tracer(native).halt([process.pid])
        before = ptrace.registers(native, process.pid)
        assert before[native.pc] and ptrace.registers(by_sets, process.pid) == before
        changed = before | {native.syscall_arguments[5]: 1234}
        ptrace.set_registers(by_sets, process.pid, changed)
        assert ptrace.registers(native, process.pid) == changed
        ptrace.detach(process.pid)


def test_a_crash_and_a_hang_record_the_processor_and_the_host(crashes):
    for failure in (caught(crashes, "null"), caught("sleep", "60", options=("--timeout", "0.2s"))):
        assert (failure["machine"], failure["process"]["host"]) == (os.uname().machine, os.uname().nodename)


@pytest.mark.parametrize(("machine", "count"), [("x86_64", 1), (None, 1), ("riscv64", 0)])
def test_a_rule_reads_an_instruction_as_the_failures_processor_does(machine, count):
    call = Failure("segfault", fault=Fault(1 << 40, instruction="call qword ptr [rax + 8]"), machine=machine)
    division = Failure("arithmetic", "SIGFPE", fault=Fault(instruction="idiv ecx"), machine=machine)
    for failure, finding in ((call, "stale-object"), (division, "trapping-division")):
        assert [each.id for each in findings_for(failure)].count(finding) == count


@pytest.mark.parametrize(("traced", "count"), [(True, 0), (False, 1)])
def test_a_printed_crash_is_a_quotation_only_when_everything_was_traced(traced, count):
    outcome = Outcome(1, output="Fatal Python error: Segmentation fault\n", traced=traced)
    assert len(conclude(outcome).failures) == count


@pytest.mark.parametrize(("prefix", "options"), [((), ()), (("setarch", "i686"), ()), ((), ("--memory",))])
def test_the_status_of_a_command_that_cannot_start_does_not_depend_on_its_name(tmp_path, prefix, options):
    (tmp_path / "No such file").touch()
    commands = [
        [*prefix, *FAULTLENS, "run", *options, "--", tmp_path / name] for name in ("absent", "No such file")
    ]
    assert [subprocess.run(command, capture_output=True).returncode for command in commands] == [127, 126]


@pytest.mark.parametrize("way", ["glibc", "state"])
def test_a_deadlock_through_a_native_join(tmp_path, way):
    with started(build(PROGRAMS / "joins.c", tmp_path / "joins"), way) as process:
        (failure,) = until(lambda: answer("attach", process.pid, "--watch", "0.5s")["failures"])
    assert failure["progress"] == "deadlock"
    assert {thread["wait"]["kind"] for thread in failure["threads"]} == {"join", "mutex"}


@pytest.mark.parametrize(("scope", "advice"), [("1", "ancestors"), ("2", "CAP_SYS_PTRACE"), ("3", "nobody")])
def test_the_advice_fits_yamas_scope(tmp_path, monkeypatch, scope, advice):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(snapshot, "_YAMA_SCOPE", str(tmp_path / "scope"))
    assert advice in snapshot._how_to_be_allowed()
    assert ("sudo" in snapshot._how_to_be_allowed()) == (scope != "3")
