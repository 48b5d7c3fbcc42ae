"""Every op of DeepSpeed's CUDA accelerator, built with no GPU and loaded by its own builder with no compiler.

The only toolkit is the one in NVIDIA's wheels. No kernel runs. The first build takes 35 minutes on two cores, so
its objects are kept with the downloads.
"""

import json
import os
import re
import sys

import downloads
import pytest
from deepspeed_jobs import bare_node, run
from workshop import TORCH, Workshop

OUTSIDE_PACKAGES = ["deepspeed-kernels", "nvidia-cutlass"]


@pytest.fixture(scope="module")
def on_cuda():
    """The variables for the CUDA accelerator, with the packages that three of its ops need."""
    packages = downloads.made_once(
        OUTSIDE_PACKAGES,
        lambda path: downloads.install(sys.executable, "--no-deps", "--target", path, *OUTSIDE_PACKAGES),
    )
    return {"DS_ACCELERATOR": "cuda", "PYTHONPATH": os.pathsep.join([str(packages), os.environ.get("PYTHONPATH", "")])}


@pytest.fixture(scope="module")
def built(command, tmp_path_factory, on_cuda):
    shop = Workshop(command, tmp_path_factory.mktemp("cuda"))
    build = ["build", "--from", "deepspeed", "--strict", "--arch", "9.0", "--build-dir", downloads.folder() / "objects"]
    variables = {**on_cuda, "CUDA_HOME": None}
    shop.execute([*shop.without_system_toolkits(), command, *build], variables, timeout_s=4 * 3600).succeeded()
    return shop


def run_with_no_compiler(shop, on_cuda, *arguments):
    with bare_node(shop.prefix) as (_, variables):
        return run([*shop.without_system_toolkits(), sys.executable, *arguments], {**variables, **on_cuda}).succeeded()


LOAD_ALL = """
import json, os, sys
sys.setdlopenflags(os.RTLD_NOW)
from deepspeed.ops.op_builder.all_ops import ALL_OPS
modules = {name: builder.load(verbose=False) for name, builder in ALL_OPS.items()}
functions = {name: [word for word in dir(module) if word[0] != "_"] for name, module in modules.items()}
print(json.dumps({"functions": functions, "maps": open("/proc/self/maps").read()}))
"""


def test_each_op_is_served_to_its_builder_and_needs_no_toolkit(built, on_cuda):
    result = run_with_no_compiler(built, on_cuda, "-c", LOAD_ALL)
    found = json.loads(result.stdout.splitlines()[-1])
    assert {"gds", "transformer_inference", "cutlass_ops", "evoformer_attn"} < found["functions"].keys()
    assert all(found["functions"].values())
    result.said(*(f"opsbuild: deepspeed.{name} is served from {built.prefix}" for name in found["functions"]))
    cuda_libraries = set(re.findall(r"(/\S+/lib(?:cudart|cublas|curand|cufile|nccl)\.so\S*)", found["maps"]))
    assert cuda_libraries and all(path.startswith(str(TORCH.resolve().parent)) for path in cuda_libraries)


def test_ds_report_shows_each_op_as_installed_and_compatible(built, on_cuda):
    printed = run_with_no_compiler(built, on_cuda, "-m", "deepspeed.env_report").stdout
    rows = re.findall(r"^(\w+) \.* \[(\w+)\] \.+ \[(\w+)\]", re.sub(r"\x1b\[\d+m", "", printed), re.MULTILINE)
    names = {path.name.partition(".")[2] for path in (built.prefix / "records").iterdir()}
    assert sorted(rows) == [(name, "YES", "OKAY") for name in sorted(names)]
