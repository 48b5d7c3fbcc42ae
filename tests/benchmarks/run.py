"""Runs opsbuild and its peers, interleaved, and prints the ratios. docs/performance.md says what it needs."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import bundle
import commands
import compiled_start
import doctor
import entries
import first_builds
import serving
import wheel_hit
import with_cmake
import with_deepspeed
import with_pip
from measure import Row, print_rows

HERE = Path(__file__).parent
# The last two change malloc's settings in this process for good.
PARTS = [
    "cold",
    "bundle",
    "warm",
    "edit",
    "growth",
    "doctor",
    "serving",
    "compiled",
    "entries",
    "first",
    "deepspeed-cpu",
    "deepspeed-cuda",
    "deepspeed",
    "joining",
    "pip",
    "cmake",
    "wheels",
    "calls",
    "steps",
    "others",
    "kernels",
]


def call_costs(scratch: Path):
    """A process decides once whether it uses `direct_calls`, so each table has its own."""
    commands.opsbuild(scratch, "build", "--manifest", HERE / "empty_operators.toml")
    for title in ("After a plain build:", "Without direct_calls:"):
        yield f"{title}\n\n" + subprocess.check_output([sys.executable, HERE / "calls.py"], text=True)
        if title.startswith("After"):
            commands.opsbuild(scratch, "remove", "direct_calls")


def measure(part: str, scratch: Path, arguments: argparse.Namespace) -> tuple[list[Row], list[str]]:
    """A part's rows, and its figures that have no peer."""
    if part == "cold":
        return commands.cold_build(scratch, arguments.cold_rounds)
    if part == "bundle":
        return bundle.run(scratch), []
    if part == "warm":
        return commands.warm_commands(scratch, rounds=7), []
    if part == "edit":
        return commands.edit_loop(scratch, rounds=3), []
    if part == "growth":
        return [], commands.growth(scratch, rounds=5)
    if part == "doctor":
        return doctor.run(scratch, commands.BIN / "opsbuild", rounds=5)
    if part == "serving":
        return [], serving.run(scratch, rounds=7)
    if part == "compiled":
        return compiled_start.run(scratch, rounds=5), []
    if part == "entries":
        return entries.run(scratch, rounds=9)
    if part == "first":
        return first_builds.run(
            scratch, commands.BIN / "opsbuild", arguments.charts and f"{arguments.charts}/first-builds.svg"
        )
    if part in ("deepspeed-cpu", "deepspeed-cuda"):
        return [with_deepspeed.first_build(scratch, part.partition("-")[2])], []
    if part == "deepspeed":
        return with_deepspeed.run(scratch)
    if part == "joining":
        return with_deepspeed.joining(scratch), []
    if part == "wheels":
        return wheel_hit.run(scratch, rounds=7), []
    if part == "cmake":
        return with_cmake.run(scratch, rounds=3)
    if part == "pip":
        return [], list(with_pip.run(scratch))
    commands.opsbuild(scratch, "build")
    os.environ["OPSBUILD_PREFIX"] = str(scratch / "prefix")
    if part == "calls":
        return [], list(call_costs(scratch))
    import inference
    import steps

    if part == "kernels":
        return inference.cpu_rows(
            chart=arguments.charts and f"{arguments.charts}/kernels.svg"
        ) + inference.gpu_rows(), []
    return steps.cpu_rows() + steps.gpu_rows() if part == "steps" else steps.other_rows(), []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="may be repeated (default: all)")
    parser.add_argument("--cold-rounds", type=int, default=3, help="cold builds of cpu_adam by each (default: 3)")
    parser.add_argument("--charts", metavar="DIR", help="draw the charts there that docs/ has")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for part in (part for part in PARTS if part in (arguments.only or PARTS)):
            print(f"## {part}\n", flush=True)
            rows, notes = measure(part, Path(scratch), arguments)
            if rows:
                print_rows(rows)
            print("", *notes, sep="\n", flush=True)


if __name__ == "__main__":
    main()
