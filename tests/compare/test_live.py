"""Comparing commands. Most print a made-up time, so that a loaded machine cannot change the answer."""

import json
import os
import shlex
import sys
from pathlib import Path

import pytest
from browser import chromium, visit
from support import answer, build, faultlens

from faultlens.commands.compare.load import LoadWatch, scaling_warnings
from faultlens.commands.compare.variants import Matrix, parse_command, variants_of
from faultlens.errors import FaultlensError
from faultlens.model.experiment import Experiment
from faultlens.store.cases import load_case

PROGRAMS = Path(__file__).parent / "programs"
REPORT = shlex.join([sys.executable, "-S", str(PROGRAMS / "report.py")])


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verdicts(found):
    return [variant["verdict"] for variant in found["variants"]]


def test_it_stops_when_the_intervals_are_tight():
    commands = [f"{REPORT} {factor}" for factor in (1, 1.5, 0.5, 1)]
    found = answer("compare", *commands, "--measure", "step", "--no-profile")
    assert verdicts(found) == ["baseline", "slower", "faster", "same"]
    slower = found["variants"][1]
    assert slower["interval"][0] < 1.5 < slower["interval"][1]
    assert slower["median"] == pytest.approx(1.5, rel=0.01), "the first step is warm-up"
    assert found["rounds"] <= 10


def test_a_lower_rate_is_slower():
    found = answer("compare", f"{REPORT} 1", f"{REPORT} 2", "--measure", "items/s", "--no-profile")
    assert verdicts(found) == ["baseline", "slower"]
    assert found["variants"][1]["ratio"] == pytest.approx(2, rel=0.01)


def test_a_matrix_tells_which_choice_matters():
    options = ["--param", "size=1,1.0", "--env", "FACTOR=3", "--flag=--double", "--runs", 5, "--no-profile"]
    found = answer("compare", f"{REPORT} {{size}}", "--measure", "step", *options)
    assert len(found["variants"]) == 8
    effects = {factor["name"]: factor["ratio"] for factor in found["factors"]}
    assert effects == pytest.approx({"size=1.0": 1, "FACTOR=3": 3, "with --double": 2}, rel=0.01)


@pytest.mark.parametrize(("gate", "status"), [("5%", 1), ("20%", 0)])
def test_the_gate(gate, status):
    options = ["--measure", "step", "--no-profile", "--fail-if-slower", gate]
    assert faultlens("compare", f"{REPORT} 1", f"{REPORT} 1.1", *options).returncode == status


def test_each_printed_benchmark_has_a_ratio_and_the_gate_tells_github(tmp_path):
    commands = [f"printf 'BM_slow 900 ms 1 ms 1\\nBM_quick {quick} ns 1 ns 1\\n'" for quick in (10, 30)]
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
    done = faultlens(
        "compare", *commands, "--name=old", "--name=new", "--fail-if-slower=5%", "--json=-", env=env
    )
    found = json.loads(done.stdout)
    assert verdicts(found) == ["baseline", "same"]
    quick, slow = found["variants"][1]["benchmarks"]
    assert (quick["name"], quick["ratio"], slow["verdict"]) == ("BM_quick", pytest.approx(3), "same")
    assert (done.returncode, found["too_slow"]) == (1, ["new: BM_quick"])
    assert "::error title=Too slow for the gate%3A new%3A BM_quick::" in done.stderr
    assert "BM_quick is 3.00x slower in new" in (tmp_path / "summary").read_text()


def test_a_benchmark_that_one_variant_skips_does_not_make_it_fast():
    commands = "printf 'BM_a 1 ms 1 ms 1\\nBM_b 90 ms 1 ms 1\\n'", "echo BM_a 2 ms 1 ms 1"
    found = answer("compare", *commands, "--runs", 2, "--no-profile")
    assert found["variants"][1]["ratio"] == pytest.approx(2)


def test_cpu_time_is_offered_when_wall_time_is_unsure():
    found = answer("compare", "true", "true", "--runs", 1, "--no-profile")
    assert verdicts(found) == ["baseline", "unsure"]
    assert found["variants"][1]["cpu"]["ratio"] > 0


def test_runs_are_interleaved_and_never_traced(writable):
    commands = [f"echo {name} $(grep TracerPid /proc/self/status) >> {writable}/log" for name in "ab"]
    answer("compare", *commands, "--runs", 20, "--no-profile")
    lines = [line.split() for line in (writable / "log").read_text().splitlines()]
    assert {line[2] for line in lines} == {"0"}
    rounds = {lines[index][0] + lines[index + 1][0] for index in range(2, 42, 2)}
    assert rounds == {"ab", "ba"}


def test_runs_see_each_others_writes_and_the_users_files_do_not():
    Path("results").write_text("mine\n")
    count = "echo >> results; echo seconds: $(wc -l < results)"
    found = answer("compare", count, f"{count} ", "--runs", 2, "--measure", "seconds", "--no-profile")
    assert max(found["variants"][0]["samples"]) > 2
    assert Path("results").read_text() == "mine\n"


def test_peak_memory():
    hold = f"{shlex.quote(sys.executable)} -S -c 'b\"x\" * ({{size}} << 20)'"
    found = answer("compare", hold, "--param", "size=1,11", "--measure", "memory", "--runs", 4)
    small, large = (variant["median"] for variant in found["variants"])
    assert large - small == pytest.approx(10 << 20, rel=0.1), "both are smaller than faultlens itself"


def test_stacks_are_sampled_where_there_is_no_framework(tmp_path):
    stages = build(PROGRAMS / "stages.c", tmp_path / "stages", "-O1")
    found = answer("compare", f"{stages} 10", f"{stages} 120", "--measure", "cpu")
    assert verdicts(found) == ["baseline", "slower"]
    assert (found["profiler"], found["operations"][0]["name"]) == ("sampled stacks", "transform")


def test_a_variant_that_crashes_becomes_a_case_and_the_rest_are_compared(tmp_path):
    stages = build(PROGRAMS / "stages.c", tmp_path / "stages", "-O1")
    found = answer("compare", "--param", "work=0,-1,1", "--runs", 2, "--no-profile", "--", stages, "{work}")
    _, crashed, other = found["variants"]
    assert crashed["ratio"] is None
    assert other["ratio"] > 0
    assert load_case(crashed["case"]).failures[0].blame.function == "transform"


def test_a_failing_baseline_fails_the_command():
    done = faultlens("compare", "false", "true")
    assert done.returncode == 1
    assert "exits with status 1" in done.stdout


def test_images_run_through_the_engine_and_are_cleared_up(tmp_path):
    engine = tmp_path / "docker"
    engine.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/calls\n[ "$1" = ps ] && echo left-over\nexit 0\n')
    engine.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    answer("compare", "--image", "app:1", "--image", "app:2", "--runs", 1, "A=1 train --fast", env=path)
    calls = Path("calls").read_text().splitlines()
    assert calls[2].endswith(f"--workdir {tmp_path} --env A=1 app:2 train --fast")
    assert f"--volume {tmp_path}:" not in calls[2]
    assert calls[-1] == "rm --force left-over"


def test_a_docker_client_with_no_daemon_is_passed_over_or_quoted(tmp_path):
    for name, script in {
        "docker": "echo Cannot connect >&2; exit 1",
        "podman": 'echo "$@" >>"$0.calls"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    words, path = ("compare", "--image", "a", "--image", "b", "--runs", 1, "train"), {"PATH": str(tmp_path)}
    answer(*words, env=path)
    assert " b train" in Path("podman.calls").read_text()
    Path("podman").unlink()
    assert "docker: Cannot connect" in faultlens(*words, env=path).stderr


def test_the_page_shows_plots_and_keeps_names_as_text(tmp_path):
    row = "BM_<b>x</b> {} ms 1 ms 10\n"
    for name, times in (("before", (1.0, 1.1, 1.05)), ("after", (3.0, 3.2, 3.1))):
        Path(name).write_text("".join(map(row.format, times)))
    done = faultlens("compare", "before", "after", "--html", "page.html")
    assert "\u2588" in done.stdout
    with chromium() as driver:
        text = visit(driver, tmp_path / "page.html", "light")
        assert len(driver.find_elements("css selector", ".distribution svg")) == 2
        assert len(driver.find_elements("css selector", "#operations .more")) == 1
        driver.set_window_size(400, 800)
        assert driver.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert "BM_<b>x</b>" in text


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["true"], "only one variant"),
        (["true", "no-such-program"], "was not found"),
        (["true", "true", "--measure", "loss"], "printed no number"),
        (["true", "echo 'open"], "cannot read the command"),
        (["true", "true", "--fail-if-slower", "0.05"], "ambiguous"),
        (["true", "--param", "size=1,2"], "holds no {size}"),
        ([PROGRAMS / "stages.c", "missing.json"], "no saved profile at missing.json"),
        (["old.json", "new.json"], "no saved profile at old.json"),
        ([PROGRAMS / "report.py"] * 2, "'python "),
    ],
)
def test_wrong_use(words, cause):
    done = faultlens("compare", *words)
    assert (done.returncode, cause in done.stderr) == (2, True), done.stderr


def test_a_shell_is_started_only_for_what_needs_one():
    assert parse_command("A='x y' python -c 'f(1)'") == Experiment(("python", "-c", "f(1)"), env={"A": "x y"})
    assert parse_command('echo "$HOME"').command == ("sh", "-c", 'echo "$HOME"')


def test_releases_become_requirements():
    variants = variants_of(Matrix((Experiment(("true",)),), packages=("a==1,2", "b==3")))
    assert [each.experiment.packages for each in variants] == [
        ("a==1",), ("a==1", "b==3"), ("a==2",), ("a==2", "b==3"),
    ]  # fmt: skip
    with pytest.raises(FaultlensError, match="at most 64"):
        variants_of(Matrix((Experiment(("true",)),), flags=tuple("abcdefg")))


def test_load_counts_only_other_processes(tmp_path):
    (stat := tmp_path / "stat").write_text("cpu 0 0 0 0 0 0 0 0 0 0\n")
    watch = LoadWatch(stat)
    second = os.sysconf("SC_CLK_TCK")
    stat.write_text(f"cpu {8 * second} 0 0 {2 * second} 0 0 0 0 0 0\n")
    assert watch.warnings(own_cpu_seconds=7) == []
    assert "60%" in watch.warnings(own_cpu_seconds=2)[0]


@pytest.mark.parametrize(("governor", "warnings"), [("powersave", 1), ("performance", 0)])
def test_frequency_scaling(governor, warnings, tmp_path):
    (folder := tmp_path / "cpu0/cpufreq").mkdir(parents=True)
    (folder / "scaling_governor").write_text(f"{governor}\n")
    assert len(scaling_warnings(tmp_path)) == warnings
