"""What the kernel benchmark times: each operator, beside the torch code that a model would have in its place."""

from __future__ import annotations

import itertools
import math
import sys
from typing import Any, Callable, Iterator, NamedTuple

import torch
from torch.nn import functional

EAGER, COMPILED, COPY = "torch eager", "torch.compile", "a copy"
SDPA, CUDNN = "SDPA", "SDPA with cuDNN"
HEAD_WIDTH, GROUP = 128, 128
CONTEXT, LONGEST_PROMPT = 512, 2048  # the fewest and the most keys that a softmax has
GPU_TOKENS, VOCABULARY = 16384, 128256


class Layer(NamedTuple):
    hidden: int
    mlp: int
    heads: int
    cache_heads: int


ONE_BILLION, EIGHT_BILLION = Layer(2048, 8192, 16, 4), Layer(4096, 14336, 32, 8)


class Case(NamedTuple):
    """`ours` and `eager` take `arguments`, and give the same results. `targets` are the least speed-ups, by peer."""

    name: str
    ours: Callable[..., Any]
    eager: Callable[..., Any]
    arguments: tuple
    targets: Any = None
    peers: Any = None  # functions by name, to time in place of `eager` and its compiled form
    unread_bytes: int = 0  # of the arguments; a GPU's share of a copy's speed leaves them out


def _layer_norm(x, weight, bias, eps):
    return functional.layer_norm(x, x.shape[-1:], weight, bias, eps)


def _rms_norm(x, weight, eps):
    return functional.rms_norm(x, x.shape[-1:], weight, eps)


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


def _softmax(x, scale, _causal):
    return (x * scale).softmax(-1)


def _attention(query, keys, values, _lengths, scale):
    scores = query.view(*keys.shape[:2], -1, HEAD_WIDTH) @ keys.mT
    return ((scores * scale).softmax(-1) @ values).view(query.shape)


def _torch_attention(query, keys, values, _lengths, scale):
    grouped = query.view(*keys.shape[:2], -1, HEAD_WIDTH)
    return functional.scaled_dot_product_attention(grouped, keys, values, scale=scale).reshape(query.shape)


def _torch_grouped_attention(query, keys, values, _lengths, scale):
    return functional.scaled_dot_product_attention(query[:, :, None], keys, values, scale=scale, enable_gqa=True)[
        :, :, 0
    ]


def _cudnn_attention(*arguments):
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.CUDNN_ATTENTION):
        return _torch_grouped_attention(*arguments)


def _quantize(x, bits, group_size):
    groups = x.float().view(len(x), -1, group_size)
    scales = groups.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
    codes = (groups / scales).round().to(torch.int8).flatten(1)
    return (codes[:, ::2] & 15) | (codes[:, 1::2] << 4) if bits == 4 else codes, scales.squeeze(-1)


def _dequantize(codes, scales, bits, dtype):
    if bits == 4:
        codes = torch.stack([(codes << 4) >> 4, codes >> 4], -1)
    return (codes.view(*scales.shape, -1) * scales[..., None]).flatten(1).to(dtype)


def _layer_cases(ops, layer, tokens, noise) -> list[Case]:
    x, residual, wide, double = (
        noise(tokens, width) for width in (layer.hidden, layer.hidden, layer.mlp, 2 * layer.mlp)
    )
    weight, bias, x_bias = noise(3, layer.hidden)
    with_residual = (x, residual, weight, bias, 1e-5, x_bias)
    return [
        Case("layer_norm", ops.layer_norm, _layer_norm, (x, weight, bias, 1e-5)),
        Case("rms_norm", ops.rms_norm, _rms_norm, (x, weight, 1e-5)),
        Case("residual_layer_norm", ops.residual_layer_norm, _residual_layer_norm, with_residual),
        Case("pre_layer_norm", ops.pre_layer_norm, _pre_layer_norm, with_residual),
        Case("pre_rms_norm", ops.pre_rms_norm, _pre_rms_norm, (x, residual, weight, 1e-5)),
        Case("bias_add", ops.bias_add, lambda x, bias: x + bias, (x, bias)),
        Case("bias_relu", ops.bias_relu, lambda x, bias: (x + bias).relu(), (wide, noise(layer.mlp))),
        Case(
            "bias_gelu",
            ops.bias_gelu,
            lambda x, bias: functional.gelu(x + bias, approximate="tanh"),
            (wide, noise(layer.mlp)),
        ),
        Case("gated_silu", ops.gated_silu, _gated(functional.silu), (double,)),
        Case("gated_gelu", ops.gated_gelu, _gated(functional.gelu), (double, noise(2 * layer.mlp))),
        Case("residual_add", ops.residual_add, lambda x, residual, bias: x + (residual + bias), (x, residual, bias)),
    ]


def _softmax_cases(ops, layer, tokens, noise) -> list[Case]:
    """The eager code gets its masks and its ALiBi table ready made, as a model shares them between layers."""
    queries = min(tokens, LONGEST_PROMPT)
    keys, scale = max(queries, CONTEXT), HEAD_WIDTH**-0.5
    scores, padding = noise(1, layer.heads, queries, keys), noise(keys)
    slopes = 0.5 ** torch.linspace(0.5, 8, layer.heads, device=scores.device)
    positions = torch.arange(keys, device=scores.device)
    distances = positions[-queries:, None] - positions
    future = scores.new_zeros(queries, keys).masked_fill(distances < 0, -math.inf)
    alibi = (future - slopes[:, None, None] * distances).to(scores.dtype)
    future_bytes = scores.nbytes * (queries - 1) // (2 * keys)
    return [
        Case("softmax", ops.softmax, _softmax, (scores, scale, False)),
        Case(
            "softmax, causal",
            ops.softmax,
            lambda x, scale, _: torch.add(future, x, alpha=scale).softmax(-1),
            (scores, scale, True),
            unread_bytes=future_bytes,
        ),
        Case(
            "softmax, causal, mask, ALiBi",
            ops.softmax,
            lambda x, scale, _, mask, __: (torch.add(alibi, x, alpha=scale) + mask).softmax(-1),
            (scores, scale, True, padding, slopes),
            unread_bytes=future_bytes,
        ),
    ]


def _other_cases(ops, layer, tokens, noise) -> list[Case]:
    heads, x = noise(layer.heads, tokens, HEAD_WIDTH), noise(tokens, layer.hidden)
    cases = [
        Case("rotary", ops.rotary, _rotate_half, (heads, *noise(2, tokens, HEAD_WIDTH))),
        Case("rotary, pairs, half a head", ops.rotary, _rotate_pairs, (heads, *noise(2, tokens, 64), True)),
    ]
    for bits in (8, 4):
        packed = (*ops.quantize(x, bits, GROUP), bits, x.dtype)
        cases.append(Case(f"quantize, int{bits}", ops.quantize, _quantize, (x, bits, GROUP)))
        cases.append(Case(f"dequantize, int{bits}", ops.dequantize, _dequantize, packed))
    return cases


def _row_cases(*arguments) -> Iterator[Case]:
    for cases in (_layer_cases, _softmax_cases, _other_cases):
        yield from cases(*arguments)


def _attention_arguments(layer, batch, keys, noise) -> tuple:
    query, caches = noise(batch, layer.heads, HEAD_WIDTH), noise(2, batch, layer.cache_heads, keys, HEAD_WIDTH)
    return (query, *caches, torch.full([batch], keys, device=query.device), HEAD_WIDTH**-0.5)


def _noise(dtype, device):
    return lambda *shape: torch.randn(shape, dtype=dtype, device=device)


def _cpu_targets(name: str, dtype: torch.dtype) -> dict[str, float]:
    """At 512 tokens. torch has a single kernel for `layer_norm` and for `bias_add`, so fusing gains them nothing."""
    targets = {} if name == "bias_add" else {EAGER: 1.3 if name == "layer_norm" else 1.5}
    if "quantize" in name:
        targets[COPY] = 0.6
    elif dtype == torch.bfloat16 and any(kind in name for kind in ("norm", "softmax", "rotary")):
        targets[COPY] = 0.5
    return targets


def cpu_cases(ops, dtype: torch.dtype, tokens: int) -> Iterator[Case]:
    """For attention, `tokens` is the length of the cache."""
    noise = _noise(dtype, "cpu")
    for case in _row_cases(ops, ONE_BILLION, tokens, noise):
        yield case._replace(targets=_cpu_targets(case.name, dtype))
    attention = _attention_arguments(ONE_BILLION, 1, tokens, noise)
    yield Case("decode_attention", ops.decode_attention, _attention, attention, {EAGER: 1.5})
    yield Case("decode_attention, beside SDPA", ops.decode_attention, _torch_attention, attention, {})


def gpu_cases(ops, dtype: torch.dtype) -> Iterator[Case]:
    noise = _noise(dtype, "cuda")
    for case in _row_cases(ops, EIGHT_BILLION, GPU_TOKENS, noise):
        yield case._replace(targets={COPY: 0.9, COMPILED: 1.0})
    for rows, targets in [(512, {COPY: 0.9, COMPILED: 1.0}), (8, {COMPILED: 1.0})]:
        arguments = (noise(rows, VOCABULARY), 1.25, False)
        yield Case(f"softmax, {rows} rows of a vocabulary", ops.softmax, _softmax, arguments, targets)
    peers = {SDPA: _torch_grouped_attention}
    if dtype != torch.float32 and torch.cuda.get_device_capability() >= (8, 0):
        peers[CUDNN] = _cudnn_attention
    for batch, keys in itertools.product([1, 32], [4096, 32768]):
        name = f"decode_attention, batch {batch}, {keys} keys"
        # SDPA may repeat the cache for each query head.
        needed_bytes = 2 * batch * keys * HEAD_WIDTH * dtype.itemsize * 2 * EIGHT_BILLION.heads
        if needed_bytes > torch.cuda.get_device_properties(0).total_memory:
            print(f"this GPU has too little memory for {name}", file=sys.stderr)
            continue
        targets = {SDPA: 1.0, CUDNN: 1.0, COPY: 0.8 if batch > 1 else None}
        arguments = _attention_arguments(EIGHT_BILLION, batch, keys, noise)
        yield Case(name, ops.decode_attention, _torch_grouped_attention, arguments, targets, peers)
