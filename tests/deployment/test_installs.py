"""However it is installed, the command builds an op from outside the checkout, and the op passes its check."""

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
    modules = "opsbuild._deepspeed.hook, opsbuild._deepspeed.harvest, opsbuild._jit.hook, opsbuild._probes.pack"
    shop.execute([python, "-c", f"import sys; assert '_opsbuild_hook' in sys.modules; import {modules}"]).succeeded()
