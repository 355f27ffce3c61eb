"""The lines follow public reports, and the format strings in drivers 575 and 595."""

import pytest
from msgspec.structs import replace

from faultlens.diagnose.outcome import conclude
from faultlens.diagnose.rules import findings_of_log
from faultlens.diagnose.second_look import with_second_look
from faultlens.diagnose.verdict import diagnose
from faultlens.logs.reader import read_text
from faultlens.model.device import DeviceState
from faultlens.model.experiment import Outcome
from faultlens.model.failure import Failure
from faultlens.model.stack import Frame, Thread

DETECTED = """\
[06:43:15.209190] coredump: SM 124/132 has finished state collection
[06:43:15.209195] coredump: Detected an exception of type CUDBG_EXCEPTION_WARP_ILLEGAL_ADDRESS (14)
[06:43:15.209202] coredump:   - Device: 3
[06:43:15.209206] coredump:   - SM: 124
"""
STACK = """\
[06:43:15.209208] coredump:   - Warp: 0
[06:43:15.209210] coredump:   - PC 0x7462c3bac310
[06:43:15.209477] coredump: Stack trace (lane masks: active 0xFFFFFFFF, valid 0xFFFFFFFF):
[06:43:15.209486] coredump:   #0\t0x7462c3bac620\t$_Z6gatherPKfPKlPf$_Z3putPflf
[06:43:15.209487] coredump:   #1\t0x7462c3bac100\t_Z6gatherPKfPKlPf
"""
PROGRESS = "".join(f"[06:43:15.3] coredump: SM {n}/132 has finished state collection\n" for n in range(125))
WRITTEN = "[06:43:16.806153] coredump: Writing ELF file to /tmp/core.1799919\n"
DUMP = DETECTED + STACK + PROGRESS + WRITTEN
TRACEBACK = """\
Traceback (most recent call last):
  File "/work/train.py", line 76, in <module>
    print(output.sum())
  File "/venv/lib/python3.12/site-packages/torch/_tensor.py", line 590, in __repr__
    return torch._tensor_str._str(self)
torch.AcceleratorError: CUDA error: an illegal memory access was encountered
"""
ABORTED = """\
Fatal Python error: Aborted

Thread 0x00007f10a2b3c740 (most recent call first):
  File "/venv/lib/python3.12/site-packages/torch/cuda/__init__.py", line 1040 in synchronize
  File "/work/train.py", line 76 in <module>
Aborted (core dumped)
"""


def explain(text):
    (failure,) = map(diagnose, read_text(text))
    return failure


def ids(failure):
    return [finding.id for finding in failure.findings]


@pytest.mark.parametrize("prefix", ["", "[rank2]: ", "(VllmWorker rank=2 pid=4711) "])
@pytest.mark.parametrize("log", [DUMP + TRACEBACK, TRACEBACK + DUMP, DUMP + ABORTED], ids=["a", "b", "c"])
def test_the_drivers_lines_join_the_python_stack(log, prefix):
    failure = explain("".join(prefix + line for line in log.splitlines(keepends=True)))
    state = failure.device
    assert (failure.kind, state.exception) == ("device-error", "warp illegal address")
    assert (state.kernel, state.gpu, state.pc) == (
        "gather(float const*, long const*, float*)",
        3,
        0x7462C3BAC310,
    )
    assert failure.blame.function.startswith("put")
    assert (failure.user_frame.file, failure.user_frame.line) == ("/work/train.py", 76)
    finding = failure.findings[0]
    assert "may be later than the launch" in finding.evidence[-1]
    assert finding.next[0].startswith("faultlens explain /tmp/core.1799919")


def test_a_warp_that_had_ended_has_no_kernel():
    ended = (
        "[06:43:15.2] coredump:   - Warp: exception was detected after the warp has exited\n"
        "[06:43:15.2] coredump:   - PC: exception does not have a valid error PC\n"
    )
    failure = explain(DETECTED + ended + WRITTEN)
    assert (failure.device.kernel, failure.device.pc) == (None, None)
    assert failure.findings[0].summary == "A kernel reached an address that is not mapped."


def test_another_ranks_stack_is_not_taken_for_callers():
    other = "[06:43:15.3] coredump:   #0\t0x7000\tother_kernel\n[06:43:15.3] coredump:   #1\t0x7100\touter\n"
    assert explain(DETECTED + STACK + other).device.kernel.startswith("gather")


def test_an_exception_of_a_later_driver_is_quoted():
    log = DETECTED.replace("ILLEGAL_ADDRESS (14)", "NEW_TROUBLE (51)")
    finding = explain(log + STACK).findings[0]
    assert finding.summary == "The kernel gather raised the exception `warp new trouble`."


def test_a_dump_that_was_asked_for_is_no_fault():
    assert not read_text(PROGRESS + WRITTEN)
    (finding,) = findings_of_log(WRITTEN.splitlines())
    assert finding.next == ("faultlens explain /tmp/core.1799919",)


def test_compute_sanitizers_python_frames_give_the_launch():
    failure = explain(
        "========= Invalid __shared__ write of size 8 bytes\n"
        "=========     at scatter(int *)+0x50\n"
        "=========     by thread (4,0,0) in block (9,1,0)\n"
        "=========     Saved host backtrace up to driver entry point at kernel launch time\n"
        "=========         Host Frame: run() in extension.so\n"
        "=========         Host Frame: embedding in functional.py:2551\n"
        "=========         Host Frame: <module> in train.py:11\n" + TRACEBACK
    )
    access = failure.device.access
    assert (access.kind, access.size, access.space, failure.device.block) == ("write", 8, "shared", (9, 1, 0))
    assert (failure.user_frame.file, failure.user_frame.line) == ("train.py", 11)


def pasted(*stacks):
    """As gdb prints the threads of a program that hangs. A frame is `function library`."""
    lines = ["It hangs."]
    for number, stack in enumerate(stacks, 1):
        lines.append(f"\nThread {number} (Thread 0x7f10a2b3c{number}00 (LWP 10{number})):")
        frames = enumerate(map(str.split, stack.split(",")))
        lines += [f"#{i}  0x00007f10a2b3{i}000 in {name} () from /lib/{file}" for i, (name, file) in frames]
    return explain("\n".join(lines))


SPINS = "sched_yield libc.so.6, ?? libcuda.so.1"
STARTED = "?? libcuda.so.1, start_thread libc.so.6, clone libc.so.6"
WAITS = f"{SPINS}, cuStreamSynchronize libcuda.so.1, cudaStreamSynchronize libcudart.so.12, main app"
LOCKED = "pthread_mutex_lock libc.so.6, ?? libcuda.so.1, cudaLaunchKernel libcudart.so.12"


@pytest.mark.parametrize(
    ("stacks", "found"),
    [
        ((WAITS, f"poll libc.so.6, {STARTED}"), "gpu-wait"),
        ((WAITS, f"poll libc.so.6, flush libcupti.so.12, {STARTED}"), "gpu-wait"),
        ((f"{SPINS}, cuMemcpyDtoHAsync_v2 libcuda.so.1, cudaWork app, main app",), "gpu-wait"),
        ((WAITS, f"pthread_cond_wait libc.so.6, on_done libmine.so, {STARTED}"), "gpu-callback"),
        ((f"{LOCKED}, main app", f"{SPINS}, cudaFree libcudart.so.12, start_thread libc.so.6"), "cuda-lock"),
        ((f"{SPINS}, cuModuleLoadData libcuda.so.1, main app",), None),
        (("pthread_cond_wait libc.so.6, Await libxla.so, main app", f"poll libc.so.6, {STARTED}"), None),
    ],
)
def test_pasted_stacks_tell_the_gpu_from_the_host(stacks, found):
    ours = {"gpu-wait", "gpu-callback", "cuda-lock", "host-hang"}.intersection(ids(pasted(*stacks)))
    assert ours == {found} - {None}


def test_a_python_stack_in_synchronize_waits_for_the_gpu():
    assert "gpu-wait" in ids(explain("Timeout (0:05:00)!\n" + "\n".join(ABORTED.splitlines()[2:5])))


def test_a_slower_second_run_does_not_name_its_kernel():
    first = pasted(WAITS)
    running = DeviceState(kernel="healthy", frames=(Frame("healthy"),))
    stuck, slow = (
        replace(first, device=running, progress=each, findings=()) for each in ("stall", "advancing")
    )
    assert with_second_look(first, diagnose(stuck), None).device == running
    assert with_second_look(first, diagnose(slow), None) == first


@pytest.mark.parametrize(("library", "kernel_is_blamed"), [("libcuda.so.1", True), ("libtorch.so", False)])
def test_only_the_drivers_abort_is_the_kernels(library, kernel_is_blamed):
    frames = (Frame("abort", module="libc.so.6"), Frame("stop", module=library))
    aborted = Failure("abort", "SIGABRT", threads=(Thread(frames, failed=True, id=5, pid=4),))
    (failure,) = conclude(Outcome(134, (aborted,), output=DUMP)).failures
    assert failure.blame.function.startswith("put") == kernel_is_blamed


FOCUS = "[Current focus set to CUDA kernel 0, grid 9, block (2,0,0), thread (7,0,0), device 1, sm 3]\n"


def test_cuda_gdb_on_a_dump_with_no_exception_shows_a_running_kernel():
    frame = "#0  0x00007f11223344 in poll_flag<<<(4,1,1),(64,1,1)>>> () at spin.py:12\n"
    failure = explain(f"Opening GPU coredump: /tmp/dump\n{FOCUS}{frame}")
    assert (failure.kind, ids(failure)[0]) == ("hang", "kernel-running")
    assert (failure.device.kernel, failure.device.block) == ("poll_flag", (2, 0, 0))


def test_the_line_at_which_cuda_gdb_stopped_names_the_kernel():
    stop = "0x0000000000c8c6a0 in tile<<<(8,1,1),(16,1,1)>>> ()\n"
    failure = explain(f"CUDA Exception: Warp Out-of-range Address\n{FOCUS}{stop}")
    assert failure.device.kernel == "tile" and "beyond its shared" in failure.findings[0].summary


def test_a_bare_stack_in_a_copy_waits_for_the_gpu():
    frames = [f"#{n}  0x00007f00000{n:05x} in ?? () from /lib64/libcuda.so.1" for n in range(15)]
    failure = explain(
        "\n".join([*frames, "#15 0x00007f0001000000 in cudaMemcpyAsync () from /lib/libcudart.so.12"])
    )
    assert (failure.kind, failure.likely, ids(failure)[0]) == ("hang", True, "gpu-wait")


@pytest.mark.parametrize(
    ("heading", "verdict", "said"),
    [
        ("Invalid __global__", " is out of bounds", "went out of bounds"),
        ("Invalid __shared__", " is misaligned", "not a multiple"),
        ("Uninitialized __global__ memory", "", "nothing had written"),
    ],
)
def test_a_checkers_verdict_is_the_cause(heading, verdict, said):
    lines = (
        f"{heading} read of size 8",
        "    at 0x000002e8 in fetch(int*)",
        "    by thread (1,0,0) in block (9,0,0)",
        f"    Address 0x7f153e0002e4{verdict}",
        "    Device Frame:gather(int*) (gather(int*) : 0xa0)",
        "    Saved host backtrace up to driver entry point at kernel launch time",
        "        Host Frame: main in app.cu:68 [0xab50] in app",
    )
    failure = explain("".join(f"========= {line}\n" for line in lines))
    assert said in failure.findings[0].summary and "kernel gather" in failure.findings[0].summary
    assert (failure.user_frame.file, failure.user_frame.line) == ("app.cu", 68)
