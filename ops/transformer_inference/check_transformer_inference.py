"""Compares each transformer operator with its formula, on short rows and on long ones."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import reference, selfcheck


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    for width in (38, 2304):
        x, cos, sin = (torch.randn(shape).to(device, dtype) for shape in [(3, 7, width), (7, width), (7, width)])
        weight, bias = torch.randn(2, width).to(device, dtype)
        calls: dict[str, tuple[Any, ...]] = {
            "layer_norm": (x, weight, bias, 1e-5),
            "rms_norm": (x, weight, 1e-6),
            "bias_gelu": (x, bias),
            "softmax": (x, 0.5, True),
            "rotary": (x, cos, sin),
        }
        for name, args in calls.items():
            exact = (arg.cpu().double() if isinstance(arg, torch.Tensor) else arg for arg in args)
            selfcheck.expect_close(name, getattr(op, name)(*args), getattr(reference, name)(*exact))


if __name__ == "__main__":
    selfcheck.run("transformer_inference", check)
