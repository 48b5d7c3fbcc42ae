"""Lion, on the `fused_lion` and `cpu_lion` ops."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from opsbuild.optim.base import Group, OpOptimizer, refuse_modes, require_betas, require_not_negative


class _Lion(OpOptimizer):
    _state_names = ("exp_avg",)
    _counts_steps = False

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "weight_decay": weight_decay})

    def _check_group(self, group: Group) -> None:
        require_not_negative(group, "lr", "weight_decay")
        require_betas(group)
        refuse_modes(self, group, "maximize")

    def _settings(self, group: Group) -> tuple[Any, ...]:
        return tuple(map(float, (group["lr"], *group["betas"], group["weight_decay"])))


class FusedLion(_Lion):
    """Lion with decoupled weight decay, on CUDA or the CPU.

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "fused_lion"


class CPULion(_Lion):
    """`FusedLion` for parameters in host memory, on an op that needs no CUDA to build or load."""

    _op = "cpu_lion"
    _takes_copies = True
