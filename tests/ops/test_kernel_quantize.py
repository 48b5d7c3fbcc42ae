"""What quantize and dequantize promise beyond their formulas: the layout, the rounding and the error."""

import math

import pytest
import torch

each_width = pytest.mark.parametrize("bits", [8, 4])


def test_codes_round_to_even_and_the_first_of_a_pair_is_the_low_half(ops, device):
    x = torch.tensor([-127, 0.5, 1.5, -2.5, 14, -2, 1, -7], device=device)
    assert ops.quantize(x, 8, 8)[0].tolist() == [-127, 0, 2, -2, 14, -2, 1, -7]
    codes, scales = ops.quantize(x[4:], 4, 4)
    assert (codes.view(torch.uint8).tolist(), scales.tolist()) == ([0xF7, 0xC0], [2])
    assert ops.dequantize(codes, scales, 4, torch.float32).tolist() == [14, -2, 0, -8]


@each_width
@pytest.mark.parametrize("group_size", [2, 6, 32, 96])
def test_a_round_trip_errs_by_at_most_half_a_step(compare, dtype, device, bits, group_size):
    x = (torch.randn(2, 5, 192) * torch.logspace(-3, 3, 192)).to(device, dtype)
    codes, scales = compare("quantize", x, bits, group_size)
    error = (compare("dequantize", codes, scales, bits, torch.float32) - x).abs()
    assert (error <= scales.repeat_interleave(group_size, -1) * 0.50002).all()


@each_width
def test_groups_of_zeros_of_subnormals_and_with_nan(compare, dtype, device, bits):
    x = torch.randn(7, 40).to(device, dtype)
    x[0], x[1], x[2] = 0, 1e-45, torch.linspace(-180, 10, 40) * torch.finfo(dtype).tiny * torch.finfo(dtype).eps
    x[3, 39], x[4, 0], x[5, 17] = math.nan, math.inf, -math.inf
    restored = compare("dequantize", *compare("quantize", x, bits, 40), bits, torch.float32)
    assert not restored[:2].any()
    assert restored[3:6].isnan().all()
    assert restored[6].isfinite().all()
