"""A cold build of every bundled op, beside DeepSpeed's JIT of two of its own. Needs nvcc, and no GPU."""

from __future__ import annotations

import sys
from pathlib import Path

from commands import JIT, execute, opsbuild
from measure import Row, wall_time_s

ARCH = "8.0"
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


def run(scratch: Path) -> list[Row]:
    """DeepSpeed builds one after the other in one process, as a training script has it."""
    theirs = {"TORCH_EXTENSIONS_DIR": str(scratch / "bundle_jit"), "TORCH_CUDA_ARCH_LIST": ARCH}
    ours_s = wall_time_s(lambda: opsbuild(scratch / "bundle", "build", "--strict", "--arch", ARCH))
    theirs_s = wall_time_s(lambda: execute(sys.executable, "-c", f"{JIT}\n{FUSED_ADAM}", **theirs))
    measure = f"cold `opsbuild build --arch {ARCH}`, all bundled ops"
    return [Row(measure, "DeepSpeed's JIT of cpu_adam and CUDA fused_adam", ours_s, theirs_s, 1.0)]
