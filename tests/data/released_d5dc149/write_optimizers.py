"""Wrote `optimizers.pt` here, and `distributed_checkpoint` both here and in `../released_24e1894`.

Usage: write_optimizers.py RELEASE, with that release's Python package in PYTHONPATH and its ops in OPSBUILD_PREFIX.
Users keep such files across upgrades, so these are never written again or edited to make a test pass.
"""

import copy
import os
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict

import opsbuild

CLASSES = ("FusedAdam", "CPUAdam", "FusedLamb", "FusedLion", "CPULion", "CPUAdagrad")
STOCHASTIC = {"stochastic_rounding": True, "seed": 7}
# Each case has a class, its keywords, and the keys of its one group.
FIRST = {name: (name, {}, {}) for name in CLASSES}
FIRST["l2_without_bias_correction"] = ("FusedAdam", {"adamw_mode": False, "bias_correction": False}, {})
SECOND = {
    **FIRST,
    "AdamW": ("AdamW", {}, {}),
    "amsgrad_maximize": ("AdamW", {"amsgrad": True, "maximize": True, "betas": (0.8, 0.5)}, {}),
    "stochastic_adamw": ("AdamW", STOCHASTIC, {}),
    "stochastic_group": ("AdamW", {}, STOCHASTIC),
    "stochastic_lion": ("FusedLion", STOCHASTIC, {}),
    "lamb_maximize": ("FusedLamb", {"maximize": True, "max_coeff": 0.5}, {}),
}
CASES = {"24e1894": FIRST, "d5dc149": SECOND}


def make(name, keywords, keys):
    """Returns a model and its optimizer."""
    model = torch.nn.ParameterList(torch.linspace(-1, 1, 40, dtype=dtype) for dtype in (torch.float32, torch.bfloat16))
    return model, getattr(opsbuild.optim, name)(
        [{"params": list(model), **keys}], lr=0.1, weight_decay=0.05, **keywords
    )


def step(optimizer, number):
    params = optimizer.param_groups[0]["params"]
    for param in params:
        param.grad = torch.linspace(number - 2, 3, 40, dtype=param.dtype)
    optimizer.step()
    optimizer.zero_grad()
    return [param.detach().clone() for param in params]


def main(release):
    os.chdir(Path(__file__).parents[1] / f"released_{release}")  # a checkpoint notes the path that it was given
    saved, distributed = {}, {}
    for case, settings in CASES[release].items():
        model, optimizer = make(*settings)
        params = [step(optimizer, number) for number in range(2)][-1]
        saved[case] = copy.deepcopy({"params": params, "state": optimizer.state_dict()})
        saved[case]["pickle"] = torch.tensor(list(pickle.dumps(optimizer)), dtype=torch.uint8)
        distributed[case] = copy.deepcopy(dict(zip(("model", "optimizer"), get_state_dict(model, optimizer))))
        saved[case]["next"] = distributed[case]["next"] = step(optimizer, 2)
    dcp.save(distributed, checkpoint_id="distributed_checkpoint")
    if release == "d5dc149":
        torch.save(saved, "optimizers.pt")


if __name__ == "__main__":
    main(sys.argv[1])
