"""Our AdamW in place of torch's, with nothing else changed: on several ranks, and under Hugging Face's Trainer."""

import copy
import os
import pydoc_data.topics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opsbuild.optim import AdamW

RESUME = "resume_from_each_others_checkpoint"
JOBS = [
    "ddp",
    "fsdp2",
    "fsdp2_with_bf16_compute",
    "tensor_parallel_beside_plain_tensors",
    "every_class_steps_shards_as_it_steps_the_whole",
    "stochastic_rounding_is_the_same_on_every_rank",
    "ranks_skip_an_overflow_together",
    "shards_that_only_torch_can_step",
    "a_resumed_run_rounds_as_it_would_have",
    "save_checkpoints",
    RESUME,
]


@pytest.fixture(autouse=True)
def _on_the_cpu(ops, device):
    if device != "cpu":
        pytest.skip("these jobs run on the CPU")


def run_jobs(folder, ranks, jobs):
    def run(rank):
        argv = [sys.executable, Path(__file__).with_name("distributed_jobs.py"), folder, str(rank), str(ranks), *jobs]
        variables = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": ""}
        return subprocess.run(argv, env=variables, capture_output=True, text=True, timeout=600)

    with ThreadPoolExecutor(ranks) as pool:
        results = list(pool.map(run, range(ranks)))
    errors = "\n".join(result.stderr for result in results)
    assert [result.stdout.split() for result in results] == [jobs] * ranks, errors


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch predates FSDP2")
def test_jobs_on_two_ranks_and_their_checkpoints_on_three(tmp_path):
    run_jobs(tmp_path, 2, JOBS)
    run_jobs(tmp_path, 3, [RESUME])


def test_trainer_trains_saves_and_resumes_as_with_torchs_adamw(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.GPT2Config(vocab_size=50, n_positions=16, n_embd=16, n_layer=1, n_head=2)
    start = transformers.GPT2LMHeadModel(config)
    examples = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(50, (32, 16))]

    def train(cls, name, resume=None):
        settings = {"max_steps": 8, "save_steps": 4, "warmup_steps": 2, "weight_decay": 0.1, "use_cpu": True}
        arguments = transformers.TrainingArguments(str(tmp_path / name), report_to=[], disable_tqdm=True, **settings)
        optimizer = (cls, {"lr": 0.01, "eps": 1e-4})  # a tiny eps would magnify the noise in the keys' bias
        model = copy.deepcopy(start)
        trainer = transformers.Trainer(model, arguments, train_dataset=examples, optimizer_cls_and_kwargs=optimizer)
        trainer.train(resume_from_checkpoint=resume and str(tmp_path / resume / "checkpoint-4"))
        assert type(trainer.optimizer.optimizer) is cls
        return model.state_dict()

    expected = train(torch.optim.AdamW, "theirs")
    torch.testing.assert_close(train(AdamW, "ours"), expected)
    torch.testing.assert_close(train(AdamW, "ours-after-theirs", resume="theirs"), expected)
    torch.testing.assert_close(train(torch.optim.AdamW, "theirs-after-ours", resume="ours"), expected)


class WideProducts(TorchDispatchMode):
    """Multiplies matrices in fp32 and rounds the result once. torch's bf16 products are very slow without AVX-512."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator in (torch.ops.aten.mm.default, torch.ops.aten.addmm.default):
            return operator(*(each.float() for each in args), **kwargs or {}).to(args[0].dtype)
        return operator(*args, **kwargs or {})


@pytest.mark.slow
def test_bf16_distilgpt2_follows_fp32_only_with_stochastic_rounding():
    """Fine-tunes on Python's reference manual. docs/ops.md has the losses that it prints."""
    transformers = pytest.importorskip("transformers")
    name, steps = "distilbert/distilgpt2", 100
    text = "\n".join(pydoc_data.topics.topics.values())[:200_000]
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(name)(text, verbose=False).input_ids)
    windows = tokens[: len(tokens) // 64 * 64].view(-1, 64)
    windows = windows[torch.randperm(len(windows))]
    start = transformers.AutoModelForCausalLM.from_pretrained(name).bfloat16().eval()

    def held_out_loss(model):
        with torch.no_grad():
            return model.float()(windows[-16:], labels=windows[-16:]).loss.item()

    def loss_after_training(dtype, **settings):
        model = copy.deepcopy(start).to(dtype)
        optimizer = AdamW(model.parameters(), lr=1e-5, **settings)
        for batch in windows[:steps, None]:
            with WideProducts():
                model(batch, labels=batch).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        return held_out_loss(model)

    before, fp32 = held_out_loss(copy.deepcopy(start)), loss_after_training(torch.float32)
    nearest, stochastic = (loss_after_training(torch.bfloat16, stochastic_rounding=on) for on in (False, True))
    print(f"before {before:.3f}, fp32 {fp32:.3f}, bf16 {nearest:.3f}, bf16 with stochastic rounding {stochastic:.3f}")
    assert abs(stochastic - fp32) < 0.1 * (before - fp32)
    assert nearest - fp32 > 0.5 * (before - fp32)
