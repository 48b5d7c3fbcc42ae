"""FlashInfer's modules are recorded, and served to a node with no toolkit. Each import takes seconds, so one job makes
many loads. No GPU code is launched."""

import json
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
from workshop import TORCH

JOB = Path(__file__).with_name("flashinfer_job.py")
PACKAGE = Path(find_spec("flashinfer").origin).parent
PRIVATE = "private-7f3a"
H100 = {"FLASHINFER_CUDA_ARCH_LIST": "9.0a"}
NOT_RECORDED = "`tiny_dtype_q_f16` has not been recorded with these sources and flags"
MOUNT = shutil.which("mount")


def outcomes(result):
    return [outcome for outcome in result.succeeded().stdout.split(";;") if outcome != "set"]


def from_another_folder(shop):
    """The variables under which FlashInfer is installed in the workshop, and the mount that makes it so."""
    site = shop.folder / "site"
    (site / "flashinfer").mkdir(parents=True)
    path = ":".join(filter(None, [str(site), shop.environment.get("PYTHONPATH")]))
    return {"PYTHONPATH": path}, f"{MOUNT} --bind {PACKAGE} {site}/flashinfer"


def with_wheels_alone(shop, *arguments, mounts="", env=None):
    before = [*shop.without_system_toolkits(), *shop.private_mounts(mounts or ":")]
    return shop.run(*arguments, env=shop.fresh({"CUDA_HOME": None, **(env or {})}), before=before)


def private_files(shop):
    private = [PRIVATE.encode(), bytes(TORCH.parent)]
    return [f for f in shop.prefix.rglob("*") if f.is_file() and any(text in f.read_bytes() for text in private)]


@pytest.fixture(scope="module")
def builder(new_shop, tmp_path_factory):
    shop = new_shop(tmp_path_factory.mktemp(PRIVATE))
    env, mount = from_another_folder(shop)
    env.update(SECRET=PRIVATE, FLASHINFER_DISABLE_JIT="1", FLASHINFER_NVCC_THREADS="2")
    # With no compression, a path in the GPU's code would show.
    env["FLASHINFER_EXTRA_CUDAFLAGS"] = "--compress-mode=none"
    command = ["run", "--arch", "8.0;9.0", "--", sys.executable, JOB, "load", "asked_about"]
    shop.recorded = with_wheels_alone(shop, *command, mounts=mount, env=env)
    return shop


@pytest.fixture
def node(shop, builder):
    shop.environment.update(H100, FLASHINFER_EXTRA_CUDAFLAGS="--compress-mode=none")
    return shop.moved_from(builder)


def test_a_job_is_recorded_with_no_gpu_and_only_nvidias_wheels(builder):
    assert outcomes(builder.recorded.said("recorded 1 entry of `flashinfer.tiny`")) == ["42", "(True, True)"]
    builder.recorded.said("1 of 1 file compiled, for GPUs 8.0 9.0a")
    (entry,) = builder.entries("flashinfer.tiny")
    needs = json.loads((entry / "entry.json").read_text())["needs"]
    assert (needs["gpu_archs"], needs["torch"], needs["python"]) == (["8.0", "9.0a"], "", "")
    assert b"tiny.cu" in (entry / "files/library.so").read_bytes() and private_files(builder) == []


def test_a_node_is_served_and_each_miss_is_one_error(node):
    env = node.fresh({"HOME": node.prefix / "read-only", "FLASHINFER_DISABLE_JIT": "1"})
    hits = ["asked_about", "load", "in_steps", "FLASHINFER_CUDA_ARCH_LIST=8.6", "load"]
    misses = ["edited?", "flagged?", "FLASHINFER_CUDA_ARCH_LIST=10.0a", "load?", "FLASHINFER_DISABLE_JIT=", "flagged?"]
    result = node.on_node(JOB, *hits, "other_types?", *misses, env=env)
    asked, *answers, other_types, edited, flagged, other_gpu, no_compiler = outcomes(result)
    assert (asked, answers, result.stderr) == ("(True, True)", ["42"] * 3, "")
    assert "`tiny_dtype_q_bf16` has not been recorded" in other_types
    assert edited.startswith("MissingJITCacheError") and "config.inc has changed since it was built" in edited
    assert NOT_RECORDED in flagged and "hint: record it with `opsbuild run -- COMMAND`" in flagged
    assert "GPU architecture 10.0a, and it was built for 8.0, 9.0a" in other_gpu
    assert f"{NOT_RECORDED}, and this machine has no compiler for it" in no_compiler
    assert list(env["TMPDIR"].glob("opsbuild-*")) == []


def test_an_edit_of_flashinfers_own_header_is_compiled_anew(node):
    header = PACKAGE / "data/include/flashinfer/exception.h"
    edited = node.write("exception.h", f"{header.read_text()}\n// patched\n")
    before = node.private_mounts(f"{MOUNT} --bind {edited} {header}")
    result = node.job(JOB, "OPSBUILD_NO_JIT=1", "load?", "OPSBUILD_NO_JIT=", "load", "asked_about", before=before)
    forbidden, *compiled = outcomes(result.said("compiling `flashinfer.tiny` just in time"))
    assert "exception.h has changed since it was built, and OPSBUILD_NO_JIT forbids" in forbidden
    assert compiled == ["42", "(True, False)"]


def test_build_from_says_how_to_find_the_names(shop):
    shop.run("build", "--from", "flashinfer").failed("name the modules", "flashinfer list-modules", status=2)


@pytest.mark.slow
def test_build_from_suggests_a_name(shop):
    wrong = shop.run("build", "--from", "flashinfer", "--arch", "9.0", "samplng", env=shop.fresh())
    wrong.failed("no module `samplng` for GPU architecture 9.0", "did you mean `sampling`?", status=2)


@pytest.mark.slow
def test_two_real_modules_are_built_by_name_and_served(new_shop, tmp_path):
    shop = new_shop(tmp_path / PRIVATE)
    command = ["build", "--from", "flashinfer", "--arch", "9.0", "silu_and_mul", "cascade"]
    built = with_wheels_alone(shop, *command).succeeded()
    assert "flashinfer.cascade" in built.stdout and "warning" not in built.stderr and private_files(shop) == []
    env = {**H100, "FLASHINFER_DISABLE_JIT": "1", "HOME": shop.prefix / "read-only"}
    assert outcomes(shop.on_node(JOB, "real", env=env)) == ["True"]
    with_wheels_alone(shop, *command).succeeded("took 1 entry of `flashinfer.cascade` from the prefix")


@pytest.mark.slow
def test_eight_ranks_compile_once_even_with_a_warm_cache(shop):
    env = shop.fresh(H100)
    assert outcomes(shop.unaided(JOB, "load", env=env)) == ["42"]
    rank = [sys.executable, str(JOB), "load"]
    ranks = "-c", f"import subprocess as s; exit(max(p.wait() for p in [s.Popen({rank!r}) for _ in range(8)]))"
    recorded = shop.record(*ranks, options=[], env=env).succeeded("1 of 1 file compiled")
    assert "from the cache" not in recorded.stderr and len(shop.entries("flashinfer.tiny")) == 1
    assert shop.on_node(*ranks, env=H100).succeeded().stdout == "42" * 8


@pytest.mark.slow
def test_a_link_by_nvcc_is_recorded_and_a_failed_one_gets_flashinfers_variable(shop):
    result = with_wheels_alone(shop, "run", "--arch", "9.0", "--", sys.executable, JOB, "device_linked", "unlinkable?")
    assert result.stdout.startswith("42;;RuntimeError: Ninja build failed"), result.stderr
    assert "FLASHINFER_EXTRA_LDFLAGS" in result.said("`flashinfer.tiny` failed to build").stderr.rpartition("hint:")[2]
    assert outcomes(shop.on_node(JOB, "device_linked", env=H100)) == ["42"]


@pytest.mark.slow
def test_flags_that_depend_on_nvccs_version_need_no_nvcc(node):
    """FlashInfer would go by torch's CUDA, and an older one gets other flags."""
    asked = "import torch; torch.version.cuda = '12.6'; import flashinfer.jit.cpp_ext as c; print(c.get_cuda_version())"
    assert node.on_node("-c", asked).succeeded().stdout.startswith("13.")


@pytest.mark.slow
@pytest.mark.skipif("h100_prebuilt_d" not in (PACKAGE / "jit/fused_moe.py").read_text(), reason="it has one module")
def test_a_node_with_no_compiler_chooses_the_module_that_was_recorded(shop):
    chosen = outcomes(shop.record(JOB, "as_h100s_moe", "moe_on_an_h100", options=["--arch", "9.0"]))[1]
    assert "h100" in chosen and outcomes(shop.on_node(JOB, "moe_on_an_h100", env=H100)) == [chosen]
