"""A job that uses none of the tools imports none of their adapters, though torch imports Triton into it."""

import sys
from pathlib import Path

import pytest

TRAINS = """import sys, torch
torch.optim.AdamW([torch.ones(1, requires_grad=True)]).step()
assert "triton.runtime.autotuner" in sys.modules
print(*sorted(name for name in sys.modules if name.startswith("opsbuild")))
"""


@pytest.mark.parametrize("is_named", [True, False])
def test_no_adapter_is_imported(shop, is_named):
    site = shop.folder / "site"
    (site / "opsbuild_prefix/entries/triton.kernels").mkdir(parents=True)
    (site / "opsbuild_prefix/entries/inductor.graphs").mkdir()
    path = ":".join(filter(None, [shop.environment.get("PYTHONPATH"), str(site)]))
    env = {"PYTHONPATH": path, "OPSBUILD_PREFIX": site / "opsbuild_prefix" if is_named else None}
    imported = shop.job("-c", TRAINS, env=env).succeeded().stdout.split()
    assert [name for name in imported if "._tools" in name] == []
    # A default prefix with no ops, as `run` leaves behind when it has only installed a package, costs nothing at all.
    has_others = any(Path(folder, "opsbuild_prefix/records").is_dir() for folder in sys.path)
    assert bool(imported) == (is_named or has_others)
