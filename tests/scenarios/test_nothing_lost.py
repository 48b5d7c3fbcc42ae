"""Kills, races and full disks never cost a prefix its last good build.

CI runs a short form. For the full one, with its counts printed:

    OPSBUILD_STRESS=full python -m pytest -s tests/scenarios/test_nothing_lost.py
"""

import itertools
import os
import random
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from workshop import TORCH, evaluate, plain_source

FULL = os.environ.get("OPSBUILD_STRESS") == "full"
KILLS, BUILDERS, LOADERS, ROUNDS = (200, 16, 64, 3) if FULL else (6, 4, 8, 1)

# Load tests then open libtorch and skip Python's seconds of importing, so more kills land on the work itself.
QUICK = ("--torch", TORCH)


def expect_old_or_new_then_recovery(shop, old, new, arguments):
    found = shop.answer()
    assert found in (old, new)
    shop.build(*arguments).succeeded()
    assert shop.answer() == new and str(shop.library()) == shop.python("opsbuild.load('demo').library")
    return "new" if found == new else "old"


def test_builds_killed_at_random_moments(shop):
    chance, outcomes, duration_s = random.Random(1), Counter(), {}
    for value, arguments in enumerate([QUICK, ()]):
        start = time.monotonic()
        shop.op(plain_source(value)).build(*arguments).succeeded()
        duration_s[arguments] = time.monotonic() - start
    for value in itertools.count(2):
        arguments = () if value % 10 == 0 else QUICK
        shop.write("demo.cpp", plain_source(value))
        build = shop.start_build(*arguments)
        time.sleep(chance.uniform(0, duration_s[arguments]))
        if chance.random() < 0.5:  # as a scheduler or the out-of-memory killer would, with its children or alone
            subprocess.run(["pkill", "-KILL", "--session", str(build.pid)])
        build.kill()
        build.communicate()
        found = expect_old_or_new_then_recovery(shop, value - 1, value, arguments)
        outcomes[found if build.returncode == -signal.SIGKILL else "finished first"] += 1
        if outcomes["old"] + outcomes["new"] == KILLS:
            break
    assert not list((shop.prefix / "staging").iterdir())
    print(f"\n{KILLS} kills; the loader then got: {dict(outcomes)}")


def test_a_build_killed_before_each_of_its_renames(built, faults):
    outcomes = []
    for count in itertools.count(1):
        built.write("demo.cpp", plain_source(42 + count))
        result = built.build(*QUICK, env={**faults, "FAULT_KILL_AT_RENAME": count})
        if result.status == 0:
            break
        assert result.status == -signal.SIGKILL
        outcomes.append(expect_old_or_new_then_recovery(built, 41 + count, 42 + count, QUICK))
    assert outcomes == sorted(outcomes, reverse=True) and set(outcomes) == {"old", "new"}


@pytest.mark.parametrize("locks", ["honoured", "ignored"])
def test_builders_loaders_and_prune_at_once(built, faults, locks):
    env = built.compiler(f"echo >> {built.folder}/compiles")
    env.update({**faults, "FAULT_NO_LOCKS": "1"} if locks == "ignored" else {})
    values, done = [42], threading.Event()

    def repeat(action, pause_s):
        count = 0
        while not done.wait(random.uniform(0, pause_s)) or count == 0:
            action()
            count += 1
        return count

    def load():
        assert built.answer() in values

    def prune():
        built.run("prune", "--older-than", "0", "--prefix", built.prefix, env=env).succeeded()

    with ThreadPoolExecutor(LOADERS + 1) as pool:
        pruner = pool.submit(repeat, prune, 0.1)
        loaders = [pool.submit(repeat, load, LOADERS / 8) for _ in range(LOADERS)]
        try:
            for value in range(ROUNDS):
                values.append(value)
                built.write("demo.cpp", plain_source(value))
                # Each has its own build folder, as on its own node.
                builds = [built.start_build(*QUICK, "--build-dir", f"node{n}", env=env) for n in range(BUILDERS)]
                for build in builds:
                    said = build.communicate(timeout=600)[1]
                    assert build.returncode == 0, said
                assert built.answer() == value
        finally:
            done.set()
        loads, prunes = sum(loader.result() for loader in loaders), pruner.result()
    compiles = len((built.folder / "compiles").read_text())
    assert compiles == ROUNDS or locks == "ignored"
    print(f"\nlocks {locks}: {ROUNDS} x {BUILDERS} builders, {compiles} compiles, {loads} loads, {prunes} prunes")


def test_a_prefix_whose_disk_fills_at_any_point(built):
    disk, after = built.folder / "disk", built.folder / "after"
    disk.mkdir()
    built.write("demo.cpp", plain_source(7))
    statuses = []
    for free_kb in range(0, 200, 4 if FULL else 16):
        shutil.rmtree(after, ignore_errors=True)
        script = f"""mount -t tmpfs -o size=1m none {disk}; cp -a {built.prefix} {disk}
            cat /dev/zero > {disk}/filler 2>&- || truncate -s -{free_kb}K {disk}/filler
            "$@" || status=$?; cp -a {disk}/prefix {after}; exit $status"""
        result = built.build(*QUICK, "--prefix", disk / "prefix", before=built.private_mounts(script))
        statuses.append(result.status)
        if result.status == 0:
            assert built.answer(env={"OPSBUILD_PREFIX": after}) == 7
            break
        result.failed("No space left", f"make room on {disk}")
        assert built.answer(env={"OPSBUILD_PREFIX": after}) in (42, 7)
    assert statuses[0] == 1 and statuses[-1] == 0


def _as_nobody(code):
    import opsbuild._runtime.loader

    opsbuild._runtime.loader.searched_prefixes()  # imports the last of Python's own files, which may be root's alone

    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
    return evaluate(code)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_prefix_built_by_root_is_used_by_another_user(shop):
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        env = {"OPSBUILD_PREFIX": f"{folder}/prefix", "HOME": None, "PATH": ""}
        call = "ctypes.CDLL(opsbuild.load('demo').library).answer()"
        shop.op().build("--prefix", f"{folder}/prefix").succeeded()
        assert shop.in_child(_as_nobody, call, env=env) == 42
        os.chmod(f"{folder}/prefix/records", 0o700)
        with pytest.raises(ImportError, match=r"may not read.*\nhint: .*chmod -R a\+rX"):
            shop.in_child(_as_nobody, call, env=env)


def test_a_read_only_prefix_serves_loads_and_reports(built):
    read_only = built.private_mounts(f"mount --bind -o ro {built.prefix} {built.prefix}")
    assert built.row(before=read_only)["status"] == "ready"
    built.run("verify", before=read_only).succeeded()
    for change in (["remove", "demo"], ["prune"], ["build"]):
        built.run(*change, before=read_only).failed("Read-only file system", "--prefix")
    assert built.answer() == 42
