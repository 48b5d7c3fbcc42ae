"""Small training jobs on gloo ranks. Each is run with torch's optimizer and with ours, and must end the same.

Usage: distributed_jobs.py FOLDER RANK RANKS JOB... It prints the name of each job that has passed.
"""

import copy
import functools
import math
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.testing import assert_close

from opsbuild import optim

FOLDER = Path(sys.argv[1])
SETTINGS = {"lr": 0.02, "weight_decay": 0.1}
THEIRS, OURS = torch.optim.AdamW, optim.AdamW


def whole_model(dtype=torch.float32):
    """The last layer has one row, so under FSDP2 only the first rank's shard of it has elements."""
    torch.manual_seed(0)
    layers = [torch.nn.Linear(7, 18), torch.nn.Tanh(), torch.nn.Linear(18, 5), torch.nn.LayerNorm(5)]
    return torch.nn.Sequential(*layers, torch.nn.Linear(5, 1)).to(dtype)


@functools.cache
def mesh():
    return init_device_mesh("cpu", (dist.get_world_size(),))


def sharded(model, **options):
    return fully_shard(model, mesh=mesh(), **options)


def tensor_parallel(model):
    """Leaves the last two layers as plain tensors."""
    return parallelize_module(model, mesh(), {"0": ColwiseParallel(), "2": RowwiseParallel()})


def train(model, optimizer, numbers, clip=False, own_batches=False):
    for number in numbers:
        torch.manual_seed(number + 100 * dist.get_rank() * own_batches)
        x = torch.randn(6, 7).to(next(model.parameters()).dtype)
        (model(x) - x[:, :1]).square().mean().backward()
        if clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()
        optimizer.zero_grad()
    return [(p.full_tensor() if isinstance(p, DTensor) else p).detach() for p in model.parameters()]


def swap(wrap, settings=SETTINGS, **options):
    """torch's list operators cannot mix DTensors with plain tensors, so its optimizer steps them one by one."""
    results = []
    for cls in (THEIRS, OURS):
        model = wrap(whole_model())
        results.append(train(model, cls(model.parameters(), foreach=False, **settings), range(8), **options))
    assert_close(*results)
    assert not torch.allclose(results[1][0], whole_model(results[1][0].dtype)[0].weight)


def ddp():
    swap(torch.nn.parallel.DistributedDataParallel, clip=True, own_batches=True)


def fsdp2():
    swap(sharded, clip=True, own_batches=True)
    swap(sharded, {"amsgrad": True, "maximize": True, "lr": torch.tensor(0.01)}, own_batches=True)


def fsdp2_with_bf16_compute():
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    results = []
    for cls in (THEIRS, OURS):
        model = sharded(whole_model(), mp_policy=policy)
        results.append(train(model, cls(model.parameters(), **SETTINGS), range(2)))
    assert_close(*results)


def tensor_parallel_beside_plain_tensors():
    swap(tensor_parallel)
    model = tensor_parallel(whole_model())
    before = model[0].weight._version
    train(model, OURS(model.parameters()), [0])
    assert model[0].weight._version > before, "autograd would not notice the step"


def every_class_steps_shards_as_it_steps_the_whole():
    """For LAMB that takes the norms of the whole parameter. All ranks have the same batches."""
    for cls in (optim.FusedLamb, optim.FusedLion, optim.CPULion, optim.CPUAdam, optim.CPUAdagrad):
        results = []
        for model in (whole_model(), sharded(whole_model()), tensor_parallel(whole_model())):
            results.append(train(model, cls(model.parameters(), **SETTINGS), range(4)))
        assert_close(results[1], results[0], msg=lambda text, cls=cls: f"{cls}, FSDP2: {text}")
        assert_close(results[2], results[0], msg=lambda text, cls=cls: f"{cls}, tensor parallel: {text}")


def stochastic_rounding_is_the_same_on_every_rank():
    torch.set_num_threads(1 + dist.get_rank())
    make = functools.partial(OURS, lr=1e-3, stochastic_rounding=True, seed=5)
    replica = torch.nn.parallel.DistributedDataParallel(whole_model(torch.bfloat16))
    own = train(replica, make(replica.parameters()), range(8), own_batches=True)
    first_ranks = [copy.deepcopy(own)]
    dist.broadcast_object_list(first_ranks)
    assert_close(own, first_ranks[0], rtol=0, atol=0)

    models = (whole_model(torch.bfloat16), sharded(whole_model(torch.bfloat16)))
    assert_close(*(train(model, make(model.parameters()), range(8)) for model in models), rtol=0, atol=0)


def steps_with_an_overflow_on_one_rank(optimizer, scaler):
    """Returns the parameter, the scale, and how often `step` was called."""
    (param,), calls = optimizer.param_groups[0]["params"], []
    optimizer.register_step_pre_hook(lambda *_: calls.append(1))
    for number in range(3):
        optimizer.zero_grad()
        scaler.scale(param.square().sum()).backward()
        if number == 1 and dist.get_rank() == 0:
            param.grad[0] = math.inf
        scaler.step(optimizer)
        scaler.update()
    return param.detach(), scaler.get_scale(), len(calls)


def ranks_skip_an_overflow_together():
    def run(cls, scaler, **keywords):
        return steps_with_an_overflow_on_one_rank(cls([torch.ones(4, requires_grad=True)], **keywords), scaler)

    assert run(OURS, torch.amp.GradScaler("cpu"), fused=True)[2] == 3, "a plain scaler leaves the step to the kernel"
    from torch.distributed.fsdp.sharded_grad_scaler import ShardedGradScaler

    assert_close(*(run(cls, ShardedGradScaler("cpu")) for cls in (OURS, THEIRS)))
    for name in optim.__all__:
        for fused in (None, True):
            own = run(getattr(optim, name), ShardedGradScaler("cpu"), fused=fused)
            first_ranks = [own]
            dist.broadcast_object_list(first_ranks)
            assert_close(own, (first_ranks[0][0], 32768.0, 2), rtol=0, atol=0)


def shards_that_only_torch_can_step():
    swap(lambda model: sharded(model.double()), own_batches=True)


def a_resumed_run_rounds_as_it_would_have():
    def make(**settings):
        model = sharded(whole_model(torch.bfloat16))
        return model, OURS(model.parameters(), **settings)

    original, resumed = make(stochastic_rounding=True, seed=5), make()
    train(*original, range(3))
    checkpoint.save(dict(zip("mo", get_state_dict(*original))), checkpoint_id=FOLDER / "stochastic")
    state = dict(zip("mo", get_state_dict(*resumed)))
    checkpoint.load(state, checkpoint_id=FOLDER / "stochastic")
    set_state_dict(*resumed, model_state_dict=state["m"], optim_state_dict=state["o"])
    assert_close(train(*resumed, range(3, 6)), train(*original, range(3, 6)), rtol=0, atol=0)


def save_checkpoints():
    for cls in (THEIRS, OURS):
        model = sharded(whole_model())
        optimizer = cls(model.parameters(), **SETTINGS)
        train(model, optimizer, range(4))
        checkpoint.save(dict(zip("mo", get_state_dict(model, optimizer))), checkpoint_id=FOLDER / cls.__module__)


def resume_from_each_others_checkpoint():
    expected = train(model := whole_model(), THEIRS(model.parameters(), **SETTINGS), range(8))
    for writer, reader in [(THEIRS, OURS), (OURS, THEIRS), (OURS, OURS)]:
        model = sharded(whole_model())
        optimizer = reader(model.parameters())
        state = dict(zip("mo", get_state_dict(model, optimizer)))
        checkpoint.load(state, checkpoint_id=FOLDER / writer.__module__)
        set_state_dict(model, optimizer, model_state_dict=state["m"], optim_state_dict=state["o"])
        assert_close(train(model, optimizer, range(4, 8)), expected)


def main(rank, ranks, *jobs):
    dist.init_process_group("gloo", f"file://{FOLDER}/store-{ranks}", rank=int(rank), world_size=int(ranks))
    for job in jobs:
        globals()[job]()
        print(job, flush=True)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[2:])
