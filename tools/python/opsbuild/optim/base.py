"""All of an optimizer but its formula: gathering tensors, counting steps, and keeping state in fp32.

A parameter's state is its `step`, an fp32 scalar, and one fp32 tensor for each of the class's `_state_names`, laid
out like the parameter. All of it lives on the parameter's device, so a step on a GPU never waits for the GPU.
"""

from __future__ import annotations

import math
from typing import Any, Callable, ClassVar, Dict, List

import torch
from torch import Tensor

import opsbuild

Group = Dict[str, Any]
# The lists that an operator starts with: parameters, gradients, each state, and steps.
Columns = List[List[Tensor]]


# Not kept on the optimizers, which must stay picklable.
_step_operators: dict[str, Any] = {}


def _step_operator(op: str) -> Any:
    if op not in _step_operators:
        _step_operators[op] = getattr(opsbuild.load(op), f"{op}_step").default
    return _step_operators[op]


def _laid_out_like(param: Tensor, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(param, dtype=dtype).copy_(tensor.detach())


def _count_steps(steps: list[Tensor], change: int) -> None:
    if steps[0].device.type == "cpu":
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


class OpOptimizer(torch.optim.Optimizer):
    """Steps each parameter group with one call, for each device, of the operator `<_op>_step`."""

    _op: ClassVar[str]
    _state_names: ClassVar[tuple[str, ...]]

    def __init__(self, params: Any, defaults: Group) -> None:
        self._check_group(defaults)
        _step_operator(self._op)  # a missing op fails here, not after the first backward pass
        super().__init__(params, defaults)

    def _check_group(self, group: Group) -> None:
        """Raises ValueError if the formula cannot run with these settings."""
        raise NotImplementedError

    def _settings(self, group: Group) -> tuple[Any, ...]:
        """The operator's arguments after its `Columns`."""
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
                _count_steps(columns[-1], 1)
                try:
                    _step_operator(self._op)(*columns, *settings)
                except RuntimeError:
                    _count_steps(columns[-1], -1)  # an operator that refuses has written nothing
                    raise
        return loss

    def _gather(self, group: Group) -> list[Columns]:
        by_device: dict[torch.device, tuple[list[Tensor], list[Tensor], list[dict[str, Tensor]]]] = {}
        for param in group["params"]:
            grad = param.grad
            if grad is None:
                continue
            if grad.layout is not torch.strided:
                raise RuntimeError(
                    f"{type(self).__name__} does not support sparse gradients; use torch.optim.SparseAdam"
                )
            if grad.stride() != param.stride() and grad.shape == param.shape:
                grad = _laid_out_like(param, grad, grad.dtype)
            state = self.state[param]
            if not state:
                state.update(self._new_state(param))
            device = param.device
            params, grads, states = by_device.get(device) or by_device.setdefault(device, ([], [], []))
            params.append(param)
            grads.append(grad)
            states.append(state)
        names = (*self._state_names, "step")
        return [
            [params, grads, *([state[name] for state in states] for name in names)]
            for params, grads, states in by_device.values()
        ]

    def _new_state(self, param: Tensor) -> dict[str, Tensor]:
        state = {"step": torch.zeros((), dtype=torch.float32, device=param.device)}
        state.update((name, torch.zeros_like(param, dtype=torch.float32)) for name in self._state_names)
        return state

    def _adopt_state(self, param: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        state = dict(saved)
        for name in ("step", *self._state_names):
            if name not in saved:
                raise ValueError(f"the saved state of a parameter has no {name!r}; it has {sorted(saved)}")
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

        before = self.register_load_state_dict_pre_hook(take_state)
        after = self.register_load_state_dict_post_hook(put_state, prepend=True)
        with before, after:
            super().load_state_dict(state_dict)
