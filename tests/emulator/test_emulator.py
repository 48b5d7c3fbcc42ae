"""The CUDA kernels, compiled for the host, pass the same tests as the CPU kernels."""

import subprocess
import sys
from pathlib import Path

import pytest
from ops.kernel_suite import run_kernel_tests

pytest.importorskip("tomllib", reason="reading the bundled manifest takes Python 3.11")

TEAM_LINES = (Path(__file__).parents[2] / "kernels" / "cuda" / "team.cuh").read_text().splitlines()
BARRIER_LINES = [number for number, line in enumerate(TEAM_LINES, 1) if "__syncthreads();" in line]


@pytest.fixture(scope="module")
def emulated_prefix(command, bundled_prefix, tmp_path_factory):
    """A search path: the ops that have CUDA code, and behind them the others."""
    from emulated_manifest import write_manifest

    folder = tmp_path_factory.mktemp("emulator")
    places = ["--manifest", write_manifest(folder), "--prefix", folder / "prefix", "--build-dir", folder / "build"]
    build = [command, "build", "--strict", "--no-cuda", "--python", sys.executable, *places]
    result = subprocess.run(build, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return f"{folder / 'prefix'}:{bundled_prefix}"


def test_cuda_kernels_match_the_formulas(emulated_prefix):
    status, output = run_kernel_tests(emulated_prefix, "-k", "not cpu_", OPSBUILD_TEST_DEVICE="cpu")
    assert status == 0, output


@pytest.mark.parametrize("which", [0, 1], ids=["before-reading", "before-reuse"])
def test_a_missing_barrier_is_noticed(emulated_prefix, which):
    assert len(BARRIER_LINES) == 2
    skip = {"OPSBUILD_EMULATOR_SKIP_BARRIER": str(BARRIER_LINES[which]), "OPSBUILD_TEST_DEVICE": "cpu"}
    status, output = run_kernel_tests(emulated_prefix, "-k", "layer_norm", **skip)
    assert status == 1, output
    assert "Mismatch: layer_norm" in output
