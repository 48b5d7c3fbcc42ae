"""Kills that land inside publishing, `merge` and `prune`, beside jobs that keep loading and calling the ops.

CI runs a short form. For the full one, with its counts printed:

    OPSBUILD_STRESS=full python -m pytest -s tests/scenarios/test_aimed_kills.py
"""

import ctypes
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from workshop import plain_source

from opsbuild._runtime import records

KILLS = 1000 if os.environ.get("OPSBUILD_STRESS") == "full" else 18
VALUES = (1, 2, 3)
LAST_CHANGE = {"build": 22, "merge": 36, "prune": 14}  # about how many each makes


def _keep_loading(stop_file):
    """Calls the op that it loaded first, and has a new process load both ops, over and over. Returns how often."""
    import opsbuild._runtime.loader

    opsbuild._runtime.loader.find("a")  # so that the children have nothing left to import
    first, loads = ctypes.CDLL(opsbuild.load("b").library).answer, 0
    held = first()
    while not os.path.exists(stop_file) or loads == 0:
        if (child := os.fork()) == 0:
            try:
                opsbuild._loaded.clear()
                os._exit(any(ctypes.CDLL(opsbuild.load(name).library).answer() not in VALUES for name in "ab"))
            except BaseException as error:
                print(error, flush=True)
                os._exit(2)
        assert os.waitpid(child, 0)[1] == 0 and first() == held
        loads += 1
        time.sleep(0.05)
    return loads


def published_answers(shop):
    answers = []
    for name in "ab":
        (record,) = records.read_records(str(shop.prefix), name).records
        assert not records.damage(str(shop.prefix), record)
        answers.append(shop.call(records.library_path(str(shop.prefix), record)))
    return answers


def test_no_loader_fails_and_nothing_is_lost(quick, faults):
    chance, outcomes, stop_file = random.Random(1), Counter(), quick.folder / "stop"
    for value in VALUES:
        quick.ops(a=plain_source(value), b=plain_source(value)).build("--prefix", f"with{value}").succeeded()
    quick.upkeep("merge", "with1").succeeded()

    def attempt(command, value, env):
        if command == "build":
            return quick.ops(a=plain_source(value), b=plain_source(value)).build(env=env)
        return quick.upkeep(command, *([f"with{value}"] if command == "merge" else ["--older-than", "0"]), env=env)

    with ThreadPoolExecutor() as pool:
        loaders = [pool.submit(quick.in_child, _keep_loading, stop_file) for _ in range(2)]
        try:
            current = 1
            while sum(outcomes.values()) < KILLS and not any(loader.done() for loader in loaders):
                command = chance.choice(list(LAST_CHANGE))
                wanted = chance.choice([value for value in VALUES if value != current])
                if command == "prune":  # so that it has something to delete
                    attempt("merge", current := wanted, None).succeeded()
                kill = {**faults, "FAULT_KILL_AT_CHANGE": chance.randint(1, LAST_CHANGE[command])}
                result = attempt(command, wanted, kill)
                answers = published_answers(quick)
                assert set(answers) <= {current, wanted} and result.status in (0, -signal.SIGKILL), result.stderr
                if result.status != 0:
                    outcomes[command, "" if command == "prune" else f"{answers.count(wanted)} of 2 published"] += 1
                    attempt(command, wanted, None).succeeded()
                assert published_answers(quick) == [quick.answer("a"), quick.answer("b")] == [wanted, wanted]
                current = wanted
        finally:
            stop_file.touch()
        loads = sum(loader.result() for loader in loaders)
    quick.upkeep("prune", "--older-than", "0").succeeded()
    assert len(list((quick.prefix / "builds").iterdir())) == 2 and not list((quick.prefix / "staging").iterdir())
    assert {command for command, _ in outcomes} == set(LAST_CHANGE)
    print(f"\n{sum(outcomes.values())} kills beside {loads} loads: {sorted(outcomes.items())}")
