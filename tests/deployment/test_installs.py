"""However it is installed, the command builds an op from outside the checkout, and the op passes its check."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from downloads import UV, install, own_wheel

CHECKOUT = Path(__file__).parents[2]
UNOPTIMISED = {"SKBUILD_CMAKE_BUILD_TYPE": "None"}  # it halves the time


def main_job(shop, command):
    shop.command = command
    shop.build("utils").succeeded("1 built")
    assert "check on cpu" in shop.run("verify").succeeded().stdout


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_pip(shop, source):
    node = shop.torch_only_environment()
    wanted = {"wheel": own_wheel(), "git": f"git+{CHECKOUT.as_uri()}"}.get(source)
    if source == "sdist":
        shop.execute([sys.executable, "-m", "build", "--sdist", "--outdir", "dist", CHECKOUT]).succeeded()
        (wanted,) = (shop.folder / "dist").iterdir()
    shop.execute([node / "bin/python", "-m", "pip", "install", wanted], UNOPTIMISED).succeeded()
    del shop.environment["VIRTUAL_ENV"]
    main_job(shop, node / "bin/opsbuild")
    shop.execute([node / "bin/python", "-c", "import opsbuild; opsbuild.load('utils')"]).succeeded()


def test_pipx(shop):
    places = {"PIPX_HOME": shop.folder / "pipx", "PIPX_BIN_DIR": shop.folder / "bin"}
    shop.execute([sys.executable, "-m", "pipx", "install", own_wheel()], places).succeeded()
    main_job(shop, shop.folder / "bin/opsbuild")


def test_cmake_install(shop):
    shop.execute(["cmake", "--build", CHECKOUT / "build", "--target", "opsbuild"]).succeeded()
    shop.execute(["cmake", "--install", CHECKOUT / "build", "--prefix", "installed"]).succeeded()
    main_job(shop, shop.folder / "installed/bin/opsbuild")


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", "3.12", "3.13"])
def test_one_wheel_serves_every_python(shop, version):
    subprocess.run([*UV, "venv", "--python", version, shop.folder / "env"], check=True)
    python = shop.folder / "env/bin/python"
    install(python, own_wheel())
    shop.command = python.with_name("opsbuild")
    assert shop.report("--python", python)["machine"]["python"]["version"].startswith(f"{version}.")
    modules = "opsbuild._deepspeed.hook, opsbuild._deepspeed.read_builders, opsbuild._jit.hook, opsbuild._scripts.pack"
    shop.execute([python, "-c", f"import sys; assert '_opsbuild_hook' in sys.modules; import {modules}"]).succeeded()


def documented_toolkit_requirement(cuda):
    line = next(line for line in (CHECKOUT / "README.md").read_text().splitlines() if "cuda-toolkit[" in line)
    return re.sub(r"\$\(.*\)", cuda, line.split('"')[1])


def would_install(python, installer, *requirements):
    """The versions of the packages that it would add or replace."""
    if installer == "pip":
        command = [sys.executable, "-m", "pip", "--python", python, "install", "--dry-run"]
    else:
        command = [*UV[:-1], "pip", "install", "--python", python, "--dry-run"]
    done = subprocess.run([*command, *requirements], capture_output=True, text=True, check=True)
    planned = done.stdout.partition("Would install")[2] if installer == "pip" else done.stderr
    return dict(re.findall(r"(?:^ \+ |(?<=\S) |^ )([a-z][\w-]*?)(?:==|-)([0-9][\w.]*)", planned, re.MULTILINE))


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_no_documented_command_touches_torch_or_mismatches_nvcc(shop, installer):
    subprocess.run([*UV, "venv", shop.folder / "env"], check=True)
    python = shop.folder / "env/bin/python"
    for extra in ("", "[cuda]"):
        assert "torch" not in would_install(python, installer, f"{own_wheel()}{extra}")

    # What pip knows of torch 2.10.0 for CUDA 13.0, which pins the runtime but not the toolkit.
    (packages,) = shop.folder.glob("env/lib/*/site-packages")
    metadata = (
        "Metadata-Version: 2.1\nName: torch\nVersion: 2.10.0+cu130\nRequires-Dist: nvidia-cuda-runtime==13.0.96\n"
    )
    shop.write(packages / "torch-2.10.0+cu130.dist-info/METADATA", metadata)
    install(python, "--no-deps", "nvidia-cuda-runtime==13.0.96")
    planned = would_install(python, installer, own_wheel(), documented_toolkit_requirement("13.0"))
    assert not {"torch", "nvidia-cuda-runtime"} & planned.keys()
    assert all(planned[f"nvidia-{part}"].startswith("13.0.") for part in ("cuda-nvcc", "cuda-crt", "nvvm", "cuda-cccl"))
