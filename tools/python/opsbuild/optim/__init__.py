"""Optimizers that run on the bundled ops. Each is an ordinary `torch.optim.Optimizer`."""

from opsbuild.optim.adam import CPUAdam, FusedAdam
from opsbuild.optim.lamb import FusedLamb

__all__ = ["CPUAdam", "FusedAdam", "FusedLamb"]
