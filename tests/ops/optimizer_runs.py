"""Short training runs that give any optimizer the same gradients."""

import io

import torch

from opsbuild.optim import CPUAdagrad, CPUAdam, CPULion, FusedAdam, FusedLamb, FusedLion

CLASSES = [CPUAdagrad, CPUAdam, CPULion, FusedAdam, FusedLamb, FusedLion]


def params_of(optimizer):
    return [param for group in optimizer.param_groups for param in group["params"]]


def give_gradients(optimizer, number):
    """The same for any optimizer. The second parameter gets none at every third step, so its count falls behind."""
    torch.manual_seed(number)
    for i, param in enumerate(params_of(optimizer)):
        param.grad = None if i == 1 and number % 3 == 0 else torch.randn(param.shape).to(param)


def train(optimizer, numbers):
    for number in numbers:
        give_gradients(optimizer, number)
        optimizer.step()
    return params_of(optimizer)


def through_a_file(state_dict):
    file = io.BytesIO()
    torch.save(state_dict, file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="cpu", weights_only=True)
