"""Core files give the report that a live capture gives, wherever they and their libraries have gone."""

import base64
import gzip
import json
import os
import resource
import shutil
import subprocess
import sys
import time
import zipfile
from importlib import import_module
from pathlib import Path

import pytest
from support import FAULTLENS, answer, build, faultlens, program, python_of
from watching import (
    PROGRAMS,
    SCRIPT,
    caught,
    explanation,
    frames_of,
    functions,
    line_with,
    lines_in,
    started,
    state,
    until,
)

import faultlens as api
from faultlens import cli
from faultlens.capture import procfs
from faultlens.capture.cores import kept

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
PLUGIN = "static int scale(int *row) { return *row; } int apply(int *row) { return scale(row); }"


def gdb_core_of(folder, *command, signals=1):
    core = folder / "core"
    steps = ["run", *["continue"] * (signals - 1), f"generate-core-file {core}"]
    words = [word for step in steps for word in ("-ex", step)]
    subprocess.run([program("gdb"), "-nx", "-batch", *words, "--args", *command], capture_output=True)
    return core


def needs_kernel_cores():
    pattern = Path("/proc/sys/kernel/core_pattern").read_text().strip()
    if pattern != "core" or resource.getrlimit(resource.RLIMIT_CORE)[1] != resource.RLIM_INFINITY:
        pytest.skip("the kernel does not write a file named core here")


def core_of(folder, *command, **options):
    needs_kernel_cores()
    subprocess.run(["sh", "-c", 'ulimit -c unlimited; exec "$@"', "sh", *command], cwd=folder, **options)
    return next(folder.glob("core*")).rename(folder / "core")


def explained(*words, **options):
    (failure,) = answer("explain", *words, **options)["failures"]
    return failure


@pytest.fixture(scope="module")
def null_core(crashes, tmp_path_factory):
    return core_of(tmp_path_factory.mktemp("null"), crashes, "null")


@pytest.mark.parametrize("writer", [core_of, gdb_core_of])
def test_a_core_is_the_same_bug_as_the_live_crash(crashes, tmp_path, writer):
    failure = explained(writer(tmp_path, crashes, "null"))
    assert failure["signature"] == caught(crashes, "null")["signature"]
    assert (failure["fault"]["address"], failure["machine"]) == (8, os.uname().machine)
    assert (failure["process"]["host"], failure["missing"]) == (None, [])


def test_the_command_is_whole_and_has_no_secret_of_that_process(crashes, tmp_path):
    words = ("null", "two words", "--hub", "plantedsecret111", "x" * 80, "pg://bob:hunter2hunter2@db/x")
    core = core_of(tmp_path, crashes, *words, env=os.environ | {"HF_TOKEN": words[3]})
    cleaned = [word.replace(words[3], "[redacted]").replace("hunter2hunter2", "[redacted]") for word in words]
    assert explained(core)["process"]["command"] == [crashes, *cleaned]
    os.truncate(core, 30_000)
    assert explained(core)["process"]["command"][1:] in ([], ["..."])


def test_a_short_file_and_a_bad_pointer_in_one_function_are_two_bugs(tmp_path):
    source = """#include <stdio.h>
#include <sys/mman.h>
int main(int count, char **words) {
  char *file = mmap(0, 1, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0);
  return *(words[1][0] == 'f' ? file : (char *)(1L << 36));
}"""
    (tmp_path / "reads.c").write_text(source)
    reads = build(tmp_path / "reads.c", tmp_path / "reads")
    cores = [core_of(tmp_path, reads, name).rename(tmp_path / name) for name in ("file", "pointer")]
    assert len(answer("explain", *cores)["groups"]) == 2


@pytest.mark.parametrize(("mode", "progress"), [("mutexes", "deadlock"), ("condition", None)])
def test_a_dump_of_a_live_process_shows_a_cycle_of_waits(hangs, tmp_path, mode, progress):
    with started(hangs, mode) as process:
        until(lambda: not time.sleep(0.2) and all(state(tid) == "S" for tid in procfs.threads(process.pid)))
        steps = ("-p", str(process.pid), "-ex", f"generate-core-file {tmp_path}/core")
        subprocess.run([program("gdb"), "-nx", "-batch", *steps], capture_output=True)
    failure = explained(tmp_path / "core")
    assert (failure["kind"], failure["progress"]) == ("hang", progress)
    assert ("wait for each other" in explanation(failure)) == bool(progress)


def test_a_mapped_files_size_here_is_no_evidence(crashes, tmp_path):
    core = core_of(tmp_path, crashes, "truncated", tmp_path / "weights.bin")
    (failure,) = api.explain_file(core)
    assert failure.fault.region.file_size is None
    assert (failure.findings[0].id, failure.findings[0].confidence) == ("truncated-file", "likely")


def test_the_processor_comes_from_the_cores_header(null_core, tmp_path):
    data = null_core.read_bytes()
    (tmp_path / "core").write_bytes(data[:18] + (243).to_bytes(2, "little") + data[20:])  # RISC-V
    done = faultlens("explain", tmp_path / "core")
    assert (done.returncode, "another processor" in done.stderr) == (2, True)


def test_python_frames_and_the_fault_behind_faulthandlers_signal(tmp_path):
    failure = explained(gdb_core_of(tmp_path, sys.executable, SCRIPT, "handled", signals=2))
    assert lines_in(SCRIPT, frames_of(failure))[0] == line_with(SCRIPT, "the bad read")
    assert failure["fault"]["address"] in range(8, 12)


def test_every_library_of_a_real_framework_is_recognised(tmp_path):
    failure = explained(core_of(tmp_path, python_of("ml"), "-c", "import jaxlib._jax, os; os.abort()"))
    assert failure["missing"] == []
    assert any(
        each["package"] == "jaxlib" and not each["build_id"] for each in failure["process"]["libraries"]
    )


def apport_report(packed, line=3000):
    lines = (b" " + base64.b64encode(packed[at : at + line]) + b"\n" for at in range(0, len(packed), line))
    return b"ProblemType: Crash\nProcMaps:\n one\nCoreDump: base64\n" + b"".join(lines) + b"Signal: 11\n"


PACKINGS = {
    **{name: import_module(name).compress for name in ("gzip", "bz2", "lzma", ZSTD, "lz4.frame")},
    "apport": lambda data: apport_report(gzip.compress(data), 1000),
    "apport-zstd": lambda data: apport_report(import_module(ZSTD).compress(data)),
    "apport-one-line": lambda data: apport_report(gzip.compress(data + bytes(2 << 20), 0), 1 << 30),
    "apport-mailed": lambda data: gzip.compress(apport_report(gzip.compress(data)).replace(b"\n", b"\r\n")),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_packed_core_reads_as_the_plain_one(null_core, tmp_path, monkeypatch, packing):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    (tmp_path / "packed").write_bytes(PACKINGS[packing](null_core.read_bytes()))
    assert api.explain_file(tmp_path / "packed") == api.explain_file(null_core)
    assert os.listdir(tmp_path) == ["packed"]


def test_a_core_may_come_through_a_pipe(null_core):
    command = [*FAULTLENS, "explain", "-"]
    assert b"third_field" in subprocess.run(command, input=null_core.read_bytes(), capture_output=True).stdout


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: apport_report(gzip.compress(data, 0))])
def test_a_cut_core_gives_what_it_holds(null_core, tmp_path, pack):
    data = pack(null_core.read_bytes())
    (tmp_path / "cut").write_bytes(data[: len(data) * 2 // 3])
    (failure,) = api.explain_file(tmp_path / "cut")
    assert (failure.blame.function, failure.fault.address) == ("third_field", 8)
    assert "cut short" in failure.missing[0]
    assert "_start" not in [frame.function for frame in failure.failed_thread.frames]


def test_a_cut_core_refuses_a_rebuilt_program_whose_code_cannot_have_faulted(tmp_path):
    filler = 'void filler(void) { __asm__(".rept 32; nop; .endr"); }'
    scale = "int scale(int *row) { return *row; }"
    for name, functions_in_order in (("ran", (scale, filler)), ("rebuilt", (filler, scale))):
        (tmp_path / name).mkdir()
        source = tmp_path / name / "server.c"
        source.write_text("\n".join([*functions_in_order, "int main(void) { return scale(0); }"]))
        build(source, tmp_path / name / "server", "-O0")
    core = core_of(tmp_path, shutil.copy(tmp_path / "ran/server", tmp_path))
    (tmp_path / "server").unlink()
    os.truncate(core, core.read_bytes().index(b"\x7fELF", 1))
    right, wrong = (explained(core, "--sysroot", tmp_path / name) for name in ("ran", "rebuilt"))
    assert (functions(right)[0], functions(wrong)[0]) == ("scale", None)
    assert any("server: not the build that ran" in note for note in wrong["missing"])


def test_no_cut_or_damage_gives_a_traceback(null_core, tmp_path):
    data = null_core.read_bytes()
    broken = [data[:size] for size in (20, 64, 500, *range(1000, 9000, 700))]
    broken += [data[:at] + b"\xff" * 8 + data[at + 8 :] for at in range(24, 4000, 104)]
    errors = []
    for each in broken:
        (tmp_path / "core").write_bytes(each)
        try:
            api.explain_file(tmp_path / "core")
        except api.FaultlensError as error:
            errors.append(str(error))
    assert any("cut short before its list of threads" in error for error in errors)


@pytest.fixture(scope="module", params=["sha1", "none"])
def wheel_crash(request, tmp_path_factory):
    """A core, and a folder with the site that it ran from. At the old path there is now another release."""
    folder = tmp_path_factory.mktemp("wheel")
    site = folder / "env/lib/python3/site-packages"

    def install(version, name):
        (site / "acme").mkdir(parents=True)
        (folder / "plugin.c").write_text(PLUGIN.replace("scale", name))
        flags = ("-shared", "-fPIC", f"-Wl,--build-id={request.param}")
        build(folder / "plugin.c", site / "acme/libacme.so", *flags)
        (info := site / f"acme-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: acme\nVersion: {version}\n")
        (info / "RECORD").write_text("acme/libacme.so,,\n")

    install("1.2", "scale")
    script = f"import ctypes; ctypes.CDLL('{site}/acme/libacme.so').apply(None)"
    core = core_of(folder, sys.executable, "-Sc", script, env={"PYTHONPATH": str(site)})
    saved = site.rename(tmp_path_factory.mktemp("saved") / "site-packages")
    install("1.3", "scale_all_the_rows")
    return core, saved, site


def library_of(failure):
    return next(each for each in failure["process"]["libraries"] if each["package"] == "acme")


def test_another_build_is_named_with_the_release_that_ran_and_lends_no_names(wheel_crash):
    failure = explained(wheel_crash[0])
    # So small a library may have its symbols in a page that the core holds.
    assert functions(failure)[0] in (None, "scale") and frames_of(failure)[0]["module"] == "libacme.so"
    assert "libacme.so (acme 1.2): not the build that ran" in failure["missing"][0]
    assert library_of(failure)["file"] == "different"


@pytest.mark.parametrize("way", ["same path", "other folder", "wheel", "environment"])
def test_a_library_that_has_moved_is_found(wheel_crash, tmp_path, way):
    core, saved, site = wheel_crash
    shutil.copytree(site, tmp_path / "a decoy")
    if way == "wheel":
        with zipfile.ZipFile(tmp_path / "acme-1.2-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
            wheel.write(saved / "acme/libacme.so", "acme/libacme.so")
    else:
        where = {
            "same path": str(site)[1:],
            "other folder": "x",
            "environment": "lib/python3.9/site-packages",
        }
        shutil.copytree(saved, tmp_path / where[way])
    if way == "environment":
        failure = explained(core, env={"VIRTUAL_ENV": str(tmp_path)})
    else:
        failure = explained(core, "--sysroot", tmp_path)
    assert (functions(failure)[0], failure["missing"], library_of(failure)["version"]) == ("scale", [], "1.2")


def test_a_renamed_program_is_found_by_its_build_id_but_its_debug_file_or_half_is_not(crashes, tmp_path):
    copy, root = Path(shutil.copy(crashes, tmp_path / "server")), tmp_path / "root"
    core = core_of(tmp_path, copy, "wild")
    root.mkdir()
    subprocess.run([program("objcopy"), "--only-keep-debug", copy, root / "server"], check=True)
    (root / "half").write_bytes(copy.read_bytes()[:5000])
    copy.unlink()
    assert api.explain_file(core, sysroot=root)[0].blame.function is None
    shutil.copy(crashes, root / "server-v2")
    assert api.explain_file(core, sysroot=root)[0].blame.function == "write_wild"


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.12", "3.14"])
def test_python_frames_need_no_file_at_all(tmp_path, version):
    python = Path(python_of(f"python{version}")).resolve()
    (tmp_path / "bin").mkdir()
    copy = Path(shutil.copy(python, tmp_path / "bin"))
    core = core_of(tmp_path, copy, SCRIPT, "sort_records", env={"PYTHONHOME": str(python.parents[1])})
    copy.unlink()
    failure = explained(core)
    assert failure["user_frame"]["line"] == line_with(SCRIPT, "the bad read")
    assert f"{python.name}: not found" in failure["missing"][0]


def test_with_no_file_the_newest_kept_core_is_offered(null_core, tmp_path, monkeypatch, capsys):
    names = [f"core.my\\x2eserver.0.{'a' * 32}.41.1700000000000000.zst", "_usr_bin_python3.11.1000.crash"]
    monkeypatch.setattr(kept, "KEEPERS", [(str(tmp_path), *row[1:]) for row in kept.KEEPERS])
    monkeypatch.setattr(sys, "stdin", open(os.devnull))  # noqa: SIM115
    for age, (name, said) in enumerate(zip(names, ["systemd kept is of my.server", "Apport"], strict=True)):
        os.utime(shutil.copy(null_core, tmp_path / name), (age, age))
        assert cli.main(["explain"]) == 2
        assert said in (error := capsys.readouterr().err) and name in error


@pytest.fixture
def without_ptrace(tmp_path_factory):
    needs_kernel_cores()
    forbid = build(PROGRAMS / "forbid_ptrace.c", tmp_path_factory.mktemp("forbid") / "forbid")

    def run(folder, *command, limit="0"):
        words = [forbid, *FAULTLENS, "run", "--json", "-", "--", *command]
        shell = ["sh", "-c", f'ulimit -Sc {limit}; exec "$@"', "sh"]
        environment = os.environ | {"TMPDIR": str(folder)}
        done = subprocess.run([*shell, *words], cwd=folder, env=environment, capture_output=True)
        return json.loads(done.stdout)["failures"]

    return run


@pytest.mark.parametrize("script", ['exec "$0" wild', 'mkdir a; cd a; sh -c \'"$0" wild; :\' "$0"; exit 1'])
def test_without_ptrace_the_stack_comes_from_a_core_that_is_then_removed(
    without_ptrace, crashes, tmp_path, script
):
    (failure,) = without_ptrace(tmp_path, "sh", "-c", script, crashes)
    assert (functions(failure)[:2], failure["sources"]) == (["write_wild", "main"], ["core"])
    assert not list(tmp_path.rglob("*core*"))


def test_a_core_that_the_user_asked_for_stays(without_ptrace, crashes, tmp_path):
    assert functions(without_ptrace(tmp_path, crashes, "wild", limit="unlimited")[0])[0] == "write_wild"
    assert list(tmp_path.glob("core*"))


@pytest.mark.parametrize("static", [(), ("-static",)])
def test_no_file_named_core_is_replaced(without_ptrace, tmp_path, static):
    (tmp_path / "work").mkdir(), (tmp_path / "lib").mkdir()
    (tmp_path / "lib/core").write_text("precious")
    (tmp_path / "moves.c").write_text('int chdir(char *); int main() { chdir("../lib"); *(int *)8 = 1; }')
    (failure,) = without_ptrace(tmp_path / "work", build(tmp_path / "moves.c", tmp_path / "moves", *static))
    assert (failure["kind"], (tmp_path / "lib/core").read_text()) == ("segfault", "precious")
    assert ("ulimit -c" in failure["missing"][-1]) == bool(static) != ("core" in failure["sources"])


def test_each_crash_in_one_folder_has_its_core(without_ptrace, crashes, tmp_path):
    failures = without_ptrace(tmp_path, "sh", "-c", '"$0" null; sleep 0.1; "$0" recursion; exit 1', crashes)
    assert [each["kind"] for each in failures] == ["segfault", "stack-overflow"]
    assert failures[0]["fault"]["address"] == 8


def test_a_program_sees_the_default_action_and_dumps_after_going_back_to_it(without_ptrace, tmp_path):
    code = """
import ctypes, signal
assert signal.signal(signal.SIGTRAP, print) == signal.SIG_DFL
signal.signal(signal.SIGSEGV, signal.SIG_DFL)
ctypes.string_at(8, 4)
"""
    (failure,) = without_ptrace(tmp_path, sys.executable, "-c", code)
    assert failure["sources"] == ["core"] and failure["fault"]["address"] in range(8, 12)
