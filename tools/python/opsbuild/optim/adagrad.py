"""Adagrad, on the `cpu_adagrad` op."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from opsbuild.optim.base import Group, OpOptimizer, refuse_modes, require_not_negative


class CPUAdagrad(OpOptimizer):
    """`torch.optim.Adagrad` for dense gradients in host memory.

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "cpu_adagrad"
    _state_names = ("sum",)
    _takes_copies = True

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
    ) -> None:
        rates = {"lr": lr, "lr_decay": lr_decay, "weight_decay": weight_decay}
        super().__init__(params, {**rates, "initial_accumulator_value": initial_accumulator_value, "eps": eps})

    def _check_group(self, group: Group) -> None:
        require_not_negative(group, "lr", "lr_decay", "weight_decay", "initial_accumulator_value", "eps")
        refuse_modes(self, group, "maximize", "differentiable")

    def _settings(self, group: Group) -> tuple[Any, ...]:
        return tuple(float(group[name]) for name in ("lr", "eps", "weight_decay", "lr_decay"))

    def _new_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        state = super()._new_state(param, group)
        state["sum"].fill_(group["initial_accumulator_value"])
        return state
