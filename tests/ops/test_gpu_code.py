"""What the CUDA kernels' machine code says about their speed, which needs no GPU. docs/performance.md has the limits."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from machine_code import read_kernels

SOURCES = sorted((Path(__file__).parents[2] / "kernels").glob("*/*.cu"))


@pytest.fixture(scope="module")
def nvcc_commands(command, tmp_path_factory):
    """The commands that a build would run, by the name of their source."""
    places = ["--python", sys.executable, "--prefix", tmp_path_factory.mktemp("unused")]
    plan = subprocess.run([command, "build", "--dry-run", "--arch", "8.0", *places], capture_output=True, text=True)
    commands = [shlex.split(line) for line in plan.stdout.splitlines() if "-gencode" in line]
    if not commands:
        pytest.skip("needs a CUDA build of torch, and nvcc")
    return {Path(words[words.index("-c") + 1]).name: words for words in commands}


def compile_kernels(words, source, arch, folder):
    options = [word for word in words[: words.index("-c")] if not word.startswith("-gencode")]
    options += [f"-arch={arch}", "-cubin", "-Xptxas=-v", "-o", "kernels.cubin"]
    compiled = subprocess.run([*options, source], cwd=folder, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr
    return read_kernels(folder / "kernels.cubin", compiled.stderr)
