"""What the bundled ops' check scripts share: running a comparison on each device and dtype, and judging it."""

from __future__ import annotations

import sys
from typing import Any, Callable, Sequence, TypeVar

import torch
from torch import Tensor

import opsbuild
from opsbuild import reference
from opsbuild.reference import Moments, OneState, Stepped

_State = TypeVar("_State", Stepped, OneState)

DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# What fp32 arithmetic may lose in these formulas, relative to the result or to terms of size `scale`.
_ARITHMETIC_ERROR = 2e-6


class Mismatch(AssertionError):
    """A kernel's result differs from its formula's."""


def expect_close(name: str, actual: Tensor, expected: Tensor, scale: float | Tensor = 1.0) -> None:
    """Allows the error of fp32 arithmetic and of one rounding to `actual`'s dtype. NaN and infinity must match."""
    if actual.shape != expected.shape:
        raise Mismatch(f"{name} has shape {list(actual.shape)}, and the formula gives {list(expected.shape)}")
    limits = torch.finfo(actual.dtype)
    got, wanted = actual.detach().cpu().double(), expected.detach().cpu().double()
    size = wanted.abs()
    allowed = size.clamp(min=limits.tiny) * (limits.eps / 2) + (size + scale) * _ARITHMETIC_ERROR
    close = ((got - wanted).abs() <= allowed) & wanted.isfinite()
    wrong = ~(close | (got == wanted.to(actual.dtype)) | (got.isnan() & wanted.isnan()))
    if wrong.any():
        first = tuple(wrong.nonzero()[0].tolist())
        values = f"{got[first].item():.9g}, and the formula gives {wanted[first].item():.9g}"
        raise Mismatch(f"{name}{list(first)} is {values}; {int(wrong.sum())} of {wrong.numel()} elements differ")


def in_float64(args: Sequence[Any]) -> list[Any]:
    """An operator's arguments on the CPU, with float64 for every floating-point dtype."""

    def convert(arg: Any) -> Any:
        if isinstance(arg, Tensor):
            return arg.detach().to("cpu", torch.float64 if arg.is_floating_point() else arg.dtype)
        return torch.float64 if isinstance(arg, torch.dtype) else arg

    return [convert(arg) for arg in args]


def _expect_quantized(codes: Tensor, scales: Tensor, x: Tensor, bits: int, group_size: int) -> None:
    """A code jumps at a tie, so next to one fp32 and float64 may rightly differ. The codes must be exactly fp32's."""
    expect_close("scales", scales, reference.quantize(x.cpu().double(), bits, group_size)[1], scale=1e-38)
    wanted = reference.quantize(x.cpu().float(), bits, group_size)[0]
    if codes.dtype != wanted.dtype or not torch.equal(codes.cpu(), wanted):
        raise Mismatch(f"the {bits}-bit codes are not the formula's")


def check_operator(name: str, operator: Callable[..., Any], *args: Any) -> Any:
    """Calls a transformer operator, compares each result with the formula of that name, and returns them."""
    result = operator(*args)
    if name == "quantize":
        _expect_quantized(result[0], result[1], *args)
        return result
    expected = getattr(reference, name)(*in_float64(args))
    for got, wanted in [(result, expected)] if isinstance(result, Tensor) else zip(result, expected):
        # Probabilities are small, so an absolute allowance of the usual size would hide errors in them.
        expect_close(name, got, wanted, scale=wanted.nan_to_num() * 4 + 1e-6 if name == "softmax" else 1.0)
    return result


def random_state(shape: Any, dtype: torch.dtype, device: str) -> Stepped:
    """A parameter and its state as they might be in the middle of training."""
    state = Stepped(torch.randn(shape).to(dtype), torch.randn(shape), torch.rand(shape) + 0.1)
    return Stepped(*(tensor.to(device) for tensor in state))


def exact(state: _State) -> _State:
    """A float64 copy on the CPU."""
    return type(state)(*(tensor.detach().to("cpu", torch.float64, copy=True) for tensor in state))


def expect_stepped(actual: _State, expected: _State, scale: float = 1.0) -> None:
    for name, got, wanted in zip(actual._fields, actual, expected):
        expect_close(name, got, wanted, scale)


def away_from_zero_direction(grad: Tensor, exp_avg: Tensor, beta1: float) -> Tensor:
    """Lion's step jumps where its direction is 0, so next to there fp32 and float64 may rightly differ."""
    return torch.where((beta1 * exp_avg.float() + (1 - beta1) * grad.float()).abs() < 1e-4, grad + 1, grad)


def check_step(
    step: Callable[..., Any], formula: Callable[..., Stepped], dtype: torch.dtype, device: str
) -> list[Tensor]:
    """Compares step(*lists, *moments) with formula(state, grad, number, moments), and returns the parameters."""
    moments = Moments(lr=0.1, weight_decay=0.05)
    states = [random_state(size, dtype, device) for size in (1, 37, 50_021)]
    grads = [torch.randn_like(state.param) for state in states]
    expected = [formula(exact(state), grad.cpu().double(), 3, moments) for state, grad in zip(states, grads)]
    params, exp_avgs, exp_avg_sqs = map(list, zip(*states))
    step(params, grads, exp_avgs, exp_avg_sqs, [torch.tensor(3.0, device=device)] * len(params), *moments)
    for state, wanted in zip(states, expected):
        expect_stepped(state, wanted)
    return params


def check_one_state_step(
    step: Callable[..., Any], formula: Callable[[OneState, Tensor], OneState], dtype: torch.dtype, device: str
) -> None:
    """Compares step(params, grads, states) with formula(state, grad), for Adagrad, or Lion with beta1 = 0.9."""
    wholes = [random_state(size, dtype, device) for size in (1, 37, 50_021)]
    states = [OneState(whole.param, whole.exp_avg_sq) for whole in wholes]
    grads = [away_from_zero_direction(torch.randn_like(param) * 8, state, 0.9) for param, state in states]
    expected = [formula(exact(state), grad.cpu().double()) for state, grad in zip(states, grads)]
    step([param for param, _ in states], grads, [state for _, state in states])
    for state, wanted in zip(states, expected):
        expect_stepped(state, wanted)


def run(name: str, check: Callable[[Any, torch.dtype, str], object]) -> None:
    """Calls check(op, dtype, device) for the CPU and each GPU that the op has code for, and exits at a failure."""
    try:
        op = opsbuild.load(name)
    except opsbuild.OpUnavailable as error:
        sys.exit(f"{name} does not load: {error}")
    gpus = torch.cuda.device_count() if "cuda" in op.backends and torch.cuda.is_available() else 0
    torch.manual_seed(0)
    for device in ["cpu", *(f"cuda:{index}" for index in range(gpus))]:
        for dtype in DTYPES:
            try:
                check(op, dtype, device)
            except (Mismatch, RuntimeError) as error:
                sys.exit(f"{name} fails on {device} in {dtype}: {' '.join(str(error).split())}")
        print(f"{name} matches its formulas on {device}")
