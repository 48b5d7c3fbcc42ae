"""ccache and sccache with a shared Redis, and distcc with two workers, also when those are down or die."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest
import servers
import torch
from downloads import conda_environment
from quick_workshop import CALLER, QuickWorkshop, make_tools
from test_lean_bodies import CONVERTS
from test_lean_bodies import KERNEL as LEAN_KERNEL
from workshop import KERNEL, Workshop, plain_source, stable_source, wait_for

NAMES = [f"op{number}" for number in range(12)]


@contextlib.contextmanager
def cached_machine(command, folder, launcher, port):
    """A machine with its own sources, build folder, environment and local cache. Yields what tests do with it."""
    shop = Workshop(command, folder)
    shop.op(stable_source() + plain_source(), {"kernel.cu": KERNEL}, '[op.demo.cuda]\nsources = ["kernel.cu"]')
    python, url = shop.torch_only_environment(), f"redis://127.0.0.1:{port}"
    program = shutil.which("ccache") if launcher == "ccache" else conda_environment("sccache") / "bin/sccache"
    shop.environment.update(CCACHE_DIR=folder / "local", CCACHE_REMOTE_STORAGE=url, SCCACHE_REDIS_ENDPOINT=url)
    shop.environment.update(SCCACHE_DIR=folder / "local", SCCACHE_SERVER_PORT=servers.free_port())

    def build():
        result = shop.build("--arch", "9.0", "--python", python, "--launcher", program, cuda=True).succeeded("1 built")
        assert shop.answer() == 42
        return result

    def hits_and_misses():
        if launcher == "ccache":
            counts = dict(line.split() for line in shop.execute([program, "--print-stats"]).stdout.splitlines())
            return int(counts["direct_cache_hit"]) + int(counts["preprocessed_cache_hit"]), int(counts["cache_miss"])
        stats = json.loads(shop.execute([program, "--show-stats", "--stats-format=json"]).stdout)["stats"]
        return [sum(stats[kind]["counts"].values()) for kind in ("cache_hits", "cache_misses")]

    try:
        yield shop, build, hits_and_misses
    finally:
        if launcher == "sccache":
            shop.execute([program, "--stop-server"])


@pytest.mark.parametrize("launcher", ["ccache", "sccache"])
def test_a_second_machine_compiles_nothing_and_a_third_outlives_the_cache(command, tmp_path, launcher):
    with servers.redis() as redis:
        with cached_machine(command, tmp_path / "first", launcher, redis.port) as (_, build, counts):
            assert "launcher failed" not in build().stderr
            compiles = counts()[1]
        with cached_machine(command, tmp_path / "the/second", launcher, redis.port) as (shop, build, counts):
            assert "launcher failed" not in build().stderr
            assert compiles >= 2 and tuple(counts()) == (compiles, 0)
            shop.write("kernel.cu", KERNEL + "// edited")
            assert shop.row()["status"] == "stale"
            servers.kill(redis)
            build()
    with cached_machine(command, tmp_path / "third", launcher, redis.port) as (_, build, _):
        build()


@pytest.fixture
def farm(shop):
    slow = "#include <iostream>\n"
    shop.ops(**{name: slow + plain_source(number) for number, name in enumerate(NAMES)})
    logs = [shop.folder / name for name in ("first.log", "second.log")]
    with contextlib.ExitStack() as stack:
        workers = [stack.enter_context(servers.distcc_worker(stack.enter_context(log.open("w")))) for log in logs]
        hosts = " ".join(f"127.0.0.1:{worker.port}/4" for worker in workers)
        shop.environment.update(DISTCC_HOSTS=hosts, DISTCC_DIR=shop.folder)
        yield workers, lambda: [log.read_text().count("COMPILE_OK") for log in logs]
    assert [shop.answer(name) for name in NAMES] == list(range(len(NAMES)))


def test_workers_compile_with_more_jobs_than_there_are_cores(shop, farm):
    jobs = str(4 * os.cpu_count())
    result = shop.build("--launcher", "distcc", "--jobs", jobs, env={"DISTCC_FALLBACK": 0})
    assert "launcher failed" not in result.succeeded(f"with {jobs} jobs").stderr
    compiled = farm[1]()
    assert sum(compiled) == len(NAMES) and all(compiled)  # and so no link went there


@pytest.mark.parametrize("own_fallback", [1, 0])
def test_workers_that_die_in_a_build(shop, farm, own_fallback):
    workers, compiled = farm
    build = shop.start_build("--launcher", "distcc", "--jobs", "3", env={"DISTCC_FALLBACK": own_fallback})
    wait_for(lambda: any(compiled()), "a remote compile")
    for worker in workers:
        servers.kill(worker)
    said = build.communicate()[1]
    assert build.returncode == 0 and sum(compiled()) < len(NAMES), said
    assert ("launcher failed" in said) == (not own_fallback)


@pytest.mark.parametrize("launcher", ["ccache", "sccache", "distcc"])
def test_headers_are_lean_under_a_launcher(command, tmp_path, launcher):
    """The header compiles only if what cannot be reached is left out."""
    shop = QuickWorkshop(command, tmp_path, make_tools(tmp_path / "libtorch"))
    shop.write(shop.tools / "include/ATen/one.h", "inline int one() { return 1; }\ninline int unused() { return no; }")
    program = conda_environment("sccache") / "bin/sccache" if launcher == "sccache" else shutil.which(launcher)
    shop.op('#include <ATen/one.h>\nextern "C" int answer() { return one(); }\n', abi="torch")
    with servers.distcc_worker(subprocess.DEVNULL) as worker:
        env = {"DISTCC_HOSTS": f"127.0.0.1:{worker.port}", "DISTCC_DIR": tmp_path, "DISTCC_FALLBACK": 0}
        env.update(
            CCACHE_DIR=tmp_path / "cache", SCCACHE_DIR=tmp_path / "cache", SCCACHE_SERVER_PORT=servers.free_port()
        )
        result = shop.build("--launcher", program, env=env)
        if launcher == "sccache":
            shop.execute([program, "--stop-server"], env)
    assert "launcher failed" not in result.succeeded().stderr and shop.answer() == 1


@pytest.mark.parametrize("launcher", ["ccache", "sccache"])
def test_a_cuda_file_stays_lean_under_a_launcher_after_a_wrong_guess(command, tmp_path, launcher):
    """sccache runs nvcc's steps itself."""
    shop = QuickWorkshop(command, tmp_path, make_tools(tmp_path / "libtorch"))
    shop.write(shop.tools / "build-version", f"2.13.0+cu{torch.version.cuda.replace('.', '')}")
    for name in ("libc10_cuda.so", "libtorch_cuda.so"):
        shutil.copy(shop.tools / "lib/libc10.so", shop.tools / "lib" / name)
    program = conda_environment("sccache") / "bin/sccache" if launcher == "sccache" else shutil.which(launcher)
    kernel = f'#include <ATen/one.h>\n{LEAN_KERNEL}\nextern "C" int given() {{ return at::one(); }}\n'
    shop.op(CALLER, {"kernel.cu": kernel}, '[op.demo.cuda]\nsources = ["kernel.cu"]', abi="torch")
    env = {"CCACHE_DIR": tmp_path / "cache", "SCCACHE_DIR": tmp_path / "cache"}
    env["SCCACHE_SERVER_PORT"] = servers.free_port()
    try:
        for added in (0, 1):  # the cache must notice a change in the body that the guess leaves out
            library = CONVERTS.replace("wrapper.value", f"wrapper.value + {added}")
            shop.write(shop.tools / "include/ATen/one.h", library + "\ninline int unused() { return no; }")
            shutil.rmtree(shop.prefix, ignore_errors=True)
            work = tmp_path / "objects"
            shutil.rmtree(work, ignore_errors=True)
            result = shop.build("--launcher", program, "--arch", "8.0;9.0", "--build-dir", work, cuda=True, env=env)
            assert "launcher failed" not in result.succeeded().stderr and shop.answer() == 1 + added
            assert any(b'"needs_all_bodies":"0' in file.read_bytes() for file in work.rglob("*") if file.is_file())
    finally:
        if launcher == "sccache":
            shop.execute([program, "--stop-server"], env)
