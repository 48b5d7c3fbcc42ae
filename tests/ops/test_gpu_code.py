"""What nvcc's output says about the CUDA kernels' speed, which needs no GPU: their registers and their accesses."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = sorted((Path(__file__).parents[2] / "kernels").glob("*/*.cu"))
WIDE_ACCESS = re.compile(r"\b(ld|st)\.global(?:\.nc|\.wb)?\.(?:v4\.[bfsu]32|v2\.[bfsu]64)\b")
PART_OF_A_WORD = re.compile(r"\b(?:ld|st)\.global\S*\.(?:v[24]\.[bfsu]16|v2\.[bfsu]32)\b")
# A thread's eight codes are only 8 or 4 bytes, and LAMB's ratio is one number.
NARROW_SIDE = {"Dequantize": "ld", "Quantize": "st", "RatioPass": "st"}
FRAME = re.compile(r"properties for (\S+)\s+(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes spill loads")


@pytest.fixture(scope="module")
def nvcc_commands(command, tmp_path_factory):
    """The commands that a build would run, by the name of their source."""
    places = ["--python", sys.executable, "--prefix", tmp_path_factory.mktemp("unused")]
    plan = subprocess.run([command, "build", "--dry-run", "--arch", "8.0", *places], capture_output=True, text=True)
    commands = [shlex.split(line) for line in plan.stdout.splitlines() if "-gencode" in line]
    if not commands:
        pytest.skip("needs a CUDA build of torch, and nvcc")
    return {Path(words[words.index("-c") + 1]).name: words for words in commands}


@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.stem)
def test_kernels_stay_in_registers_and_move_16_bytes_at_a_time(nvcc_commands, source, tmp_path):
    words = nvcc_commands[source.name]
    options = [word for word in words[: words.index("-c")] if not word.startswith("-gencode")]
    options += ["-arch=sm_80", "-cubin", "-Xptxas=-v", "--keep"]
    compiled = subprocess.run([*options, source], cwd=tmp_path, capture_output=True, text=True)
    assert compiled.returncode == 0, compiled.stderr

    frames = {name: sizes for name, *sizes in FRAME.findall(compiled.stderr)}
    kernels = dict(re.findall(r"\.entry (\w+)\((.*?)^}", (tmp_path / f"{source.stem}.ptx").read_text(), re.S | re.M))
    assert kernels
    for name, ptx in kernels.items():
        assert frames[name] == ["0", "0", "0"], f"{name} has a stack frame or spills"
        wanted = {"ld", "st"} - {side for kernel, side in NARROW_SIDE.items() if kernel in name}
        assert wanted <= set(WIDE_ACCESS.findall(ptx)), f"{name} lacks 16-byte accesses"
        assert not PART_OF_A_WORD.findall(ptx), f"nvcc has split a 16-byte access of {name}"
