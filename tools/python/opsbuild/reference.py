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


def _plus(x: Tensor, addend: Tensor | None) -> Tensor:
    return x if addend is None else x + addend


def residual_layer_norm(
    x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float, x_bias: Tensor | None = None
) -> Tensor:
    return pre_layer_norm(x, residual, weight, bias, eps, x_bias)[0]


def pre_layer_norm(
    x: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, eps: float, x_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    total = _plus(x, x_bias) + residual
    return layer_norm(total, weight, bias, eps), total


def pre_rms_norm(
    x: Tensor, residual: Tensor, weight: Tensor, eps: float, x_bias: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    total = _plus(x, x_bias) + residual
    return rms_norm(total, weight, eps), total


def bias_add(x: Tensor, bias: Tensor) -> Tensor:
    return x + bias


def bias_relu(x: Tensor, bias: Tensor) -> Tensor:
    return (x + bias).relu()


def bias_gelu(x: Tensor, bias: Tensor) -> Tensor:
    total = x + bias
    return total / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (total + 0.044715 * total**3)))


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    half = x.shape[-1] // 2
    return x[..., :half], x[..., half:]


def gated_silu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    value, gate = _halves(_plus(x, bias))
    return value * (gate * gate.sigmoid())


def gated_gelu(x: Tensor, bias: Tensor | None = None) -> Tensor:
    value, gate = _halves(_plus(x, bias))
    return value * (gate / 2 * torch.erfc(gate * -math.sqrt(0.5)))


def residual_add(
    x: Tensor, residual: Tensor, bias: Tensor | None = None, branch: Tensor | None = None, scale: float = 1.0
) -> Tensor:
    return x + _plus(_plus(residual, branch), bias) * scale


def softmax(
    scores: Tensor,
    scale: float,
    causal: bool,
    mask: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    window: int = 0,
) -> Tensor:
    scaled = _plus(scores * scale, mask)
    if causal or alibi_slopes is not None:
        queries, keys = scores.shape[-2:]
        positions = torch.arange(keys - queries, keys, device=scores.device)
        distances = positions[:, None] - torch.arange(keys, device=scores.device)
        if alibi_slopes is not None:
            scaled = scaled - alibi_slopes[:, None, None] * distances.abs()
        if causal:
            scaled = scaled.masked_fill(_out_of_sight(distances, window), -math.inf)
    return scaled.softmax(-1)


def _out_of_sight(distances: Tensor, window: int) -> Tensor:
    return (distances < 0) | (distances >= window) if window else distances < 0


def rotary(x: Tensor, cos: Tensor, sin: Tensor, interleaved: bool = False) -> Tensor:
    part, rest = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    if interleaved:
        turned = torch.stack([-part[..., 1::2], part[..., ::2]], -1).flatten(-2)
    else:
        first, second = _halves(part)
        turned = torch.cat([-second, first], -1)
    return torch.cat([part * cos + turned * sin, rest], -1)


def decode_attention(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    lengths: Tensor,
    scale: float,
    alibi_slopes: Tensor | None = None,
    window: int = 0,
) -> Tensor:
    batch, cache_heads, capacity, width = key_cache.shape
    sharers = query.shape[1] // max(cache_heads, 1)
    distances = (lengths[:, None] - 1 - torch.arange(capacity, device=query.device))[:, None, None]
    unseen = _out_of_sight(distances, window)
    # What is not seen may be uninitialised memory, and a weight of 0 would not hide a NaN.
    keys, values = (cache.masked_fill(unseen.mT, 0) for cache in (key_cache, value_cache))
    scores = query.reshape(batch, cache_heads, sharers, width) @ keys.mT * scale
    if alibi_slopes is not None:
        scores = scores - alibi_slopes.reshape(cache_heads, sharers, 1) * distances
    # An empty sequence has only values of 0, so any finite weights give it 0.
    weights = scores.masked_fill(unseen & (lengths > 0)[:, None, None, None], -math.inf).softmax(-1)
    misfits = (lengths < 0) | (lengths > capacity)
    return (weights @ values).reshape(query.shape).masked_fill(misfits[:, None, None], math.nan)


def quantize(x: Tensor, bits: int, group_size: int) -> tuple[Tensor, Tensor]:
    largest = 2 ** (bits - 1) - 1
    groups = x.reshape(*x.shape[:-1], x.shape[-1] // group_size, group_size)
    highest = groups.abs().amax(-1, keepdim=True)
    # On a GPU, torch divides by a Python number through its reciprocal, which rounds twice.
    scales = highest.masked_fill(highest.isnan(), math.inf) / torch.full_like(highest, largest)
    usable = (scales > 0) & (scales < math.inf)
    codes = (groups / scales).masked_fill(~usable, 0).clamp(-largest, largest).round().flatten(-2)
    if bits == 4:
        codes = codes[..., ::2] % 16 + codes[..., 1::2] * 16
    return codes.to(torch.int8), scales.squeeze(-1)


def dequantize(codes: Tensor, scales: Tensor, bits: int, dtype: torch.dtype) -> Tensor:
    if bits == 4:
        codes = torch.stack([((codes & 15) ^ 8) - 8, codes >> 4], -1).flatten(-2)
    groups = codes.reshape(*scales.shape, codes.shape[-1] // max(scales.shape[-1], 1))
    return (groups * scales[..., None]).flatten(-2).to(dtype)
