"""What torch needs to know about the bundled operators beyond their kernels: result shapes and gradients.

`torch.compile` and `torch.export` run operators on tensors that have no data, so each needs a function that only makes
its result. The kernels have no backward pass, so where a gradient is wanted the result comes from the plain formula.
"""

from __future__ import annotations

import os
import threading
from typing import Any, Callable, Iterator, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

import opsbuild
from opsbuild import reference

_Function = Callable[..., Any]


def _nothing(*_: Any) -> None:
    return None


def _like_first(first: Tensor, *_: Any) -> Tensor:
    return first.new_empty(first.shape)


def _two_like_first(first: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _like_first(first), _like_first(first)


def _with_width(model: Tensor, width: int, dtype: torch.dtype) -> Tensor:
    return model.new_empty((*model.shape[:-1], width), dtype=dtype)


def _half_as_wide(x: Tensor, *_: Any) -> Tensor:
    return _with_width(x, x.shape[-1] // 2, x.dtype)


def _codes_and_scales(x: Tensor, bits: int, group_size: int) -> tuple[Tensor, Tensor]:
    width = x.shape[-1]
    return _with_width(x, width // (8 // bits), torch.int8), _with_width(x, width // group_size, torch.float32)


def _decoded(codes: Tensor, _scales: Tensor, bits: int, dtype: torch.dtype) -> Tensor:
    return _with_width(codes, codes.shape[-1] * (8 // bits), dtype)


def _lamb_result(params: Sequence[Tensor], *rest: Any) -> Tensor:
    check_only, first_half = (*rest[18:20], False, False)[:2]  # torch leaves out the defaults at the end
    count = 0 if check_only else len(params) * (2 if first_half else 1)
    return torch.empty(count, dtype=torch.float32, device=params[0].device if params else "cpu")


def _all_elements(tensors: Sequence[Tensor]) -> Tensor:
    return (
        tensors[0].new_empty(sum(tensor.numel() for tensor in tensors))
        if tensors
        else torch.empty(0, dtype=torch.float32, device="cpu")
    )


def _in_float32(formula: _Function) -> _Function:
    """Like the kernels, computes in fp32 and rounds once."""

    def compute(*args: Any) -> Any:
        result = formula(*(arg.float() if isinstance(arg, Tensor) and arg.is_floating_point() else arg for arg in args))
        dtype = args[0].dtype
        return result.to(dtype) if isinstance(result, Tensor) else tuple(part.to(dtype) for part in result)

    return compute


def _quantized(x: Tensor, bits: int, group_size: int) -> tuple[Tensor, Tensor]:
    """The scales stay in fp32. Only they have a gradient, since the codes are integers."""
    return reference.quantize(x.float(), bits, group_size)


# Each operator's function for tensors with no data, and its differentiable formula if it has one.
_OPERATORS: dict[str, tuple[_Function, _Function | None]] = {
    "cpu_adagrad_step": (_nothing, None),
    "cpu_adam_step": (_nothing, None),
    "cpu_lion_step": (_nothing, None),
    "fused_adam_step": (_nothing, None),
    "fused_lion_step": (_nothing, None),
    "fused_lamb_step": (_lamb_result, None),
    "flatten": (_all_elements, reference.flatten),
    "layer_norm": (_like_first, _in_float32(reference.layer_norm)),
    "rms_norm": (_like_first, _in_float32(reference.rms_norm)),
    "residual_layer_norm": (_like_first, _in_float32(reference.residual_layer_norm)),
    "pre_layer_norm": (_two_like_first, _in_float32(reference.pre_layer_norm)),
    "pre_rms_norm": (_two_like_first, _in_float32(reference.pre_rms_norm)),
    "bias_add": (_like_first, _in_float32(reference.bias_add)),
    "bias_relu": (_like_first, _in_float32(reference.bias_relu)),
    "bias_gelu": (_like_first, _in_float32(reference.bias_gelu)),
    "gated_silu": (_half_as_wide, _in_float32(reference.gated_silu)),
    "gated_gelu": (_half_as_wide, _in_float32(reference.gated_gelu)),
    "residual_add": (_like_first, _in_float32(reference.residual_add)),
    "softmax": (_like_first, _in_float32(reference.softmax)),
    "rotary": (_like_first, _in_float32(reference.rotary)),
    "decode_attention": (_like_first, _in_float32(reference.decode_attention)),
    "quantize": (_codes_and_scales, _quantized),
    "dequantize": (_decoded, reference.dequantize),
}

# A registration lasts as long as its library object does.
_libraries: dict[str, Any] = {}
_FORMULAS = "opsbuild_formula"
_lock = threading.Lock()  # two threads may be loading different ops
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.Lock()))


def _tensors_in(args: Sequence[Any]) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif isinstance(arg, list):
            yield from _tensors_in(arg)


def _meta_kernel(shape_only: _Function) -> _Function:
    def kernel(*args: Any) -> Any:
        # One meta tensor sends the whole call here, where real ones would be left unwritten without a word.
        devices = {tensor.device for tensor in _tensors_in(args)}
        if len(devices) > 1:
            raise RuntimeError(
                f"the tensors are on {' and '.join(sorted(map(str, devices)))}; they must be on one device"
            )
        return shape_only(*args)

    return kernel


def _below_autograd(operator: _Function, args: Sequence[Any]) -> Any:
    guard = torch._C._AutoDispatchBelowAutograd()
    if hasattr(guard, "__enter__"):
        with guard:
            return operator(*args)
    try:  # in torch 2.0 it acts for as long as it lives, and a traceback would keep it alive
        return operator(*args)
    finally:
        del guard


def _autograd_kernel(operator: _Function, formula: _Function) -> _Function:
    def kernel(*args: Any) -> Any:
        # The operator runs in either case, so that the same arguments are refused with gradients as without.
        result = _below_autograd(operator, args)
        backward = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in _tensors_in(args))
        return formula(*args) if backward or forward_ad._current_level >= 0 else result

    return kernel


def _direct_calls() -> Any:
    """The op that keeps calls with no gradient out of Python, or None. If it does not fit, the report says why."""
    try:
        return opsbuild.load("direct_calls")
    except opsbuild.OpUnavailable:
        return None


def _define_formula(name: str, operator: Any, kernel: _Function) -> None:
    """Makes the twin of an operator to which `direct_calls` sends the calls that need a gradient."""
    if _FORMULAS not in _libraries:
        _libraries[_FORMULAS] = torch.library.Library(_FORMULAS, "DEF")  # type: ignore[no-untyped-call, unused-ignore]
    _libraries[_FORMULAS].define(str(operator._schema).partition("::")[2])
    _libraries[_FORMULAS].impl(name, kernel, "Autograd")


def _register(name: str, direct_calls: Any) -> Any:
    library: Any = torch.library.Library("opsbuild", "IMPL")  # type: ignore[no-untyped-call, unused-ignore]
    operator = getattr(torch.ops.opsbuild, name).default
    if name == "unflatten":
        # Tracing sees through this one, to its views; but the C++ version cannot read symbolic shapes.
        operator.py_impl(torch._C.DispatchKey.CompositeImplicitAutograd)(reference.unflatten)
        return library

    shape_only, formula = _OPERATORS[name]
    library.impl(name, _meta_kernel(shape_only), "Meta")
    if formula is not None and direct_calls is None:
        # These keys come before the alias "Autograd", under which the library itself refuses to give a gradient.
        for key in ("AutogradCPU", "AutogradCUDA", "AutogradMeta"):
            library.impl(name, _autograd_kernel(operator, formula), key)
    elif formula is not None:
        _define_formula(name, operator, _autograd_kernel(operator, formula))
        direct_calls.take_over(name)
    return library


def register_loaded_operators() -> None:
    """Completes each bundled operator that is loaded by now. Builds in users' prefixes call it by this name."""
    loaded = [name for name in (*_OPERATORS, "unflatten") if torch._C._dispatch_has_kernel(f"opsbuild::{name}")]
    has_formulas = any(formula for name, (_, formula) in _OPERATORS.items() if name in loaded)
    direct_calls = _direct_calls() if has_formulas else None
    with _lock:
        for name in loaded:
            if name not in _libraries:
                _libraries[name] = _register(name, direct_calls)
