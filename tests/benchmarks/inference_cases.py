"""What the kernel benchmark times: each operator, beside the torch code that a model would have in its place."""

from __future__ import annotations

import math
from typing import Any, Callable, NamedTuple

import torch
from torch.nn import functional

# A layer of a model with about a billion parameters.
HIDDEN, MLP, HEADS, CACHE_HEADS, HEAD_WIDTH = 2048, 8192, 16, 4, 128
CONTEXT = 512  # the keys that a single token's softmax has
GROUP = 128


class Case(NamedTuple):
    """`ours` and `eager` take `arguments`, and give the same results."""

    name: str
    ours: Callable[..., Any]
    eager: Callable[..., Any]
    arguments: tuple
    eager_target: float | None = 1.5  # on the CPU at 512 tokens; less where torch has a single kernel for it
    streams: bool = True  # a norm, activation or softmax, which on a GPU should be close to a copy


def _layer_norm(x, weight, bias, eps):
    return functional.layer_norm(x, [HIDDEN], weight, bias, eps)


def _rms_norm(x, weight, eps):
    return functional.rms_norm(x, [HIDDEN], weight, eps)


def _residual_layer_norm(x, residual, weight, bias, eps, x_bias):
    return _layer_norm(x + x_bias + residual, weight, bias, eps)


def _pre_layer_norm(x, residual, weight, bias, eps, x_bias):
    total = x + x_bias + residual
    return _layer_norm(total, weight, bias, eps), total


def _pre_rms_norm(x, residual, weight, eps):
    total = x + residual
    return _rms_norm(total, weight, eps), total


def _gated(activation):
    def gated(x, bias=None):
        value, gate = (x if bias is None else x + bias).chunk(2, -1)
        return value * activation(gate)

    return gated


def _rotate_half(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _rotate_pairs(x, cos, sin, _interleaved):
    part, rest = x[..., : cos.shape[-1]], x[..., cos.shape[-1] :]
    turned = torch.stack([-part[..., 1::2], part[..., ::2]], -1).flatten(-2)
    return torch.cat([part * cos + turned * sin, rest], -1)


def _attention(query, keys, values, _lengths, scale):
    scores = query.view(1, CACHE_HEADS, -1, HEAD_WIDTH) @ keys.mT
    return ((scores * scale).softmax(-1) @ values).view(query.shape)


def _torch_attention(query, keys, values, _lengths, scale):
    grouped = query.view(1, CACHE_HEADS, -1, HEAD_WIDTH)
    return functional.scaled_dot_product_attention(grouped, keys, values, scale=scale).reshape(query.shape)


def _quantize(x, bits, group_size):
    groups = x.float().view(len(x), -1, group_size)
    scales = groups.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
    codes = (groups / scales).round().to(torch.int8).flatten(1)
    return (codes[:, ::2] & 15) | (codes[:, 1::2] << 4) if bits == 4 else codes, scales.squeeze(-1)


def _dequantize(codes, scales, bits, dtype):
    if bits == 4:
        codes = torch.stack([(codes << 4) >> 4, codes >> 4], -1)
    return (codes.view(*scales.shape, -1) * scales[..., None]).flatten(1).to(dtype)


def _layer_cases(ops, tokens, noise) -> list[Case]:
    x, residual, wide, double = (noise(tokens, width) for width in (HIDDEN, HIDDEN, MLP, 2 * MLP))
    weight, bias, x_bias = noise(3, HIDDEN)
    with_residual = (x, residual, weight, bias, 1e-5, x_bias)
    return [
        Case("layer_norm", ops.layer_norm, _layer_norm, (x, weight, bias, 1e-5), 1.0),
        Case("rms_norm", ops.rms_norm, _rms_norm, (x, weight, 1e-5)),
        Case("residual_layer_norm", ops.residual_layer_norm, _residual_layer_norm, with_residual),
        Case("pre_layer_norm", ops.pre_layer_norm, _pre_layer_norm, with_residual),
        Case("pre_rms_norm", ops.pre_rms_norm, _pre_rms_norm, (x, residual, weight, 1e-5)),
        Case("bias_add", ops.bias_add, lambda x, bias: x + bias, (x, bias), None),
        Case("bias_relu", ops.bias_relu, lambda x, bias: (x + bias).relu(), (wide, noise(MLP))),
        Case(
            "bias_gelu",
            ops.bias_gelu,
            lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
            (wide, noise(MLP)),
        ),
        Case("gated_silu", ops.gated_silu, _gated(functional.silu), (double,)),
        Case("gated_gelu", ops.gated_gelu, _gated(functional.gelu), (double, noise(2 * MLP))),
        Case("residual_add", ops.residual_add, lambda x, residual, bias: x + (residual + bias), (x, residual, bias)),
    ]


def _softmax_cases(ops, tokens, noise) -> list[Case]:
    """The eager code gets its masks and its ALiBi table ready made, as a model shares them between layers."""
    keys, scale = max(tokens, CONTEXT), HEAD_WIDTH**-0.5
    scores, padding = noise(HEADS, tokens, keys), noise(keys)
    slopes = 0.5 ** torch.linspace(0.5, 8, HEADS, device=scores.device)
    positions = torch.arange(keys, device=scores.device)
    distances = positions[-tokens:, None] - positions
    future = scores.new_zeros(tokens, keys).masked_fill(distances < 0, -math.inf)
    alibi = (future - slopes[:, None, None] * distances).to(scores.dtype)
    return [
        Case("softmax", ops.softmax, lambda x, scale, _: (x * scale).softmax(-1), (scores, scale, False)),
        Case(
            "softmax, causal",
            ops.softmax,
            lambda x, scale, _: torch.add(future, x, alpha=scale).softmax(-1),
            (scores, scale, True),
        ),
        Case(
            "softmax, causal, mask, ALiBi",
            ops.softmax,
            lambda x, scale, _, mask, __: (torch.add(alibi, x, alpha=scale) + mask).softmax(-1),
            (scores, scale, True, padding, slopes),
        ),
    ]


def _other_cases(ops, tokens, noise) -> list[Case]:
    """For attention, `tokens` is the length of the cache."""
    heads, x = noise(HEADS, tokens, HEAD_WIDTH), noise(tokens, HIDDEN)
    caches, lengths = noise(2, 1, CACHE_HEADS, tokens, HEAD_WIDTH), torch.tensor([tokens], device=x.device)
    attention = (noise(1, HEADS, HEAD_WIDTH), *caches, lengths, HEAD_WIDTH**-0.5)
    cases = [
        Case("rotary", ops.rotary, _rotate_half, (heads, *noise(2, tokens, HEAD_WIDTH))),
        Case("rotary, pairs, half a head", ops.rotary, _rotate_pairs, (heads, *noise(2, tokens, 64), True)),
        Case("decode_attention", ops.decode_attention, _attention, attention),
        Case("decode_attention, beside SDPA", ops.decode_attention, _torch_attention, attention, None),
    ]
    for bits in (8, 4):
        packed = (*ops.quantize(x, bits, GROUP), bits, x.dtype)
        cases.append(Case(f"quantize, int{bits}", ops.quantize, _quantize, (x, bits, GROUP)))
        cases.append(Case(f"dequantize, int{bits}", ops.dequantize, _dequantize, packed))
    return [case._replace(streams=False) for case in cases]


def all_cases(ops, tokens: int, dtype: torch.dtype, device: str) -> list[Case]:
    def noise(*shape):
        return torch.randn(shape, device=device).to(dtype)

    return [case for cases in (_layer_cases, _softmax_cases, _other_cases) for case in cases(ops, tokens, noise)]
