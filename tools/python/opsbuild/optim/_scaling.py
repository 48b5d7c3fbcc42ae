"""What the optimizers know of torch.amp.GradScaler.

A scaler normally unscales the gradients, waits for the GPU to tell whether they overflowed, and calls `step` if not.
For an optimizer with `_step_supports_amp_scaling` it does none of that, and lends it `grad_scale` and `found_inf`.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from opsbuild.optim import _shards


def _overrides_the_skipped_methods(scaler: Any) -> bool:
    return any(
        "unscale_" in vars(subclass) or "_maybe_opt_step" in vars(subclass) or _overrides_the_skipped_methods(subclass)
        for subclass in scaler.__subclasses__()
    )


def ranks_may_share_overflows() -> bool:
    """Whether this job may have a scaler that tells all ranks of an overflow on one, as ShardedGradScaler does.

    Such a scaler does so in one of the methods that are skipped for a fused step. Without them, one rank would skip the
    step and lower its scale while the others went on.
    """
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
        return False
    return _overrides_the_skipped_methods(getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler)


def lent_numbers(optimizer: Any, device: torch.device) -> dict[str, Tensor]:
    """Those of `grad_scale` and `found_inf` that a scaler has lent, in fp32 on `device`."""
    numbers = {}
    for name in ("grad_scale", "found_inf"):
        if (number := getattr(optimizer, name, None)) is not None:
            whole = number.full_tensor() if isinstance(number, _shards.dtensor_types()) else number
            # The CPU reads it at once, so a copy to the CPU must wait for the GPU.
            numbers[name] = whole.to(device, torch.float32, non_blocking=device.type != "cpu")
    return numbers


def unscale_gradients(optimizer: Any) -> None:
    """Leaves the gradients as torch's fused optimizers do after a step: unscaled, unless they overflowed."""
    if getattr(optimizer, "grad_scale", None) is None:
        return
    grads = [param.grad for group in optimizer.param_groups for param in group["params"] if param.grad is not None]
    lists: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}
    for grad in map(_shards.local, dict.fromkeys(grads)):
        lists.setdefault((grad.device, grad.dtype), []).append(grad)
    for (device, _), alike in lists.items():
        numbers = lent_numbers(optimizer, device)
        factor = numbers["grad_scale"].reciprocal()
        if "found_inf" in numbers:
            factor = factor.masked_fill(numbers["found_inf"].reshape(()) != 0, 1)
        torch._amp_foreach_non_finite_check_and_unscale_(alike, torch.zeros_like(factor), factor)
