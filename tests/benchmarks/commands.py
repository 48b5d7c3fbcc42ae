"""Times the command beside DeepSpeed's JIT and ds_report, and against the number of ops."""

from __future__ import annotations

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measure import Row, interleave

BIN = Path(sys.executable).parent
JIT = "from deepspeed.ops.op_builder import CPUAdamBuilder; CPUAdamBuilder().load(verbose=False)"

# The op of `opsbuild init`, as it is usually written for `cpp_extension.load`. It has no CUDA file to link.
PEER_BINDING = """#include <torch/extension.h>
#include "scale.hpp"
torch::Tensor scale(const torch::Tensor& input, double factor) {
  const torch::Tensor x = input.contiguous();
  torch::Tensor y = torch::empty_like(x);
  scale_cpu(x.data_ptr<float>(), y.data_ptr<float>(), x.numel(), factor);
  return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("scale", &scale); }
"""
PEER_CHECK = """import os, torch
from torch.utils.cpp_extension import load
sources = [os.path.join(os.path.dirname(__file__), name) for name in ("binding.cpp", "scale_cpu.cpp")]
op = load("peer", sources, extra_cflags=["-O2"])
x = torch.randn(1001, 3)
assert torch.allclose(op.scale(x, 2.5), x * 2.5)
"""

# Without the first, torch puts ccache in front of the compiler; without the second, DeepSpeed drops -O3.
PEER_SETTINGS = {"TORCH_NO_COMPILER_WRAPPER": "1", "DS_ACCELERATOR": "cpu", "PATH": f"{BIN}:{os.environ['PATH']}"}


def execute(*argv, **env) -> float:
    """Returns the peak memory of its largest process, in MB."""
    with tempfile.NamedTemporaryFile("r") as peak:
        # A child of this process would start from our own peak, which includes torch.
        timed = ["/usr/bin/time", "-f", "%M", "-o", peak.name, *map(str, argv)]
        done = subprocess.run(timed, env={**os.environ, **PEER_SETTINGS, **env}, capture_output=True, text=True)
        if done.returncode != 0:
            raise SystemExit(f"{argv} failed:\n{done.stderr}")
        return int(peak.read()) / 1024


def opsbuild(folder: Path, command: str, *arguments, **env) -> float:
    places = {"OPSBUILD_PREFIX": str(folder / "prefix"), "XDG_CACHE_HOME": str(folder)}
    return execute(BIN / "opsbuild", command, *arguments, **places, **env)


def cold_build(scratch: Path, rounds: int) -> tuple[list[Row], list[str]]:
    fresh = (scratch / f"cold{number}" for number in itertools.count())
    peaks: dict[str, float] = {}
    tasks = {
        "ours": lambda: peaks.update(ours=opsbuild(next(fresh), "build", "cpu_adam")),
        "theirs": lambda: peaks.update(
            theirs=execute(sys.executable, "-c", JIT, TORCH_EXTENSIONS_DIR=str(next(fresh)))
        ),
    }
    times = interleave(tasks, rounds, warmups=0)
    row = Row("cold `opsbuild build cpu_adam`", "DeepSpeed's JIT", times["ours"], times["theirs"], 7)
    return [row], [
        f"Largest process of that build: {peaks['ours']:.0f} MB (at most 700); JIT: {peaks['theirs']:.0f} MB"
    ]


def warm_commands(scratch: Path, rounds: int) -> list[Row]:
    opsbuild(scratch, "build")
    tasks = {
        "report": lambda: opsbuild(scratch, "report"),
        "build": lambda: opsbuild(scratch, "build"),
        "ds_report": lambda: execute(BIN / "ds_report"),
    }
    times = interleave(tasks, rounds)
    return [
        Row("`opsbuild report`", "`ds_report`", times["report"], times["ds_report"], 20),
        Row("`opsbuild build`, nothing to do", "`ds_report`", times["build"], times["ds_report"], 30),
    ]


def edit_loop(scratch: Path, rounds: int) -> list[Row]:
    """Each round changes one C++ file, and ends when the new code has been built and has passed its check."""
    project, peer = scratch / "my_op", scratch / "peer"
    execute(BIN / "opsbuild", "init", project)
    peer.mkdir()
    for name in ("scale.hpp", "scale_cpu.cpp"):
        shutil.copy(project / name, peer)
    (peer / "binding.cpp").write_text(PEER_BINDING)
    (peer / "check.py").write_text(PEER_CHECK)
    edits = itertools.count()

    def edit(file: Path) -> None:
        file.write_text(f"{file.read_text()}int edit_{next(edits)}() {{ return 0; }}\n")

    def ours(name: str) -> None:
        edit(project / name)
        opsbuild(scratch, "build", "--manifest", project / "ops.toml", "--arch", "9.0")

    def theirs(name: str) -> None:
        edit(peer / name)
        execute(sys.executable, peer / "check.py", TORCH_EXTENSIONS_DIR=str(scratch / "jit"))

    rows = []
    for name in ("binding.cpp", "scale_cpu.cpp"):
        times = interleave({"ours": partial(ours, name), "theirs": partial(theirs, name)}, rounds)
        rows.append(Row(f"Edit {name}, build and check", "`cpp_extension.load`", times["ours"], times["theirs"], 3))
    return rows


def growth(scratch: Path, rounds: int) -> list[str]:
    tasks = {}
    for count in (1, 100, 1000):
        folder = scratch / f"ops{count}"
        folder.mkdir()
        tables = []
        for number in range(count):
            (folder / f"op{number}_a.cpp").write_text(f"#include <cstdint>\nint64_t value = {number};\n")
            tables.append(f'[op.op{number}]\nversion = "1.0.0"\nabi = "stable"\nsources = ["op{number}_*.cpp"]')
        (folder / "ops.toml").write_text("\n".join(["schema = 1", *tables]))
        build = (folder, "build", "--manifest", folder / "ops.toml", "--no-cuda")
        opsbuild(*build)
        tasks[f"Planning, {count} ops"] = lambda build=build: opsbuild(*build, "--dry-run")
        tasks[f"Nothing to do, {count} ops"] = lambda build=build: opsbuild(*build)
    return [f"{name}: {seconds:.2f} s" for name, seconds in sorted(interleave(tasks, rounds).items())]
