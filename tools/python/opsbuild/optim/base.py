"""All of an optimizer but its formula: gathering tensors, counting steps, and keeping state in fp32.

A parameter's state is one fp32 tensor for each of the class's `_state_names`, laid out like the parameter, and, if the
formula needs it, its `step`, an fp32 scalar. All of it lives on the parameter's device, so a step on a GPU never waits
for the GPU.
"""

from __future__ import annotations

import math
from typing import Any, Callable, ClassVar, Dict, List

import torch
from torch import Tensor

import opsbuild

Group = Dict[str, Any]
# The lists that an operator starts with: parameters, gradients, each state, and steps if they are counted.
Columns = List[List[Tensor]]


# Not kept on the optimizers, which must stay picklable.
_step_operators: dict[str, Any] = {}


def _step_operator(op: str) -> Any:
    if op not in _step_operators:
        _step_operators[op] = getattr(opsbuild.load(op), f"{op}_step").default
    return _step_operators[op]


def _laid_out_like(param: Tensor, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(param, dtype=dtype).copy_(tensor.detach())


def _count_steps(steps: list[Tensor], change: int, found_inf: Tensor | None) -> None:
    if found_inf is not None:
        torch._foreach_add_(steps, [(found_inf == 0).float().reshape(()) * change] * len(steps))
    elif steps[0].device.type == "cpu":
        # A Python number would be wrapped in a tensor anew for each step counter.
        torch._foreach_add_(steps, [torch.tensor(change, dtype=torch.float32, device="cpu")] * len(steps))
    else:
        torch._foreach_add_(steps, change)


def require_not_negative(group: Group, *names: str) -> None:
    for name in names:
        if not 0 <= float(group[name]) < math.inf:
            raise ValueError(f"{name} is {group[name]}; it must be finite and not negative")


def require_betas(group: Group) -> None:
    betas = group["betas"]
    if len(betas) != 2 or not all(0 <= float(beta) < 1 for beta in betas):
        raise ValueError(f"betas is {betas}; it must be two numbers, each at least 0 and below 1")


def refuse_modes(optimizer: object, group: Group, *names: str) -> None:
    """For settings of torch's optimizers, which may arrive in a state dict."""
    for name in names:
        if group.get(name):
            raise ValueError(f"{type(optimizer).__name__} does not support {name}=True")


class OpOptimizer(torch.optim.Optimizer):
    """Steps each parameter group with one call, for each device, of the operator `<_op>_step`."""

    _op: ClassVar[str]
    _state_names: ClassVar[tuple[str, ...]]
    _counts_steps: ClassVar[bool] = True
    _takes_copies: ClassVar[bool] = False

    # torch.amp.GradScaler then leaves unscaling and skipping to us, and lends `grad_scale` and `found_inf` for a step.
    _step_supports_amp_scaling = True

    def __init__(self, params: Any, defaults: Group) -> None:
        self._check_group(defaults)
        _step_operator(self._op)  # a missing op fails here, not after the first backward pass
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        """Raises ValueError if the formula cannot run with these settings."""
        raise NotImplementedError

    def _settings(self, group: Group) -> tuple[Any, ...]:
        """The operator's scalar arguments."""
        raise NotImplementedError

    def _adopt_group(self, saved: Group) -> Group:
        """Completes a saved group, which another optimizer class may have written."""
        return {**self.defaults, **saved}

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):  # torch refuses anything else
            self._check_group({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Steps every parameter that has a gradient. Returns what `closure` does, which is called first."""
        loss = None
        if closure is not None:
            with torch.enable_grad():  # type: ignore[no-untyped-call, unused-ignore]
                loss = closure()
        with torch.no_grad():
            calls = [(columns, self._settings(group)) for group in self.param_groups for columns in self._gather(group)]
            for columns, settings in calls:
                self._step_columns(columns, settings)
        return loss

    def _step_columns(self, columns: Columns, settings: tuple[Any, ...]) -> None:
        scaling = self._scaling_on(columns[0][0].device)
        copies: Columns = [[]] if self._takes_copies else []
        if self._counts_steps:
            _count_steps(columns[-1], 1, scaling.get("found_inf"))
        try:
            _step_operator(self._op)(*columns, *copies, *settings, **scaling)
        except RuntimeError:
            if self._counts_steps:  # an operator that refuses has written nothing
                _count_steps(columns[-1], -1, scaling.get("found_inf"))
            raise

    def _scaling_on(self, device: torch.device) -> dict[str, Tensor]:
        lent = {name: getattr(self, name, None) for name in ("grad_scale", "found_inf")}
        # The CPU reads them at once, so a copy to it must wait for the GPU.
        return {
            name: number.to(device, torch.float32, non_blocking=device.type != "cpu")
            for name, number in lent.items()
            if number is not None
        }

    def _saved_names(self) -> tuple[str, ...]:
        return (*self._state_names, "step") if self._counts_steps else self._state_names

    def _gather(self, group: Group) -> list[Columns]:
        by_device: dict[torch.device, tuple[list[Tensor], list[Tensor], list[dict[str, Tensor]]]] = {}
        for param in group["params"]:
            grad = param.grad
            if grad is None:
                continue
            if grad.layout is not torch.strided:
                advice = "use torch.optim.SparseAdam or torch.optim.Adagrad"
                raise RuntimeError(f"{type(self).__name__} does not support sparse gradients; {advice}")
            if grad.stride() != param.stride() and grad.shape == param.shape:
                grad = _laid_out_like(param, grad, grad.dtype)
            state = self.state[param]
            if not state:
                state.update(self._new_state(param, group))
            device = param.device
            params, grads, states = by_device.get(device) or by_device.setdefault(device, ([], [], []))
            params.append(param)
            grads.append(grad)
            states.append(state)
        names = self._saved_names()
        return [
            [params, grads, *([state[name] for state in states] for name in names)]
            for params, grads, states in by_device.values()
        ]

    def _new_state(self, param: Tensor, group: Group) -> dict[str, Tensor]:
        state = {"step": torch.zeros((), dtype=torch.float32, device=param.device)} if self._counts_steps else {}
        state.update((name, torch.zeros_like(param, dtype=torch.float32)) for name in self._state_names)
        return state

    def _adopt_state(self, param: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        state = dict(saved)
        for name in reversed(self._saved_names()):
            if name not in saved:
                raise ValueError(f"the saved state of a parameter has no {name!r}; it has {sorted(saved)}")
        if self._counts_steps:
            state["step"] = torch.tensor(float(saved["step"]), dtype=torch.float32, device=param.device)
        for name in self._state_names:
            if saved[name].shape != param.shape:
                shapes = f"has shape {list(saved[name].shape)}, but its parameter has {list(param.shape)}"
                raise ValueError(f"the saved {name} {shapes}")
            state[name] = _laid_out_like(param, saved[name], torch.float32)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, but the state stays in fp32, where torch would round it to the parameter's dtype."""
        adopted: dict[Tensor, dict[str, Any]] = {}

        # These hooks run inside the user's own, and carry the state past torch's conversion.
        def take_state(_: Any, saved: dict[str, Any]) -> dict[str, Any]:
            groups = [self._adopt_group(group) for group in saved["param_groups"]]
            if [len(group["params"]) for group in groups] != [len(group["params"]) for group in self.param_groups]:
                return saved  # torch says what is wrong
            others = dict(saved["state"])
            for own, group in zip(self.param_groups, groups):
                self._check_group(group)
                for param, key in zip(own["params"], group["params"]):
                    if others.get(key):
                        adopted[param] = self._adopt_state(param, others.pop(key))
            return {**saved, "state": others, "param_groups": groups}

        def put_state(_: Any) -> None:
            self.state.update(adopted)

        if not hasattr(self, "register_load_state_dict_pre_hook"):  # torch 2.0
            super().load_state_dict(take_state(self, state_dict))
            return put_state(self)
        before = self.register_load_state_dict_pre_hook(take_state)
        after = self.register_load_state_dict_post_hook(put_state, prepend=True)
        with before, after:
            super().load_state_dict(state_dict)
