"""First builds of real CUDA packages, with `opsbuild run` and with plain pip. Every cache is empty."""

from __future__ import annotations

import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from measure import Row

sys.path.append(str(Path(__file__).parents[1] / "scenarios"))
from downloads import source_distribution

# A CUDA file of each includes torch/extension.h, torch/types.h or ATen/ATen.h.
WITH_UMBRELLAS = {
    "chamferdist": "1.0.3",
    "grouped-gemm": "0.3.0",
    "spatial-correlation-sampler": "0.5.0",
    "torch-discounted-cumsum": "1.1.0",
    "torch-linear-assignment": "0.1.0rc0",
    "torchsort": "0.1.9",
}
# Only their bindings do.
WITH_PLAIN_KERNELS = {"diso": "0.1.4"}
PIP = [sys.executable, "-m", "pip", "wheel", "--no-build-isolation", "--no-deps", "--no-cache-dir", "-w", "dist"]
SETTINGS = {
    "FORCE_CUDA": "1",
    "TLA_BUILD_LEGACY_CUDA": "1",
    "TORCH_CUDA_ARCH_LIST": "9.0",
    "TORCH_NO_COMPILER_WRAPPER": "1",
    "MAX_JOBS": str(len(os.sched_getaffinity(0))),
    "OPSBUILD_NO_INCIDENTAL": "1",  # Triton's library is no part of a package's build
}


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    largest_mb: float  # of any one process


def cost_of(argv: list, folder: Path) -> Cost:
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = {**os.environ, **SETTINGS, "PATH": path, "XDG_CACHE_HOME": str(folder / "cache")}
    start = time.perf_counter()
    with open(folder / "log", "w") as log:
        process = subprocess.Popen(argv, cwd=folder, env=variables, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, (folder / "log").read_text()
    return Cost(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000)


def unpacked(archive: Path, folder: Path) -> Path:
    """Plain pip fails on an old -std=, so that is mended for both."""
    shutil.unpack_archive(archive, folder / "source")
    (tree,) = (folder / "source").iterdir()
    setup = tree / "setup.py"
    setup.write_text(setup.read_text().replace("c++14", "c++20").replace("c++17", "c++20"))
    return tree


def compare(name: str, version: str, command: Path, scratch: Path) -> tuple[Cost, Cost]:
    """Ours and plain pip's."""
    archive = source_distribution(name, version, scratch)
    ours, plain = scratch / name / "ours", scratch / name / "plain"
    costs = cost_of([command, "run", "--strict", "--arch", "9.0", "--", *PIP, unpacked(archive, ours)], ours)
    assert "did not compile with lean headers" not in (ours / "log").read_text()
    return costs, cost_of([*PIP, unpacked(archive, plain)], plain)


def run(scratch: Path, command: Path, chart: str | None) -> tuple[list[Row], list[str]]:
    costs = {}
    for name, version in {**WITH_UMBRELLAS, **WITH_PLAIN_KERNELS}.items():
        costs[name] = compare(name, version, command, scratch)
        print(name, *costs[name], file=sys.stderr, flush=True)
    rows = [
        Row(
            f"first build of {name}",
            "plain pip",
            ours.wall_s,
            plain.wall_s,
            0.97 if name in WITH_PLAIN_KERNELS else None,
        )
        for name, (ours, plain) in costs.items()
    ]
    notes = [
        f"{name}: {ours.cpu_s:.0f} CPU s against {plain.cpu_s:.0f}; "
        f"the largest process took {ours.largest_mb:.0f} MB against {plain.largest_mb:.0f}"
        for name, (ours, plain) in costs.items()
    ]
    ours, plain = (Cost(*map(statistics.geometric_mean, zip(*side))) for side in zip(*map(costs.get, WITH_UMBRELLAS)))
    notes.append(
        f"Geometric means: {plain.cpu_s / ours.cpu_s:.2f}x in CPU seconds, "
        f"and {ours.largest_mb / plain.largest_mb:.2f} of the memory (at most 0.65)"
    )
    if chart:
        from chart import draw_first_builds

        draw_first_builds({name: (ours.wall_s, plain.wall_s) for name, (ours, plain) in costs.items()}, chart)
    return [*rows, Row("geometric mean, with umbrella headers", "plain pip", ours.wall_s, plain.wall_s, 2)], notes
