"""Lion, on the `fused_lion` and `cpu_lion` ops."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from opsbuild.optim._settings import Group, modes_in_use, require_betas, require_not_negative
from opsbuild.optim.base import OpOptimizer


class _Lion(OpOptimizer):
    _state_names = ("exp_avg",)
    _counts_steps = False  # only stochastic rounding reads `step`, so only such steps are counted
    _fixed_modes: ClassVar = {"amsgrad": False, "differentiable": False, "decoupled_weight_decay": True}

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        defaults = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "foreach": foreach}
        defaults.update(modes_in_use(maximize=maximize, differentiable=differentiable))
        super().__init__(params, defaults, fused, stochastic_rounding, seed)

    def _check_group(self, group: Group) -> None:
        require_not_negative(group, "weight_decay")
        require_betas(group)

    def _operator_settings(self, group: Group) -> tuple[Any, ...]:
        return tuple(map(float, (*group["betas"], group["weight_decay"])))


class FusedLion(_Lion):
    """Lion with decoupled weight decay, on CUDA or the CPU.

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "fused_lion"


class CPULion(_Lion):
    """`FusedLion` for parameters in host memory, on an op that needs no CUDA to build or load."""

    _op = "cpu_lion"
    _takes_copies = True
