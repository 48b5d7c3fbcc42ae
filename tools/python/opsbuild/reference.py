"""What each bundled operator computes, in plain torch.

The formulas compute in the dtype that they are given and change no argument. The self-checks and the tests give them
float64; `opsbuild.tracing` differentiates through them.
"""

from __future__ import annotations

import math
from typing import NamedTuple, Sequence

import torch
from torch import Tensor


class Stepped(NamedTuple):
    """A parameter and its state after one step."""

    param: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor


class OneState(NamedTuple):
    """A parameter of Lion or Adagrad, and its state."""

    param: Tensor
    state: Tensor


class Moments(NamedTuple):
    """The settings that Adam and LAMB share, in the order that their operators take them."""

    lr: float = 1e-3
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    weight_decay: float = 0.0

    def advance(self, before: Stepped, grad: Tensor) -> tuple[Tensor, Tensor]:
        return (
            self.beta1 * before.exp_avg + (1 - self.beta1) * grad,
            self.beta2 * before.exp_avg_sq + (1 - self.beta2) * grad * grad,
        )

    def corrections(self, step: float, bias_correction: bool) -> tuple[float, float]:
        return (1 - self.beta1**step, 1 - self.beta2**step) if bias_correction else (1.0, 1.0)


def adam(
    before: Stepped, grad: Tensor, step: float, moments: Moments, adamw_mode: bool = True, bias_correction: bool = True
) -> Stepped:
    param = before.param
    if adamw_mode:
        param = param * (1 - moments.lr * moments.weight_decay)
    elif moments.weight_decay != 0:
        grad = grad + moments.weight_decay * param
    exp_avg, exp_avg_sq = moments.advance(before, grad)
    first, second = moments.corrections(step, bias_correction)
    update = (exp_avg / first) / ((exp_avg_sq / second).sqrt() + moments.eps)
    return Stepped(param - moments.lr * update, exp_avg, exp_avg_sq)


def lamb(
    before: Stepped,
    grad: Tensor,
    step: float,
    moments: Moments,
    max_coeff: float = 10.0,
    min_coeff: float = 0.01,
    bias_correction: bool = True,
    eps_inside_sqrt: bool = False,
) -> tuple[Stepped, Tensor]:
    """Also returns the trust ratio. As in DeepSpeed, bias correction scales the whole step and is not in the ratio."""
    exp_avg, exp_avg_sq = moments.advance(before, grad)
    root = (exp_avg_sq + moments.eps).sqrt() if eps_inside_sqrt else exp_avg_sq.sqrt() + moments.eps
    update = exp_avg / root + moments.weight_decay * before.param
    param_norm, update_norm = before.param.square().sum().sqrt(), update.square().sum().sqrt()
    ratio = (param_norm / update_norm).clamp(min_coeff, max_coeff)
    ratio = ratio.masked_fill((param_norm == 0) | (update_norm == 0), 1)
    first, second = moments.corrections(step, bias_correction)
    return Stepped(before.param - moments.lr * math.sqrt(second) / first * ratio * update, exp_avg, exp_avg_sq), ratio


def lion(
    before: OneState,
    grad: Tensor,
    lr: float,
    beta1: float,
    beta2: float,
    weight_decay: float,
    sign_of_zero: float = 0.0,
) -> OneState:
    direction = beta1 * before.state + (1 - beta1) * grad
    sign = direction.sign().masked_fill(direction == 0, sign_of_zero).masked_fill(direction.isnan(), math.nan)
    return OneState(before.param * (1 - lr * weight_decay) - lr * sign, beta2 * before.state + (1 - beta2) * grad)


def adagrad(
    before: OneState,
    grad: Tensor,
    step: float,
    lr: float,
    eps: float,
    weight_decay: float,
    lr_decay: float = 0.0,
    decay_in_numerator: bool = True,
) -> OneState:
    decayed = grad + weight_decay * before.param if weight_decay != 0 else grad
    total = before.state + decayed * decayed
    update = (decayed if decay_in_numerator else grad) / (total.sqrt() + eps)
    return OneState(before.param - lr / (1 + (step - 1) * lr_decay) * update, total)


def flatten(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors]) if tensors else torch.empty(0)


def unflatten(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    views = []
    start = 0
    for tensor in tensors:
        views.append(flat.narrow(0, start, tensor.numel()).view(tensor.shape))
        start += tensor.numel()
    return views


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return rms_norm(x - x.mean(-1, keepdim=True), weight, eps) + bias


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x / (x.square().mean(-1, keepdim=True) + eps).sqrt() * weight


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    total = x + bias
    return total / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (total + 0.044715 * total**3)))


def softmax(scores: Tensor, scale: float, causal: bool) -> Tensor:
    scaled = scores * scale
    if causal:
        queries, keys = scores.shape[-2:]
        future = torch.ones(queries, keys, dtype=torch.bool, device=scores.device).triu(keys - queries + 1)
        scaled = scaled.masked_fill(future, -math.inf)
    return scaled.softmax(-1)


def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin
