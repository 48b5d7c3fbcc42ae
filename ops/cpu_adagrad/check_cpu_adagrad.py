"""Compares one step of cpu_adagrad with the formula."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import reference, selfcheck

SETTINGS = (0.1, 1e-10, 0.05, 0.2)  # lr, eps, weight_decay, lr_decay


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    selfcheck.check_one_state_step(
        lambda *lists: op.cpu_adagrad_step(*lists, [torch.tensor(3.0)] * len(lists[0]), [], *SETTINGS),
        lambda state, grad: reference.adagrad(state, grad, 3, *SETTINGS),
        dtype,
        device,
    )


if __name__ == "__main__":
    selfcheck.run("cpu_adagrad", check)
