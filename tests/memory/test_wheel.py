"""The build hook, on an empty copy of the project."""

import platform
import shutil
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[2]


@pytest.fixture
def builder(tmp_path):
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", "src/faultlens/__init__.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    return WheelBuilder(str(tmp_path))


def test_another_processor_gets_a_pure_wheel_without_a_compiler(builder, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    assert not builder.config.dependencies
    (wheel,) = builder.build(versions=["standard"])
    assert wheel.endswith("-py3-none-any.whl")
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".so")]


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_supported_processor_asks_for_the_compiler(builder, monkeypatch, machine):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    assert [name for name in builder.config.dependencies if name.startswith("ziglang")]
