"""Compares one step of fused_lamb with the formula."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import reference, selfcheck


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    selfcheck.check_step(
        lambda *args: op.fused_lamb_step(*args, 10.0, 0.01, True), lambda *args: reference.lamb(*args)[0], dtype, device
    )


if __name__ == "__main__":
    selfcheck.run("fused_lamb", check)
