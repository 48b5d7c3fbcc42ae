"""Triton's kernels and tuning results are recorded under `run`, and are hits from the prefix."""

import os
import shlex
import sys
from importlib.util import find_spec

import pytest
from triton_jobs import (
    HAS_LAUNCHERS,
    KERNELS,
    LAUNCHES,
    ON_FAKE_GPU,
    TUNES,
    files_with,
    linked_triton,
    make_driver,
    told,
)

REFUSES_TO_BE_MADE = """
class Manager:
    def __init__(self, key):
        raise AssertionError("the program's cache manager was made")
"""

# Inductor's class for one kernel, as its generated code and its compile workers use it.
AS_INDUCTOR = f"""{ON_FAKE_GPU}
import torch, kernels_of_job
from torch._inductor.runtime.hints import DeviceProperties, HeuristicType
from torch._inductor.runtime.triton_heuristics import CachingAutotuner
gpu = DeviceProperties(type="cuda", index=0, multi_processor_count=132, cc=90, major=9, warp_size=32)
meta = dict(signature=dict(numbers="*fp32", BLOCK="constexpr"), device=gpu, constants={{}}, configs=[{{}}])
config = triton.Config(dict(BLOCK=128))
kind = HeuristicType.POINTWISE
tuner = CachingAutotuner(kernels_of_job.scale, meta, [config], False, [], False, kind, inductor_meta={{}})
hits = []
triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
result = type(tuner._precompile_config(config)).__name__, hits, os.getpid()
"""

IN_A_COMPILE_WORKER = """
import os, sys
os.environ["TORCH_CUSTOM_PYTHONPATH"] = os.pathsep.join(sys.path)  # or an installed opsbuild would hide a checkout's
from torch._inductor.async_compile import AsyncCompile
*result, worker = AsyncCompile.process_pool().submit(eval, "__import__('as_inductor').result", {}).result()
print(*result, worker != os.getpid())
"""

USES_LIGER = f"""{ON_FAKE_GPU}
import torch
from liger_kernel import ops
rows, row = (torch.ones(shape, dtype=torch.bfloat16, requires_grad=True) for shape in ((64, 1024), (1024,)))
for result in (
    ops.LigerRMSNormFunction.apply(rows, row, 1e-6),
    ops.LigerLayerNormFunction.apply(rows, row, row, 1e-6),
    ops.LigerSiLUMulFunction.apply(rows, rows),
    ops.LigerGELUMulFunction.apply(rows, rows),
):
    result.backward(torch.ones_like(result))
"""


@pytest.fixture(scope="module")
def driver(made_once):
    return {"LD_LIBRARY_PATH": made_once("launching_driver", make_driver)}


def job_in(shop, program, kernels=KERNELS):
    shop.write("kernels_of_job.py", kernels)
    return shop.write("job.py", program)


@pytest.fixture(scope="module")
def recorder(new_shop, made_once, driver):
    """Its job, HOME and TMPDIR are below a folder with a secret name. Triton's own cache was warm."""

    def record(folder):
        shop = new_shop(folder)
        env = {**driver, "TRITON_CACHE_DIR": folder / "own", "TOKEN": "hunter2"}
        job = job_in(shop, LAUNCHES + TUNES)
        (folder / "unaided.txt").write_text(shop.unaided(job, env=env).succeeded().stdout)
        assert files_with("hunter2", folder / "own") != []
        result = shop.record(job, env=env).succeeded("3 entries of `triton.kernels`", "1 entry of `triton.tuning`")
        assert result.stdout == (folder / "unaided.txt").read_text()

    return new_shop(made_once("hunter2_kernels", record))


@pytest.fixture
def node(shop, recorder):
    return shop.moved_from(recorder)


def test_the_entries_name_no_folder_of_the_builders(recorder):
    assert files_with("hunter2", recorder.prefix) == []
    assert files_with(sys.prefix, recorder.prefix / "entries") == []
    assert bool(recorder.entries("triton.launchers")) == HAS_LAUNCHERS


def test_all_is_served_and_nothing_written_whatever_cache_the_program_chooses(node, recorder, driver):
    node.write("own_cache.py", REFUSES_TO_BE_MADE)
    env = {**driver, "TRITON_CACHE_MANAGER": "own_cache:Manager", "OPSBUILD_NO_JIT": "1", "SLOW_WARPS": "8"}
    env.update(linked_triton(node.folder / "another_environment"))
    result = node.on_node(job_in(node, LAUNCHES + TUNES), env=env).succeeded()
    unaided = (recorder.folder / "unaided.txt").read_text().splitlines()
    assert told(result, "hit") == ["scale", "scale"] and told(result, "compiled") == told(result, "measured") == []
    assert told(result, "best") == ["8 True False"] and told(result, "launch")[-1] == "256"
    for line in result.stdout.splitlines():
        assert line.replace("hit", "compiled") in unaided
    assert "reset" in result.stdout and "opsbuild:" not in result.stderr
    assert list(node.folder.glob("machine*/*/*")) == []


def test_an_edited_function_is_compiled_in_silence(node, driver):
    job = job_in(node, LAUNCHES, KERNELS.replace("x * 2", "x * 3"))
    result = node.on_node(job, env={**driver, "OPSBUILD_NO_JIT": "1"}).succeeded()
    assert told(result, "compiled") == ["scale"] and "opsbuild:" not in result.stderr


@pytest.mark.parametrize(
    "change",
    [{"FAKE_GPU_MODEL": "Another GPU", "SLOW_WARPS": "8"}, {"FAKE_MAX_THREADS": "128"}],
    ids=["model", "limit"],
)
def test_tuning_is_done_again_where_the_recorded_winner_may_not_be_right(node, driver, change):
    result = node.on_node(job_in(node, TUNES), env={**driver, **change}).succeeded()
    assert "4" in told(result, "measured") and told(result, "best") == ["4 True False"]
    assert told(result, "compiled") == []


def test_a_tuner_of_something_other_than_a_kernel_is_left_alone(node):
    program = """import triton, types
kernel = types.SimpleNamespace(fn=lambda: None, run=lambda **meta: print("warps", meta["num_warps"]))
configs = [triton.Config({}, num_warps=warps) for warps in (4, 8)]
triton.runtime.Autotuner(kernel, [], configs, [], None, None, do_bench=lambda launch, quantiles: 1).run()"""
    assert told(node.job("-c", program).succeeded(), "warps") == ["4"]


def test_tuning_is_served_to_a_program_that_wraps_the_tuner(node, driver):
    wraps = """import functools, triton
run = triton.runtime.Autotuner.run
triton.runtime.Autotuner.run = functools.partialmethod(lambda *args, **kwargs: run(*args, **kwargs))"""
    result = node.on_node(job_in(node, wraps + TUNES), env=driver).succeeded()
    assert told(result, "measured") == [] and told(result, "best") == ["8 True False"]


def test_a_damaged_kernel_is_compiled_with_a_warning(node, driver):
    for cubin in node.prefix.rglob("*.cubin"):
        cubin.write_bytes(cubin.read_bytes()[::-1])
    result = node.on_node(job_in(node, LAUNCHES), env=driver).succeeded("`triton.kernels` is passed over")
    assert told(result, "compiled") == ["scale"]


@pytest.mark.slow
def test_inductors_compile_workers_are_served_and_keep_their_static_launcher(node, driver):
    node.write("as_inductor.py", AS_INDUCTOR)
    job, env = job_in(node, IN_A_COMPILE_WORKER), {**driver, "TORCHINDUCTOR_COMPILE_THREADS": "2"}
    recorded = node.record(job, env=env).succeeded("1 entry of `triton.kernels`")
    assert recorded.stdout == "StaticTritonCompileResult [False] True\n"
    assert node.on_node(job, env=env).succeeded().stdout == "StaticTritonCompileResult [True] True\n"


@pytest.mark.slow
@pytest.mark.parametrize("change", [{"MAJOR": "8"}, {"TRITON_DISABLE_LINE_INFO": "1"}, {"TRITON_ALWAYS_COMPILE": "1"}])
def test_another_gpu_or_setting_is_a_miss(node, driver, change):
    assert told(node.on_node(job_in(node, LAUNCHES), env={**driver, **change}).succeeded(), "compiled") == ["scale"]


@pytest.mark.slow
def test_a_kernel_from_a_file_of_ir_is_not_recorded_with_its_path(node, recorder, driver):
    text = next(recorder.prefix.rglob("*.ttir")).read_text().replace('"kernels_of_job.py"', '"/hunter2/kernels.py"')
    job = job_in(node, f"{ON_FAKE_GPU}\ntriton.compile({str(node.write('scale.ttir', text))!r})")
    node.record(job, env=driver).succeeded("is not recorded, because")
    assert files_with("hunter2", node.prefix) == []


@pytest.mark.slow
def test_tritons_own_cache_of_timings_is_recorded_too(shop, driver):
    program = TUNES.replace(", pre_hook=hooks[warps]", "").replace("current = []", "current = [4]")
    job = job_in(shop, program.replace("best is", "best =="))
    env = {**driver, "TRITON_CACHE_AUTOTUNING": "1", "TRITON_CACHE_DIR": shop.folder / "own"}
    assert len(told(shop.unaided(job, env=env).succeeded(), "measured")) == 2
    assert told(shop.record(job, env=env).succeeded("1 entry of `triton.tuning`"), "measured") == []
    served = shop.on_node(job, env={**driver, "TRITON_CACHE_AUTOTUNING": "1"}).succeeded()
    assert told(served, "measured") == told(served, "compiled") == [] and told(served, "best") == ["4 True True"]
    assert not (shop.folder / "machine3/home/.triton").exists()


@pytest.mark.slow
def test_eight_ranks_record_and_are_served_at_once(shop, driver):
    rank = shlex.join([sys.executable, str(job_in(shop, TUNES))])
    ranks = ("-c", f"seq 8 | xargs -P 8 -I @ sh -c {shlex.quote(rank + ' > out@')} && cat out?")
    shop.record(*ranks, python="sh", env=driver).succeeded("`triton.kernels`")
    served = shop.on_node(*ranks, python="sh", env=driver).succeeded()
    assert told(served, "best") == ["8 True False"] * 8
    assert told(served, "compiled") == told(served, "measured") == []


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("liger_kernel"), reason="tests/with_triton/run.sh installs Liger")
def test_ligers_kernels_are_hits(shop, driver):
    job = job_in(shop, USES_LIGER)
    kernels = told(shop.record(job, env=driver).succeeded("`triton.kernels`"), "compiled")
    served = shop.on_node(job, env={**driver, "OPSBUILD_NO_JIT": "1"}).succeeded()
    assert len(kernels) == 8 and told(served, "hit") == kernels and told(served, "compiled") == []
    assert files_with(os.path.dirname(find_spec("liger_kernel").origin), shop.prefix) == []
