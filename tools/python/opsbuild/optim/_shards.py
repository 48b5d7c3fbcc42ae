"""What the optimizers know of DTensors, which FSDP2 and tensor parallelism use. Each rank steps its own shard."""

from __future__ import annotations

import sys
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Division(NamedTuple):
    """The ranks among which a parameter is divided: those along these dimensions of a device mesh."""

    mesh: Any
    dimensions: tuple[int, ...]

    def add_up(self, own: Tensor) -> None:
        """Replaces `own` with its sum over those ranks."""
        if self.mesh.get_coordinate() is not None:
            for dimension in self.dimensions:
                torch.distributed.all_reduce(own, group=self.mesh.get_group(dimension))


def dtensor_types() -> tuple[type[Any], ...]:
    """For isinstance(). A job that has not imported DTensor has none, and is spared that import."""
    modules = (sys.modules.get(name) for name in ("torch.distributed.tensor", "torch.distributed._tensor"))
    return tuple(module.DTensor for module in modules if module is not None and hasattr(module, "DTensor"))


def local(tensor: Any) -> Tensor:
    """This rank's part of a DTensor, or a plain tensor itself."""
    own: Tensor = tensor.to_local() if isinstance(tensor, dtensor_types()) else tensor
    return own


def division_of(param: Any) -> Division | None:
    """None if each rank has the whole parameter."""
    if any(placement.is_partial() for placement in param.placements):
        raise RuntimeError(f"a parameter has the placements {param.placements}; it must be sharded or replicated")
    dimensions = tuple(index for index, placement in enumerate(param.placements) if not placement.is_replicate())
    return Division(param.device_mesh, dimensions) if dimensions else None


def shard_like(param: Any, tensor: Any) -> Tensor:
    """The part of a DTensor that belongs to this rank's shard of `param`. A gradient may still be a partial sum."""
    if tensor.placements != param.placements:
        tensor = tensor.redistribute(param.device_mesh, param.placements)
    shard: Tensor = tensor.to_local()
    return shard


def first_element(param: Any) -> int:
    """Numbers the parameter's elements shard by shard, and returns the first of this rank's. Replicas agree on it."""
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    _, offsets = compute_local_shape_and_global_offset(param.shape, param.device_mesh, param.placements)
    own, start, stride = param.to_local().shape, 0, 1
    # A shard of whole rows is numbered as it is in the whole parameter.
    for axis in reversed(range(len(offsets))):
        start += offsets[axis] * stride * own[:axis].numel()
        stride *= param.shape[axis]
    return int(start)
