"""Runs opsbuild and its peers, interleaved, and prints the ratios. Needs `pip install '.[bench]'` and GNU time."""

from __future__ import annotations

import argparse
import os
import tempfile
from pathlib import Path

import commands
from measure import print_rows

PARTS = ["cold", "warm", "steps", "growth"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, action="append", help="may be repeated (default: all)")
    parser.add_argument("--cold-rounds", type=int, default=3, help="cold builds of each rival (default: 3)")
    arguments = parser.parse_args()
    parts = arguments.only or PARTS
    rows, notes = [], []
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if "cold" in parts:
            rows, notes = commands.cold_build(scratch, arguments.cold_rounds)
        if "warm" in parts:
            rows += commands.warm_commands(scratch, rounds=7)
        if "steps" in parts:
            commands.opsbuild(scratch, "build", "cpu_adam", "fused_adam")
            os.environ["OPSBUILD_PREFIX"] = str(scratch / "prefix")
            import steps

            rows += steps.run()
        if "growth" in parts:
            notes += commands.growth(scratch, rounds=5)
    if rows:
        print_rows(rows)
    print("", *notes, sep="\n")


if __name__ == "__main__":
    main()
