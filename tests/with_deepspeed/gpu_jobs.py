"""Ordinary DeepSpeed jobs on one GPU, which know nothing of opsbuild. Usage: gpu_jobs.py JOB...

Each job fails unless its results are those of plain torch. The variables of a launcher must be set, as for one rank.
"""

import copy
import math
import sys
import tempfile

import deepspeed
import torch
from deepspeed.accelerator import get_accelerator

DEVICE = get_accelerator().device_name()
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}
# The largest relative difference between two losses. A weight that rounds the other way moves a loss by this much.
TOLERANCES = {"fp32": 1e-4, "fp16": 2e-3, "bf16": 1.6e-2}
STEPS, ROWS = 20, 64
SETTINGS = {
    "AdamW": {"lr": 3e-3, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.1},
    "Lamb": {"lr": 2e-1, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.1},
    "Lion": {"lr": 1e-3, "betas": (0.9, 0.99), "weight_decay": 0.1},
}


def plain_step(optimizer, number, param, grad, mean, square):
    """Steps one parameter in place, by DeepSpeed's formula for that optimizer."""
    settings = SETTINGS[optimizer]
    lr, (beta1, beta2), decay = settings["lr"], settings["betas"], settings["weight_decay"]
    if optimizer == "Lion":
        param -= lr * (grad.lerp(mean, beta1).sign() + decay * param)
        mean.lerp_(grad, 1 - beta2)
        return
    mean.lerp_(grad, 1 - beta1)
    square.lerp_(grad * grad, 1 - beta2)
    first, second = 1 - beta1**number, math.sqrt(1 - beta2**number)
    if optimizer == "AdamW":
        param -= lr * (mean / first / (square.sqrt() / second + settings["eps"]) + decay * param)
    else:
        update = mean / (square.sqrt() + settings["eps"]) + decay * param
        param -= lr * second / first * (param.norm() / update.norm()).clamp(0.01, 10) * update


def loss_scale_power(stage):
    """Without ZeRO, DeepSpeed 0.20.4 divides the gradients by a scale that it has not applied to the loss."""
    return 7 if stage else 0


def plain_losses(model, loss_of, optimizer, precision, stage):
    """Trains a copy of the model in that precision, with fp32 master weights as DeepSpeed keeps them."""
    model = copy.deepcopy(model).to(DEVICE, DTYPES[precision])
    masters = [param.detach().float().clone() for param in model.parameters()]
    states = [torch.zeros(2, *master.shape, device=DEVICE) for master in masters]
    losses, first, scale = [], 1, 2 ** loss_scale_power(stage)
    if (precision, stage) == ("fp16", 0):  # DeepSpeed then makes its states by a step with gradients of zero
        for master, state in zip(masters, states):
            plain_step(optimizer, first, master, torch.zeros_like(master), *state)
        first += 1
    for number in range(first, first + STEPS):
        model.zero_grad()
        loss = loss_of(model)
        (loss * scale).backward()
        losses.append(loss.item())
        for param, master, state in zip(model.parameters(), masters, states):
            plain_step(optimizer, number, master, param.grad.float() / scale, *state)
            param.data.copy_(master)
    assert losses[-1] < 0.8 * losses[0], losses
    return losses


def compare(losses, expected, precision):
    torch.testing.assert_close(losses, expected, rtol=TOLERANCES[precision], atol=0)
    return f"its losses are within {max(abs(a / b - 1) for a, b in zip(losses, expected)):.1e} of plain torch's"


def zero_settings(stage, offload, folder):
    place = {"device": offload, "pin_memory": DEVICE != "cpu", **({"nvme_path": folder} if offload == "nvme" else {})}
    return {"stage": stage, "reduce_bucket_size": 100_000, **({"offload_optimizer": place} if offload else {})}


def train(folder, optimizer, precision, stage, offload=None):
    # The odd sizes leave a tail after the kernels' vectors and blocks.
    model = torch.nn.Sequential(torch.nn.Linear(24, 2051), torch.nn.Tanh(), torch.nn.Linear(2051, 7))
    inputs = torch.randn(ROWS, 24, device=DEVICE)
    targets = torch.randn(ROWS, 7, device=DEVICE) + 2 * inputs[:, :7]

    def loss_of(module):
        return (module(inputs.to(DTYPES[precision])).float() - targets).square().mean()

    expected = plain_losses(model, loss_of, optimizer, precision, stage)
    config = {
        "train_micro_batch_size_per_gpu": ROWS,
        "optimizer": {"type": optimizer, "params": dict(SETTINGS[optimizer])},
        "fp16": {"enabled": precision == "fp16", "initial_scale_power": loss_scale_power(stage)},
        "bf16": {"enabled": precision == "bf16"},
        "zero_optimization": zero_settings(stage, offload, folder),
        "zero_allow_untested_optimizer": True,
        "gradient_clipping": 0,
    }
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
    losses = []
    for _ in range(STEPS):
        loss = loss_of(engine)
        losses.append(loss.item())
        engine.backward(loss)
        engine.step()
    return compare(losses, expected, precision)


def trainer(folder):
    import transformers

    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=300, **sizes))
    tokens = torch.randint(300, (ROWS, 16), device=DEVICE) % 20 + torch.arange(16, device=DEVICE)
    expected = plain_losses(model, lambda module: module(tokens, labels=tokens).loss, "AdamW", "bf16", 3)
    config = {
        "train_micro_batch_size_per_gpu": "auto",
        "optimizer": {"type": "AdamW", "params": dict(SETTINGS["AdamW"], betas="auto")},
        "bf16": {"enabled": True},
        "zero_optimization": zero_settings(3, "cpu", folder),
        "gradient_clipping": 0,
    }
    arguments = transformers.TrainingArguments(
        output_dir=folder,
        use_cpu=DEVICE == "cpu",
        per_device_train_batch_size=ROWS,
        max_steps=STEPS,
        learning_rate=SETTINGS["AdamW"]["lr"],
        adam_beta2=SETTINGS["AdamW"]["betas"][1],
        weight_decay=SETTINGS["AdamW"]["weight_decay"],
        lr_scheduler_type="constant",
        max_grad_norm=0,
        bf16=True,
        logging_steps=1,
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
        deepspeed=config,
    )
    rows = [{"input_ids": row, "labels": row} for row in tokens.cpu()]
    job = transformers.Trainer(model=model, args=arguments, train_dataset=rows)
    job.train()
    return compare([entry["loss"] for entry in job.state.log_history if "loss" in entry], expected, "bf16")


@torch.no_grad()
def kernel_injection(_folder):
    import transformers

    config = transformers.GPT2Config(vocab_size=300, n_embd=256, n_layer=2, n_head=4)
    model = transformers.GPT2LMHeadModel(config).to(DEVICE, torch.float16).eval()
    tokens = torch.randint(300, (3, 24), device=DEVICE)
    expected = model(tokens, use_cache=False).logits
    # Since transformers 5, a block returns a tensor and not a tuple.
    engine = deepspeed.init_inference(model, dtype=torch.float16, replace_with_kernel_inject=True, return_tuple=False)
    assert type(model.transformer.h[0]).__module__.startswith("deepspeed.")
    logits = engine(tokens, use_cache=False).logits
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-2)
    return f"its logits are within {(logits - expected).abs().max():.1e} of plain torch's"


def training(*arguments):
    return lambda folder: train(folder, *arguments)


JOBS = {
    "zero0-fp32": training("AdamW", "fp32", 0),
    "zero0-fp16": training("AdamW", "fp16", 0),
    "zero1-bf16": training("AdamW", "bf16", 1),
    "zero2-fp16": training("AdamW", "fp16", 2),
    "zero3-bf16": training("AdamW", "bf16", 3),
    "zero2-bf16-cpu": training("AdamW", "bf16", 2, "cpu"),
    "zero3-fp16-cpu": training("AdamW", "fp16", 3, "cpu"),
    "zero3-bf16-nvme": training("AdamW", "bf16", 3, "nvme"),
    "lamb-fp32": training("Lamb", "fp32", 0),
    "lamb-fp16": training("Lamb", "fp16", 0),
    "lion-bf16": training("Lion", "bf16", 1),
    "trainer": trainer,
    "kernel-injection": kernel_injection,
}

if __name__ == "__main__":
    deepspeed.init_distributed(auto_mpi_discovery=False)
    for name in sys.argv[1:]:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as scratch:
            print(f"{name} passed: {JOBS[name](scratch)}", flush=True)
    torch.distributed.destroy_process_group()
