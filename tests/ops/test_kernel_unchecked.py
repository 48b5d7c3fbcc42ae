"""A bad number in a GPU tensor cannot be refused without waiting for the GPU, so it makes the result NaN."""

import math
import os

import pytest
import torch
from op_inputs import Step
from row_inputs import attention_arguments

from opsbuild import reference


@pytest.fixture(autouse=True)
def _with_cuda_kernels(device):
    if device == "cpu" and "OPSBUILD_EMULATOR_LOG" not in os.environ:
        pytest.skip("the CPU refuses these; the emulator and GPUs run them")


@pytest.mark.parametrize("width", [12, 64], ids=["general", "usual"])
@pytest.mark.parametrize("window", [0, 3])
def test_a_length_outside_the_cache(ops, device, dtype, width, window):
    query, keys, values, lengths, scale = attention_arguments([0, 9, 9, 9, 9], width, dtype, device, spare=0)
    expected = ops.decode_attention(query, keys, values, lengths, scale, None, window)
    expected[2:] = math.nan
    lengths[2:] = torch.tensor([-1, 10, 2**62])
    args = (query, keys, values, lengths, scale, None, window)
    torch.testing.assert_close(ops.decode_attention(*args), expected, rtol=0, atol=0, equal_nan=True)
    assert torch.equal(reference.decode_attention(*args).isnan(), expected.isnan())


@pytest.mark.parametrize("op", ["fused_adam", "fused_lamb"])
@pytest.mark.parametrize("number", [0.0, -1.0, math.nan])
def test_a_step_that_is_not_counted_from_one(ops, device, op, number):
    step = Step(op, [16, 16], torch.float32, device)
    step.steps[1].fill_(number)
    step.run()
    assert step.params[0].isfinite().all() and step.params[1].isnan().all()


@pytest.mark.parametrize("op", ["fused_adam", "fused_lamb", "fused_lion"])
def test_an_lr_that_is_not_a_number(ops, device, op):
    step = Step(op, [16], torch.float32, device)
    step.run(lr_tensor=torch.tensor(math.nan, device=device))
    assert step.params[0].isnan().all()
