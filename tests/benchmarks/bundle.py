"""A cold build of every bundled op, beside DeepSpeed's JIT of two of its own. Needs nvcc and GNU time, and no GPU.

python tests/benchmarks/bundle.py [--rounds N]
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys
import tempfile
from pathlib import Path

from commands import BIN, execute
from measure import Row, interleave, print_rows

ARCH = "8.0"
CPU_ADAM = "from deepspeed.ops.op_builder import CPUAdamBuilder; CPUAdamBuilder().load(verbose=False)"
# DeepSpeed's own JIT builds CUDA code only for a GPU that it sees. This hands torch the same sources and flags.
FUSED_ADAM = """
from deepspeed.ops.op_builder.fused_adam import FusedAdamBuilder
from torch.utils.cpp_extension import load

builder = FusedAdamBuilder()
flags = builder.extra_compile_args()
load(
    builder.name,
    [builder.deepspeed_src_path(path) for path in builder.sources()],
    extra_include_paths=[builder.deepspeed_src_path(path) for path in builder.include_paths()],
    extra_cflags=flags["cxx"],
    extra_cuda_cflags=flags["nvcc"],
)
"""


def _build_ours(folder: Path) -> None:
    command = os.environ.get("OPSBUILD_COMMAND") or BIN / "opsbuild"
    places = ["--prefix", folder / "prefix", "--build-dir", folder / "build"]
    execute(command, "build", "--strict", "--arch", ARCH, *places, XDG_CACHE_HOME=str(folder))


def _build_theirs(folder: Path) -> None:
    """One after the other in one process, as a training script has it."""
    settings = {"TORCH_EXTENSIONS_DIR": str(folder), "TORCH_CUDA_ARCH_LIST": ARCH}
    execute(sys.executable, "-c", CPU_ADAM + FUSED_ADAM, **settings)


def run(rounds: int = 1) -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        fresh = (Path(scratch) / str(number) for number in itertools.count())
        tasks = {"ours": lambda: _build_ours(next(fresh)), "theirs": lambda: _build_theirs(next(fresh))}
        times = interleave(tasks, rounds, warmups=0)
    measure = f"cold `opsbuild build --arch {ARCH}`, all bundled ops"
    return [Row(measure, "DeepSpeed's JIT of cpu_adam and CUDA fused_adam", times["ours"], times["theirs"], 1.0)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=1, help="cold builds of each rival (default: 1)")
    print_rows(run(parser.parse_args().rounds))


if __name__ == "__main__":
    main()
