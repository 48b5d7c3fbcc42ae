"""Stochastic rounding: its noise, and how a state dict stores the setting.

torch.distributed.checkpoint loads just the keys that the loading optimizer's state dict has, and fails if it misses
one. With a key of its own the setting would therefore be lost, or torch's checkpoints would not load. So a saved group
that rounds stochastically has `("stochastic_rounding", seed, foreach)` under `foreach`, which is a key that every group
has and that does not affect the formula.
"""

from __future__ import annotations

import hashlib

import torch
from torch import Tensor

from opsbuild.optim._settings import Group

_MARK = "stochastic_rounding"


def store_seed(saved: Group, seed: int) -> None:
    saved["foreach"] = (_MARK, int(seed), saved.get("foreach"))


def take_seed(saved: Group) -> int | None:
    """Undoes `store_seed`. Returns None if the group did not round stochastically."""
    stored = saved.get("foreach")
    if not isinstance(stored, (tuple, list)) or stored[0] != _MARK:
        return None
    _, seed, saved["foreach"] = stored
    return int(seed)


def noise_start(seed: int, position: int) -> int:
    """Gives each parameter its own stretch of the noise that stochastic rounding draws from."""
    return int.from_bytes(hashlib.blake2s(f"{seed} {position}".encode(), digest_size=4).digest(), "little")


def round_to_bfloat16_(values: Tensor, seed: int) -> None:
    """Rounds fp32 values up or down at random, for a parameter that no kernel steps."""
    generator = torch.Generator(values.device).manual_seed(seed)
    noise = torch.randint(2**16, values.shape, generator=generator, dtype=torch.int32, device=values.device)
    rounded = ((values.view(torch.int32) + noise) & -(2**16)).view(torch.float32)
    values.copy_(torch.where(values.isfinite(), rounded, values))
