"""Kernels that fault or never end, on PoCL, lavapipe and IREE."""

import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import answer, faultlens, python_of

from faultlens import arch
from faultlens.binary.spirv import read_module
from faultlens.capture.hang import snapshot
from faultlens.capture.tracer import Tracer
from faultlens.diagnose.definitions import definitions, modules_near

PROGRAMS = Path(__file__).parent / "programs"
WITH_LINES = {"POCL_EXTRA_BUILD_FLAGS": "-g -cl-opt-disable"}


def failure_of(*command, timeout="60s", **options):
    return answer("run", "--timeout", timeout, "--", *command, **options)["failures"][0]


def attached_to(*command):
    """Its start may take long on a busy machine, so it is looked at until it has reached a kernel."""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        try:
            for _ in range(20):
                time.sleep(0.5)
                for failure in answer("attach", process.pid)["failures"]:
                    if failure.get("kernel"):
                        return failure
            pytest.fail("no kernel was seen")
        finally:
            process.kill()


def ids(failure):
    return [finding["id"] for finding in failure["findings"]]


def text_at(place):
    """The file's name and its line as it really is, to check the number by."""
    file = Path(place["file"])
    return file.name, file.read_text().splitlines()[place["line"] - 1].strip()


def lacks(failure):
    return [note.partition(":")[0] for note in failure.get("missing", ())]


def test_a_kernel_in_another_c_file(opencl_host):
    failure = failure_of(opencl_host, "scatter")
    (definition,) = failure["kernel"]["lines"]
    assert text_at(definition) == ("library.c", r'"kernel void scatter(global int *cells) {\n"')
    assert text_at(failure["user_frame"]) == ("host.c", "clFinish(queue);")
    assert (failure["kernel"]["name"], failure["fault"]["access"]) == ("scatter", "write")
    assert failure["signature"] == "segfault in kernel::scatter"
    assert not failure["blame"].get("package") and "pipeline-stage" not in ids(failure)
    assert lacks(failure) == ["the line within the kernel"]


def test_the_line_within_literals_is_given_only_while_they_are_in_step(opencl_host):
    stopped_at = failure_of(opencl_host, "scatter", env=WITH_LINES)["kernel"]["stopped_at"]
    assert text_at(stopped_at) == ("library.c", r'"  cells[far] = 1;\n"')
    failure = failure_of(opencl_host, "scatter_with_gap", env=WITH_LINES)
    assert not failure["kernel"].get("stopped_at") and "could not be matched" in failure["missing"][0]


def test_a_helper_in_a_file_of_kernels(opencl_host):
    report = faultlens("run", opencl_host, "gather", "gather.cl", env=WITH_LINES, cwd=PROGRAMS / "c").stderr
    report = " ".join(report.split())
    assert "Segmentation fault in the kernel gather" in report and "A read of" in report
    assert "from gather.cl:7; it stopped at gather.cl:2 return cells[index];" in report


def test_a_kernel_in_an_imported_module(pocl):
    failure = failure_of(python_of("ml"), "-B", PROGRAMS / "python/main.py", env=WITH_LINES)
    assert text_at(failure["kernel"]["stopped_at"]) == ("filters.py", "image[at] = 0.5f;")
    assert text_at(failure["user_frame"]) == ("main.py", "time.sleep(30)")
    assert lacks(failure) == ["the line that launched it"]


def test_a_librarys_kernel_is_not_said_to_be_the_users(pocl):
    failure = failure_of(python_of("ml"), "-B", PROGRAMS / "python/main.py", "take")
    assert failure["kernel"]["name"] == "take" and not failure["kernel"].get("lines")
    assert "the kernel's source" in lacks(failure)


def test_attach_tells_an_endless_kernel_from_its_host(opencl_host):
    failure = attached_to(opencl_host, "await_flag")
    assert ids(failure) == ["endless-kernel"] and "await_flag" in failure["findings"][0]["summary"]
    assert text_at(failure["user_frame"]) == ("host.c", "clFinish(queue);")


def test_a_host_that_launches_for_ever_has_no_endless_kernel(opencl_host):
    failure = attached_to(opencl_host, "count")
    assert ids(failure) == ["busy-kernel"]


def test_a_wait_for_an_event_is_no_kernel(opencl_host):
    failure = failure_of(opencl_host, "gate", timeout="3s")
    assert ids(failure)[0] == "opencl-idle" and not failure.get("kernel")


@pytest.mark.parametrize("flags", [("-g",), ()], ids=["source", "binary"])
def test_the_shader_that_faults_among_several(recent_mesa, vulkan_host, shader, flags):
    failure = failure_of(vulkan_host, shader("fill", *flags), shader("tile", *flags), shader("await", *flags))
    assert failure["signature"] == f"segfault in tile.{'comp' if flags else 'spv'}::main"
    assert [text_at(each) for each in failure["kernel"].get("lines", ())] == [
        ("tile.comp", "void main() {")
    ] * len(flags)
    assert (ids(failure)[0], failure["fault"]["access"]) == ("shader-access", "write")
    assert text_at(failure["user_frame"]) == ("vulkan_host.c", "return vkQueueWaitIdle(queue);")


def test_a_stripped_lavapipe_gives_the_entry_point_and_no_wrong_file(system_mesa, vulkan_host, shader):
    flags = ("-g", "-e", "blur", "--source-entrypoint", "main")
    failure = failure_of(vulkan_host, shader("fill", *flags), shader("tile", *flags), env={"ENTRY": "blur"})
    assert (failure["kernel"]["compiler"], failure["kernel"]["name"]) == ("lavapipe", "blur")
    assert all(text_at(each)[0] == "tile.comp" for each in failure["kernel"].get("lines", ()))
    assert failure["blame"]["function"] == "blur" and "lvp" not in (failure["blame"].get("module") or "")


def test_a_destroyed_module_is_among_the_suspects(recent_mesa, vulkan_host, shader):
    shaders = (shader(name, "-g") for name in ("fill", "tile", "await"))
    frame = failure_of(vulkan_host, *shaders, env={"DESTROY": "1"})["threads"][0]["frames"][0]
    assert "tile.comp" in (frame["file"] or frame["hint"])


def test_a_definition_is_found_two_imports_away_and_not_in_a_comment(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "main.py").write_text("import ops")
    (tmp_path / "ops/__init__.py").write_text("from .texts import BLUR")
    (tmp_path / "ops/texts.py").write_text('BLUR = """\n/* was:\nvoid blur(\n*/\nvoid blur(\n"""')
    files = [path for path, _ in modules_near(str(tmp_path / "main.py"), (), str)]
    assert [(Path(each.file).name, each.line) for each in definitions(r"void (blur)", files, str)] == [
        ("texts.py", 5)
    ]


def test_an_endless_shader(recent_mesa, vulkan_host, shader):
    failure = attached_to(vulkan_host, shader("fill", "-g"), shader("await", "-g"))
    assert ids(failure) == ["endless-kernel"] and "main of await.comp" in failure["findings"][0]["summary"]


def test_damaged_spirv_is_not_read(shader):
    code = shader("tile", "-g").read_bytes()
    assert read_module(code).entry_points == ("main",)
    assert not any(read_module(code[:size]) for size in range(200))
    assert read_module(code[:20] + bytes(4) + code[24:]) is None


def test_an_endless_dispatch_of_iree_on_vulkan(recent_mesa):
    failure = attached_to(python_of("ml"), PROGRAMS / "run_iree.py", "vulkan-spirv", "vulkan", "settle")
    kernel = failure["kernel"]
    assert kernel["compiler"] == "IREE" and kernel["name"].startswith("settle_dispatch_0")
    assert text_at(kernel["lines"][0])[1].startswith("func.func @settle(")
    assert ids(failure)[0] == "endless-kernel" and failure["blame"]["package"].startswith("iree-")
    assert text_at(failure["user_frame"])[1].startswith("module.settle(")


def test_a_dispatch_of_iree_on_the_cpu():
    failure = failure_of(python_of("ml"), PROGRAMS / "run_iree.py", "llvm-cpu", "local-task", "lookup")
    assert failure["kernel"]["name"].startswith("lookup_dispatch_0") and failure["fault"]["access"] == "read"
    assert text_at(failure["kernel"]["lines"][0])[1].startswith("func.func @lookup(")


def test_code_that_is_loaded_between_snapshots_is_code():
    script = "import os; print(flush=True); open(0).read(); import hashlib; os.close(1)"
    script += "; hashlib.pbkdf2_hmac('sha1', b'', b'', 10**9)"
    with subprocess.Popen(
        [sys.executable, "-Sc", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:

        def let_it_load():
            """However long that takes, it is over before the second snapshot."""
            process.stdin.close()
            process.stdout.read()

        try:
            process.stdout.readline()
            seen = snapshot([process.pid], Tracer(arch.native()), let_it_load, span=1)
        finally:
            process.kill()
    assert any(frame.module and "_hashlib" in frame.module for frame in seen.failed_thread.frames)
