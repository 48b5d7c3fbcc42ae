"""Each transformer operator against its float64 formula."""

import itertools
import math

import pytest
import torch
from op_inputs import NOT_FINITE, SIZES, before_unreadable_page, fenced, in_float64, row_arguments

from opsbuild import reference
from opsbuild.selfcheck import expect_close

each_operator = pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "bias_gelu", "softmax", "rotary"])


@pytest.fixture
def compare(ops):
    def run(name, *args):
        result = getattr(ops, name)(*args)
        assert (result.dtype, result.device) == (args[0].dtype, args[0].device)
        expected = getattr(reference, name)(*in_float64(args))
        # Probabilities are small, so an absolute allowance of the usual size would hide errors in them.
        expect_close(name, result, expected, scale=expected.nan_to_num() * 4 + 1e-6 if name == "softmax" else 1.0)
        return result

    return run


def moved(args, move):
    return [move(arg) if isinstance(arg, torch.Tensor) else arg for arg in args]


@each_operator
@pytest.mark.parametrize("offset", [0, 1])
def test_awkward_widths(compare, name, dtype, device, offset):
    for size in SIZES:
        args = row_arguments(name, (3, 2 * size if name == "rotary" else size), dtype, device)
        compare(name, *moved(args, lambda tensor: fenced(tensor, offset)))


@each_operator
@pytest.mark.parametrize("shape", [(6,), (0, 8), (2, 0, 8), (1, 1, 2), (1031, 6), (2, 3, 67, 130), (37, 770)], ids=str)
def test_awkward_row_counts(compare, name, dtype, device, shape, set_threads):
    set_threads(3)
    compare(name, *row_arguments(name, shape, dtype, device))


@each_operator
def test_reads_nothing_past_the_end(compare, name, dtype, device):
    if device != "cpu":
        pytest.skip("on a GPU, compute-sanitizer checks this")
    for width in (2, 22, 600):
        compare(name, *moved(row_arguments(name, (3, width), dtype, device), before_unreadable_page))


@each_operator
@pytest.mark.parametrize("width", [38, 600])
def test_nan_and_infinity_stay_in_their_rows(compare, name, dtype, device, width):
    cases = list(itertools.product(NOT_FINITE, [0, -1, slice(None)]))
    args = row_arguments(name, (2 * len(cases), width), dtype, device)
    for i, (value, position) in enumerate(cases):
        args[0][2 * i, position] = value
    assert compare(name, *args)[1::2].isfinite().all()


@pytest.mark.parametrize("width", [7, 1000, 5000])
def test_layer_norm_with_a_mean_that_dwarfs_the_spread(compare, device, width):
    x, weight, bias, eps = row_arguments("layer_norm", (4, width), torch.float32, device)
    compare("layer_norm", x + 10_000, weight, bias, eps)
    compare("layer_norm", torch.full_like(x, 1234.567), weight, bias, eps)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "softmax"])
def test_sums_over_a_vocabulary_stay_accurate(compare, name, device):
    compare(name, *row_arguments(name, (2, 250_002), torch.float32, device))


def test_norms_of_values_whose_squares_overflow_fp16(compare, device):
    for name in ("layer_norm", "rms_norm"):
        x, *rest = row_arguments(name, (4, 300), torch.float16, device)
        compare(name, x * 8000, *rest)


def test_gelu_over_its_whole_range(compare, device):
    x = torch.cat([torch.linspace(-15, 15, 30_001), torch.tensor([-3e38, -1e20, -100, 100, 1e20, 3e38])]).to(device)
    compare("bias_gelu", x, torch.zeros_like(x))


@pytest.mark.parametrize("shape", [(1, 1), (2, 9, 9), (2, 3, 5, 70), (1, 300), (40, 600), (0, 4), (3, 0, 0)], ids=str)
def test_causal_softmax_aligns_the_last_query_with_the_last_key(compare, dtype, device, shape):
    scores = torch.randn(shape).to(device, dtype)
    future = torch.ones(shape[-2:], dtype=torch.bool, device=device).triu(shape[-1] - shape[-2] + 1)
    result = compare("softmax", scores.masked_fill(future, math.nan), 0.3, True)
    assert not result.masked_select(future).any()


@pytest.mark.parametrize("scale", [-2.5, 0.0, 0.1, 20.0])
def test_softmax_of_large_scores(compare, device, scale):
    scores = torch.randn(6, 50, device=device)
    compare("softmax", torch.cat([scores + 1e4, scores * 1e30, scores - 1e6]), scale, False)


@pytest.mark.parametrize(
    "table", [(), (5,), (3, 1), (3, 5), (2, 1, 5), (2, 1, 1), (1, 3, 5), (2, 3, 5), (4, 1, 3, 1), (4, 2, 1, 5)], ids=str
)
def test_rotary_broadcasts_its_tables(compare, device, table):
    cos, sin = torch.randn(2, *table, 12, device=device)
    compare("rotary", torch.randn(4, 2, 3, 5, 12, device=device), cos, sin)


def test_formulas_are_those_of_torch():
    x, weight, bias, eps = in_float64(row_arguments("layer_norm", (5, 5), torch.float32, "cpu"))
    functional = torch.nn.functional
    torch.testing.assert_close(
        reference.layer_norm(x, weight, bias, eps), functional.layer_norm(x, [5], weight, bias, eps)
    )
    torch.testing.assert_close(reference.bias_gelu(x, bias), functional.gelu(x + bias, approximate="tanh"))
    attention = functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    torch.testing.assert_close(reference.softmax(x @ x.T, 5**-0.5, True) @ x, attention)
