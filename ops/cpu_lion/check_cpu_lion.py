"""Compares one step of cpu_lion with the formula."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import reference, selfcheck

SETTINGS = (0.1, 0.9, 0.99, 0.05)  # lr, beta1, beta2, weight_decay


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    selfcheck.check_one_state_step(
        lambda *lists: op.cpu_lion_step(*lists, [], *SETTINGS),
        lambda state, grad: reference.lion(state, grad, *SETTINGS),
        dtype,
        device,
    )


if __name__ == "__main__":
    selfcheck.run("cpu_lion", check)
