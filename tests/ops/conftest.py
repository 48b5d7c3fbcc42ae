"""Fixtures for the op tests. OPSBUILD_TEST_DEVICE moves them from the CPU to a GPU."""

import os

# Threads that spin while they wait make these tests ten times slower on a machine that has other work, such as a
# second pytest worker. OpenMP reads this when torch is imported.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

from pathlib import Path

import pytest
import torch
from op_inputs import RULES

import opsbuild
from opsbuild.selfcheck import DTYPES, check_operator

DEVICE = os.environ.get("OPSBUILD_TEST_DEVICE", "cpu")


def pytest_collection_modifyitems(config, items):
    """On a GPU, leaves out this folder's tests that take no device, since they would only repeat the CPU's run."""
    if DEVICE == "cpu":
        return
    repeats = {
        item for item in items if item.path.parent == Path(__file__).parent and "device" not in item.fixturenames
    }
    config.hook.pytest_deselected(items=list(repeats))
    items[:] = [item for item in items if item not in repeats]


@pytest.fixture(scope="session")
def ops(bundled_prefix):
    """The operators of all bundled ops, loaded side by side."""
    for name in (*RULES, "transformer_inference", "utils"):
        opsbuild.load(name)
    return torch.ops.opsbuild


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture(params=DTYPES, ids=["fp32", "fp16", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture
def compare(ops):
    """Calls a transformer operator by name, and checks its results against the float64 formula."""

    def run(name, *args):
        result = check_operator(name, getattr(ops, name), *args)
        dtypes = {"quantize": [torch.int8, torch.float32], "dequantize": args[-1:]}.get(name, [args[0].dtype] * 2)
        for part, dtype in zip([result] if isinstance(result, torch.Tensor) else result, dtypes):
            assert (part.dtype, part.device) == (dtype, args[0].device)
        return result

    return run


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def make_params(ops, cls, device):
    """Makes the same parameters each time, where the optimizer class `cls` can step them."""

    def make(dtypes=(torch.float32,) * 3):
        torch.manual_seed(0)
        place = "cpu" if cls.__name__.startswith("CPU") else device
        shapes = [(33, 7), (5,), (2, 3, 4, 5)]
        return [torch.nn.Parameter(torch.randn(shape).to(place, dtype)) for shape, dtype in zip(shapes, dtypes)]

    return make
