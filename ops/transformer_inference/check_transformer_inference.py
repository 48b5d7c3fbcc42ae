"""Compares each transformer operator with its formula, on short rows and on long ones."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import selfcheck


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    def noise(*shape: int) -> torch.Tensor:
        return torch.randn(shape).to(device, dtype)

    slopes = torch.tensor([0.5, 0.01], device=device)
    for width in (38, 2304):
        x, residual = noise(2, 2, 3, width)
        cos, sin = noise(2, 3, width)
        weight, bias = noise(2, width)
        codes = torch.randint(-128, 128, x.shape, dtype=torch.int8).to(device)
        calls: list[tuple[Any, ...]] = [
            ("layer_norm", x, weight, bias, 1e-5),
            ("rms_norm", x, weight, 1e-6),
            ("residual_layer_norm", x, residual, weight, bias, 1e-5),
            ("pre_layer_norm", x, residual, weight, bias, 1e-5, bias),
            ("pre_rms_norm", x, residual, weight, 1e-6),
            *((name, x, bias) for name in ("bias_add", "bias_relu", "bias_gelu", "gated_silu", "gated_gelu")),
            ("residual_add", x, residual, bias, x, 0.5),
            ("softmax", x, 0.5, True),
            ("softmax", x, 0.5, True, bias, slopes, width // 2),
            ("rotary", x, cos, sin),
            ("rotary", x, noise(3, 20), noise(3, 20), True),
            *(("quantize", x, bits, width) for bits in (8, 4)),
            *(("dequantize", codes, torch.rand(2, 3, 2).to(device), bits, dtype) for bits in (8, 4)),
        ]
        for name, *args in calls:
            selfcheck.check_operator(name, getattr(op, name), *args)

    caches, lengths = noise(2, 2, 1, 150, 40), torch.tensor([150, 21], device=device)
    selfcheck.check_operator("decode_attention", op.decode_attention, noise(2, 2, 40), *caches, lengths, 0.15, slopes)


if __name__ == "__main__":
    selfcheck.run("transformer_inference", check)
