"""The bundled ops on real torch versions, and with real CUDA toolkits and host compilers."""

import sys
from pathlib import Path

import pytest
from downloads import conda_environment, pip_environment, with_opsbuild
from workshop import Workshop

TORCHES = {
    "2.0.1": lambda: pip_environment("3.8", "torch==2.0.1", "numpy<2"),
    "2.10.0": lambda: pip_environment("3.12", "torch==2.10.0", "numpy"),  # for CUDA 12.8
    "conda-forge": lambda: with_opsbuild(conda_environment("python=3.13", "pytorch-cpu>=2.10", "numpy") / "bin/python"),
    "newest": lambda: sys.executable,
}
TRAINING = """
import opsbuild, torch
param = torch.nn.Parameter(torch.ones(100))
param.grad = torch.ones(100)
first, resumed = opsbuild.optim.FusedAdam([param], lr=0.25), opsbuild.optim.FusedAdam([param])
first.step()
resumed.load_state_dict(first.state_dict())
resumed.step()
assert resumed.state[param]["step"] == 2
torch.testing.assert_close(param.detach(), torch.full((100,), 0.5))
print(torch.__version__)
"""


def verify(shop, python):
    rows = shop.run("verify", "--json", "--python", python).succeeded().json["ops"]
    assert all(row["checked"] for row in rows)
    print(f"{len(rows)} ops pass on torch", shop.execute([python, "-c", TRAINING]).succeeded().stdout.strip())


@pytest.fixture(scope="module")
def one_build(command, tmp_path_factory):
    shop = Workshop(command, tmp_path_factory.mktemp("one"))
    shop.build("--strict").succeeded()
    return shop


@pytest.mark.parametrize("torch", ["2.10.0", "conda-forge", "newest"])
def test_one_build_runs_on_every_torch_with_the_stable_abi(one_build, torch):
    verify(one_build, TORCHES[torch]())


@pytest.mark.parametrize(("torch", "ops"), [("2.0.1", []), ("conda-forge", ["fused_adam"])])
def test_a_fresh_build(shop, torch, ops):
    shop.build("--python", TORCHES[torch](), "--strict", *ops).succeeded()
    verify(shop, TORCHES[torch]())


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("toolkit", ["wheels", "system", "conda-13", "conda-12"])
def test_toolkits_and_host_compilers(shop, toolkit, compiler):
    python = TORCHES["2.10.0" if toolkit == "conda-12" else "newest"]()
    home = Path(sys.prefix) if toolkit == "wheels" else Path("/usr/local/cuda")
    if toolkit.startswith("conda"):
        home = conda_environment(f"cuda-nvcc={toolkit[-2:]}")
    if not home.exists():
        pytest.skip("there is no system toolkit")
    options = ["--python", python, "--arch", "9.0", *([] if toolkit == "wheels" else ["--cuda-home", home])]
    result = shop.build("fused_adam", "--json", *options, cuda=True, env={"CXX": compiler}).succeeded()
    assert Path(result.json["machine"]["cuda"]["nvcc"]).resolve().is_relative_to(home.resolve())
    print("nvcc", result.json["machine"]["cuda"]["version"])
    verify(shop, python)


def test_an_old_torch_toolkit_and_gpu(shop):
    python = pip_environment("3.11", "torch==2.1.2", "numpy<2", "packaging")
    home = conda_environment("cuda-nvcc=12.1")
    options = ["--python", python, "--cuda-home", home, "--arch", "7.0"]
    shop.build("fused_adam", "fused_lamb", "transformer_inference", *options, cuda=True).succeeded()
    verify(shop, python)
