"""What opsbuild says of a library's GPU code is what the real driver does with it."""

import shutil
import sys

import pytest
import torch
from workshop import Workshop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is visible")

SOURCE = """__global__ void idle() {}
extern "C" int launch() {
  idle<<<1, 1>>>();
  return cudaGetLastError() != cudaSuccess || cudaDeviceSynchronize() != cudaSuccess;
}
"""
LAUNCH = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).launch())"


@pytest.fixture
def shop(command, tmp_path):
    return Workshop(command, tmp_path, real_torch=True)


@pytest.mark.parametrize("kind", ["sm", "compute"])
@pytest.mark.parametrize("arch", ["75", "80", "89", "90", "90a", "100", "100f", "120"])
def test_inspect_accepts_just_the_code_that_launches(shop, kind, arch):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on PATH")
    library = shop.folder / "idle.so"
    options = ["-shared", "-Xcompiler=-fPIC", f"-gencode=arch=compute_{arch},code={kind}_{arch}", "-o", library]
    compiled = shop.execute(["nvcc", *options, shop.write("idle.cu", SOURCE)])
    if "Unsupported gpu architecture" in compiled.stderr:
        pytest.skip("this nvcc is too old for that GPU")
    compiled.succeeded()
    launches = shop.execute([sys.executable, "-c", LAUNCH, library]).succeeded().stdout.strip() == "0"
    verdict = shop.run("inspect", "--json", library)
    assert (verdict.status, verdict.json["kind"]) == ((0, None) if launches else (1, "arch-not-built"))


def test_a_new_project_is_built_for_this_gpu_and_checked_on_it(shop):
    shop.run("init", "my_op").succeeded()
    (op,) = shop.run("build", "--strict", "--json", "--manifest", "my_op/ops.toml").succeeded().json["ops"]
    assert "sm_{}{}".format(*torch.cuda.get_device_capability()) in op["tested_on"]
