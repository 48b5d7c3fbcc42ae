"""Compares flatten with concatenation, and checks that unflatten gives the tensors back as views."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import reference, selfcheck


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    tensors = [torch.randn(shape).to(device, dtype) for shape in [(64, 8), (), (0, 3), (7, 5), (200_003,)]]
    flat = op.flatten(tensors)
    selfcheck.expect_close("flatten", flat, reference.flatten(tensors), scale=0)
    views = op.unflatten(flat, tensors)
    flat.neg_()
    for view, tensor in zip(views, tensors):
        selfcheck.expect_close("unflatten", view, -tensor, scale=0)


if __name__ == "__main__":
    selfcheck.run("utils", check)
