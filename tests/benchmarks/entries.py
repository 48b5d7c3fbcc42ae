"""Times what the entries of other tools cost: a hit among few and among many, and the start of a job that uses none."""

from __future__ import annotations

import hashlib
import shutil
import statistics
import sys
from functools import partial
from pathlib import Path

from commands import execute, opsbuild
from measure import Row, interleave, wall_time_s

KERNELS, MANY = 50, 5000

# The first kernel is not timed, because Triton hashes its own code for it.
HITS = f"""import pathlib, time, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def scale(numbers, FACTOR: tl.constexpr):
    places = numbers + tl.arange(0, 64)
    tl.store(places, tl.load(places) * FACTOR)

def kernel(factor):
    source = triton.compiler.ASTSource(scale, {{"numbers": "*fp32", "FACTOR": "constexpr"}}, {{"FACTOR": factor}})
    triton.compile(source, target=GPUTarget("cuda", 90, 32))

kernel(0)
start = time.perf_counter()
for factor in range(1, {KERNELS}):
    kernel(factor)
pathlib.Path(__file__).with_name("seconds").write_text(str((time.perf_counter() - start) / {KERNELS - 1}))
"""

# Importing torch varies by far more than 2 ms, so this times the hook's own work for the tools. torch imports Triton
# and parts of Inductor as soon as an optimizer is made.
START = """import _opsbuild_hook as hook, pathlib, time
spent = []

def timed(function):
    def patch(module, name):
        start = time.perf_counter()
        function(module, name)
        if hook._PATCHES[name][0][0].startswith("opsbuild._tools."):
            spent.append(time.perf_counter() - start)
    return patch

hook._patch, hook._patch_at_first_use = timed(hook._patch), timed(hook._patch_at_first_use)
import torch
weight = torch.ones(8, requires_grad=True)
weight.sum().backward()
torch.optim.AdamW([weight]).step()
pathlib.Path(__file__).with_name("seconds").write_text(str(sum(spent)))
"""


def seconds_of(job: Path, **variables: str) -> float:
    execute(sys.executable, job, **variables)
    return float(job.with_name("seconds").read_text())


def fill_with_copies(few: Path, many: Path) -> None:
    """The further entries are copies under other keys, since compiling them would take minutes and change nothing."""
    shutil.copytree(few, many)
    group = many / "entries/triton.kernels"
    first = next(group.iterdir())
    for number in range(MANY - KERNELS):
        shutil.copytree(first, group / hashlib.sha256(str(number).encode()).hexdigest()[:32])


def run(scratch: Path, rounds: int) -> tuple[list[Row], list[str]]:
    folder = scratch / "entries"
    folder.mkdir()
    hits, start, few, many = (folder / name for name in ("hits.py", "start.py", "prefix", "many"))
    hits.write_text(HITS)
    start.write_text(START)
    warm, empty = str(folder / "warm"), str(folder / "empty")
    opsbuild(folder, "run", "--strict", "--", sys.executable, hits, TRITON_CACHE_DIR=str(folder / "recording"))
    fill_with_copies(few, many)
    tasks = {
        "own": partial(seconds_of, hits, OPSBUILD_DISABLE="1", TRITON_CACHE_DIR=warm),
        "few": partial(seconds_of, hits, OPSBUILD_PREFIX=str(few), TRITON_CACHE_DIR=empty),
        "many": partial(seconds_of, hits, OPSBUILD_PREFIX=str(many), TRITON_CACHE_DIR=empty),
    }
    times = interleave(tasks, rounds, timer=lambda task: task())
    if Path(empty).exists():
        raise SystemExit("Triton has compiled a kernel that was recorded")
    rows = [
        Row(f"A Triton kernel's hit among {MANY:,}", f"among {KERNELS}", times["many"], times["few"], target=0.95),
        Row(f"A Triton kernel's hit among {MANY:,}", "Triton's own warm cache", times["many"], times["own"]),
    ]
    start_ms = 1e3 * statistics.median(seconds_of(start, OPSBUILD_PREFIX=str(many)) for _ in range(rounds))
    report_s = min(wall_time_s(partial(opsbuild, folder, "report", "--strict", "--prefix", many)) for _ in range(3))
    return rows, [
        f"The adapters add {start_ms:.2f} ms to a job that trains with none of the tools (at most 2)",
        f"`report` checks {MANY:,} kernels in {report_s:.2f} s",
    ]
