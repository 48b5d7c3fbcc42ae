"""All of an optimizer but its formula: gathering tensors, and keeping state in fp32.

A parameter's state is one fp32 tensor for each of the class's state names, laid out like the parameter, and its `step`,
an fp32 scalar. All of it lives on the parameter's device, so a step on a GPU never waits for the GPU, and can be
captured in a CUDA graph.
"""

from __future__ import annotations

from typing import AbstractSet, Any, Callable, ClassVar, Dict, NoReturn

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.nn import Parameter

from opsbuild.optim import _rounding, _scaling, _shards
from opsbuild.optim._calls import Call, Refused, make_calls, step_operator
from opsbuild.optim._memory import is_dense, laid_out_like
from opsbuild.optim._settings import Group, require_modes, require_not_negative

State = Dict[str, Any]
KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def _state_dtype(param: Tensor) -> torch.dtype:
    """fp32, unless the parameter is wider or complex."""
    return torch.promote_types(param.dtype, torch.float32)


def _new_counter(param: Tensor, step: Any) -> Tensor:
    # A copy from the host would wait for the GPU. A fake tensor needs that copy, or its value could not be read later.
    if not isinstance(step, Tensor) and not isinstance(_shards.local(param), FakeTensor):
        return torch.full((), float(step), dtype=torch.float32, device=param.device)
    return torch.as_tensor(_shards.local(step)).detach().to(param.device, torch.float32, copy=True).reshape(())


def _can_lay_out(param: Tensor, array: Any) -> bool:
    dtensor = _shards.dtensor_types()
    is_alike = isinstance(array, Tensor) and isinstance(array, dtensor) == isinstance(param, dtensor)
    return is_alike and array.shape == param.shape


class OpOptimizer(torch.optim.Optimizer):
    """Steps each parameter group with one call, for each device, of the operator `<_op>_step`."""

    _op: ClassVar[str]
    _state_names: ClassVar[tuple[str, ...]]
    _counts_steps: ClassVar[bool] = True
    _takes_copies: ClassVar[bool] = False
    _needs_whole_parameter: ClassVar[bool] = False
    _fixed_modes: ClassVar[dict[str, bool]]
    _kept_on_load: ClassVar[tuple[str, ...]] = ("stochastic_rounding", "seed")  # of the keys that a group has

    # These two are not put in the groups, whose keys must be those of torch's optimizers for the sake of checkpoints.
    # A group that has them as keys is obeyed.
    stochastic_rounding = False
    seed = 0
    _fuses_scaling = False

    def __init__(self, params: Any, defaults: Group, fused: bool | None, stochastic_rounding: bool, seed: int) -> None:
        self._check_new_group(defaults)
        self._prepare_op(fused, stochastic_rounding, seed)
        super().__init__(params, defaults)

    def _prepare_op(self, fused: bool | None, stochastic_rounding: bool, seed: int) -> None:
        step_operator(self._op)  # a missing op fails here, not after the first backward pass
        self._fuses_scaling, self.stochastic_rounding, self.seed = bool(fused), stochastic_rounding, seed

    def __getstate__(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in ("stochastic_rounding", "seed", "_fuses_scaling")}
        return {**super().__getstate__(), **own}

    @property
    def _step_supports_amp_scaling(self) -> bool:
        """GradScaler reads this before each step. torch's optimizers set it if they are made with `fused=True`."""
        return self._fuses_scaling and not _scaling.ranks_may_share_overflows()

    @_step_supports_amp_scaling.setter
    def _step_supports_amp_scaling(self, value: bool) -> None:
        self._fuses_scaling = value

    def _check_group(self, group: Group) -> None:
        """Raises ValueError if the formula cannot run with these numbers, other than `lr`."""
        raise NotImplementedError

    def _check_new_group(self, group: Group) -> None:
        require_not_negative(group, "lr")
        require_modes(self, group, self._fixed_modes)
        self._check_group(group)

    def _operator_settings(self, group: Group) -> tuple[Any, ...]:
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
            self._step_parameters()
        return loss

    def _step_parameters(self) -> None:
        self._update_with_kernel(frozenset())
        _scaling.unscale_gradients(self)

    def _update_with_kernel(self, left_out: AbstractSet[Tensor]) -> None:
        """A program may have put anything into the state. That is rare, so it is looked for only after a refusal."""
        try:
            self._call_operator(left_out)
        except Refused:
            if not self._refit_states(left_out):
                raise
            self._call_operator(left_out)

    def _refit_states(self, left_out: AbstractSet[Tensor]) -> bool:
        """Returns whether any tensor of the state had to be replaced. Their values stay the same."""
        has_changed = False
        for group in self.param_groups:
            for param in group["params"]:
                is_stepped = param.grad is not None and param.dtype in KERNEL_DTYPES and param not in left_out
                if is_stepped and (old := self.state.get(param)):
                    fitted = self._fitted_state(param, old, group)
                    replaced = {name: fitted[name] for name in old if fitted[name] is not old[name]}
                    old.update(replaced)
                    has_changed |= bool(replaced)
        return has_changed

    def _call_operator(self, left_out: AbstractSet[Tensor]) -> None:
        calls: list[Call] = []
        new_states: dict[Tensor, State] = {}  # kept apart, so that a refused step leaves none behind
        position = 0
        for group in self.param_groups:
            require_modes(self, group, self._fixed_modes)
            calls += (
                self._complete_call(call, group) for call in self._gather_calls(group, position, left_out, new_states)
            )
            position += len(group["params"])
        make_calls(step_operator(self._op), calls, self._run_call)
        for call in calls:
            for param in call.dtensors:  # the operator has seen only their shards
                torch.autograd.graph.increment_version(param)
        for param, state in new_states.items():
            self.state[param].update(state)

    def _run_call(self, call: Call) -> None:
        step_operator(self._op).function(*call.arguments, **call.keywords)

    def _rounds_stochastically(self, group: Group) -> bool:
        return bool(group.get("stochastic_rounding", self.stochastic_rounding))

    def _seed_of(self, group: Group) -> int:
        seed: int = group.get("seed", self.seed)
        return seed

    def _array_names(self, group: Group) -> tuple[str, ...]:
        return (*self._state_names, *self._optional_states(group))

    def _refuse_sparse_gradient(self) -> NoReturn:
        advice = "use torch.optim.SparseAdam or torch.optim.Adagrad"
        raise RuntimeError(f"{type(self).__name__} does not support sparse gradients; {advice}")

    def _gather_calls(
        self, group: Group, position: int, left_out: AbstractSet[Tensor], new_states: dict[Tensor, State]
    ) -> list[Call]:
        """`position` is that of the group's first parameter among all."""
        arrays, dtensor = self._array_names(group), _shards.dtensor_types()
        names, is_stochastic = {*arrays, "step"}, self._rounds_stochastically(group)
        calls: dict[tuple[torch.device, _shards.Division | None], Call] = {}
        call, last_key = Call(None), None
        first, state_of, strided, float32 = arrays[0], self.state.get, torch.strided, torch.float32  # quicker as locals
        for index, param in enumerate(group["params"], position):
            own, grad = param, param.grad
            if grad is None or (left_out and param in left_out):
                continue
            if grad.layout is not strided:
                self._refuse_sparse_gradient()
            state, strides = state_of(param) or {}, param.stride()
            if (
                not state.keys() >= names
                or state[first].stride() != strides
                or getattr(state["step"], "dtype", None) is not float32
            ):
                state = new_states[param] = new_states.get(param) or self._fitted_state(param, state, group)

            division = None
            if is_sharded := type(param) is not Parameter and isinstance(param, dtensor):
                division = _shards.division_of(param)
                own, grad = param.to_local(), _shards.shard_like(param, grad)
                state = {**state, **{name: state[name].to_local() for name in arrays}}
                strides = own.stride()
            if grad.stride() != strides and grad.shape == own.shape:
                grad = laid_out_like(own, grad, grad.dtype)

            key = (own.device, division if self._needs_whole_parameter else None)
            if key != last_key:
                call, last_key = calls.get(key) or calls.setdefault(key, Call(key[1])), key
            call.params.append(own)
            call.grads.append(grad)
            call.states.append(state)
            if is_sharded:
                call.dtensors.append(param)
            if is_stochastic:
                start = _rounding.noise_start(self._seed_of(group), index)
                call.noise_starts.append(start + _shards.first_element(param) if is_sharded else start)
        return list(calls.values())

    def _complete_call(self, call: Call, group: Group) -> Call:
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
        keywords.update(_scaling.lent_numbers(self, device))
        call.arguments = (*lists, float(lr), *self._operator_settings(group))
        return call

    def _new_array(self, param: Tensor, group: Group) -> Tensor:
        return torch.zeros_like(param, dtype=_state_dtype(param))

    def _fitted_state(self, param: Tensor, old: State, group: Group) -> State:
        """Makes the state that is missing, and converts what has the wrong dtype, device or layout."""
        made: State = {}
        step = old.get("step", 0)
        if not isinstance(step, Tensor) or (step.dtype, step.device) != (torch.float32, param.device):
            made["step"] = _new_counter(param, step)
        for name in self._array_names(group):
            if name not in old:
                made[name] = self._new_array(param, group)
            elif _can_lay_out(param, array := old[name]):
                is_in_order = array.stride() == param.stride() or not is_dense(param)
                if not is_in_order or (array.dtype, array.device) != (_state_dtype(param), param.device):
                    made[name] = laid_out_like(param, array, _state_dtype(param))
        if made and param.is_cuda and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("a captured step would reset its state at each replay; make one step before the capture")
        if made and param.is_inference() and not torch.is_inference_mode_enabled():
            raise RuntimeError("a parameter may not be written, because it was made under torch.inference_mode()")
        return {**old, **made}

    def state_dict(self) -> dict[str, Any]:
        """As torch's, and it also says which groups round stochastically."""

        def store_rounding(_: Any, saved: dict[str, Any]) -> None:
            for own, group in zip(self.param_groups, saved["param_groups"]):
                if self._rounds_stochastically(own):
                    _rounding.store_seed(group, self._seed_of(own))

        if not hasattr(self, "register_state_dict_post_hook"):  # torch 2.0
            store_rounding(self, saved := super().state_dict())
            return saved
        with self.register_state_dict_post_hook(store_rounding, prepend=True):  # before the user's own hooks
            return super().state_dict()

    def _resume_rounding(self, seeds: list[int | None]) -> None:
        """Turns stochastic rounding on for the groups that have a seed. It adds keys only where the groups differ."""
        if len(set(seeds)) == 1 and seeds[0] is not None:
            self.stochastic_rounding, self.seed = True, seeds[0]
        for group, seed in zip(self.param_groups, seeds):
            if seed is not None and not (self._rounds_stochastically(group) and self._seed_of(group) == seed):
                group.update(stochastic_rounding=True, seed=seed)

    def _check_saved(self, group: Group, states: list[tuple[Tensor, State]]) -> None:
        """Raises ValueError if training cannot go on from a saved group and the states of its parameters."""
        require_modes(self, group, self._fixed_modes)
        self._check_group(group)
        for param, saved in states:
            for name in ("step",) * self._counts_steps + self._array_names(group):
                if name not in saved:
                    raise ValueError(f"the saved state of a parameter has no {name!r}; it has {sorted(saved)}")
            for name in self._array_names(group):
                if saved[name].shape != param.shape:
                    shapes = f"has shape {list(saved[name].shape)}, but its parameter has {list(param.shape)}"
                    raise ValueError(f"the saved {name} {shapes}")
                if not _can_lay_out(param, saved[name]):
                    advice = "load it with torch.distributed.checkpoint.state_dict.set_optimizer_state_dict"
                    raise ValueError(f"only one of the saved {name} and its parameter is a DTensor; {advice}")

    def _adopt_state(self, param: Tensor, saved: State, group: Group) -> State:
        """Returns copies of our own tensors. It takes the arrays out of `saved`, and leaves the rest to torch."""
        state = {"step": _new_counter(param, saved.get("step", 0))}
        for name in self._array_names(group):
            if _can_lay_out(param, saved.get(name)):
                state[name] = laid_out_like(param, saved.pop(name), _state_dtype(param))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """As torch's, but the state stays in fp32, where torch would round it to the parameter's dtype."""
        adopted: dict[Tensor, State] = {}
        seeds: list[int | None] = []

        # These hooks run inside the user's own, and carry the state past torch's conversion.
        def take_state(_: Any, saved: dict[str, Any]) -> dict[str, Any]:
            groups = [self._adopt_group(group) for group in saved["param_groups"]]
            if [len(group["params"]) for group in groups] != [len(group["params"]) for group in self.param_groups]:
                return saved  # torch says what is wrong
            rest = dict(saved["state"])
            for own, group in zip(self.param_groups, groups):
                seeds.append(_rounding.take_seed(group))
                group.update({key: own[key] for key in self._kept_on_load if key in own})
                params = {key: param for key, param in zip(group["params"], own["params"]) if rest.get(key)}
                is_from_apex = "step" in group and any("step" not in rest[key] for key in params)
                shared = {"step": group.pop("step")} if is_from_apex else {}
                rest.update({key: {**shared, **rest[key]} for key in params})
                self._check_saved(group, [(param, rest[key]) for key, param in params.items()])
                adopted.update({param: self._adopt_state(param, rest[key], group) for key, param in params.items()})
            return {**saved, "state": rest, "param_groups": groups}

        def put_state(_: Any) -> None:
            for param, state in adopted.items():
                self.state[param].update(state)
            self._resume_rounding(seeds)

        if not hasattr(self, "register_load_state_dict_pre_hook"):  # torch 2.0
            super().load_state_dict(take_state(self, state_dict))
            return put_state(self)
        before = self.register_load_state_dict_pre_hook(take_state)
        after = self.register_load_state_dict_post_hook(put_state, prepend=True)
        with before, after:
            super().load_state_dict(state_dict)
