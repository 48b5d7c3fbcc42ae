"""The modules that `--substitute` gives DeepSpeed: its functions, on the bundled ops.

DeepSpeed passes every argument by position, flags as bool or int, and scalars as numbers or 0-d tensors. The state
has the meaning that its own kernels give it, so checkpoints move either way.
"""

from __future__ import annotations

import contextlib
from typing import Any, Callable, Iterator, Sequence

import torch
from torch import Tensor

from opsbuild._runtime import installed_deepspeed

Tensors = Sequence[Tensor]


@contextlib.contextmanager
def _laid_out_alike(params: Tensors, grads: Tensors, *states: Tensors) -> Iterator[Sequence[Tensors]]:
    """The lists as the operators take them. DeepSpeed pairs elements in their logical order, whatever the shapes, so
    tensors that differ in layout are stepped as flat copies, which are written back."""
    lists = [list(tensors) for tensors in (params, grads, *states)]
    copies = []
    for index, (param, *others) in enumerate(zip(*lists)):
        if param.dtype == torch.float32 and others[0].dtype in (torch.float16, torch.bfloat16):
            others[0] = lists[1][index] = others[0].float()
        shape, strides = param.shape, param.stride()
        is_dense = param.is_contiguous() or param.is_contiguous(memory_format=torch.channels_last)
        if is_dense and all(other.shape == shape and other.stride() == strides for other in others):
            continue
        for tensors in lists:
            original = tensors[index].detach()
            tensors[index] = original.contiguous().view(-1)
            if tensors is not lists[1] and not original.is_contiguous():
                copies.append((original, tensors[index]))
    with torch.no_grad():
        yield lists
        for original, copy in copies:
            original.copy_(copy.view(original.shape))


def _number(value: Any, like: Tensor) -> Tensor:
    return torch.full((1,), float(value), dtype=torch.float32, device=like.device)


def _floats(*values: Any) -> list[float]:
    return [float(value) for value in values]


def _then_copying(update: Callable[..., int], *, params_at: int) -> Callable[..., int]:
    """Up to 0.14.2 each update has a form with one more argument, a tensor on the GPU that gets the new parameters.

    `params_at` is the place of the parameters among the arguments.
    """

    def update_copy(self: Any, *arguments: Any) -> int:
        update(self, *arguments[:-1])
        arguments[-1].detach().copy_(arguments[params_at].detach().reshape(arguments[-1].shape))
        return 0

    return update_copy


class _Adapter:
    op = ""

    def __init__(self, operators: Any) -> None:
        self._operators = operators
        self.__file__ = operators.library

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        command = installed_deepspeed.build_command(self.op, installed_deepspeed.accelerator())
        raise AttributeError(
            f"the substitute for DeepSpeed's `{self.op}` has no `{name}`\nhint: build DeepSpeed's own with `{command}`"
        )

    def _stateless(self, *_arguments: Any) -> int:
        return 0


class _CpuAdam(_Adapter):
    op = "cpu_adam"

    def __init__(self, operators: Any) -> None:
        super().__init__(operators)
        self._adamw_modes: dict[int, bool] = {}

    def create_adam(self, optimizer: int, *options: Any) -> int:
        _lr, _beta1, _beta2, _eps, _weight_decay, adamw_mode, _log = options
        self._adamw_modes[optimizer] = bool(adamw_mode)
        return 0

    def destroy_adam(self, optimizer: int) -> int:
        self._adamw_modes.pop(optimizer, None)
        return 0

    def _update(self, arguments: Sequence[Any], grad_factor: Any = None, copy: Tensor | None = None) -> int:
        optimizer, step, lr, beta1, beta2, eps, decay, bias_correction, *tensors = arguments
        if optimizer not in self._adamw_modes:
            raise RuntimeError(f"create_adam was not called for optimizer {optimizer} in this process")
        scalars = (*_floats(lr, beta1, beta2, eps, max(decay, 0)), self._adamw_modes[optimizer], bool(bias_correction))
        divisor = None if grad_factor is None else _number(grad_factor, tensors[0]).reciprocal()
        with _laid_out_alike(*([tensor] for tensor in tensors)) as lists:
            copies = [] if copy is None else [copy.view(lists[0][0].shape)]
            self._operators.cpu_adam_step(*lists, [_number(step, tensors[0])], copies, *scalars, divisor)
        return 0

    def adam_update(self, *arguments: Any) -> int:
        return self._update(arguments)

    def adam_update_scaled(self, *arguments: Any) -> int:
        return self._update(arguments[:-1], arguments[-1])

    def adam_update_scaled_copy(self, *arguments: Any) -> int:
        return self._update(arguments[:-2], *arguments[-2:])

    adam_update_copy = _then_copying(adam_update, params_at=8)

    def adam_copy_supported(self) -> bool:
        return True

    def adam_grad_scale_supported(self) -> bool:
        return True

    def adam_block_numel(self) -> int:
        """Pieces that start at multiples of this give the whole's result. Any would; these keep cache lines whole."""
        return 16

    def adam_rollback(self, _optimizer: int, step: Any, *arguments: Any) -> int:
        """Undoes that step, as AdamW with bias correction. It follows an overflow, which is too rare for a kernel."""
        lr, beta1, beta2, eps, decay = _floats(*arguments[:5])
        if any(tensor.dtype != torch.float32 for tensor in arguments[6:]):
            return -1
        with _laid_out_alike(*([tensor] for tensor in arguments[6:])) as ([param], [grad], [mean], [square]):
            denominator = (square / (1 - beta2 ** int(step))).sqrt_().add_(eps)
            param.addcdiv_(mean, denominator, value=lr / (1 - beta1 ** int(step))).div_(1 - lr * decay)
            param.nan_to_num_(0, 0, 0)
            mean.sub_(grad, alpha=1 - beta1).div_(beta1)
            square.addcmul_(grad, grad, value=beta2 - 1).div_(beta2).clamp_(min=0)
        return 0


class _FusedAdam(_Adapter):
    op = "fused_adam"

    def multi_tensor_adam(self, _chunk: int, _noop: Any, tensors: Sequence[Tensors], *options: Any) -> None:
        lr, beta1, beta2, eps, step, adamw_mode, bias_correction, decay = options
        grads, params, means, squares = tensors
        steps = [_number(step, params[0])] * len(params) if params else []
        with _laid_out_alike(params, grads, means, squares) as lists:
            scalars = _floats(lr, beta1, beta2, eps, decay)
            self._operators.fused_adam_step(*lists, steps, *scalars, bool(adamw_mode), bool(bias_correction))


class _FusedLamb(_Adapter):
    op = "fused_lamb"

    def lamb(self, param: Tensor, copy: Tensor, mean: Tensor, square: Tensor, grad: Tensor, *options: Any) -> Any:
        lr, beta1, beta2, max_coeff, min_coeff, eps, grad_scale, step, mode, bias_correction, decay = options
        scalars = (*_floats(lr, beta1, beta2, eps, decay, max_coeff, min_coeff), bool(bias_correction), not mode)
        with _laid_out_alike([param], [grad], [mean], [square]) as lists:
            scale = _number(grad_scale, param)
            ratio = self._operators.fused_lamb_step(*lists, [_number(step, param)], *scalars, scale)
        if grad.dtype == torch.float16 and copy.numel() > 0:
            copy.detach().copy_(param.detach().reshape(copy.shape))
        return ratio


class _FusedLion(_Adapter):
    op = "fused_lion"

    def multi_tensor_lion(self, _chunk: int, _noop: Any, tensors: Sequence[Tensors], *options: Any) -> None:
        lr, beta1, beta2, _step, decay = options
        grads, params, means = tensors
        sign_of_zero = -1.0 if params and params[0].is_cuda else 1.0
        with _laid_out_alike(params, grads, means) as lists:
            self._operators.fused_lion_step(*lists, *_floats(lr, beta1, beta2, decay), sign_of_zero)


class _CpuLion(_Adapter):
    op = "cpu_lion"
    create_lion = destroy_lion = _Adapter._stateless

    def lion_update(self, _optimizer: int, _step: Any, *arguments: Any) -> int:
        lr, beta1, beta2, decay, *tensors = arguments
        with _laid_out_alike(*([tensor] for tensor in tensors)) as lists:
            self._operators.cpu_lion_step(*lists, [], *_floats(lr, beta1, beta2, max(decay, 0)), 1.0)
        return 0

    lion_update_copy = _then_copying(lion_update, params_at=6)


class _CpuAdagrad(_Adapter):
    op = "cpu_adagrad"
    create_adagrad = destroy_adagrad = _Adapter._stateless

    def adagrad_update(self, _optimizer: int, _step: Any, *arguments: Any) -> int:
        lr, eps, decay, *tensors = arguments
        with _laid_out_alike(*([tensor] for tensor in tensors)) as lists:
            steps = [_number(1, tensors[0])]
            self._operators.cpu_adagrad_step(*lists, steps, [], *_floats(lr, eps, max(decay, 0)), 0.0, False)
        return 0

    adagrad_update_copy = _then_copying(adagrad_update, params_at=5)


class _Utils(_Adapter):
    op = "utils"

    def flatten(self, tensors: Tensors) -> Any:
        return self._operators.flatten(list(tensors))

    def unflatten(self, flat: Tensor, tensors: Tensors) -> Any:
        return self._operators.unflatten(flat, list(tensors))

    def cast_to_byte_tensor(self, src_tensor: Tensor | Tensors) -> Any:
        """The same memory as bytes, in the order in which it is stored."""
        if not isinstance(src_tensor, Tensor):
            return [self.cast_to_byte_tensor(tensor) for tensor in src_tensor]
        if src_tensor.numel() * src_tensor.element_size() <= 1:
            return src_tensor
        as_stored = src_tensor.detach().permute(sorted(range(src_tensor.dim()), key=src_tensor.stride, reverse=True))
        if not as_stored.is_contiguous():
            raise RuntimeError("cast_to_byte_tensor needs a tensor with no gaps or overlaps; pass its .contiguous()")
        return as_stored.as_strided((as_stored.numel(),), (1,)).view(torch.uint8)


ADAPTERS = {adapter.op: adapter for adapter in _Adapter.__subclasses__()}
