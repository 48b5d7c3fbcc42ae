"""Random extensions and calls mean the same with plain torch, under `opsbuild run`, and in a later job that is served.

A round is one extension of a setup.py, or one call of `load` or `load_inline`. It compares the macros and headers
that the sources saw, the values that they compute, the library's GPU code, and the names that it exports. The rounds of
a batch share one project or program, so that each side imports torch once for all of them.

A round depends only on its seed. CI runs a few dozen. For more, or for one that has failed:

    OPSBUILD_ROUNDS=2000 python -m pytest -n 2 tests/scenarios/test_run_differential.py
    OPSBUILD_ROUNDS=1 OPSBUILD_SEED=1234 python -m pytest tests/scenarios/test_run_differential.py
"""

import os
from pprint import pformat

import pytest
from random_builds import Round, variables_of_batch, write_libraries
from same_meaning import Calls, Extensions, complaints_in, differences

ROUNDS = int(os.environ.get("OPSBUILD_ROUNDS", "44"))
FIRST_SEED = int(os.environ.get("OPSBUILD_SEED", "1"))
KINDS = ("calls", "ninja", "calls", "no_ninja")  # Seeds take these in turn.
SEEDS_IN_A_BLOCK = 100  # The rounds of one kind in one block are a batch.


def batches(*kinds):
    found = {}
    for seed in range(FIRST_SEED, FIRST_SEED + ROUNDS):
        if (kind := KINDS[seed % len(KINDS)]) in kinds:
            found.setdefault(f"{kind}-{seed // SEEDS_IN_A_BLOCK}", []).append(seed)
    return [pytest.param(batch, seeds, id=batch) for batch, seeds in found.items()]


def expect_the_same(rounds, variables, plain, sides, complaints):
    """`sides` has the facts of each other way to get the libraries."""
    report = []
    for side, found in sides.items():
        for name, pairs in differences(plain, found).items():
            report.append(f"\nOPSBUILD_SEED={name.removeprefix('round_')} differs {side}:")
            report += [f"  {fact}: {ours!r}, but {right!r} with plain torch" for fact, (right, ours) in pairs.items()]
            report.append(pformat(rounds[name], width=120, compact=True))
    if report or complaints:
        pytest.fail("\n".join([f"The batch has the variables {variables}.", *report, "", *complaints]), pytrace=False)


def without_texts(call):
    return {**call, "arguments": {key: value for key, value in call["arguments"].items() if "_sources" not in key}}


@pytest.mark.parametrize(("batch", "seeds"), batches("calls"))
def test_calls(shop, batch, seeds):
    write_libraries(shop)
    env, _ = variables_of_batch(shop, batch, shop.folder / "jit" / "any")
    calls = {each.name: each.as_call() for each in (Round(shop, seed) for seed in seeds)}
    program = Calls(shop, calls)
    plain = program.plain(env)
    sides = {"under run": program.under_run(env=env)}
    complaints = complaints_in(program.result)
    sides["in the later job"] = program.later(env)
    expect_the_same({name: without_texts(call) for name, call in calls.items()}, env, plain, sides, complaints)


@pytest.mark.parametrize(("batch", "seeds"), batches("ninja", "no_ninja"))
def test_extensions(shop, batch, seeds):
    write_libraries(shop)
    use_ninja = batch.startswith("ninja")
    compile_folder = shop.folder / "build/temp" if use_ninja else shop.folder
    env, own_variables = variables_of_batch(shop, batch, compile_folder)
    extensions = {each.name: each.as_extension(compile_folder) for each in (Round(shop, seed) for seed in seeds)}
    project = Extensions(shop, shop.folder, extensions, use_ninja, own_variables)
    plain = project.plain(env=env)
    # Without ninja, C files go to Python's own gcc. Beside Clang, `run` leaves those to torch, which then takes ccache.
    has_two_compilers = not use_ninja and env.get("CXX") == "clang++"
    left = {name for name, keys in extensions.items() if has_two_compilers and keys["sources"][0].endswith(".c")}
    sides = {"under run": project.under_run(env={**env, "TORCH_NO_COMPILER_WRAPPER": "1"} if left else env)}
    complaints = [line for line in complaints_in(project.result) if not any(f"`{name}`" in line for name in left)]
    built = {name for name in extensions if f"built `{name}`" in project.result.stderr}
    complaints += [f"run did not build {name}" for name in extensions.keys() - left - built]
    expect_the_same(extensions, f"{env}, and its setup.py sets {own_variables}", plain, sides, complaints)
