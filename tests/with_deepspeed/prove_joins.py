"""Adds to _deepspeed/joins.json the ops of the installed DeepSpeed whose sources give the same code when joined.

Usage: prove_joins.py COMMAND OP..., where COMMAND is opsbuild's and PYTHONPATH has this checkout's tools/python.
Each op is compiled apart and joined, for both accelerators at the default CPU level. That takes a minute or two.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from propose_join import join

from opsbuild._deepspeed import joining
from opsbuild._runtime import installed_deepspeed

sys.path.append(str(Path(__file__).parents[1] / "scenarios"))
from same_code import FLAGS, differences

ROOT = installed_deepspeed.folder()


def output_of(argv, folder, **variables):
    environment = {**os.environ, "OPSBUILD_NO_JOIN": "1", **variables}
    return subprocess.check_output(argv, cwd=folder, env=environment, text=True)


def builders_entries(accelerator, folder):
    cuda = "13.0" if accelerator == "cuda" else ""
    question = {"accelerator": accelerator, "cuda": cuda, "archs": ["8.0"], "archs_are_guessed": False}
    script = Path(joining.__file__).with_name("read_builders.py")
    printed = output_of([sys.executable, script, json.dumps({**question, "cpu_features": ["avx2"]})], folder)
    return {entry["name"]: entry for entry in json.loads(printed.rpartition("opsbuild-result:")[2])["ops"]}


def planned_flags(command, op, source, accelerator, folder):
    options = ["--from", "deepspeed", "--arch", "8.0", "--cpu", "x86-64-v3", "--dry-run", "--json", op]
    plan = json.loads(output_of([command, "build", *options], folder, DS_ACCELERATOR=accelerator))
    (commands,) = (each["commands"] for each in plan["ops"] if each["name"] == f"deepspeed.{op}")
    argv = next(argv for argv in commands if source in argv)
    return argv[: argv.index("-c")]


def assembly_of(flags, source):
    return output_of([*flags, *FLAGS, "-iquote", ROOT, source, "-o", "-"], ROOT)


def prove(command, entry, accelerator, folder):
    """The entry for joins.json, or None."""
    sources, text = join(entry.get("sources", []), entry.get("include_dirs", []), ROOT)
    if not sources:
        return None
    file = Path(folder, "joined.cpp")
    file.write_text(text.replace('#include "', f'#include "{ROOT}/'))  # so that __FILE__ is the same
    flags = planned_flags(command, entry["name"], sources[0], accelerator, folder)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        joined, *apart = pool.map(functools.partial(assembly_of, flags), [file, *sources])
    found = differences(apart, joined)
    print(f"{entry['name']} on {accelerator}: {len(sources)} files, {len(found)} differences", *found[:20], sep="\n  ")
    relative = [os.path.relpath(source, ROOT) for source in sources]
    return None if found else {"op": entry["name"], "sources": relative, "lines": text.splitlines()}


def main(command, ops):
    proven = json.loads(joining.PROVEN_JOINS.read_text())
    with tempfile.TemporaryDirectory() as folder:
        for accelerator in ("cpu", "cuda"):
            entries = builders_entries(accelerator, folder)
            for entry in (entries[op] for op in ops if "join_key" in entries.get(op, {})):
                if any(entry["join_key"] in each["keys"] for each in proven):
                    continue
                if new := prove(command, entry, accelerator, folder):
                    same = next((each for each in proven if {**each, **new} == each), None)
                    if same is None:
                        proven.append(same := {**new, "keys": {}})
                    same["keys"][entry["join_key"]] = (
                        f"DeepSpeed {installed_deepspeed.version()} on {accelerator}, torch {version('torch')}"
                    )
                    joining.PROVEN_JOINS.write_text(json.dumps(proven, indent=1) + "\n")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
