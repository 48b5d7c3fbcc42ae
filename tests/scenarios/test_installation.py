"""The installed package stands alone, and a training script uses its ops with no compiler in reach."""

import sys
from pathlib import Path

import pytest
import torch

CHECKOUT = Path(__file__).parents[2]

TRAINING = """
import copy, opsbuild, torch
torch.manual_seed(0)
ours = torch.nn.Sequential(torch.nn.Linear(8, 33), torch.nn.Tanh(), torch.nn.Linear(33, 1))
theirs, x = copy.deepcopy(ours), torch.randn(64, 8)
for model, optimizer in ((ours, opsbuild.optim.CPUAdam), (theirs, torch.optim.AdamW)):
    step = optimizer(model.parameters(), lr=1e-2, weight_decay=0.1)
    for _ in range(30):
        step.zero_grad()
        (model(x) - x[:, :1]).square().mean().backward()
        step.step()
torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
print(opsbuild.load("utils").cpu_isa())
"""


def test_a_training_script_runs_the_tuned_kernels_with_no_compiler(shop, bundled_prefix):
    bare = {"OPSBUILD_PREFIX": bundled_prefix, "PATH": "", "HOME": None, "CUDA_HOME": None}
    isa = shop.execute([sys.executable, "-c", TRAINING], bare).succeeded().stdout.strip()
    assert isa == {"AVX512": "avx512", "AVX2": "avx2"}.get(torch.backends.cpu.get_cpu_capability(), "baseline")


def test_it_builds_and_loads_with_the_checkout_gone(shop):
    if shop.command.parent != Path(sys.executable).parent:
        pytest.skip("the command under test is not an installed one")
    folders = ("tools", "ops", "kernels", "configs", "build")
    gone = shop.private_mounts(
        "\n".join(f"mount -t tmpfs none {CHECKOUT / f}" for f in folders if (CHECKOUT / f).is_dir())
    )
    shop.build("utils", before=gone).succeeded()
    load = "import opsbuild, torch; assert opsbuild.load('utils').flatten([torch.ones(2)]).sum() == 2"
    shop.execute([*gone, sys.executable, "-c", load]).succeeded()


def test_the_command_needs_only_the_c_library(shop):
    lines = shop.execute(["readelf", "-d", shop.command]).stdout.splitlines()
    needed = {line.partition("[")[2].partition(".so")[0] for line in lines if "NEEDED" in line}
    assert "libc" in needed and all(
        name in ("libc", "libm", "libdl", "libpthread") or "ld-linux" in name for name in needed
    )
