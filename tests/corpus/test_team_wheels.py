"""Real packages, built once by `opsbuild wheel` for two torches, and installed from a web server with no compiler."""

import json

import downloads
import pytest
from team_wheels import UV, web_server
from workshop import Workshop

PACKAGES = ["grouped-gemm==0.3.0"]
CHECK = "import torch, grouped_gemm_backend; assert grouped_gemm_backend.gmm"


@pytest.fixture
def pythons():
    """uv has made them, so they have no pip."""
    return [downloads.pip_environment("3.11", f"torch=={release}", "numpy") for release in ("2.11.0", "2.16.0")]


def test_two_torches_and_two_gpus(command, tmp_path, pythons):
    shop = Workshop(command, tmp_path, real_torch=True)
    shop.environment["XDG_CACHE_HOME"] = str(downloads.folder() / "cache")
    shop.write(tmp_path / "requirements.txt", "\n".join(PACKAGES))
    named = [word for python in pythons for word in ("--python", python)]
    build = [command, "wheel", "-r", "requirements.txt", "-o", "wheels", "--arch", "8.0;9.0", *named]
    wheels = shop.execute(build, timeout_s=3600).succeeded().stdout.splitlines()
    assert len(wheels) == 2 * len(PACKAGES) and all(".sm80.sm90-" in wheel for wheel in wheels)
    assert "Building wheel" not in shop.execute(build).succeeded().stderr

    bare = {"PATH": "/nonexistent", "CUDA_HOME": None}
    with web_server(tmp_path / "wheels") as url:
        for python, label in zip(pythons, ("torch2.11.cu130", "torch2.16.cu132")):
            install = [*UV, "install", "--python", python, "--reinstall", "--no-deps", "-r", "requirements.txt"]
            shop.run("run", "--wheels", url, "--arch", "9.0", "--", *install, env=bare).succeeded(f"+{label}.sm80.sm90")
            shop.execute([python, "-c", CHECK], bare).succeeded()
            doctor = shop.run("doctor", "--python", python, "--arch", "8.0;9.0", "--json", "grouped-gemm", env=bare)
            assert [package["status"] for package in json.loads(doctor.succeeded().stdout)["packages"]] == ["ready"]
