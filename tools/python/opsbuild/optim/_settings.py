"""The checks on a parameter group's settings."""

from __future__ import annotations

import math
from typing import Any, Dict

Group = Dict[str, Any]


def require_not_negative(group: Group, *names: str) -> None:
    for name in names:
        if not 0 <= float(group[name]) < math.inf:
            raise ValueError(f"{name} is {group[name]}; it must be finite and not negative")


def require_betas(group: Group) -> None:
    betas = group["betas"]
    if len(betas) != 2 or not all(0 <= float(beta) < 1 for beta in betas):
        raise ValueError(f"betas is {betas}; it must be two numbers, each at least 0 and below 1")


def modes_in_use(**modes: bool) -> Group:
    """A mode that is off gets no key, because torch.distributed.checkpoint would miss it in an earlier checkpoint."""
    return {name: True for name, is_on in modes.items() if is_on}


def require_modes(optimizer: object, group: Group, fixed: dict[str, bool]) -> None:
    """Refuses a mode of torch's optimizers that this one has in only one position, which `fixed` gives."""
    for name, value in fixed.items():
        matters = name != "decoupled_weight_decay" or group["weight_decay"] != 0
        if matters and bool(group.get(name, value)) != value:
            raise ValueError(f"{type(optimizer).__name__} does not support {name}={group[name]}")
