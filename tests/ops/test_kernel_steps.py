"""One step of each optimizer operator against its float64 formula."""

import itertools
import math

import pytest
import torch
from op_inputs import MOMENTS, NOT_FINITE, SIZES, Step, before_unreadable_page, fence_is_whole, fenced

from opsbuild.selfcheck import DTYPES, expect_close


@pytest.fixture(params=["cpu_adam", "fused_adam", "fused_lamb"])
def make_step(request, ops, device):
    return lambda shapes, dtypes: Step(request.param, shapes, dtypes, "cpu" if request.param == "cpu_adam" else device)


@pytest.mark.parametrize("offsets", [(0,), (1,), (0, 3, 4, 0, 2)], ids=["aligned", "unaligned", "mixed"])
def test_awkward_sizes_match_and_write_nothing_else(make_step, dtype, offsets):
    step = make_step(SIZES, dtype)
    offset = itertools.cycle(offsets)
    step.replace_arrays(lambda tensor: fenced(tensor, next(offset)))
    step.run_and_compare()
    assert all(fence_is_whole(tensor) for tensors in step.arrays() for tensor in tensors)


def test_reads_nothing_past_the_end(make_step, dtype, device):
    if device != "cpu":
        pytest.skip("on a GPU, compute-sanitizer checks this")
    step = make_step([1, 7, 19, 8193], dtype)
    step.replace_arrays(before_unreadable_page)
    step.run_and_compare()


def test_more_tensors_than_one_launch_takes_in_mixed_dtypes(make_step):
    sizes = [i % 23 for i in range(300)] + [40_000, 0]
    make_step(sizes, [DTYPES[i % 3] for i in range(len(sizes))]).run_and_compare()


def test_scalars_and_channels_last(make_step, dtype):
    make_step([(), (1, 1)], dtype).run_and_compare()
    step = make_step([(2, 3, 4, 5), (3, 1, 2, 2)], dtype)
    step.replace_arrays(lambda tensor: tensor.contiguous(memory_format=torch.channels_last))
    step.run_and_compare()


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize(
    "change",
    [{}, {"weight_decay": 0.0}, {"eps": 0.0}, {"beta1": 0.0}, {"beta2": 0.9999, "lr": 1e-3}, {"lr": 0.0}],
    ids=str,
)
def test_settings(make_step, change, flags):
    step = make_step([5, 70, 1000], torch.float32)
    step.moments = MOMENTS._replace(**change)
    bounds = (math.inf, 0.0) if flags[0] else (0.6, 0.5)
    step.last_arguments = (*bounds, flags[1]) if step.op == "fused_lamb" else flags
    step.run_and_compare()


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
@pytest.mark.parametrize("adamw_mode", [False, True])
def test_nan_and_infinity_spread_as_in_the_formula(make_step, dtype, adamw_mode, weight_decay):
    cases = list(itertools.product(range(4), NOT_FINITE, [0, 36]))
    step = make_step([37] * (len(cases) + 1), dtype)
    for i, (array, value, position) in enumerate(cases):
        step.arrays()[array][i][position] = value
    step.moments = MOMENTS._replace(weight_decay=weight_decay)
    if step.op != "fused_lamb":
        step.last_arguments = (adamw_mode, True)
    step.run_and_compare()


def test_tiny_gradients_keep_their_digits(make_step):
    step = make_step([100], torch.float32)
    step.moments = MOMENTS._replace(beta2=0.999, eps=1e-15)
    step.grads[0] *= 1e-10
    step.exp_avgs[0].zero_()
    step.exp_avg_sqs[0].zero_()
    step.run_and_compare()
    expect_close("exp_avg_sq", step.exp_avg_sqs[0], 0.001 * step.grads[0].double() ** 2, scale=0)


def test_result_does_not_depend_on_the_threads(make_step, set_threads):
    results = []
    for threads in (1, 2, 7):
        set_threads(threads)
        torch.manual_seed(1)
        step = make_step([3, 1_100_003, 0, 8192, 5, 30_000], torch.float32)
        step.run_and_compare()
        results.append(torch.cat(step.params))
    assert all(torch.equal(results[0], result) for result in results[1:])


def test_empty_lists_do_nothing(make_step):
    result = make_step([], torch.float32).run()
    assert result is None or result.shape == (0,)


def test_lamb_ratio_is_one_where_a_norm_is_zero(ops, device):
    step = Step("fused_lamb", [40, 40, 0], torch.float32, device)
    step.moments = MOMENTS._replace(weight_decay=0.0)
    step.last_arguments = (0.5, 0.1, True)
    for tensor in (step.params[0], step.grads[1], step.exp_avgs[1]):
        tensor.zero_()
    assert step.run_and_compare().tolist() == [1, 1, 1]


def test_cpu_adam_copies_the_new_parameters(ops):
    step = Step("cpu_adam", SIZES, torch.float32, "cpu")
    step.copies = [fenced(torch.zeros(size, dtype=DTYPES[1 + i % 2]), i % 3) for i, size in enumerate(SIZES)]
    step.run_and_compare()
    for copy, param in zip(step.copies, step.params):
        assert torch.equal(copy, param.to(copy.dtype))
        assert fence_is_whole(copy)
