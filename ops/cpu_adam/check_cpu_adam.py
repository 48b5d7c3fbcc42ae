"""Compares one step of cpu_adam, and the 16-bit copies that it writes, with the formula."""

from __future__ import annotations

from typing import Any

import torch

from opsbuild import reference, selfcheck


def check(op: Any, dtype: torch.dtype, device: str) -> None:
    copies: list[torch.Tensor] = []

    def step(
        params: list[torch.Tensor], grads: Any, exp_avgs: Any, exp_avg_sqs: Any, steps: Any, *moments: Any
    ) -> None:
        if dtype == torch.float32:
            copies.extend(torch.empty_like(param, dtype=torch.bfloat16) for param in params)
        op.cpu_adam_step(params, grads, exp_avgs, exp_avg_sqs, steps, copies, *moments, True, True)

    for param, copy in zip(selfcheck.check_step(step, reference.adam, dtype, device), copies):
        selfcheck.expect_close("copy", copy, param, scale=0)


if __name__ == "__main__":
    selfcheck.run("cpu_adam", check)
