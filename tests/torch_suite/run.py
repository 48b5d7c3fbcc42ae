"""Runs torch's own tests of AdamW, once on torch's class and once on ours, and compares the outcomes.

Usage: run.py FOLDER, where FOLDER is `test` in PyTorch's sources, from a checkout or from `apt-get source pytorch`.
It needs the op `fused_adam` and the package `expecttest`. It fails if a test passes on torch's class and not on ours.
"""

import json
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from pathlib import Path

CLASSES = ("torch", "opsbuild")


def tests_in(suite):
    for each in suite:
        yield from tests_in(each) if isinstance(each, unittest.TestSuite) else [each]


def outcome_of(test):
    """Returns "passed", "failed" or "skipped", and the reason."""
    result = unittest.TestResult()
    unittest.TestSuite([test]).run(result)
    if faults := result.errors + result.failures:
        return "failed", faults[0][1]
    if result.unexpectedSuccesses:
        return "failed", "it was expected to fail"
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def run_tests(folder, package, output):
    import torch

    import opsbuild

    if package == "opsbuild":
        torch.optim.AdamW = opsbuild.optim.AdamW  # before torch's tests import it
    sys.path.insert(0, folder)
    import test_optim  # it imports the tests in the folder `optim` too

    (listed,) = (info.optim_cls for info in test_optim.optim_db if info.name == "AdamW")
    assert listed.__module__.startswith(package), listed
    tests = tests_in(unittest.defaultTestLoader.loadTestsFromModule(test_optim))
    outcomes = {test.id(): outcome_of(test) for test in tests if "adamw" in test.id().lower()}
    Path(output).write_text(json.dumps(outcomes))


def main(folder):
    outcomes = {}
    with tempfile.NamedTemporaryFile("r") as file:
        for package in CLASSES:
            subprocess.run([sys.executable, __file__, folder, package, file.name], check=True)
            outcomes[package] = json.loads(Path(file.name).read_text())
    for package, tests in outcomes.items():
        for name, (outcome, reason) in tests.items():
            if outcome == "failed":
                print(f"--- {name} failed on {package}.optim.AdamW\n{reason}")
    for reason, count in Counter(why for outcome, why in outcomes["opsbuild"].values() if outcome == "skipped").items():
        print(f"{count} skipped: {reason}")
    for package, tests in outcomes.items():
        counts = Counter(outcome for outcome, _ in tests.values())
        print(
            f"{package}.optim.AdamW:", ", ".join(f"{counts[each]} {each}" for each in ("passed", "failed", "skipped"))
        )
    passed = [{name for name, (outcome, _) in outcomes[package].items() if outcome == "passed"} for package in CLASSES]
    return 0 if passed[0] and passed[0] <= passed[1] else 1


if __name__ == "__main__":
    if len(sys.argv) not in (2, 4):
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else run_tests(*sys.argv[1:]))
