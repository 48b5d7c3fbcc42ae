"""Adagrad, on the `cpu_adagrad` op."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from opsbuild.optim._settings import Group, require_not_negative
from opsbuild.optim.base import OpOptimizer


class CPUAdagrad(OpOptimizer):
    """`torch.optim.Adagrad` for dense gradients in host memory.

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "cpu_adagrad"
    _state_names = ("sum",)
    _takes_copies = True
    _fixed_modes: ClassVar = {"amsgrad": False, "differentiable": False, "decoupled_weight_decay": False}

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        defaults: Group = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay, "eps": eps}
        defaults.update(initial_accumulator_value=initial_accumulator_value, maximize=maximize)
        defaults.update(foreach=foreach, differentiable=differentiable, fused=fused)  # the keys of torch's Adagrad
        super().__init__(params, defaults, fused, stochastic_rounding, seed)

    def _check_group(self, group: Group) -> None:
        require_not_negative(group, "lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def _operator_settings(self, group: Group) -> tuple[Any, ...]:
        return tuple(float(group[name]) for name in ("eps", "weight_decay", "lr_decay"))

    def _new_array(self, param: Tensor, group: Group) -> Tensor:
        return super()._new_array(param, group).fill_(group["initial_accumulator_value"])
