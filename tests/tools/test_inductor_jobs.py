"""torch.compile in the cases that each need a recording of their own."""

import json
import shutil
import sys

import pytest
from test_inductor import FOLDER, JOB, assert_no_marker, assert_one_error, ours

from opsbuild._runtime.host import cpu_features

pytestmark = pytest.mark.slow
V3 = ("--no-cuda", "--cpu", "x86-64-v3")
CACHES_OFF = {"TORCHINDUCTOR_FORCE_DISABLE_CACHES": "1"}
needs_avx512 = pytest.mark.skipif("avx512f" not in cpu_features(), reason="this CPU must be better than x86-64-v3")


@pytest.fixture(scope="module")
def warm(tmp_path_factory):
    """Inductor's own cache, which the recordings share, so that its header and probes are compiled once."""
    return {"TMPDIR": tmp_path_factory.mktemp(FOLDER)}


def assert_served(shop, *steps, numbers, env=None):
    result = shop.on_node(JOB, *steps, env=env).succeeded()
    assert (result.json["numbers"], ours(result)) == (numbers, [])
    return result.json


def test_distilgpt2_generates_and_trains(shop, warm):
    from huggingface_hub import snapshot_download

    model = {"MODEL": snapshot_download("distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"])}
    numbers = shop.unaided(JOB, "distilgpt2", env={**warm, **model}).succeeded().json["numbers"]
    losses = numbers["distilgpt2"][1]
    assert losses[-1] < losses[0]
    recording = shop.record(JOB, "distilgpt2", env={**warm, **model}).succeeded()
    assert recording.json["numbers"] == numbers
    assert "warning: " not in recording.stderr
    assert assert_served(shop, "distilgpt2", numbers=numbers, env=model)["generated"] == 0
    assert_no_marker(shop.prefix, FOLDER, "site-packages")


@pytest.fixture(scope="module")
def for_v3(new_shop, tmp_path_factory, warm):
    shop = new_shop(tmp_path_factory.mktemp("v3"))
    shop.numbers = shop.record(JOB, "train", options=V3, env=warm).succeeded().json["numbers"]
    return shop


@needs_avx512
@pytest.mark.parametrize("env", [{}, CACHES_OFF], ids=["graphs", "libraries"])
def test_a_level_is_served_to_a_better_cpu(for_v3, env):
    for entry in for_v3.entries("inductor.kernels"):
        features = json.loads((entry / "entry.json").read_text())["needs"]["cpu_features"]
        assert "avx2" in features and "avx512f" not in features
    assert_served(for_v3, "train", numbers=for_v3.numbers, env=env)


@needs_avx512
def test_a_level_never_mixes_with_this_cpus_own_code(shop, for_v3, warm):
    shop.moved_from(for_v3)
    unaided = shop.unaided(JOB, "train", "small", env=warm).succeeded().json["numbers"]
    assert unaided["train"] != for_v3.numbers["train"]  # so the recording has left nothing in Inductor's own cache
    mixed = shop.job(JOB, "train", "small", env=warm).succeeded("`opsbuild run --cpu x86-64-v3 -- COMMAND`")
    assert mixed.json["numbers"] == {**unaided, **for_v3.numbers}
    shop.record(JOB, "train", "small", env=warm).succeeded()
    shop.record(JOB, "small", options=V3, env=warm).succeeded()
    shop.run("prune").succeeded()
    assert_served(shop, "train", "small", numbers=unaided)


@needs_avx512
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_an_older_cpu_runs_its_level_and_is_refused_the_rest(shop, for_v3, warm):
    shop.moved_from(for_v3).record(JOB, "train", "small", env=warm).succeeded()
    haswell = ["qemu-x86_64", "-cpu", "Haswell"]
    result = shop.job(JOB, "train", "small", env={"OPSBUILD_NO_JIT": "1"}, before=haswell)
    assert_one_error(result, ", in small\n", "`opsbuild run --cpu x86-64-v3 -- COMMAND`")


def test_the_hint_for_another_thread_count_works(shop, warm):
    env = {**warm, "OMP_NUM_THREADS": "48", "MKL_DYNAMIC": "false"}
    numbers = shop.record(JOB, "train", env=env).succeeded().json["numbers"]
    shop.record(JOB, "train", env=warm).succeeded()
    assert assert_served(shop, "threads=48", "train", numbers=numbers)["generated"] == 0


def test_dynamic_threads_are_served_to_any_count(shop, warm):
    dynamic = {"TORCHINDUCTOR_CPP_DYNAMIC_THREADS": "1"}
    shop.record(JOB, "train", env={**warm, **dynamic}).succeeded()
    numbers = shop.unaided(JOB, "threads=5", "train", env={**warm, **dynamic}).succeeded().json["numbers"]
    assert assert_served(shop, "threads=5", "train", numbers=numbers, env=dynamic)["generated"] == 0


def test_a_merge_keeps_every_range_of_shapes(shop, new_shop, tmp_path, warm):
    other = new_shop(tmp_path / "other")
    numbers = shop.record(JOB, "short", env=warm).succeeded().json["numbers"]
    numbers.update(other.record(JOB, "long", env=warm).succeeded().json["numbers"])
    shop.run("merge", other.prefix).succeeded()
    shop.run("prune", "--older-than", "0").succeeded()
    assert assert_served(shop, "short", "long", numbers=numbers)["generated"] == 0


def test_cpp_wrapper(shop, warm):
    wrapper = {"TORCHINDUCTOR_CPP_WRAPPER": "1"}
    numbers = shop.record(JOB, "small", env={**warm, **wrapper}).succeeded().json["numbers"]
    assert assert_served(shop, "small", numbers=numbers, env=wrapper)["generated"] == 0
    assert_no_marker(shop.prefix, FOLDER, "site-packages")


def test_max_autotune_makes_the_recorded_choice(shop, warm):
    tuned = {"TORCHINDUCTOR_MAX_AUTOTUNE": "1", "TORCHINDUCTOR_FREEZING": "1"}
    numbers = shop.record(JOB, "product", env={**warm, **tuned}).succeeded("`inductor.tuning`").json["numbers"]
    served = shop.on_node(JOB, "product", env={**tuned, "TORCHINDUCTOR_FX_GRAPH_CACHE": "0"}).succeeded()
    assert (served.json["numbers"], ours(served)) == (numbers, [])
    assert "AUTOTUNE " not in served.stderr


def test_eight_ranks_record_and_are_served_at_once(shop, warm):
    rank = [sys.executable, str(JOB), "shapes"]
    ranks = f"import subprocess, sys; sys.exit(max(p.wait() for p in [subprocess.Popen({rank}) for _ in range(8)]))"
    recorded = shop.record("-c", ranks, env=warm).succeeded().stdout.splitlines()
    shop.run("prune").succeeded()
    served = [json.loads(line) for line in shop.on_node("-c", ranks).succeeded().stdout.splitlines()]
    expected = {"numbers": json.loads(recorded[0])["numbers"], "hits": {"graphs": 2, "autograd": 2}, "generated": 0}
    assert served == [expected] * 8


def test_a_failed_compile_is_explained(shop, warm):
    broken = "import torch._inductor.codecache as c; c.CppCodeCache.load('#include <zq7absent.h>')"
    result = shop.record("-c", broken, env=warm)
    assert result.status != 0
    result.said("opsbuild: `inductor.kernels` failed to build", "zq7absent.h", "\nhint: ")
