"""Adam and AdamW, on the `fused_adam` and `cpu_adam` ops."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from opsbuild.optim.base import Group, OpOptimizer, refuse_modes, require_betas, require_not_negative


class MomentsOptimizer(OpOptimizer):
    """The state and the settings that Adam shares with LAMB."""

    _state_names = ("exp_avg", "exp_avg_sq")

    def _check_group(self, group: Group) -> None:
        require_not_negative(group, "lr", "eps", "weight_decay")
        require_betas(group)
        refuse_modes(self, group, "amsgrad", "maximize", "differentiable")

    def _settings(self, group: Group) -> tuple[Any, ...]:
        return tuple(map(float, (group["lr"], *group["betas"], group["eps"], group["weight_decay"])))


class _Adam(MomentsOptimizer):
    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        adamw_mode: bool = True,
        bias_correction: bool = True,
    ) -> None:
        shared = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, {**shared, "adamw_mode": adamw_mode, "bias_correction": bias_correction})

    def _adopt_group(self, saved: Group) -> Group:
        group = super()._adopt_group(saved)
        # torch's name for the mode, from 2.6 on.
        group["adamw_mode"] = group.pop("decoupled_weight_decay", group["adamw_mode"])
        return group

    def state_dict(self) -> dict[str, Any]:
        saved = super().state_dict()
        for group in saved["param_groups"]:
            group["decoupled_weight_decay"] = bool(group["adamw_mode"])  # or torch.optim.Adam would turn to L2 decay
        return saved

    def _settings(self, group: Group) -> tuple[Any, ...]:
        return (*super()._settings(group), bool(group["adamw_mode"]), bool(group["bias_correction"]))


class FusedAdam(_Adam):
    """AdamW, or Adam with L2 weight decay if `adamw_mode` is false, on CUDA or the CPU.

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "fused_adam"


class CPUAdam(_Adam):
    """`FusedAdam` for parameters in host memory, on an op that needs no CUDA to build or load."""

    _op = "cpu_adam"
    _takes_copies = True
