"""The operators under autograd and torch.compile."""

import pytest
import torch
from op_inputs import RULES, Step
from row_inputs import CASES, attention_arguments, moved, operator_of, row_arguments

from opsbuild import reference, tracing
from opsbuild.optim import AdamW, FusedLion
from opsbuild.selfcheck import in_float64

TRANSFORMER_CASES = [*CASES, "decode_attention"]
OPCHECK_WITHOUT_COMPILING = ("test_schema", "test_autograd_registration", "test_faketensor")
each_step = pytest.mark.parametrize("op", RULES)
needs_opcheck = pytest.mark.skipif(not hasattr(torch.library, "opcheck"), reason="this torch predates opcheck")


def full_step(op, device):
    step = Step(op, [(3, 5), ()], torch.float32, device)
    step.scale(2.0, 0.0)
    if step.on_host:
        step.copies = [param.half() for param in step.params]
    return step


def tracking_gradients(args):
    return [arg.requires_grad_() for arg in args if isinstance(arg, torch.Tensor) and arg.is_floating_point()]


def small_arguments(case, device):
    if case == "decode_attention":
        return [*attention_arguments([5, 0, 2], 6, torch.float32, device), torch.rand(4, device=device), 3]
    return row_arguments(case, (3, 4, 6), torch.float32, device)


def loss_of(result):
    return sum(part.sin().sum() for part in ([result] if isinstance(result, torch.Tensor) else result))


@each_step
def test_steps_bump_the_versions_of_what_they_write(ops, op, device):
    step = full_step(op, device)
    written = [tensor for state in step.states() for tensor in state] + step.copies
    read = [*step.grads, *step.steps, *step.scaling.values()]
    before = [tensor._version for tensor in written + read]
    loss = step.params[0].requires_grad_().square().sum()
    step.run()
    bumped = [tensor._version > version for tensor, version in zip(written + read, before)]
    assert bumped == [True] * len(written) + [False] * len(read)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("case", [case for case in TRANSFORMER_CASES if operator_of(case) != "quantize"])
def test_gradients_are_those_of_the_formula(ops, case, device):
    name, args = operator_of(case), small_arguments(case, device)
    exact = in_float64(args)
    inputs, exact_inputs = tracking_gradients(args), tracking_gradients(exact)
    actual = torch.autograd.grad(loss_of(getattr(ops, name)(*args)), inputs)
    expected = torch.autograd.grad(loss_of(getattr(reference, name)(*exact)), exact_inputs)
    torch.testing.assert_close(in_float64(actual), list(expected), rtol=1e-4, atol=1e-5)


def test_the_scales_of_quantized_values_have_their_gradient(ops, device):
    x = torch.tensor([[1.0, -3, 2, 0], [0, 0, 0, 0]], device=device, requires_grad=True)
    codes, scales = ops.quantize(x, 8, 4)
    torch.testing.assert_close((codes, scales), ops.quantize(x.detach(), 8, 4), rtol=0, atol=0)
    (scales.sum() * 127).backward()
    torch.testing.assert_close(x.grad.cpu(), torch.tensor([[0.0, -1, 0, 0], [0, 0, 0, 0]]))


def test_forward_mode_keeps_its_tangent(ops, device):
    x, weight, eps = row_arguments("rms_norm", (3, 6), torch.float32, device)
    tangents = []
    with torch.autograd.forward_ad.dual_level():
        for function in (ops.rms_norm, reference.rms_norm):
            result = function(torch.autograd.forward_ad.make_dual(x, torch.ones_like(x)), weight, eps)
            tangents.append(torch.autograd.forward_ad.unpack_dual(result).tangent)
    torch.testing.assert_close(*tangents)


def test_bad_arguments_are_refused_with_gradients_too(ops, device):
    with pytest.raises(RuntimeError, match="bias has shape"):
        ops.bias_gelu(torch.ones(2, 4, device=device, requires_grad=True), torch.ones(1, device=device))


def test_gradients_flow_through_flatten_and_unflatten(ops, device):
    tensors = tracking_gradients([torch.randn(2, 3, device=device), torch.randn(4, device=device)])
    first, second = ops.unflatten(ops.flatten(tensors), tensors)
    (2 * first.sum() + 3 * second.sum()).backward()
    assert [tensor.grad.unique().tolist() for tensor in tensors] == [[2], [3]]


@needs_opcheck
@each_step
def test_opcheck_steps(ops, op, device):
    step = full_step(op, device)
    torch.library.opcheck(step.operator(), step.arguments(), step.scaling)


@needs_opcheck
@pytest.mark.parametrize("case", TRANSFORMER_CASES)
@pytest.mark.parametrize("gradients", [False, True])
def test_opcheck_transformer_operators(ops, case, device, gradients):
    # opcheck compares the arguments before and after, and NaN differs from itself.
    args = moved(small_arguments(case, device), torch.nan_to_num)
    if gradients:
        tracking_gradients(args)
    operator = getattr(ops, operator_of(case)).default
    if gradients and operator_of(case) == "quantize":
        # opcheck's last test adds all results to the first in place, which fails for any whose first is an integer.
        torch.library.opcheck(operator, tuple(args), test_utils=OPCHECK_WITHOUT_COMPILING)
        compiled = torch.compile(lambda *given: operator(*given), fullgraph=True, dynamic=True, backend="aot_eager")
        torch.testing.assert_close(*(torch.autograd.grad(f(*args)[1].sum(), args[0]) for f in (compiled, operator)))
    else:
        torch.library.opcheck(operator, tuple(args))


@needs_opcheck
@pytest.mark.parametrize("gradients", [False, True])
def test_opcheck_utils(ops, device, gradients):
    tensors = [torch.randn(shape, device=device, requires_grad=gradients) for shape in [(2, 3), (4,), (10,)]]
    torch.library.opcheck(ops.flatten.default, (tensors,))
    torch.library.opcheck(ops.unflatten.default, (tensors[2], tensors[:2]))


@needs_opcheck
def test_compile_captures_the_operators_whole(ops, device):
    def model(x, weight, step):
        hidden = ops.softmax(
            ops.bias_gelu(ops.layer_norm(x.t().contiguous(), weight, weight, 1e-5), weight), 0.5, False
        )
        (grad,) = ops.unflatten(ops.flatten([hidden, weight]), step[0])
        ops.fused_adam_step(step[0], [grad], *step[2:])
        return hidden + step[0][0]

    # On a GPU, Inductor would need a working Triton, which is not what this tests.
    compiled = torch.compile(
        model, fullgraph=True, dynamic=True, backend="inductor" if device == "cpu" else "aot_eager"
    )
    for rows in (3, 5):
        results = []
        for function in (model, compiled):
            torch.manual_seed(rows)
            step = Step("fused_adam", [(rows, 8)], torch.float32, device)
            output = function(torch.randn(8, rows, device=device), torch.randn(8, device=device), step.arguments())
            results.append((output, step.states()))
        torch.testing.assert_close(*results)


@needs_opcheck
@pytest.mark.parametrize("cls", [AdamW, FusedLion])
def test_an_optimizer_steps_inside_a_compiled_function(ops, device, cls):
    results = []
    for wrap in (lambda step: step, torch.compile(backend="aot_eager")):
        param = torch.ones(5, device=device)
        param.grad = torch.arange(5.0, device=device)
        step = wrap(cls([param], lr=0.1).step)
        for _ in range(3):
            step()
        results.append(param)
    torch.testing.assert_close(*results)


def test_registering_again_changes_nothing(ops):
    tracing.register_loaded_operators()
    result = ops.rms_norm(torch.empty(2, 3, device="meta"), torch.empty(3, device="meta"), 1e-6)
    assert (result.shape, result.device.type) == ((2, 3), "meta")
