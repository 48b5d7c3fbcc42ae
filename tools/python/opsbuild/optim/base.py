"""All of an optimizer but its formula: gathering tensors, and keeping state in fp32.

A parameter's state is one fp32 tensor for each of the class's state names, laid out like the parameter, and, if the
formula needs it, its `step`, an fp32 scalar. All of it lives on the parameter's device, so a step on a GPU never waits
for the GPU, and can be captured in a CUDA graph.
"""

from __future__ import annotations

import hashlib
from typing import Any, Callable, ClassVar, Dict

import torch
from torch import Tensor

from opsbuild.optim import _shards
from opsbuild.optim._calls import Call, make_calls, step_operator
from opsbuild.optim._settings import Group, require_modes, require_not_negative

State = Dict[str, Any]


def _laid_out_like(param: Tensor, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(param, dtype=dtype).copy_(tensor.detach())


def _noise_start(seed: int, position: int) -> int:
    """Gives each parameter its own stretch of the noise that stochastic rounding draws from."""
    return int.from_bytes(hashlib.blake2s(f"{seed} {position}".encode(), digest_size=4).digest(), "little")


class OpOptimizer(torch.optim.Optimizer):
    """Steps each parameter group with one call, for each device, of the operator `<_op>_step`."""

    _op: ClassVar[str]
    _state_names: ClassVar[tuple[str, ...]]
    _counts_steps: ClassVar[bool] = True
    _takes_copies: ClassVar[bool] = False
    _needs_whole_parameter: ClassVar[bool] = False
    _fixed_modes: ClassVar[dict[str, bool]]
    _kept_on_load: ClassVar[tuple[str, ...]] = ("stochastic_rounding", "seed")  # of the keys that a group has

    # torch.amp.GradScaler then leaves unscaling and skipping to us, and lends `grad_scale` and `found_inf` for a step.
    _step_supports_amp_scaling = True

    # These two are not put in the groups, whose keys must be those of torch's optimizers for the sake of checkpoints.
    # A group that has them as keys is obeyed.
    stochastic_rounding = False
    seed = 0

    def __init__(self, params: Any, defaults: Group, stochastic_rounding: bool = False, seed: int = 0) -> None:
        self._check_new_group(defaults)
        step_operator(self._op)  # a missing op fails here, not after the first backward pass
        self.stochastic_rounding, self.seed = stochastic_rounding, seed
        super().__init__(params, defaults)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "stochastic_rounding": self.stochastic_rounding, "seed": self.seed}

    def _check_group(self, group: Group) -> None:
        """Raises ValueError if the formula cannot run with these numbers, other than `lr`."""
        raise NotImplementedError

    def _check_new_group(self, group: Group) -> None:
        require_not_negative(group, "lr")
        require_modes(self, group, self._fixed_modes)
        self._check_group(group)

    def _settings(self, group: Group) -> tuple[Any, ...]:
        """The operator's scalar arguments after `lr`."""
        raise NotImplementedError

    def _optional_states(self, group: Group) -> dict[str, str]:
        """The further state that this group's settings need, and the operator's keyword for each."""
        return {}

    def _adopt_group(self, saved: Group) -> Group:
        """Completes a saved group, which another optimizer class may have written."""
        return {**self.defaults, **saved}

    def add_param_group(self, param_group: Group) -> None:
        if isinstance(param_group, dict):  # torch refuses anything else
            self._check_new_group({**self.defaults, **param_group})
        super().add_param_group(param_group)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Steps every parameter that has a gradient. Returns what `closure` does, which is called first."""
        loss = None
        if closure is not None:
            with torch.enable_grad():  # type: ignore[no-untyped-call, unused-ignore]
                loss = closure()
        with torch.no_grad():
            calls: list[Call] = []
            new_states: dict[Tensor, State] = {}  # kept apart, so that a refused step leaves none behind
            position = 0
            for group in self.param_groups:
                require_modes(self, group, self._fixed_modes)
                calls += (self._complete(call, group) for call in self._gather(group, position, new_states))
                position += len(group["params"])
            make_calls(step_operator(self._op), calls, self._run)
            for call in calls:
                for param in call.dtensors:  # the operator has seen only their shards
                    torch.autograd.graph.increment_version(param)
            for param, state in new_states.items():
                self.state[param].update(state)
        return loss

    def _run(self, call: Call) -> None:
        step_operator(self._op).function(*call.arguments, **call.keywords)

    def _rounds_stochastically(self, group: Group) -> bool:
        return bool(group.get("stochastic_rounding", self.stochastic_rounding))

    def _array_names(self, group: Group) -> tuple[str, ...]:
        return (*self._state_names, *self._optional_states(group))

    def _gather(self, group: Group, position: int, new_states: dict[Tensor, State]) -> list[Call]:
        """`position` is that of the group's first parameter among all."""
        arrays, is_stochastic, dtensor = (
            self._array_names(group),
            self._rounds_stochastically(group),
            _shards.dtensor_types(),
        )
        names = {*arrays, "step"} if self._counts_steps or is_stochastic else set(arrays)
        calls: dict[tuple[torch.device, _shards.Division | None], Call] = {}
        for index, param in enumerate(group["params"], position):
            own, grad = param, param.grad
            if grad is None:
                continue
            if grad.layout is not torch.strided:
                advice = "use torch.optim.SparseAdam or torch.optim.Adagrad"
                raise RuntimeError(f"{type(self).__name__} does not support sparse gradients; {advice}")
            state = self.state.get(param) or {}
            if not state.keys() >= names or state[arrays[0]].stride() != param.stride():
                state = new_states[param] = new_states.get(param) or self._fitted_state(param, state, group)

            division = None
            if is_sharded := isinstance(param, dtensor):
                division = _shards.division_of(param)
                own, grad = param.to_local(), _shards.shard_like(param, grad)
                state = {**state, **{name: state[name].to_local() for name in arrays}}
            if grad.stride() != own.stride() and grad.shape == own.shape:
                grad = _laid_out_like(own, grad, grad.dtype)

            key = (own.device, division if self._needs_whole_parameter else None)
            call = calls.get(key) or calls.setdefault(key, Call(key[1]))
            call.params.append(own)
            call.grads.append(grad)
            call.states.append(state)
            if is_sharded:
                call.dtensors.append(param)
            if is_stochastic:
                start = _noise_start(group.get("seed", self.seed), index)
                call.noise_starts.append(start + _shards.first_element(param) if is_sharded else start)
        return list(calls.values())

    def _complete(self, call: Call, group: Group) -> Call:
        """Gives the operator only the optional arguments that are in use, so that an earlier build serves the rest."""
        device, keywords = call.params[0].device, call.keywords
        lists = [call.params, call.grads, *([state[name] for state in call.states] for name in self._state_names)]
        for name, keyword in self._optional_states(group).items():
            keywords[keyword] = [state[name] for state in call.states]
        if self._counts_steps or call.noise_starts:
            call.steps = [state["step"] for state in call.states]
        if self._counts_steps:
            lists.append(call.steps)
        elif call.steps:
            keywords["steps"] = call.steps
        if self._takes_copies:
            lists.append([])
        if call.noise_starts:
            keywords["noise_starts"] = call.noise_starts
        if group.get("maximize"):
            keywords["maximize"] = True

        lr = group["lr"]
        if isinstance(lr, Tensor) and lr.device == device and "lr_tensor" in step_operator(self._op).arguments:
            keywords["lr_tensor"], lr = lr.float(), 0.0
        for name in ("grad_scale", "found_inf"):
            if (number := getattr(self, name, None)) is not None:
                whole = number.full_tensor() if isinstance(number, _shards.dtensor_types()) else number
                # The CPU reads it at once, so a copy to the CPU must wait for the GPU.
                keywords[name] = whole.to(device, torch.float32, non_blocking=device.type != "cpu")
        call.arguments = (*lists, float(lr), *self._settings(group))
        return call

    def _new_array(self, param: Tensor, group: Group) -> Tensor:
        return torch.zeros_like(param, dtype=torch.float32)

    def _fitted_state(self, param: Tensor, old: State, group: Group) -> State:
        """Makes the state that is missing, and lays out anew what the parameter's layout has left behind."""
        if param.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a captured step would reset its state at each replay; make one step before the capture")
        if param.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError("a parameter may not be written, because it was made under torch.inference_mode()")
        state = dict(old)
        if "step" not in old and (self._counts_steps or self._rounds_stochastically(group)):
            state["step"] = torch.zeros((), dtype=torch.float32, device=param.device)
        for name in self._array_names(group):
            if name not in old:
                state[name] = self._new_array(param, group)
            elif old[name].shape == param.shape:
                state[name] = _laid_out_like(param, old[name], old[name].dtype)
        return state

    def _adopt_state(self, param: Tensor, saved: State, group: Group) -> State:
        state = {"step": group["step"], **saved} if "step" in group else dict(saved)  # apex keeps it in the group
        for name in ("step",) * self._counts_steps + self._array_names(group):
            if name not in state:
                raise ValueError(f"the saved state of a parameter has no {name!r}; it has {sorted(saved)}")
        if "step" in state:
            state["step"] = torch.tensor(float(state["step"]), dtype=torch.float32, device=param.device)
        dtensor = _shards.dtensor_types()
        for name in self._array_names(group):
            if saved[name].shape != param.shape:
                shapes = f"has shape {list(saved[name].shape)}, but its parameter has {list(param.shape)}"
                raise ValueError(f"the saved {name} {shapes}")
            if isinstance(saved[name], dtensor) != isinstance(param, dtensor):
                advice = "load it with torch.distributed.checkpoint.state_dict.set_optimizer_state_dict"
                raise ValueError(f"only one of the saved {name} and its parameter is a DTensor; {advice}")
            state[name] = _laid_out_like(param, saved[name], torch.float32)
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, but the state stays in fp32, where torch would round it to the parameter's dtype."""
        adopted: dict[Tensor, State] = {}

        # These hooks run inside the user's own, and carry the state past torch's conversion.
        def take_state(_: Any, saved: dict[str, Any]) -> dict[str, Any]:
            groups = [self._adopt_group(group) for group in saved["param_groups"]]
            if [len(group["params"]) for group in groups] != [len(group["params"]) for group in self.param_groups]:
                return saved  # torch says what is wrong
            others = dict(saved["state"])
            for own, group in zip(self.param_groups, groups):
                group.update({key: own[key] for key in self._kept_on_load if key in own})
                # `lr` is not checked, because a scheduler's last step may leave it below 0.
                require_modes(self, group, self._fixed_modes)
                self._check_group(group)
                for param, key in zip(own["params"], group["params"]):
                    if others.get(key):
                        adopted[param] = self._adopt_state(param, others.pop(key), group)
                group.pop("step", None)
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
