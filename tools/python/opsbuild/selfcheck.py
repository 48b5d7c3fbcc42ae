"""What the bundled ops' check scripts share: running a comparison on each device and dtype, and judging it."""

from __future__ import annotations

import sys
from typing import Any, Callable, TypeVar

import torch
from torch import Tensor

import opsbuild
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
