"""One step of each optimizer operator against its float64 formula."""

import copy
import itertools
import math

import pytest
import torch
from op_inputs import MOMENTS, NOT_FINITE, RULES, SIZES, Step, before_unreadable_page, fence_is_whole, fenced

from opsbuild.reference import Stepped
from opsbuild.selfcheck import DTYPES, exact, expect_close, expect_stepped


def only(*ops):
    return pytest.mark.parametrize("make_step", ops, indirect=True)


@pytest.fixture(params=RULES)
def make_step(request, ops, device):
    return lambda shapes, dtypes: Step(request.param, shapes, dtypes, device)


def last_arguments(op, first, second):
    """The operator's switches, as two flags choose them."""
    if op == "fused_lamb":
        return (math.inf, 0.0, second, not second) if first else (0.6, 0.5, second)
    if op == "cpu_adagrad":
        return (0.3 if second else 0.0, first)
    return (first - second,) if op.endswith("lion") else (first, second)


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
    sizes = [i % 23 for i in range(600)] + [40_000, 0]
    step = make_step(sizes, [DTYPES[i % 3] for i in range(len(sizes))])
    # LAMB divides by the update's norm. Where a lone element's two terms cancel, that magnifies a rounding error.
    for grad, exp_avg in zip(step.grads, step.exp_avgs):
        if grad.numel() == 1:
            grad.copysign_(exp_avg)
    step.run_and_compare()


@only("fused_adam")
def test_more_tensors_of_whole_vectors_than_one_launch_takes(make_step):
    make_step([8 + i % 3 * 8 for i in range(500)], torch.float32).run_and_compare()


def test_gradients_may_be_fp32_whatever_the_parameter(make_step, dtype):
    step = make_step(SIZES, dtype)
    step.grads = [torch.randn(size, device=step.device) for size in SIZES]
    step.run_and_compare()


def test_scalars_and_channels_last(make_step, dtype):
    make_step([(), (1, 1)], dtype).run_and_compare()
    step = make_step([(2, 3, 4, 5), (3, 1, 2, 2)], dtype)
    step.replace_arrays(lambda tensor: tensor.contiguous(memory_format=torch.channels_last))
    step.run_and_compare()


@pytest.mark.parametrize("flags", list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize(
    "change",
    [
        {},
        {"weight_decay": 0.0},
        {"eps": 0.0},
        {"beta1": 0.0},
        {"beta2": 0.9999, "lr": 1e-3},
        {"lr": 0.0},
        {"lr": -0.01},
    ],
    ids=str,
)
def test_settings(make_step, change, flags):
    step = make_step([5, 70, 1000], torch.float32)
    step.moments = MOMENTS._replace(**change)
    step.last_arguments = last_arguments(step.op, *flags)
    step.run_and_compare()


@pytest.mark.parametrize("weight_decay", [0.0, 0.1])
@pytest.mark.parametrize("mode", [False, True])
def test_nan_and_infinity_spread_as_in_the_formula(make_step, dtype, mode, weight_decay):
    cases = list(itertools.product(range(len(make_step([], dtype).arrays())), NOT_FINITE, [0, 36]))
    step = make_step([37] * (len(cases) + 1), dtype)
    for i, (array, value, position) in enumerate(cases):
        step.arrays()[array][i][position] = value
    step.moments = MOMENTS._replace(weight_decay=weight_decay)
    if step.op != "fused_lamb":
        step.last_arguments = last_arguments(step.op, mode, True)
    step.run_and_compare()


@only("cpu_adam", "fused_adam", "fused_lamb")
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


@only("cpu_lion", "fused_lion")
@pytest.mark.parametrize("sign_of_zero", [-1.0, 0.0, 1.0])
def test_lion_where_its_direction_is_zero(make_step, sign_of_zero):
    step = make_step([20], torch.float32)
    step.replace_arrays(torch.zeros_like)
    step.moments, step.last_arguments = MOMENTS._replace(lr=0.5), (sign_of_zero,)
    step.run()
    assert step.params[0].tolist() == [-0.5 * sign_of_zero] * 20


@only(*(op for op in RULES if op != "fused_lamb"))
def test_state_may_have_its_parameters_dtype(make_step):
    step = make_step(SIZES, [DTYPES[i % 3] for i in range(len(SIZES))])
    for states in step.state_lists():
        states[:] = [fenced(state.to(param.dtype), i % 2) for i, (state, param) in enumerate(zip(states, step.params))]
    step.run_and_compare()
    assert all(fence_is_whole(state) for states in step.state_lists() for state in states)


@pytest.mark.parametrize(("grad_scale", "found_inf"), [(1024.0, 0.0), (3.0, None), (None, 0.0)])
def test_gradients_are_unscaled_as_they_are_read(make_step, grad_scale, found_inf):
    step = make_step([5, 70, 9000], list(DTYPES))
    step.grads = [grad * (grad_scale or 1) for grad in step.grads]
    step.scale(grad_scale, found_inf)
    step.run_and_compare()


@pytest.mark.parametrize("found_inf", [1.0, 2.0, math.nan])
def test_an_overflow_skips_the_whole_step(make_step, found_inf):
    step = make_step([5, 70, 9000], torch.float32)
    step.grads[1][3] = math.inf
    step.steps = [torch.zeros_like(number) for number in step.steps]  # as before the first step that counts
    step.copies = [torch.zeros(param.shape).half() for param in step.params]
    step.scale(1024.0, found_inf)
    before = copy.deepcopy((step.arrays(), step.copies))
    ratios = step.run()
    torch.testing.assert_close((step.arrays(), step.copies), before, rtol=0, atol=0)
    assert ratios is None or ratios.tolist() == [0, 0, 0]


@only("cpu_adagrad", "cpu_adam", "cpu_lion")
def test_copies_get_the_new_parameters(make_step):
    step = make_step(SIZES, torch.float32)
    step.copies = [fenced(torch.zeros(size, dtype=DTYPES[1 + i % 2]), i % 3) for i, size in enumerate(SIZES)]
    step.run_and_compare()
    for written, param in zip(step.copies, step.params):
        assert torch.equal(written, param.to(written.dtype))
        assert fence_is_whole(written)


def assert_same_steps(first, second):
    torch.testing.assert_close(first.states(), second.states(), rtol=0, atol=0)


def test_maximize_negates_the_gradient_and_a_tensor_replaces_lr(make_step):
    plain = make_step([5, 64, 9000], list(DTYPES))
    other = copy.deepcopy(plain)
    other.grads, other.moments = [-grad for grad in other.grads], MOMENTS._replace(lr=7.0)
    plain.run()
    other.run(maximize=True, lr_tensor=torch.tensor(MOMENTS.lr, device=other.device))
    assert_same_steps(plain, other)


def test_check_only_writes_nothing(make_step):
    step = make_step([5, 64], torch.float32)
    before = copy.deepcopy(step)
    step.run(check_only=True)
    assert_same_steps(step, before)


@only("cpu_adam", "fused_adam")
def test_amsgrad_divides_by_the_largest_second_moment(make_step, dtype):
    step = make_step(SIZES, dtype)
    largest = [fenced(torch.rand_like(state) * 2 * state, 0) for state in step.exp_avg_sqs]
    before, old_largest = [exact(state) for state in step.states()], [each.cpu().double() for each in largest]
    step.run(max_exp_avg_sqs=largest)
    for i, old in enumerate(before):
        exp_avg, exp_avg_sq = MOMENTS.advance(old, step.grads[i].cpu().double())
        peak = torch.maximum(old_largest[i], exp_avg_sq)
        first, second = MOMENTS.corrections(step.steps[i].item(), True)
        update = exp_avg / first / ((peak / second).sqrt() + MOMENTS.eps)
        param = old.param * (1 - MOMENTS.lr * MOMENTS.weight_decay) - MOMENTS.lr * update
        expect_stepped(step.states()[i], Stepped(param, exp_avg, exp_avg_sq))
        expect_close("max_exp_avg_sq", largest[i], peak)
        assert fence_is_whole(largest[i])


@only("fused_lamb")
@pytest.mark.parametrize("cut", [0, 4096, 9001])
def test_lamb_in_two_halves_steps_shards_as_their_whole(make_step, cut):
    whole = make_step([20_000], torch.float32)
    shards = [copy.deepcopy(whole) for _ in range(2)]
    for shard, part in zip(shards, (slice(cut), slice(cut, None))):
        shard.replace_arrays(lambda tensor, part=part: tensor[part].clone())
    squares = sum(shard.run(first_half=True) for shard in shards)
    ratios = whole.run()
    for shard in shards:
        torch.testing.assert_close(shard.run(squares=squares), ratios)
    for joined, *parts in zip(whole.states()[0], *(shard.states()[0] for shard in shards)):
        torch.testing.assert_close(torch.cat(parts), joined)
