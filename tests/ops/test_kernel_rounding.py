"""Conversions to and from fp16 and bf16, bit for bit against torch's, for every 16-bit value."""

import pytest
import torch
from op_inputs import Step

from opsbuild.reference import Moments

sixteen_bits = pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16], ids=["fp16", "bf16"])


def every_value(narrow):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(narrow)


def rounding_cases(narrow):
    """In fp32: each 16-bit value, the ties between neighbours, the floats next to those, and any bits at all."""
    values = every_value(narrow).double()
    ordered = values[values.isfinite()].unique()
    beyond = 2 * ordered[-1:] - ordered[-2:-1]
    ordered = torch.cat([-beyond, ordered, beyond])
    ties = ((ordered[1:] + ordered[:-1]) / 2).float().view(torch.int32)
    noise = torch.cat([torch.randint(-(2**31), 2**31, (50_000,)), torch.tensor([0x7F800001, 0x7FFFFFFF, -1])])
    return torch.cat([values.float(), torch.cat([ties - 1, ties, ties + 1, noise.int()]).view(torch.float32)])


def assert_identical(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected, rtol=0, atol=0, equal_nan=True)


@sixteen_bits
def test_every_value_is_read_exactly(ops, device, narrow):
    step = Step("fused_adam", [2**16], narrow, device)
    step.grads = [every_value(narrow).to(device)]
    step.moments = Moments(beta1=0.0)  # so exp_avg becomes the gradient
    step.run()
    assert_identical(step.exp_avgs[0], every_value(narrow).float())


def step_towards(cases, narrow, device):
    """A step whose parameter, before it is rounded, is the tensor that is returned with it.

    exp_avg halves, the denominator is 1 and so is lr: a parameter of 0 becomes -exp_avg / 2, with no other rounding.
    """
    step = Step("fused_adam", [len(cases)], narrow, device)
    step.replace_arrays(torch.zeros_like)
    halved = cases.abs() < 1e38
    step.exp_avgs = [torch.where(halved, -2 * cases, -cases).to(device)]
    step.moments = Moments(lr=1.0, beta1=0.5, eps=1.0)
    step.last_arguments = (True, False)
    return step, torch.where(halved, cases, cases / 2)


@sixteen_bits
def test_results_round_to_nearest_even(ops, device, narrow):
    step, exact = step_towards(rounding_cases(narrow), narrow, device)
    step.run()
    assert_identical(step.params[0], exact.to(narrow))


def scrambled(words):
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35)]:
        words = (words ^ words >> shift) * factor & 0xFFFFFFFF
    return words


def test_stochastic_rounding_draws_the_same_noise_on_every_backend(ops, device):
    step, exact = step_towards(rounding_cases(torch.bfloat16), torch.bfloat16, device)
    start = 2**32 - 1000
    step.run(noise_starts=[start])
    counters = scrambled(step.steps[0].long().cpu()) + start + torch.arange(len(exact)) & 0xFFFFFFFF
    bits = exact.view(torch.int32) + (scrambled(counters) >> 16).int() & -(2**16)
    assert_identical(step.params[0], torch.where(exact.isfinite(), bits.view(torch.float32), exact).bfloat16())


@pytest.mark.parametrize("share", [0.0, 0.01, 0.5, 0.9])
def test_stochastic_rounding_has_no_bias_and_no_memory(ops, device, share):
    went_up = []
    for number in (1, 2):
        step, _ = step_towards(torch.full([2**16], -1 - share / 128), torch.bfloat16, device)
        step.steps[0].fill_(number)
        step.run(noise_starts=[0])
        went_up.append((-step.params[0].double() - 1) * 128)
        assert set(went_up[-1].tolist()) <= {0, 1}
    first, second = went_up
    for outcomes, chance in [(first, share), (first * second, share**2), (first[1:] * first[:-1], share**2)]:
        assert abs(outcomes.mean() - chance) <= 5 * (chance * (1 - chance) / 2**16) ** 0.5


@sixteen_bits
def test_cpu_adam_copies_round_to_nearest_even(ops, narrow):
    cases = rounding_cases(narrow)
    step = Step("cpu_adam", [len(cases)], torch.float32, "cpu")
    step.params, step.copies = [cases.clone()], [torch.zeros(len(cases), dtype=narrow)]
    step.moments = Moments(lr=0.0)
    step.run()
    assert_identical(step.copies[0], cases.to(narrow))
