"""Bad arguments raise a clear error before anything is written."""

import math

import pytest
import torch
from op_inputs import MOMENTS, RULES, Step
from row_inputs import attention_arguments, operator_of, row_arguments

each_step = pytest.mark.parametrize("op", RULES)
# The others share all their checks on tensors with these.
each_two_state_step = pytest.mark.parametrize("op", ["cpu_adam", "fused_adam", "fused_lamb"])


@pytest.fixture
def step(ops, op, device):
    return Step(op, [(4, 4), (4, 4)], torch.float32, device)


def assert_refused(step, message, **keywords):
    first = [tensors[0] for tensors in step.arrays()]
    before = [(tensor.clone(), tensor._version) for tensor in first]
    with pytest.raises(RuntimeError, match=message):
        step.run(**keywords)
    for tensor, (values, version) in zip(first, before):
        assert torch.equal(tensor, values)
        assert tensor._version == version


def without_storage(tensor):
    tensor.untyped_storage().resize_(8)
    return tensor


@each_two_state_step
@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("params", lambda t: t.double(), r"params\[1\] has dtype Double; it must be Float, Half or BFloat16"),
        ("params", lambda t: t.repeat(1, 2)[:, ::2], r"params\[1\] has shape \[4, 4\] and strides \[8, 2\]"),
        ("params", lambda t: t[:1].expand(4, 4), "no gaps and no repeats"),
        ("grads", lambda t: t.half(), r"grads\[1\] has dtype Half, but params\[1\] has Float"),
        ("grads", lambda t: t.view(2, 8), r"grads\[1\] has shape \[2, 8\], but params\[1\] has \[4, 4\]"),
        ("grads", lambda t: t.t(), r"must have the strides of params\[1\]"),
        ("grads", lambda t: t.to_sparse(), r"grads\[1\] is sparse"),
        ("exp_avgs", lambda t: t.bfloat16(), r"exp_avgs\[1\] has dtype BFloat16; it must be Float"),
        ("exp_avg_sqs", lambda t: t[:3], r"exp_avg_sqs\[1\] has shape \[3, 4\]"),
        ("exp_avg_sqs", lambda t: t.to("meta"), "and meta; they must be on one device"),
        ("steps", lambda t: t.long(), r"steps\[1\] has dtype Long"),
        ("steps", lambda t: t.repeat(2), "must hold one number"),
    ],
)
def test_step_refuses_a_bad_tensor(step, name, spoil, message):
    tensors = getattr(step, name)
    tensors[1] = spoil(tensors[1])
    assert_refused(step, message)


@each_step
def test_step_refuses_a_tensor_whose_storage_was_freed(step):
    without_storage(step.grads[1])
    assert_refused(step, r"grads\[1\] has shape \[4, 4\], but its storage has been freed")


@each_step
def test_step_refuses_a_short_list(step):
    for name in ("grads", *step.rule.states, *["steps"] * step.rule.counts_steps):
        last = getattr(step, name).pop()
        assert_refused(step, f"{name} has 1 tensors, but params has 2")
        getattr(step, name).append(last)


@each_step
def test_step_refuses_bad_scaling(step):
    one = step.params[0].new_ones(())
    for scaling, message in [
        ({"grad_scale": one.double()}, "grad_scale has dtype Double; it must be Float"),
        ({"found_inf": one.repeat(2)}, "found_inf has shape .* it must hold one number"),
        ({"found_inf": step.params[1][0, 0]}, "overlap in memory"),
    ]:
        step.scaling = scaling
        assert_refused(step, message)


@pytest.mark.parametrize(
    ("op", "dtypes", "message"),
    [
        ("fused_adam", (torch.bfloat16, torch.bfloat16), r"it must be Float, or Half as params\[0\] is"),
        ("fused_adam", (torch.float16, torch.float32), r"exp_avg_sqs\[0\] has dtype Float, but exp_avgs\[0\] has Half"),
        ("fused_lamb", (torch.float16, torch.float16), r"exp_avgs\[0\] has dtype Half; it must be Float"),
    ],
)
def test_step_refuses_other_16_bit_state(ops, device, op, dtypes, message):
    step = Step(op, [4], torch.float16, device)
    for states, dtype in zip(step.state_lists(), dtypes):
        states[0] = states[0].to(dtype)
    assert_refused(step, message)


@each_two_state_step
@pytest.mark.parametrize(("one", "other"), [("params", "params"), ("params", "grads"), ("grads", "exp_avgs")])
@pytest.mark.parametrize("shift", [0, 15])
def test_step_refuses_overlap(step, one, other, shift):
    buffer = step.params[0].new_ones(32)
    getattr(step, one)[0] = buffer[:16].view(4, 4)
    getattr(step, other)[1] = buffer[shift : shift + 16].view(4, 4)
    assert_refused(step, "overlap in memory")


@each_step
def test_step_accepts_neighbours_and_shared_inputs(step):
    step.params = list(torch.stack(step.params))
    step.grads[1], step.steps = step.grads[0], step.steps[:1] * 2
    step.run_and_compare()


BAD_SETTINGS = [
    ("lr", -math.inf),
    ("lr", math.nan),
    ("beta1", 1.0),
    ("beta2", -0.1),
    ("eps", -1e-8),
    ("weight_decay", math.inf),
]


@pytest.mark.parametrize(
    ("op", "name", "value"),
    [(op, *bad) for op, rule in RULES.items() for bad in BAD_SETTINGS if bad[0] in rule.moments],
)
def test_step_refuses_a_bad_setting(step, name, value):
    step.moments = MOMENTS._replace(**{name: value})
    assert_refused(step, f"{name} is ")


def test_refusals_of_one_step_operator(ops):
    lamb = Step("fused_lamb", [4], torch.float32, "cpu")
    lamb.last_arguments = (0.1, 0.2, True)
    assert_refused(lamb, "min_coeff is 0.2; it must not exceed max_coeff")

    adam = Step("cpu_adam", [4], torch.float32, "cpu")
    for copy, message in [(torch.empty(4), "a copy must be Half or BFloat16"), (torch.empty(3).half(), "has shape")]:
        adam.copies = [copy]
        assert_refused(adam, message)
    adam.copies, adam.steps = [], [torch.tensor(0.0)]
    assert_refused(adam, r"steps\[0\] is 0; steps count from 1")


@each_step
def test_step_refuses_an_inference_tensor_outside_inference_mode(step):
    with torch.inference_mode():
        step.params[0] = step.params[0].clone()
        step.run_and_compare()
    with pytest.raises(RuntimeError, match="inference_mode"):
        step.run()


@pytest.mark.parametrize(
    ("case", "index", "spoil", "message"),
    [
        ("layer_norm", 0, lambda t: t.double(), "x has dtype Double"),
        ("layer_norm", 0, lambda t: t.transpose(0, 1), "x has shape .* it must be contiguous"),
        ("layer_norm", 0, lambda t: t[0, 0, 0], "x has no axis"),
        ("layer_norm", 1, lambda t: t[:4], r"weight has shape \[4\]; it must be a vector as long as a row of x"),
        ("layer_norm", 2, lambda t: t.view(1, 6), r"bias has shape \[1, 6\]"),
        ("layer_norm", 3, lambda _: -1.0, "eps is -1"),
        ("rms_norm", 1, lambda t: t.half(), "weight has dtype Half, but x has Float"),
        ("rms_norm", 1, lambda t: t[:1].expand(6), "weight has shape .* it must be contiguous"),
        ("rms_norm", 1, lambda t: t.to("meta"), "and meta; they must be on one device"),
        ("bias_gelu", 0, lambda t: t.to_sparse(), "x is sparse"),
        ("softmax", 1, lambda _: math.nan, "scale is -?nan"),
        ("softmax", 2, lambda _: True, "no more queries than keys"),
        ("rotary", 0, lambda t: t[..., :5].contiguous(), "its last axis must be even"),
        ("rotary", 0, lambda t: t[..., :4].contiguous(), "cos has shape .* it must have the last axis of"),
        ("rotary", 0, lambda t: t[:, :3].contiguous(), "cos has shape .* it must broadcast to x"),
        ("rotary", 2, lambda t: t[:1], r"sin has shape \[1, 6\], but cos has \[7, 6\]"),
        ("rotary", 1, lambda t: t[:, :5].contiguous(), "cos has shape .* its last axis must be even"),
        ("rotary", 0, lambda t: t[0, 0], "cos has shape .* it must have no more axes than x"),
        ("residual_layer_norm", 1, lambda t: t[:1], r"residual has shape \[1, 7, 6\], but x has \[2, 7, 6\]"),
        ("pre_layer_norm", 1, lambda t: t.half(), "residual has dtype Half, but x has Float"),
        ("pre_rms_norm", 4, lambda t: t[:5], r"x_bias has shape \[5\]"),
        ("bias_relu", 1, lambda t: t[:5], r"bias has shape \[5\]"),
        ("gated_silu", 0, lambda t: t[..., :5].contiguous(), "its last axis must be even"),
        ("gated_gelu", 1, lambda t: t[:3], r"bias has shape \[3\]"),
        ("residual_add", 3, lambda t: t[0], r"branch has shape \[7, 6\]"),
        ("residual_add", 4, lambda _: math.inf, "scale is inf"),
        ("softmax-addends", 3, lambda t: t > 0, "mask has dtype Bool"),
        ("softmax-addends", 3, lambda t: t[:3], "mask has shape .* it must broadcast to scores"),
        ("softmax-addends", 3, lambda t: t[:, :1].contiguous(), "mask has shape .* it must have the last axis of"),
        ("softmax-addends", 4, lambda t: t.half(), "alibi_slopes has dtype Half; it must be Float"),
        ("softmax-addends", 4, lambda t: t[:1], "one number for each head of scores"),
        ("softmax-addends", 0, lambda t: t[0], "one number for each head of scores"),
        ("quantize", 1, lambda _: 2, "bits is 2; it must be 8 or 4"),
        ("quantize", 2, lambda _: 0, "group_size is 0"),
        ("quantize", 2, lambda _: 4, "group_size is 4"),
        ("quantize-int4", 2, lambda _: 3, "group_size is 3"),
        ("dequantize", 0, lambda t: t.int(), "codes has dtype Int; it must be Char"),
        ("dequantize", 1, lambda t: t.half(), "scales has dtype Half; it must be Float"),
        ("dequantize", 1, lambda t: t[:1], r"scales has shape \[1, 7, 3\]"),
        ("dequantize", 1, lambda t: t[..., :0], r"scales has shape \[2, 7, 0\]"),
        ("dequantize-int4", 1, lambda t: t.new_ones(2, 7, 4), r"scales has shape \[2, 7, 4\]"),
        ("dequantize", 2, lambda _: 0, "bits is 0"),
        ("dequantize", 3, lambda _: torch.float64, "dtype is Double"),
    ],
)
def test_transformer_operators_refuse(ops, device, case, index, spoil, message):
    args = row_arguments(case, (2, 7, 6), torch.float32, device)
    args[index] = spoil(args[index])
    with pytest.raises(RuntimeError, match=message):
        getattr(ops, operator_of(case))(*args)


@pytest.mark.parametrize(("causal", "window", "message"), [(True, -1, "must be positive"), (False, 2, "only a causal")])
def test_softmax_refuses_a_window(ops, device, causal, window, message):
    with pytest.raises(RuntimeError, match=message):
        ops.softmax(torch.ones(3, 3, device=device), 1.0, causal, window=window)


@pytest.mark.parametrize(
    ("index", "spoil", "message"),
    [
        (0, lambda t: t[0], r"query has shape \[4, 8\]; it must be \[batch, heads, width\]"),
        (0, lambda t: t.new_ones(2, 4, 2049), "a width of at most 2048"),
        (0, lambda t: t[:1], "key_cache has shape .* the batch and width of query"),
        (0, lambda t: t[:, :3].contiguous(), "key_cache has shape .* a number of heads that divides"),
        (1, lambda t: t[:, :0], "key_cache has shape .* a number of heads that divides"),
        (1, lambda t: t[:, :, :5], "key_cache has shape .* it must be contiguous"),
        (2, lambda t: t[:, :, :5].contiguous(), r"value_cache has shape \[2, 2, 5, 8\], but key_cache has"),
        (2, lambda t: t.half(), "value_cache has dtype Half, but query has Float"),
        (3, lambda t: t.int(), "lengths has dtype Int; it must be Long"),
        (3, lambda t: t[:1], "one number for each sequence of query"),
        (5, lambda t: t[:2], "one number for each head of query"),
        (6, lambda _: -1, "window is -1"),
    ],
)
def test_attention_refuses(ops, device, index, spoil, message):
    args = [*attention_arguments([5, 2], 8, torch.float32, device), torch.ones(4, device=device), 0]
    args[index] = spoil(args[index])
    with pytest.raises(RuntimeError, match=message):
        ops.decode_attention(*args)


@pytest.mark.parametrize("length", [-1, 9])
def test_attention_on_the_cpu_refuses_a_length_outside_the_cache(ops, length):
    args = attention_arguments([5, 2], 8, torch.float32, "cpu")
    args[3][1] = length
    with pytest.raises(RuntimeError, match=rf"lengths\[1\] is {length}; it must be from 0 to the cache's capacity, 8"):
        ops.decode_attention(*args)


def test_utils_refuse(ops, device):
    ones = torch.ones(4, device=device)
    with pytest.raises(RuntimeError, match=r"tensors\[1\] has dtype Half, but tensors\[0\] has Float"):
        ops.flatten([ones, ones.half()])
    with pytest.raises(RuntimeError, match="and meta; they must be on one device"):
        ops.flatten([ones, ones.to("meta")])
    with pytest.raises(RuntimeError, match="its storage has been freed"):
        ops.flatten([without_storage(torch.ones(4, 4, device=device).t())])
    with pytest.raises(RuntimeError, match="flat has 4 elements, but tensors have 8"):
        ops.unflatten(ones, [ones, ones])
    with pytest.raises(RuntimeError, match="one axis"):
        ops.unflatten(ones.view(2, 2), [ones])


@each_step
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"noise_starts": [0]}, "noise_starts has 1 numbers, but params has 2|steps"),
        ({"lr_tensor": torch.ones(2)}, "lr_tensor has shape"),
        ({"lr_tensor": torch.ones((), dtype=torch.float64)}, "lr_tensor has dtype Double"),
    ],
)
def test_step_refuses_a_bad_optional_argument(step, keywords, message):
    keywords = {name: value.to(step.device) if torch.is_tensor(value) else value for name, value in keywords.items()}
    assert_refused(step, message, **keywords)


@pytest.mark.parametrize("op", ["cpu_adam", "fused_adam"])
def test_amsgrad_needs_a_maximum_of_its_own_for_each_parameter(step):
    assert_refused(step, "max_exp_avg_sqs has 1 tensor", max_exp_avg_sqs=[step.params[0].clone()])
    assert_refused(step, "overlap", max_exp_avg_sqs=step.exp_avg_sqs)


@pytest.mark.parametrize("op", ["fused_lamb"])
def test_lambs_second_half_needs_two_sums_for_each_parameter(step):
    assert_refused(step, "two numbers for each of the 2 params", squares=torch.ones(3, device=step.device))
    assert_refused(step, "is for the second half", first_half=True, squares=torch.ones(4, device=step.device))
