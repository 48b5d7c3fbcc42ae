"""How tensors lie in memory."""

from __future__ import annotations

from typing import Iterable

import torch
from torch import Tensor

from opsbuild.optim import _shards


def is_dense(tensor: Tensor) -> bool:
    """Whether its elements fill a range of memory, in any order of axes."""
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride != expected:
            return tensor.numel() == 0
        expected *= size
    return True


def laid_out_like(param: Tensor, tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(param, dtype=dtype).copy_(tensor.detach())


def owners_of_shared_memory(owned: Iterable[tuple[Tensor, Tensor]]) -> set[Tensor]:
    """Takes pairs of an owner and a tensor, and returns the owners of the tensors whose ranges of memory overlap."""
    ranges = []
    for owner, whole in owned:
        tensor = _shards.local(whole)
        if tensor.numel() > 0:
            last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
            ranges.append((tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size(), owner))
    owners: set[Tensor] = set()
    reach, farthest = 0, None
    for begin, end, owner in sorted(ranges, key=lambda each: each[0]):
        if farthest is not None and begin < reach:
            owners.update((owner, farthest))
        if end > reach:
            reach, farthest = end, owner
    return owners
