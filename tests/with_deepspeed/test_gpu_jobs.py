"""DeepSpeed's jobs on a real GPU, with its own kernels and with ours, on a node with no compiler and no toolkit."""

import os
import sys
from pathlib import Path

import pytest
import torch
from deepspeed_jobs import OBJECTS, bare_node, run
from workshop import Workshop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is visible")

OPS = ["cpu_adam", "fused_adam", "fused_lamb", "fused_lion", "async_io", "transformer_inference"]
# Jobs of gpu_jobs.py that share a process, and the ops that it must be served.
GROUPS = {
    "zero0-fp32 zero0-fp16 zero1-bf16 zero2-fp16 zero3-bf16": ["fused_adam"],
    "zero2-bf16-cpu zero3-fp16-cpu zero3-bf16-nvme": ["cpu_adam", "async_io"],
    "lamb-fp32 lamb-fp16 lion-bf16": ["fused_lamb", "fused_lion"],
    "trainer": ["cpu_adam"],
    "kernel-injection": ["transformer_inference"],
}


@pytest.fixture(scope="session", params=["own", "substitute"])
def shop(request, command, made_once):
    def build(folder):
        options = ["--substitute"] if request.param == "substitute" else []
        words = [command, "build", "--from", "deepspeed", "--strict", "--build-dir", OBJECTS, *options, *OPS]
        Workshop(command, folder, real_torch=True).execute(words, timeout_s=3600).succeeded()

    return Workshop(command, made_once(f"gpu-{request.param}", build))


@pytest.mark.parametrize("jobs", GROUPS)
def test_a_job_agrees_with_plain_torch(shop, jobs):
    one_rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "NCCL_SOCKET_IFNAME": "lo"}
    # In many containers only LD_LIBRARY_PATH leads to the driver.
    for_the_gpu = {name: os.environ[name] for name in ["CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH"] if name in os.environ}
    argv = [*shop.without_system_toolkits(), sys.executable, Path(__file__).with_name("gpu_jobs.py"), *jobs.split()]
    with bare_node(shop.prefix) as (_, variables):
        del variables["CUDA_VISIBLE_DEVICES"]
        result = run(argv, {**variables, **one_rank, **for_the_gpu})
    result.succeeded(*(f"opsbuild: deepspeed.{op} is served from {shop.prefix}" for op in GROUPS[jobs]))
    assert all(f"{job} passed" in result.stdout for job in jobs.split())
