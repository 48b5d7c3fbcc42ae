"""One rank of an ordinary DeepSpeed job, which knows nothing of opsbuild. Usage: zero_training.py STAGE...

For each ZeRO stage it trains a small model, with the optimizer offloaded from stage 2 on, and fails unless the losses
are those of plain torch.optim.AdamW on the whole batch.
"""

import copy
import os
import sys
import time

import deepspeed
import torch

STEPS, ROWS_A_RANK = 12, 4
ADAMW = {"lr": 1e-2, "betas": (0.9, 0.99), "eps": 1e-8, "weight_decay": 0.1}


def plain_losses(model, batches):
    optimizer = torch.optim.AdamW(model.parameters(), **ADAMW)
    for inputs in batches:
        optimizer.zero_grad()
        loss = (model(inputs) - inputs[:, :3]).square().mean()
        loss.backward()
        optimizer.step()
        yield loss.item()


def zero_losses(model, batches, stage):
    zero = {
        "stage": stage,
        "reduce_bucket_size": 1000,
        **({"offload_optimizer": {"device": "cpu"}} if stage > 1 else {}),
    }
    config = {
        "train_micro_batch_size_per_gpu": ROWS_A_RANK,
        "optimizer": {"type": "AdamW", "params": ADAMW},
        "zero_optimization": zero,
        "gradient_clipping": 0,
    }
    engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
    for inputs in batches:
        own = inputs.split(ROWS_A_RANK)[torch.distributed.get_rank()]
        loss = (engine(own) - own[:, :3]).square().mean()
        engine.backward(loss)
        engine.step()
        total = loss.detach().clone()
        torch.distributed.all_reduce(total)
        yield total.item() / torch.distributed.get_world_size()


def main():
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 67), torch.nn.Tanh(), torch.nn.Linear(67, 3))
    batches = torch.randn(STEPS, ROWS_A_RANK * int(os.environ["WORLD_SIZE"]), 16)
    expected = list(plain_losses(copy.deepcopy(model), batches))
    assert expected[-1] < expected[0] / 2
    for stage in [int(argument) for argument in sys.argv[1:] if argument.isdigit()]:
        torch.testing.assert_close(list(zero_losses(copy.deepcopy(model), batches, stage)), expected, rtol=1e-4, atol=0)
        print(f"stage {stage} matches AdamW", flush=True)
    # A gloo thread that still holds a tensor when Python exits aborts the process (pytorch/pytorch#179291).
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    time.sleep(1)  # DeepSpeed keeps the group and its threads alive, and they need the GIL to drop their last work


if __name__ == "__main__":
    main()
