"""Ordinary arguments for each transformer operator, and for the forms of it that take other paths."""

from types import SimpleNamespace

import torch


def _rotary_in_part(given):
    table = (*given.x.shape[-2:-1], given.width // 6 * 4)
    return [given.x, given.noise(*table), given.noise(*table), True]


def _softmax_with_addends(given):
    slopes = torch.rand(given.x.shape[-3]).to(given.x.device) / given.width if given.x.dim() > 2 else None
    return [given.x, 0.7, False, given.noise(*given.x.shape[-2:]), slopes]


def _dequantize(given, bits):
    shape, device = given.x.shape, given.x.device
    codes = torch.randint(-128, 128, shape, dtype=torch.int8).to(device)
    groups = 3 if given.width % 3 == 0 else 1
    return [codes, torch.rand(*shape[:-1], groups).to(device), bits, given.x.dtype]


# A case's name is its operator's, and after a hyphen its form.
_CASES = {
    "layer_norm": lambda g: [g.x, g.vector(), g.vector(), 1e-5],
    "rms_norm": lambda g: [g.x, g.vector(), 1e-6],
    "residual_layer_norm": lambda g: [g.x, g.matrix(), g.vector(), g.vector(), 1e-2],
    "pre_layer_norm": lambda g: [g.x, g.matrix(), g.vector(), g.vector(), 1e-2, g.vector()],
    "pre_rms_norm": lambda g: [g.x, g.matrix(), g.vector(), 1e-2, g.vector()],
    "bias_add": lambda g: [g.x, g.vector()],
    "bias_relu": lambda g: [g.x, g.vector()],
    "bias_gelu": lambda g: [g.x, g.vector()],
    "gated_silu": lambda g: [g.x],
    "gated_gelu": lambda g: [g.x, g.vector()],
    "residual_add": lambda g: [g.x, g.matrix(), g.vector(), g.matrix(), 0.3],
    "softmax": lambda g: [g.x, 0.7, False],
    "softmax-addends": _softmax_with_addends,
    "rotary": lambda g: [g.x, g.noise(*g.x.shape[-2:]), g.noise(*g.x.shape[-2:])],
    "rotary-interleaved": _rotary_in_part,
    "quantize": lambda g: [g.x, 8, max(g.width, 1)],
    "quantize-int4": lambda g: [g.x, 4, max(g.width, 2)],
    "dequantize": lambda g: _dequantize(g, 8),
    "dequantize-int4": lambda g: _dequantize(g, 4),
}
CASES = list(_CASES)
NEED_EVEN_WIDTH = {"gated_silu", "gated_gelu", "rotary", "rotary-interleaved", "quantize-int4"}


def operator_of(case):
    return case.partition("-")[0]


def row_arguments(case, shape, dtype, device):
    """For an input of this shape."""

    def noise(*size):
        return torch.randn(size).to(device, dtype)

    width = shape[-1]
    makers = {"noise": noise, "vector": lambda: noise(width), "matrix": lambda: noise(*shape)}
    return _CASES[case](SimpleNamespace(x=noise(*shape), width=width, **makers))


def attention_arguments(lengths, width, dtype, device, heads=4, cache_heads=2, spare=3):
    """The cache has `spare` more places than the longest sequence, and NaN in every place that is not in use."""
    counts = torch.tensor(lengths, dtype=torch.int64)
    capacity = max(lengths, default=0) + spare
    unused = (torch.arange(capacity) >= counts[:, None])[:, None, :, None]
    caches = [torch.randn(len(lengths), cache_heads, capacity, width).masked_fill(unused, torch.nan) for _ in "kv"]
    floats = [torch.randn(len(lengths), heads, width), *caches]
    return [*(tensor.to(device, dtype) for tensor in floats), counts.to(device), max(width, 1) ** -0.5]


def moved(args, move):
    return [move(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]
