"""Times a job whose calls to compile are all served, against the number of calls."""

from __future__ import annotations

import sys
from functools import partial
from pathlib import Path

from commands import execute, opsbuild
from measure import interleave

# It times the calls alone, since importing torch takes longer than all of them.
PROGRAM = """import pathlib, time
from torch.utils.cpp_extension import load
folder = pathlib.Path(__file__).parent
sources = sorted(folder.glob("*.cpp"))
start = time.perf_counter()
for source in sources:
    load(source.stem, [str(source)], is_python_module=False)
(folder / "seconds").write_text(str(time.perf_counter() - start))
"""


def prepare(folder: Path, count: int) -> None:
    folder.mkdir()
    (folder / "job.py").write_text(PROGRAM)
    for number in range(count):
        (folder / f"op{number}.cpp").write_text(f'extern "C" int answer() {{ return {number}; }}\n')
    opsbuild(folder, "run", "--strict", "--no-cuda", "--", sys.executable, folder / "job.py", **variables(folder))


def variables(folder: Path) -> dict[str, str]:
    return {"TORCH_EXTENSIONS_DIR": str(folder / "jit")}


def serve(folder: Path) -> float:
    prefix = str(folder / "prefix")
    execute(sys.executable, folder / "job.py", OPSBUILD_PREFIX=prefix, OPSBUILD_NO_JIT="1", **variables(folder))
    return float((folder / "seconds").read_text())


def run(scratch: Path, rounds: int) -> list[str]:
    folders = {count: scratch / f"calls{count}" for count in (30, 300)}
    for count, folder in folders.items():
        prepare(folder, count)
    tasks = {f"Serving {count} calls": partial(serve, folder) for count, folder in folders.items()}
    times = interleave(tasks, rounds, timer=lambda task: task())
    few, many = times.values()
    lines = [f"{name}: {seconds:.3f} s" for name, seconds in times.items()]
    return [*lines, f"Ten times the calls take {many / few:.1f} times as long (at most 10)"]
