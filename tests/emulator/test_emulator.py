"""The CUDA kernels, compiled for the host, pass the same tests as the CPU kernels."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ops.kernel_suite import FOLDER, run_kernel_tests

pytest.importorskip("tomllib", reason="reading the bundled manifest takes Python 3.11")

KERNELS = Path(__file__).parents[2] / "kernels"
BARRIER_LINES = [
    number
    for path in sorted(KERNELS.glob("*/*.cu*"))
    for number, line in enumerate(path.read_text().splitlines(), 1)
    if "__syncthreads();" in line
]
# Prints the lines whose barrier can be left out with no wrong result.
WITHOUT_EACH_BARRIER = """
import os, sys, torch, opsbuild
from opsbuild.selfcheck import Mismatch, check_operator
from row_inputs import attention_arguments, row_arguments

ops = opsbuild.load("transformer_inference")
for line in sys.argv[1:]:
    os.environ["OPSBUILD_EMULATOR_SKIP_BARRIER"] = line
    try:
        check_operator("layer_norm", ops.layer_norm, *row_arguments("layer_norm", (2, 2048), torch.float32, "cpu"))
        args = attention_arguments([300], 128, torch.float32, "cpu", heads=16)
        check_operator("decode_attention", ops.decode_attention, *args)
    except Mismatch:
        continue
    print(line)
"""


@pytest.fixture(scope="module")
def emulated_prefix(command, bundled_prefix, made_once):
    """A search path: the ops that have CUDA code, and behind them the others."""
    from emulated_manifest import write_manifest

    def build(folder):
        places = ["--manifest", write_manifest(folder), "--prefix", folder / "prefix", "--build-dir", folder / "build"]
        argv = [command, "build", "--strict", "--no-cuda", "--python", sys.executable, *places]
        result = subprocess.run(argv, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return f"{made_once('emulator', build) / 'prefix'}:{bundled_prefix}"


def kernels_in(library):
    """The name of each __global__ function, by its offset."""
    symbols = subprocess.run(["nm", "-C", library], capture_output=True, text=True, check=True).stdout
    found = re.findall(r"^(\w+) [tTwW] void (opsbuild::gpu::\w+_kernel<.*)$", symbols, re.M)
    return {int(offset, 16): name for offset, name in found if "{lambda" not in name}


def test_cuda_kernels_match_the_formulas_and_each_is_launched(emulated_prefix, tmp_path):
    variables = {"OPSBUILD_TEST_DEVICE": "cpu", "OPSBUILD_EMULATOR_LOG": str(tmp_path / "launches")}
    status, output = run_kernel_tests(emulated_prefix, "-k", "not cpu_", **variables)
    assert status == 0, output

    launches = [line.split(" ", 1) for line in set((tmp_path / "launches").read_text().splitlines())]
    libraries = {library for _, library in launches}
    assert len(libraries) == 5
    for library in libraries:
        kernels, launched = kernels_in(library), {int(offset) for offset, where in launches if where == library}
        assert launched <= set(kernels)
        assert [name for offset, name in kernels.items() if offset not in launched] == []


def test_long_rows_on_a_gpu_without_clusters(emulated_prefix):
    variables = {"OPSBUILD_TEST_DEVICE": "cpu", "OPSBUILD_EMULATOR_NO_CLUSTERS": "1"}
    status, output = run_kernel_tests(emulated_prefix, "-k", "long_rows", **variables)
    assert status == 0, output


def test_a_missing_barrier_is_noticed(emulated_prefix):
    assert len(set(BARRIER_LINES)) == len(BARRIER_LINES) > 0, "the emulator tells barriers apart by their line numbers"
    script = [sys.executable, "-c", WITHOUT_EACH_BARRIER, "0", *map(str, BARRIER_LINES)]
    variables = {**os.environ, "OPSBUILD_PREFIX": emulated_prefix}
    result = subprocess.run(script, cwd=FOLDER, env=variables, capture_output=True, text=True)
    assert result.stdout.split() == ["0"], result.stderr
