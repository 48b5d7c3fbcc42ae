"""One-token attention over a cache against its float64 formula."""

import math

import pytest
import torch
from op_inputs import NOT_FINITE, before_unreadable_page, fenced
from row_inputs import attention_arguments, moved

from opsbuild import reference
from opsbuild.selfcheck import in_float64

NAME = "decode_attention"


def test_awkward_lengths_in_one_batch(compare, dtype, device, set_threads):
    set_threads(3)
    result = compare(NAME, *attention_arguments([0, 1, 3, 7, 8, 9, 16, 17, 127, 128, 129, 300], 24, dtype, device))
    assert not result[0].any()


@pytest.mark.parametrize("offset", [0, 1])
def test_awkward_head_widths(compare, dtype, device, offset):
    for width in (1, 5, 8, 17, 64, 80, 128, 130, 136, 256, 264, 2048):
        args = attention_arguments([19, 2], width, dtype, device, heads=2, cache_heads=1)
        compare(NAME, *moved(args, lambda tensor: fenced(tensor, offset)))


@pytest.mark.parametrize("width", [12, 16])
@pytest.mark.parametrize(("heads", "cache_heads"), [(1, 1), (3, 3), (9, 3), (8, 2), (10, 2), (7, 1), (16, 1), (70, 2)])
def test_query_heads_share_cache_heads(compare, device, heads, cache_heads, width):
    for dtype in (torch.float32, torch.bfloat16):
        args = attention_arguments([140, 5], width, dtype, device, heads, cache_heads)
        compare(NAME, *args, torch.rand(heads, device=device))


def test_a_long_sequence(compare, dtype, device):
    compare(NAME, *attention_arguments([17_000, 2500], 8, dtype, device, heads=2, cache_heads=1))


@pytest.mark.parametrize("width", [4, 8])
def test_spans_grow_with_the_sequence_alone(compare, ops, device, width):
    """With 32 cache heads, a GPU gives a head at most 8 spans. These need more than the shortest."""
    query, keys, values, lengths, scale = attention_arguments([1030, 1200], width, torch.bfloat16, device, 32, 32)
    together = compare(NAME, query, keys, values, lengths, scale)
    own = [cache[:1, :, :1030].contiguous() for cache in (keys, values)]
    assert torch.equal(ops.decode_attention(query[:1], *own, lengths[:1], scale), together[:1])


@pytest.mark.parametrize("length", [2047, 2049, 3000, 4096, 4097])
def test_spans_grow_alike_in_a_cache_of_any_capacity(compare, ops, device, length):
    query, keys, values, lengths, scale = attention_arguments([length], 8, torch.float32, device, 1, 1, spare=70_000)
    tight = compare(NAME, query, keys[:, :, :length], values[:, :, :length], lengths, scale)
    assert torch.equal(ops.decode_attention(query, keys, values, lengths, scale), tight)


def test_weights_keep_the_digits_of_fp32(compare, dtype, device):
    """Large values that nearly cancel show an error in a weight, which rounding the result would otherwise hide."""
    query, keys, values, lengths, _ = attention_arguments([2] * 40, 8, dtype, device, heads=8, cache_heads=1, spare=0)
    values[:, :, 0], values[:, :, 1] = 4, -4
    compare(NAME, query, keys, values, lengths, 0.01)


@pytest.mark.parametrize("window", [1, 20, 130, 2**62])
def test_keys_before_the_window_are_not_read(compare, dtype, device, window):
    args = attention_arguments([300, 20, 0], 8, dtype, device)
    for cache in args[1:3]:
        cache[0, :, : max(300 - window, 0)] = math.nan
    assert compare(NAME, *args, torch.rand(4, device=device), window).isfinite().all()


@pytest.mark.parametrize(("lengths", "width", "heads"), [([], 8, 2), ([0, 0], 8, 2), ([3], 0, 2), ([3], 8, 0)])
def test_empty_tensors(compare, device, lengths, width, heads):
    compare(NAME, *attention_arguments(lengths, width, torch.float32, device, heads, heads, spare=0))


def test_reads_nothing_past_a_full_cache(compare, dtype, device):
    if device != "cpu":
        pytest.skip("on a GPU, compute-sanitizer checks this")
    for width in (22, 24):
        compare(NAME, *moved(attention_arguments([3, 131], width, dtype, device, spare=0), before_unreadable_page))


@pytest.mark.parametrize("scale", [40.0, -40.0, 0.0])
def test_scores_that_keep_rising_or_falling(compare, dtype, device, scale):
    query, keys, values, lengths, _ = attention_arguments([300], 8, dtype, device, spare=0)
    rising = torch.arange(300.0, device=device)[:, None].expand_as(keys).to(dtype).contiguous()
    compare(NAME, torch.ones_like(query), rising, values, lengths, scale)


@pytest.mark.parametrize("which", [0, 1, 2], ids=["query", "key", "value"])
def test_nan_and_infinity_stay_in_their_sequences(compare, dtype, device, which):
    args = attention_arguments([129] * 6, 8, dtype, device)
    for i, value in enumerate(NOT_FINITE):
        if which == 0:
            args[0][2 * i, 0, 3] = value
        else:  # the first of a span, and the only one of a span
            args[which][2 * i, 0, 0, 3] = args[which][2 * i, 1, 128, 3] = value
    assert compare(NAME, *args)[1::2].isfinite().all()


def test_a_result_depends_on_neither_the_capacity_nor_the_batch_nor_the_threads(ops, device, set_threads):
    query, keys, values, lengths, scale = attention_arguments([200, 600], 32, torch.float32, device)
    set_threads(3)
    together = ops.decode_attention(query, keys, values, lengths, scale)
    set_threads(1)
    own = [cache[:1, :, :200].contiguous() for cache in (keys, values)]
    assert torch.equal(ops.decode_attention(query[:1], *own, lengths[:1], scale), together[:1])


def test_the_formula_is_torchs_attention_and_the_last_row_of_softmax():
    query, keys, values, lengths, scale = in_float64(attention_arguments([9], 8, torch.float32, "cpu"))
    slopes = torch.rand(4, dtype=torch.float64)
    seen_keys, seen_values = (cache[:, :, :9].repeat_interleave(2, 1) for cache in (keys, values))
    attention = torch.nn.functional.scaled_dot_product_attention(query[:, :, None], seen_keys, seen_values)
    torch.testing.assert_close(reference.decode_attention(query, keys, values, lengths, scale), attention[:, :, 0])
    weights = reference.softmax(query[:, :, None] @ seen_keys.mT, scale, True, None, slopes, 5)
    torch.testing.assert_close(
        reference.decode_attention(query, keys, values, lengths, scale, slopes, 5), (weights @ seen_values)[:, :, 0]
    )
