"""After any change, an incremental build answers as a build from nothing does, and the report had said so.

A round is one random change to one project. Several projects share a manifest, so that a command serves several rounds.
CI runs a few dozen. For more, with the counts printed:

    OPSBUILD_ROUNDS=5000 python -m pytest -s tests/scenarios/test_random_changes.py
"""

import os
import random
import shutil
from collections import Counter

from random_projects import Objects, Project, random_variables

ROUNDS = int(os.environ.get("OPSBUILD_ROUNDS", "60"))
FIRST_SEED = int(os.environ.get("OPSBUILD_SEED", "1"))
PROJECTS, STEPS = 4, 25  # for each seed


def run_series(shop, objects, seed, steps, counts):
    chance, folder = random.Random(seed), shop.manifest.parent
    for earlier in (folder, shop.prefix, shop.folder / "cache"):
        shutil.rmtree(earlier, ignore_errors=True)
    projects = [Project(folder / f"p{number}", chance, objects) for number in range(PROJECTS)]
    env, history = {}, []

    def rows(subcommand, *arguments):
        result = shop.run(*shop.arguments(subcommand, "--json", *arguments), env=env).succeeded()
        return {row["name"]: row for row in result.json["ops"]}

    def write_manifest():
        shop.write(shop.manifest, "\n".join(["schema = 1", *(project.entry() for project in projects), ""]))

    write_manifest()
    rows("build")
    for _ in range(steps):
        history.append([project.change() for project in projects])
        if chance.random() < 0.2:
            env = random_variables(folder, chance)
            history[-1].append(env)
        write_manifest()
        shutil.rmtree(shop.folder / "fresh", ignore_errors=True)
        fresh = rows("build", "--prefix", "fresh/prefix", "--build-dir", "fresh/objects")
        reported, rebuilt = rows("report"), rows("build")
        for name, row in reported.items():
            where = f"{name} with seed {seed}, after {history[-3:]}"
            right, old = shop.call(fresh[name]["library"]), shop.call(row["library"])
            assert shop.call(rebuilt[name]["library"]) == right and rebuilt[name]["status"] == "ready", where
            assert row["status"] == "stale" or old == right, where
            assert row["status"] == "ready" or row["library"] != rebuilt[name]["library"], where
            counts[f"{'another' if old != right else 'the same'} answer, reported {row['status']}"] += 1
    assert {name: row["library"] for name, row in rows("build").items()} == {
        n: r["library"] for n, r in rebuilt.items()
    }


def test_an_incremental_build_equals_a_build_from_nothing(quick):
    objects, counts, seed = Objects(quick.folder), Counter(), FIRST_SEED
    while (done := sum(counts.values())) < ROUNDS:
        run_series(quick, objects, seed, min(STEPS, -(-(ROUNDS - done) // PROJECTS)), counts)
        seed += 1
    print(f"\n{sum(counts.values())} rounds: {dict(counts)}")
    assert counts["another answer, reported stale"] and counts["the same answer, reported ready"]
