"""The cost of a call on 8 numbers. `transformer_inference` and the op of empty_operators.toml must be built."""

from __future__ import annotations

import contextlib
import functools

import torch
from measure import Row, interleave, print_rows, steady_time_s

import opsbuild

EMPTY, ALLOWANCE_S = "an empty operator", 2e-6
MODES = {"inference_mode": torch.inference_mode, "no_grad": torch.no_grad, "grad mode": contextlib.nullcontext}


def _time_in_mode(mode_and_call) -> float:
    mode, call = mode_and_call
    with MODES[mode]():
        return steady_time_s(call)


def rows(rounds: int = 101) -> list[Row]:
    """Each of ours is beside the built-in operator that has the same arguments and result."""
    ops, empty = opsbuild.load("transformer_inference"), opsbuild.load("empty_operators")
    x, weight, bias = torch.randn(1, 8), torch.randn(8), torch.randn(8)
    calls = {
        "layer_norm": ((x, weight, bias, 1e-5), functools.partial(torch.layer_norm, x, [8], weight, bias)),
        "bias_add": ((x, bias), functools.partial(torch.add, x, bias)),
    }
    found = []
    for name, (arguments, builtin) in calls.items():
        ours, nothing = (
            functools.partial(op, *arguments) for op in (getattr(ops, name), getattr(empty, f"empty_{name}"))
        )
        peer = f"torch.{builtin.func.__name__}"
        tasks = {mode: (mode, ours) for mode in MODES}
        tasks.update({peer: ("inference_mode", builtin), EMPTY: ("inference_mode", nothing)})
        seconds = interleave(tasks, rounds, timer=_time_in_mode)
        least, floor = seconds["inference_mode"], seconds[EMPTY]
        found.append(Row(f"{name}, inference_mode", peer, least, seconds[peer], 0.8))
        found.append(Row(f"{name}, inference_mode", EMPTY, least, floor, floor / (floor + ALLOWANCE_S)))
        for mode in ("no_grad", "grad mode"):
            found.append(Row(f"{name}, {mode}", "ours under inference_mode", seconds[mode], least, 1 / 1.15))
    return found


if __name__ == "__main__":
    print_rows(rows())
