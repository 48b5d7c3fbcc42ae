"""Adam and AdamW, on the `fused_adam` and `cpu_adam` ops."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any, ClassVar, Dict

from torch import Tensor

from opsbuild.optim._settings import Group, require_betas, require_not_negative
from opsbuild.optim.base import OpOptimizer


class MomentsOptimizer(OpOptimizer):
    """The state and the settings that Adam shares with LAMB."""

    _state_names = ("exp_avg", "exp_avg_sq")

    def _check_group(self, group: Group) -> None:
        require_not_negative(group, "eps", "weight_decay")
        require_betas(group)

    def _settings(self, group: Group) -> tuple[Any, ...]:
        return tuple(map(float, (*group["betas"], group["eps"], group["weight_decay"])))


class _AdamGroup(Dict[str, Any]):
    """A group has the keys of torch's Adam and no others, because torch.distributed.checkpoint looks for each of them
    in a checkpoint. This one also answers to the names of our constructor."""

    def __missing__(self, key: str) -> Any:
        return {"adamw_mode": self.get("decoupled_weight_decay"), "bias_correction": True}[key]

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self or key in ("adamw_mode", "bias_correction") else default

    def __reduce__(self) -> tuple[Any, ...]:
        """By default `torch.load` refuses a file that names this class."""
        return OrderedDict, (), None, None, iter(self.items())


def _use_torchs_keys(group: Group) -> Group:
    if "adamw_mode" in group:
        group["decoupled_weight_decay"] = bool(group.pop("adamw_mode"))
    if group.get("bias_correction"):
        group.pop("bias_correction", None)
    return group


class _Adam(MomentsOptimizer):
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
        defaults = _AdamGroup(
            lr=lr, betas=betas, eps=eps, weight_decay=weight_decay, amsgrad=amsgrad, maximize=maximize
        )
        defaults.update(foreach=foreach, capturable=capturable, differentiable=differentiable, fused=fused)
        defaults.update(decoupled_weight_decay=all(kinds_of_decay), bias_correction=bias_correction)
        # A group that the caller made stays that same dict, which the caller may change later.
        if not isinstance(params, Tensor) and (params := list(params)) and not isinstance(params[0], dict):
            params = [_AdamGroup(params=params)]
        super().__init__(params, _use_torchs_keys(defaults), stochastic_rounding, seed)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Runs after a state dict is loaded, and on unpickling what an earlier release may have saved."""
        super().__setstate__(state)
        self.defaults = _use_torchs_keys(_AdamGroup(self.defaults))
        self.param_groups = [_use_torchs_keys(_AdamGroup(group)) for group in self.param_groups]

    def add_param_group(self, param_group: Group) -> None:
        super().add_param_group(param_group)
        _use_torchs_keys(param_group)

    def _adopt_group(self, saved: Group) -> Group:
        return {**_use_torchs_keys(dict(self.defaults, bias_correction=True)), **_use_torchs_keys(dict(saved))}

    def state_dict(self) -> dict[str, Any]:
        for group in self.param_groups:
            _use_torchs_keys(group)
        return super().state_dict()

    def _settings(self, group: Group) -> tuple[Any, ...]:
        _use_torchs_keys(group)
        return (
            *super()._settings(group),
            bool(group["decoupled_weight_decay"]),
            bool(group.get("bias_correction", True)),
        )

    def _optional_states(self, group: Group) -> dict[str, str]:
        return {"max_exp_avg_sq": "max_exp_avg_sqs"} if group.get("amsgrad") else {}


class FusedAdam(_Adam):
    """AdamW, or Adam with L2 weight decay if `adamw_mode` is false, on CUDA or the CPU.

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "fused_adam"


class CPUAdam(_Adam):
    """`FusedAdam` for parameters in host memory, on an op that needs no CUDA to build or load."""

    _op = "cpu_adam"
    _takes_copies = True


class AdamW(FusedAdam):
    """`FusedAdam` with the arguments of `torch.optim.AdamW`, in its order and with its default weight decay."""

    # torch's AdamW keeps its kind of decay when it loads the state of an Adam.
    _kept_on_load = (*FusedAdam._kept_on_load, "decoupled_weight_decay")

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        **keywords: Any,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, amsgrad=amsgrad, **keywords)
