"""The settings and the state of the optimizers that average the gradient and its square."""

from __future__ import annotations

from typing import Any, ClassVar

from torch import Tensor

from opsbuild.optim._settings import Group, require_betas, require_not_negative
from opsbuild.optim.base import OpOptimizer


class MomentsOptimizer(OpOptimizer):
    """The state and the settings that Adam shares with LAMB."""

    _state_names = ("exp_avg", "exp_avg_sq")

    def _check_group(self, group: Group) -> None:
        require_not_negative(group, "eps", "weight_decay")
        require_betas(group)

    def _operator_settings(self, group: Group) -> tuple[Any, ...]:
        return tuple(map(float, (*group["betas"], group["eps"], group["weight_decay"])))


def _use_torchs_keys(group: Group) -> Group:
    """A group may be given our constructor's names, but keeps only the keys of torch's Adam where they say the same.

    torch.distributed.checkpoint looks for each key of a group in a checkpoint.
    """
    if "adamw_mode" in group:
        group["decoupled_weight_decay"] = bool(group.pop("adamw_mode"))
    if group.get("bias_correction"):
        del group["bias_correction"]
    return group


class AdamOptimizer(MomentsOptimizer):
    """Adam's settings, for either op."""

    _fixed_modes: ClassVar = {"differentiable": False}

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        adamw_mode: bool | None = None,
        bias_correction: bool = True,
        *,
        amsgrad: bool = False,
        decoupled_weight_decay: bool | None = None,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        kinds_of_decay = {bool(given) for given in (adamw_mode, decoupled_weight_decay) if given is not None}
        if len(kinds_of_decay) > 1:
            raise ValueError("adamw_mode and decoupled_weight_decay are two names for one setting, and they differ")
        defaults: Group = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        defaults.update(amsgrad=amsgrad, maximize=maximize, foreach=foreach, capturable=capturable)
        defaults.update(differentiable=differentiable, fused=fused)
        defaults.update(decoupled_weight_decay=all(kinds_of_decay), bias_correction=bias_correction)
        super().__init__(params, _use_torchs_keys(defaults), fused, stochastic_rounding, seed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from an earlier release has our constructor's names."""
        super().__setstate__(state)
        for group in (self.defaults, *self.param_groups):
            _use_torchs_keys(group)

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        _use_torchs_keys(param_group)

    def _adopt_group(self, saved: Group) -> Group:
        return {**_use_torchs_keys(dict(self.defaults, bias_correction=True)), **_use_torchs_keys(dict(saved))}

    def state_dict(self) -> dict[str, Any]:
        for group in self.param_groups:
            _use_torchs_keys(group)
        return super().state_dict()

    def _operator_settings(self, group: Group) -> tuple[Any, ...]:
        _use_torchs_keys(group)
        return (
            *super()._operator_settings(group),
            bool(group["decoupled_weight_decay"]),
            bool(group.get("bias_correction", True)),
        )

    def _optional_states(self, group: Group) -> dict[str, str]:
        return {"max_exp_avg_sq": "max_exp_avg_sqs"} if group.get("amsgrad") else {}
