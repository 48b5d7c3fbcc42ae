"""The C++ example, built as its CMakeLists.txt says."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(*argv, **options):
    result = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs CMake")
def test_a_libtorch_program_calls_an_op_with_no_python(command, tmp_path):
    libtorch, prefix, build = Path(torch.__file__).parent, tmp_path / "prefix", tmp_path / "build"
    # -O0, because only the linking and the call are under test here and it builds in half the time.
    places = ["--torch", libtorch, "--prefix", prefix, "--build-dir", tmp_path / "objects"]
    run(command, "build", "transformer_inference", "--no-cuda", *places, env={**os.environ, "CXXFLAGS": "-O0"})
    run("cmake", "-S", EXAMPLES / "libtorch", "-B", build, f"-DLIBTORCH={libtorch}", f"-DOPS_PREFIX={prefix}")
    run("cmake", "--build", build)

    printed = [float(line) for line in run(build / "normalize", env={}).split()]
    assert printed == pytest.approx([i / 3.5**0.5 for i in range(4)], abs=1e-6)
    libraries = [line.split()[0] for line in run("ldd", build / "normalize").splitlines()]
    assert "libopsbuild_transformer_inference.so.1" in libraries
    assert not [name for name in libraries if "python" in name]
