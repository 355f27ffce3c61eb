"""Causes that can be built here are built, run under faultlens, and found."""

import shutil
import sys
from pathlib import Path

import pytest
from support import answer, python_of

PROGRAMS = Path(__file__).parent / "programs"


def findings_of(*command, env=None, timeout="120s"):
    failures = answer("run", "--timeout", timeout, "--", *command, env=env)["failures"]
    assert failures, "the program did not fail"
    return {finding["id"]: finding for finding in failures[0]["findings"]}


@pytest.fixture
def mistakes(built):
    return built("mistakes.cpp", "mistakes", "-fopenmp")


@pytest.fixture
def host(built):
    return built("host.c", "host")


CRASHES = {
    "old-instruction": ("cpu-feature", "vprotb needs XOP, which this processor lacks"),
    "trap": ("deliberate-trap", "ud2"),
    "released": ("released-pointer", "Handle::~Handle"),
    "double-free": ("double-free", "freed twice"),
    "overrun": ("heap-damage", "only who noticed"),
    "exit": ("at-exit", "at exit"),
    "throw-on-thread": ("escaped-exception", "background thread"),
    "unjoined": ("unfinished-thread", "before it had been joined"),
    "threads": ("thread-limit", "could not be started"),
    "large-array": ("large-frame", "very large local variable"),
    "small-stack": ("small-thread-stack", "stack is only"),
    "smash": ("smashed-return", "return address was overwritten"),
    "write-constant": ("read-only-mapping", "constants or code of"),
    "divide": ("trapping-division", "by zero"),
    "null": (None, None),
}
HANGS = {
    "lock-in-child": ("lock-across-fork", "forked while another thread held"),
    "openmp-in-child": ("openmp-after-fork", "only in its parent"),
    "fork-handler": ("fork-handler", "fork handler"),
    "join": ("join-in-destructor", "Workers"),
    "lock": (None, None),
}


@pytest.mark.parametrize("mistake", [*CRASHES, *HANGS])
def test_each_mistake_gets_its_own_finding_and_none_of_the_others(mistakes, mistake):
    found = findings_of(mistakes, mistake, timeout="2s" if mistake in HANGS else "120s")
    expected, words = (CRASHES | HANGS)[mistake]
    all_ids = {id for id, _ in (CRASHES | HANGS).values()}
    assert found.keys() & all_ids == {expected} - {None}
    assert expected is None or words in found[expected]["summary"]


def test_use_after_free_names_who_freed(built):
    found = findings_of(built("evict.cpp", "evict", "-g", "-fsanitize=address"))
    assert found["use-after-free"]["summary"] == "Memory was used after Cache::evict freed it."


def test_virtual_call_on_a_deleted_object(built):
    program = built("stale.cpp", "stale", "-O2", "-fno-devirtualize")
    assert findings_of(program)["stale-object"]["next"][0].startswith("faultlens run --memory")


def test_crash_in_the_garbage_collector():
    assert "garbage-collection" in findings_of(sys.executable, PROGRAMS / "broken_list.py")


def test_constant_division_in_a_stripped_onnx_runtime():
    found = findings_of(python_of("ml"), PROGRAMS / "constant_modulo.py")
    assert "Mod of constants" in found["folded-division"]["summary"]
    assert "pass ConstantFolding" in found["pipeline-stage"]["summary"]
    assert not found["pipeline-stage"]["next"]


def test_second_openmp_runtime_that_aborts(mistakes, system_library, tmp_path):
    runtime = system_library("libomp.so.5")
    copy = shutil.copy(runtime, tmp_path / "libiomp5.so")
    finding = findings_of(mistakes, "openmp", runtime, copy)["two-openmp"]
    assert any(line.endswith("/libiomp5.so is loaded") for line in finding["evidence"])


def test_two_openmp_runtimes_that_have_no_part_in_the_crash(mistakes, system_library):
    assert "two-openmp" not in findings_of(mistakes, "openmp", "libgomp.so.1", system_library("libomp.so.5"))


def test_string_abi(host, config_pair):
    finding = findings_of(host, config_pair(0)[1])["string-abi"]
    assert finding["next"] == ["rebuild libuser00.so with -D_GLIBCXX_USE_CXX11_ABI=1"]
    assert "string-abi" not in findings_of(host, config_pair(1)[1], env={"SABOTAGE": "1"})


@pytest.mark.parametrize(("name", "id"), [("rescale", "symbol-clash"), ("dgemm_", "two-blas")])
def test_symbol_bound_to_the_wrong_library(host, routines, name, id):
    stranger, meant, caller = routines(name)
    summary = findings_of(host, stranger, caller)[id]["summary"]
    assert f"got the one in libstranger{name}.so instead of the one in libmeant{name}.so" in summary
    # Both copies are loaded here too, and the call reaches the right one.
    assert id not in findings_of(host, meant, stranger, caller, env={"SABOTAGE": "1"})


def test_global_that_two_libraries_destroy(host, built, mistakes):
    pair = [built("registry.cpp", f"libsmi{index}.so") for index in (1, 2)]
    assert "share device_table" in findings_of(host, *pair)["shared-global"]["summary"]
    assert "shared-global" not in findings_of(mistakes, "exit")


def test_opencl_headers_on_pocl(host, opencl_pair):
    old, new = opencl_pair
    summary = findings_of(host, new, old, timeout="2s")["opencl-headers"]["summary"]
    assert "libold.so was built with cl.hpp and libnew.so with cl2.hpp" in summary


def test_an_opencl_object_released_twice_is_not_put_down_to_the_headers(host, opencl_pair):
    (failure,) = answer("run", host, *opencl_pair)["failures"]
    found = {finding["id"] for finding in failure["findings"]}
    assert "opencl-released" in found and "opencl-headers" not in found
    assert failure["blame"]["function"] == "work"


def test_kernel_outside_its_buffer_on_pocl(built, system_library, tmp_path):
    launcher = built("opencl_stride.c", "stride", system_library("libOpenCL.so"))
    found = findings_of(launcher, env={"POCL_CACHE_DIR": str(tmp_path)})
    assert "compiled kernel" in found["unchecked-index"]["summary"]
    assert "pipeline-stage" not in found, "the program's own kernel is no bug of PoCL's"
