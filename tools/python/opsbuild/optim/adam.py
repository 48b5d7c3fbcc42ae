"""Adam and AdamW, on the `fused_adam` and `cpu_adam` ops."""

from __future__ import annotations

import inspect
import math
import sys
from typing import Any, ClassVar, Iterator

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from opsbuild.optim import _rounding, _scaling, _shards
from opsbuild.optim._calls import Refused
from opsbuild.optim._memory import is_dense, owners_of_shared_memory
from opsbuild.optim._settings import Group
from opsbuild.optim.base import KERNEL_DTYPES, OpOptimizer, State
from opsbuild.optim.moments import AdamOptimizer


class FusedAdam(AdamOptimizer):
    """AdamW, or Adam with L2 weight decay if `adamw_mode` is false, on CUDA or the CPU.

    Parameters may be fp32, fp16 or bf16, mixed freely; the state is fp32.
    """

    _op = "fused_adam"


class CPUAdam(AdamOptimizer):
    """`FusedAdam` for parameters in host memory, on an op that needs no CUDA to build or load."""

    _op = "cpu_adam"
    _takes_copies = True


def _has_own_memory(tensor: Tensor) -> bool:
    """A subclass with `__torch_dispatch__`, such as a quantized tensor, knows only torch's operators."""
    return type(_shards.local(tensor)).__torch_dispatch__ is Tensor.__torch_dispatch__


def _suits_the_kernel(param: Tensor) -> bool:
    return param.dtype in KERNEL_DTYPES and _has_own_memory(param) and (param.is_contiguous() or is_dense(param))


def _is_same_memory(first: Tensor, second: Tensor) -> bool:
    return _has_own_memory(first) and _shards.local(first).is_set_to(_shards.local(second))


class AdamW(AdamOptimizer, torch.optim.AdamW):  # type: ignore[misc, unused-ignore]
    """`torch.optim.AdamW` with a fused step. The state of a 16-bit parameter is fp32.

    The op steps every parameter that it can, and torch's own code the others.
    """

    _op = "fused_adam"
    _fixed_modes: ClassVar = {}
    # torch's AdamW keeps its kind of decay when it loads the state of an Adam.
    _kept_on_load = (*AdamOptimizer._kept_on_load, "decoupled_weight_decay")

    def __init__(
        self,
        params: Any,
        lr: float | Tensor = 1e-3,
        betas: tuple[float | Tensor, float | Tensor] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
        fused: bool | None = None,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        self._prepare_op(fused, stochastic_rounding, seed)
        modes: Group = {"maximize": maximize, "capturable": capturable, "differentiable": differentiable}
        # This is torch's constructor, also in a program that has assigned our class to torch.optim.AdamW.
        super(OpOptimizer, self).__init__(  # type: ignore[call-arg, unused-ignore]
            params, lr, betas, eps, weight_decay, amsgrad, foreach=foreach, fused=fused, **modes
        )
        for group in (self.defaults, *self.param_groups):
            group.setdefault("decoupled_weight_decay", True)  # torch has this key from 2.6 on

    def _check_new_group(self, group: Group) -> None:
        """Accepts whatever torch's class does."""

    def _check_saved(self, group: Group, states: list[tuple[Tensor, State]]) -> None:
        """Accepts whatever torch's class does."""

    def _new_array(self, param: Tensor, group: Group) -> Tensor:
        """With `fused=True`, torch refuses some devices and dtypes here, or before 2.5 in its constructor."""
        check = getattr(sys.modules[torch.optim.Optimizer.__module__], "_device_dtype_check_for_fused", None)
        if group.get("fused") and check is not None:
            check(param)
        return super()._new_array(param, group)

    def _groups_that_torch_can_step(self) -> Iterator[Group]:
        for group in self.param_groups:
            if group.get("bias_correction", True):  # torch's code cannot do without it
                yield group

    def _plainly_beyond_the_kernel(self) -> set[Tensor]:
        """The parameters for torch's code that are quick enough to find before each step."""
        found: set[Tensor] = set()
        for group in self._groups_that_torch_can_step():
            # The kernel takes the betas as numbers, and reading one from a GPU would break a captured graph.
            has_gpu_betas = any(isinstance(beta, Tensor) and beta.device.type != "cpu" for beta in group["betas"])
            is_for_torch = has_gpu_betas or group["differentiable"] or self.defaults["differentiable"]
            for param in group["params"]:
                is_usual = type(param) is Parameter and param.dtype in KERNEL_DTYPES and param.is_contiguous()
                if is_usual and not is_for_torch:
                    continue
                if param.grad is not None and (is_for_torch or not _suits_the_kernel(param)):
                    found.add(param)
        return found

    def _rarely_beyond_the_kernel(self) -> set[Tensor]:
        """The others, which are looked for only after the operator has refused a step."""
        found: set[Tensor] = set()
        owned = []
        for group in self._groups_that_torch_can_step():
            try:
                self._check_group(group)
                is_in_range = math.isfinite(float(group["lr"]))
            except ValueError:
                is_in_range = False
            for param in (each for each in group["params"] if each.grad is not None):
                state = self.state.get(param, {})
                tensors = [param, param.grad, *state.values()]
                tensors = [each for each in tensors if isinstance(each, Tensor) and each.layout is torch.strided]
                is_readable = param.device.type in ("cpu", "cuda") and all(map(_has_own_memory, tensors))
                if is_readable:
                    owned += [(param, tensor) for tensor in tensors]
                is_odd = param.is_neg() or param.grad.dtype not in (param.dtype, torch.float32)
                if is_odd or not (is_in_range and is_readable) or (param.is_cpu and state.get("step", 0) < 0):
                    found.add(param)
        return found | owners_of_shared_memory(owned)

    def _init_group(self, group: Group, *lists: Any, **keywords: Any) -> Any:
        """Only torch's `step`, or a subclass's copy of it, calls this. Those need state of the parameter's dtype."""
        if self._rounds_stochastically(group):
            raise ValueError(f"{type(self).__name__} steps with torch's code, which has no stochastic rounding")
        for param in group["params"]:
            state = self.state.get(param, {})
            state.update({name: state[name].to(param.dtype) for name in self._array_names(group) if name in state})
        return super()._init_group(group, *lists, **keywords)  # type: ignore[no-untyped-call, unused-ignore]

    def _step_parameters(self) -> None:
        if type(self)._init_group is not AdamW._init_group:  # the kernel would pass over what the subclass does there
            with torch.set_grad_enabled(self.defaults["differentiable"]):
                inspect.unwrap(super(OpOptimizer, AdamW).step)(self)  # unwrapped, since the hooks are running already
            return
        for_torch = self._plainly_beyond_the_kernel()
        try:
            self._update_with_kernel(for_torch)
        except Refused:
            more = self._rarely_beyond_the_kernel() - for_torch
            if not more:
                raise
            for_torch |= more
            self._update_with_kernel(for_torch)
        if for_torch:
            everything = ((param, group) for group in self.param_groups for param in group["params"])
            for position, (param, group) in enumerate(everything):
                if param in for_torch:
                    self._update_with_torch(param, group, position)
        _scaling.unscale_gradients(self)

    def _update_with_torch(self, param: Tensor, group: Group, position: int) -> None:
        """Like the kernel, it computes in the dtype of the state and rounds a 16-bit parameter once."""
        grad: Any = param.grad
        if grad.layout is not torch.strided:
            self._refuse_sparse_gradient()
        state, differentiable = self.state[param], group["differentiable"]
        if not (differentiable and state):  # fitting would cut a state off from its history
            state.update(self._fitted_state(param, state, group))
        lent = _scaling.lent_numbers(self, param.device)
        if param.is_meta or lent.get("found_inf"):
            return

        with torch.set_grad_enabled(self.defaults["differentiable"]):
            wide = param.to(state["exp_avg"].dtype)
            grad = wide if wide is not param and _is_same_memory(grad, param) else grad.to(wide.dtype)
            if "grad_scale" in lent:
                grad = grad / lent["grad_scale"].reshape(())
            largest = [state["max_exp_avg_sq"]] if group["amsgrad"] else []
            function: Any = adamw if group["decoupled_weight_decay"] else adam
            function(
                *([wide], [grad], [state["exp_avg"]], [state["exp_avg_sq"]], largest, [state["step"]]),
                foreach=False,
                capturable=group["capturable"] and param.device.type != "cpu",
                differentiable=differentiable,
                beta1=group["betas"][0],
                beta2=group["betas"][1],
                **{name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize")},
            )
            if wide is param:
                return
            if param.dtype == torch.bfloat16 and self._rounds_stochastically(group) and not differentiable:
                start = _rounding.noise_start(self._seed_of(group), position)
                _rounding.round_to_bfloat16_(_shards.local(wide), _rounding.noise_start(start, int(state["step"])))
            param.copy_(wide)
