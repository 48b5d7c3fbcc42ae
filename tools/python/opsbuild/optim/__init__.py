"""Optimizers that run on the bundled ops. Each is an ordinary `torch.optim.Optimizer`."""

from opsbuild.optim.adagrad import CPUAdagrad
from opsbuild.optim.adam import AdamW, CPUAdam, FusedAdam
from opsbuild.optim.lamb import FusedLamb
from opsbuild.optim.lion import CPULion, FusedLion

__all__ = ["AdamW", "CPUAdagrad", "CPUAdam", "CPULion", "FusedAdam", "FusedLamb", "FusedLion"]
