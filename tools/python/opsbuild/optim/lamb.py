"""LAMB, on the `fused_lamb` op."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from opsbuild.optim._calls import Call, step_operator
from opsbuild.optim._settings import Group, modes_in_use, require_not_negative
from opsbuild.optim.moments import MomentsOptimizer


class FusedLamb(MomentsOptimizer):
    """LAMB with DeepSpeed's formula, on CUDA or the CPU. Each tensor's trust ratio is kept in [min_coeff, max_coeff].

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "fused_lamb"
    _needs_whole_parameter = True
    _fixed_modes: ClassVar = {
        "amsgrad": False,
        "differentiable": False,
        "decoupled_weight_decay": True,
        "max_grad_norm": False,  # these two are in the groups of apex's LAMB
        "grad_averaging": True,
    }

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        max_coeff: float = 10.0,
        min_coeff: float = 0.01,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay, "foreach": foreach}
        defaults.update(
            modes_in_use(maximize=maximize, differentiable=differentiable), max_coeff=max_coeff, min_coeff=min_coeff
        )
        super().__init__(params, defaults, fused, stochastic_rounding, seed)

    def _complete_call(self, call: Call, group: Group) -> Call:
        if call.division is not None:
            step_operator(self._op).require(["first_half"])
        return super()._complete_call(call, group)

    def _run_call(self, call: Call) -> None:
        if call.division is not None:
            squares = step_operator(self._op).function(*call.arguments, **call.keywords, first_half=True)
            call.division.add_up(squares)
            call.keywords["squares"] = squares
        super()._run_call(call)

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        require_not_negative(group, "min_coeff")
        if not group["min_coeff"] <= group["max_coeff"]:
            raise ValueError(f"min_coeff is {group['min_coeff']}; it must not exceed max_coeff, {group['max_coeff']}")

    def _operator_settings(self, group: Group) -> tuple[Any, ...]:
        # Groups in DeepSpeed's checkpoints can turn bias correction off.
        bias_correction = bool(group.get("bias_correction", True))
        return (
            *super()._operator_settings(group),
            float(group["max_coeff"]),
            float(group["min_coeff"]),
            bias_correction,
        )
