import os
import subprocess
from pathlib import Path

import pytest
from support import ENVIRONMENTS, build, program

PROGRAMS = Path(__file__).parent / "programs"
LAVAPIPE = f"share/vulkan/icd.d/lvp_icd.{os.uname().machine}.json"


def existing(path, package):
    return str(path) if Path(path).exists() else pytest.skip(f"{package} is not installed")


@pytest.fixture(autouse=True)
def one_thread(monkeypatch, tmp_path_factory):
    for name in ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "LP_NUM_THREADS"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "compiled"))
    monkeypatch.setenv("MESA_SHADER_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "shaders"))


@pytest.fixture(scope="session")
def pocl():
    existing("/etc/OpenCL/vendors/pocl.icd", "pocl-opencl-icd")


@pytest.fixture(scope="session")
def opencl_host(pocl, tmp_path_factory):
    existing("/usr/include/CL/cl.h", "ocl-icd-opencl-dev")
    output = tmp_path_factory.mktemp("opencl") / "host"
    return build(PROGRAMS / "c/host.c", output, "-g", PROGRAMS / "c/library.c", "-lOpenCL")


@pytest.fixture
def system_mesa(monkeypatch):
    monkeypatch.setenv("VK_ICD_FILENAMES", existing(f"/usr/{LAVAPIPE}", "mesa-vulkan-drivers"))


@pytest.fixture
def recent_mesa(monkeypatch, tmp_path):
    driver = existing(ENVIRONMENTS / "mesa" / LAVAPIPE, "the mesa of tests/environments/create")
    monkeypatch.setenv("VK_ICD_FILENAMES", driver)
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))  # where this build keeps device memory


@pytest.fixture(scope="session")
def vulkan_host(tmp_path_factory):
    existing("/usr/include/vulkan/vulkan.h", "libvulkan-dev")
    return build(PROGRAMS / "vulkan_host.c", tmp_path_factory.mktemp("vulkan") / "host", "-g", "-lvulkan")


@pytest.fixture
def shader(tmp_path):
    def compiled(name, *flags):
        output = tmp_path / f"{name}.spv"
        command = [program("glslangValidator"), "-V", *flags, PROGRAMS / f"{name}.comp", "-o", output]
        subprocess.run(command, check=True, capture_output=True)
        return output

    return compiled
