"""Compares one step of fused_adam with the formula."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import reference, selfcheck


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    selfcheck.check_step(lambda *args: op.fused_adam_step(*args, True, True), reference.adam, dtype, device)


if __name__ == "__main__":
    selfcheck.run("fused_adam", check)
