"""The DeepSpeed from PyPI in the ways that people run it, each on a node with no compiler."""

import json
import re
import sys
from pathlib import Path

import pytest
from deepspeed_jobs import TRAINING, bare_node, build_once, run, run_on_bare_node, train_on_two_ranks
from workshop import Workshop

HERE = Path(__file__).parent


@pytest.fixture(scope="session", params=["own", "substitute"])
def prefix(request, command, made_once):
    options = ["--substitute"] if request.param == "substitute" else []
    return build_once(command, made_once, request.param, "cpu_adam", "fused_adam", "async_io", *options)


def launch(prefix, *script, **more_variables):
    with bare_node(prefix) as (python, variables):
        launcher = [Path(sys.executable).with_name("deepspeed"), "--num_accelerators", "2"]
        address = ["--master_addr", "127.0.0.1", "--master_port", variables["MASTER_PORT"]]
        result = run([*python, *launcher, *address, *script], {**variables, **more_variables}).succeeded()
    assert result.stderr.count("opsbuild: deepspeed.cpu_adam is served from") == 2
    return result.stdout


def test_all_three_stages(prefix):
    train_on_two_ranks(prefix, [1, 2, 3], ["fused_adam", "cpu_adam", "deepspeed_shm_comm"])


def test_the_launcher(prefix):
    assert launch(prefix, TRAINING, "1", "2", "3").count("matches AdamW") == 6


def test_the_hugging_face_trainer(prefix):
    from huggingface_hub import snapshot_download

    job = [
        HERE / "trainer_job.py",
        snapshot_download("distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"]),
    ]
    plain = run_on_bare_node(prefix, *job, HF_HUB_OFFLINE="1").succeeded().stdout
    zero = launch(prefix, *job, HF_HUB_OFFLINE="1")
    expected, found = (json.loads(re.search(r"^losses (.*)", text, re.MULTILINE)[1]) for text in (plain, zero))
    assert found == pytest.approx(expected, rel=1e-4) and found[-1] < 0.9 * found[0]


ASYNC_IO = """
import torch
from deepspeed.ops.op_builder import AsyncIOBuilder
assert AsyncIOBuilder().is_compatible()
handle = AsyncIOBuilder().load().aio_handle()
written, read = (handle.new_cpu_locked_tensor(1 << 18, torch.empty(0)) for _ in range(2))
written.normal_()
assert handle.async_pwrite(written, "swap") == 0 and handle.wait() == 1
assert handle.async_pread(read, "swap") == 0 and handle.wait() == 1
assert torch.equal(read, written) and open("swap", "rb").read() == written.numpy().tobytes()
"""


def test_async_io_writes_and_reads(prefix, command, tmp_path):
    run_on_bare_node(prefix, "-c", ASYNC_IO).succeeded("deepspeed.async_io is served", "deepspeed.pin_memory is served")
    direct = "import opsbuild; opsbuild.load('deepspeed.async_io').aio_handle"
    run_on_bare_node(prefix, "-c", direct).succeeded()
    Workshop(command, tmp_path).run("verify", "--prefix", prefix).succeeded()


INLINE = """
import torch
from torch.utils.cpp_extension import load_inline
source = "torch::Tensor twice(torch::Tensor x) { TORCH_CHECK_INDEX(x.dim() == 1, 0); return 2 * x; }"
module = load_inline("doubling", source, functions={"twice": "Doubles a vector"})
try:
    module.twice(torch.ones(1, 1))
except IndexError:
    print(module.twice(torch.ones(2)).tolist(), module.twice.__doc__.split())
"""


def test_a_captured_load_inline_with_pybind_behaves_as_torchs_own(command, tmp_path):
    shop = Workshop(command, tmp_path)
    compiled = shop.run("capture", "-o", shop.manifest, "--", sys.executable, "-c", INLINE, env=shop.with_ninja())
    shop.build().succeeded()
    served = shop.execute([sys.executable, "-c", INLINE], {"PATH": "", "HOME": None, "OPSBUILD_NO_JIT": "1"})
    assert served.succeeded().stdout == compiled.succeeded().stdout and "[2.0, 2.0]" in served.stdout
