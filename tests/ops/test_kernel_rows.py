"""Each transformer operator against its float64 formula."""

import itertools
import math

import pytest
import torch
from op_inputs import NOT_FINITE, SIZES, before_unreadable_page, fenced
from row_inputs import CASES, NEED_EVEN_WIDTH, moved, operator_of, row_arguments

from opsbuild import reference
from opsbuild.selfcheck import in_float64

each_case = pytest.mark.parametrize("case", CASES)
functional = torch.nn.functional


@each_case
@pytest.mark.parametrize("offset", [0, 1])
def test_awkward_widths(compare, case, dtype, device, offset):
    for size in SIZES:
        args = row_arguments(case, (3, 1, 2 * size if case in NEED_EVEN_WIDTH else size), dtype, device)
        compare(operator_of(case), *moved(args, lambda tensor: fenced(tensor, offset)))


@each_case
def test_rows_of_whole_vectors(compare, case, dtype, device):
    """Around each width at which a GPU's launch changes. Five rows leave a block of short ones partly idle."""
    for size in (24, 256, 528, 4096, 4112, 16384, 16400):
        args = row_arguments(case, (5 if size < 4096 else 2, 1, size), dtype, device)
        compare(operator_of(case), *args)


@each_case
def test_awkward_row_counts(compare, case, dtype, device, set_threads):
    set_threads(3)
    for shape in [(6,), (0, 8), (2, 0, 8), (1, 1, 2), (1031, 6), (2, 3, 67, 130), (37, 770), (2, 3, 67, 16)]:
        compare(operator_of(case), *row_arguments(case, shape, dtype, device))


@each_case
def test_reads_nothing_past_the_end(compare, case, dtype, device):
    if device != "cpu":
        pytest.skip("on a GPU, compute-sanitizer checks this")
    for width in (6, 22, 600):
        compare(operator_of(case), *moved(row_arguments(case, (3, width), dtype, device), before_unreadable_page))


@pytest.mark.parametrize("case", [case for case in CASES if "quantize" not in case])
def test_nan_and_infinity_stay_in_their_rows(compare, case, dtype, device):
    spoilers = list(itertools.product(NOT_FINITE, [0, -1, slice(None)]))
    for width in (38, 600):
        args = row_arguments(case, (2 * len(spoilers), width), dtype, device)
        for i, (value, position) in enumerate(spoilers):
            args[0][2 * i, position] = value
        result = compare(operator_of(case), *args)
        assert (result[0] if isinstance(result, tuple) else result)[1::2].isfinite().all()


@pytest.mark.parametrize("width", [42, 48, 4112])
def test_each_optional_addend_alone(compare, dtype, device, width):
    x, residual, bias, branch, _ = row_arguments("residual_add", (3, width), dtype, device)
    compare("residual_add", x, residual)
    compare("residual_add", x, residual, bias)
    compare("residual_add", x, residual, None, branch, -2.0)
    compare("residual_layer_norm", x, residual, bias, bias, 1e-5, bias)
    compare("pre_layer_norm", x, residual, bias, bias, 1e-5)
    compare("pre_rms_norm", x, residual, bias, 1e-5)
    compare("gated_silu", x, bias)
    compare("gated_gelu", x)
    compare("softmax", x, 0.5, False, bias)
    compare("softmax", x[:, None], 0.5, False, None, torch.rand(3, device=device))


@pytest.mark.parametrize("width", [7, 1000, 5000])
def test_layer_norm_with_a_mean_that_dwarfs_the_spread(compare, device, width):
    x, weight, bias, eps = row_arguments("layer_norm", (4, width), torch.float32, device)
    compare("layer_norm", x + 10_000, weight, bias, eps)
    compare("layer_norm", torch.full_like(x, 1234.567), weight, bias, eps)


@pytest.mark.parametrize("name", ["layer_norm", "rms_norm", "softmax"])
def test_sums_over_a_vocabulary_stay_accurate(compare, name, device):
    compare(name, *row_arguments(name, (2, 250_002), torch.float32, device))


@pytest.mark.parametrize("width", [16_392, 33_001, 140_000])
def test_softmax_of_long_rows(compare, dtype, device, width):
    """A GPU divides these among blocks, and reads the longest in several rounds. Scores rise, fall, or are masked."""
    ramp = torch.linspace(-30, 30, width)
    scores = torch.stack([ramp, -ramp, ramp.masked_fill(ramp < 29, -math.inf)]) + torch.randn(3, width)
    compare("softmax", scores.to(device, dtype), 0.5, True)


@pytest.mark.parametrize("width", [17_000, 17_001])
def test_softmax_of_long_rows_that_are_partly_hidden_or_not_finite(compare, device, width):
    scores = torch.randn(1, 10, width, device=device)
    scores[0, 0], scores[0, 1, 9000], scores[0, 2, 9000] = -math.inf, math.inf, math.nan
    compare("softmax", scores, 0.3, True)
    compare("softmax", scores[:, 3:6], 0.3, True, scores[0, -1], torch.tensor([1e-3], device=device), 5000)


@pytest.mark.parametrize("width", [300, 304])
def test_norms_of_values_whose_squares_overflow_fp16(compare, device, width):
    for name in ("layer_norm", "rms_norm"):
        x, *rest = row_arguments(name, (4, width), torch.float16, device)
        compare(name, x * 8000, *rest)


@pytest.mark.parametrize("points", [30_001, 30_002])
def test_activations_over_their_whole_range(compare, device, points):
    x = torch.cat([torch.linspace(-15, 15, points), torch.tensor([-3e38, -1e20, -100, 100, 1e20, 3e38])]).to(device)
    compare("bias_gelu", x, torch.zeros_like(x))
    for name in ("gated_silu", "gated_gelu"):
        compare(name, torch.cat([torch.ones_like(x), x]))
        # A large value behind the gate shows whether the gate's small results have all their digits.
        compare(name, torch.cat([torch.full_like(x, 100), x]))


@pytest.mark.parametrize(
    "shape", [(1, 1), (2, 9, 9), (2, 3, 5, 70), (1, 300), (2, 16, 16), (40, 600), (9, 4104), (0, 4), (3, 0, 0)], ids=str
)
def test_causal_softmax_aligns_the_last_query_with_the_last_key(compare, dtype, device, shape):
    scores = torch.randn(shape).to(device, dtype)
    future = torch.ones(shape[-2:], dtype=torch.bool, device=device).triu(shape[-1] - shape[-2] + 1)
    result = compare("softmax", scores.masked_fill(future, math.nan), 0.3, True)
    assert not result.masked_select(future).any()


@pytest.mark.parametrize(
    ("shape", "window"), [((2, 40, 40), 1), ((2, 40, 45), 17), ((2, 9, 2500), 2200), ((2, 3, 9), 99)]
)
def test_a_window_hides_what_came_before_it(compare, dtype, device, shape, window):
    scores = torch.randn(shape).to(device, dtype)
    past = torch.ones(shape[-2:], dtype=torch.bool, device=device).tril(shape[-1] - shape[-2] - window)
    mask, slopes = torch.randn_like(scores[0, 0]), torch.tensor([0.5, 1e-3], device=device) / window
    for addends in [(None, None), (mask, slopes)]:
        result = compare("softmax", scores.masked_fill(past, math.nan), 0.3, True, *addends, window)
        assert not result.masked_select(past).any()


@pytest.mark.parametrize("width", [20, 24])
@pytest.mark.parametrize("rows", [(), (5,), (2, 1, 1), (2, 1, 5), (3, 1), (2, 3, 5)], ids=str)
def test_softmax_broadcasts_a_padding_mask(compare, dtype, device, rows, width):
    shape = (*rows, width)
    padding = (torch.rand(shape) < 0.3).to(device)
    scores = torch.randn(2, 3, 5, width).to(device, dtype)
    for lowest in (-math.inf, torch.finfo(dtype).min):
        mask = scores.new_zeros(shape).masked_fill(padding, lowest)
        assert not compare("softmax", scores, 0.3, True, mask).masked_select(padding).any()


@pytest.mark.parametrize("scale", [-2.5, 0.0, 0.1, 20.0])
@pytest.mark.parametrize("width", [50, 56])
def test_softmax_of_large_scores(compare, device, scale, width):
    scores = torch.randn(6, width, device=device)
    compare("softmax", torch.cat([scores + 1e4, scores * 1e30, scores - 1e6]), scale, False)


@pytest.mark.parametrize(
    "table", [(), (5,), (3, 1), (3, 5), (2, 1, 5), (2, 1, 1), (1, 3, 5), (2, 3, 5), (4, 1, 3, 1), (4, 2, 1, 5)], ids=str
)
@pytest.mark.parametrize("width", [12, 16])
def test_rotary_broadcasts_its_tables(compare, device, table, width):
    cos, sin = torch.randn(2, *table, width, device=device)
    compare("rotary", torch.randn(4, 2, 3, 5, width, device=device), cos, sin)


def test_rotary_of_a_prompt_whose_tables_outgrow_the_cache(compare, device):
    """A GPU then takes the rows in another order."""
    compare("rotary", torch.randn(3, 8195, 128, device=device), *torch.randn(2, 8195, 128, device=device))


@pytest.mark.parametrize("interleaved", [False, True])
@pytest.mark.parametrize("turned", [0, 2, 22, 64, 80])
def test_rotary_copies_the_rest_of_a_head(compare, dtype, device, interleaved, turned):
    x, (cos, sin) = torch.randn(2, 5, 80).to(device, dtype), torch.randn(2, 5, turned).to(device, dtype)
    assert torch.equal(compare("rotary", x, cos, sin, interleaved)[..., turned:], x[..., turned:])


def test_formulas_are_those_of_torch():
    x, weight, bias, eps = in_float64(row_arguments("layer_norm", (6, 6), torch.float32, "cpu"))
    angles = x[:, :3].repeat_interleave(2, -1)
    turned = torch.view_as_complex(x.view(6, 3, 2)) * torch.exp(1j * x[:, :3])
    alibi = -0.25 * (torch.arange(6.0)[:, None] - torch.arange(6.0)).abs().double()
    for ours, torchs in [
        (reference.layer_norm(x, weight, bias, eps), functional.layer_norm(x, [6], weight, bias, eps)),
        (reference.bias_gelu(x, bias), functional.gelu(x + bias, approximate="tanh")),
        (reference.gated_gelu(x), x[:, :3] * functional.gelu(x[:, 3:])),
        (reference.gated_silu(x), x[:, :3] * functional.silu(x[:, 3:])),
        (reference.rotary(x, angles.cos(), angles.sin(), True), torch.view_as_real(turned).view(6, 6)),
        (
            reference.softmax(x @ x.T, 6**-0.5, True) @ x,
            functional.scaled_dot_product_attention(x, x, x, is_causal=True),
        ),
        (
            reference.softmax((x @ x.T)[None], 6**-0.5, False, x, x.new_tensor([0.25]))[0] @ x,
            functional.scaled_dot_product_attention(x, x, x, attn_mask=x + alibi),
        ),
    ]:
        torch.testing.assert_close(ours, torchs)
