"""Hands direct_calls an operator whose kernel and formula give different results, and sees which each call gets."""

from __future__ import annotations

import sys
from typing import Any

import torch
from torch.autograd import forward_ad

import opsbuild

KERNEL, FORMULA = 2, 3


def expect(factor: int, call: str, x: torch.Tensor) -> None:
    if torch.ops.opsbuild.checked_route([x]).item() != factor:
        sys.exit(f"direct_calls does not send {call} to the {'kernel' if factor == KERNEL else 'formula'}")


def check() -> None:
    operators: Any = torch.library.Library("opsbuild", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]
    formulas: Any = torch.library.Library("opsbuild_formula", "FRAGMENT")  # type: ignore[no-untyped-call, unused-ignore]
    for library in (operators, formulas):
        library.define("checked_route(Tensor[] tensors) -> Tensor")
    operators.impl("checked_route", lambda tensors: tensors[0] * KERNEL, "CPU")
    formulas.impl("checked_route", lambda tensors: tensors[0] * FORMULA, "Autograd")
    opsbuild.load("direct_calls").take_over("checked_route")

    plain, tracked = torch.ones(1), torch.ones(1, requires_grad=True)
    expect(KERNEL, "a call that needs no gradient", plain)
    expect(FORMULA, "a call that needs a gradient", tracked)
    with torch.no_grad():
        expect(KERNEL, "a call under no_grad", tracked)
    with forward_ad.dual_level():
        # The module's own make_dual first compiles decompositions, which takes longer than all else here.
        expect(FORMULA, "a call with a tangent", torch._make_dual(plain, torch.ones(1), 0))
    print("direct_calls sends each call the right way")


if __name__ == "__main__":
    check()
