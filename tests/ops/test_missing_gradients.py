"""An operator that cannot give a gradient raises, and never lets autograd go on without it."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from op_inputs import RULES, Step
from row_inputs import CASES, attention_arguments, operator_of, row_arguments
from torch.autograd import forward_ad

MESSAGE = "needs a gradient"


@pytest.mark.parametrize("op", RULES)
def test_no_gradient_flows_through_a_step(ops, op, device):
    def new_step():
        return Step(op, [(3, 5), (2,)], torch.float32, device)

    for index in range(len(new_step().arrays())):
        step = new_step()
        tensors = step.arrays()[index]
        tensors[1] = tensors[1].requires_grad_() * 1
        before = step.params[0].clone()
        with pytest.raises(RuntimeError, match=MESSAGE):
            step.run()
        with forward_ad.dual_level(), pytest.raises(RuntimeError, match=MESSAGE):
            tensors[1] = forward_ad.make_dual(tensors[1].detach(), torch.ones_like(tensors[1]))
            step.run()
        assert torch.equal(step.params[0], before)

    step = new_step()
    lr = torch.tensor(0.1, device=step.device, requires_grad=True)
    with pytest.raises(RuntimeError, match=f"lr_tensor {MESSAGE}"):
        step.run(lr_tensor=lr)
    before = step.params[0].clone()
    with torch.no_grad():
        step.run(lr_tensor=lr)
    assert not torch.equal(step.params[0], before)


def with_each_float_changed(args, change):
    for index, arg in enumerate(args):
        if isinstance(arg, list):
            yield [*args[:index], [*arg[:-1], change(arg[-1])], *args[index + 1 :]]
        elif isinstance(arg, torch.Tensor) and arg.is_floating_point():
            yield [*args[:index], change(arg), *args[index + 1 :]]


def call_as_a_cpp_program_does(prefix):
    """Opens the libraries without their `on_load`. Prints the operators that it has tried."""
    for op in ("transformer_inference", "utils"):
        torch.ops.load_library(f"{prefix}/lib/libopsbuild_{op}.so.1")
    calls = [(operator_of(case), row_arguments(case, (3, 4, 6), torch.float32, "cpu")) for case in CASES]
    calls += [("decode_attention", attention_arguments([5, 2], 6, torch.float32, "cpu"))]
    calls += [("flatten", [[torch.ones(2), torch.ones(3)]])]
    for name, args in calls:
        operator = getattr(torch.ops.opsbuild, name)
        expected = operator(*args)
        for tracked in with_each_float_changed(args, lambda tensor: tensor.clone().requires_grad_()):
            with pytest.raises(RuntimeError, match=MESSAGE):
                operator(*tracked)
            for mode in (torch.no_grad, torch.inference_mode):
                with mode():
                    torch.testing.assert_close(operator(*tracked), expected)
        with forward_ad.dual_level():
            for dual in with_each_float_changed(args, lambda tensor: forward_ad.make_dual(tensor, tensor.clone())):
                with pytest.raises(RuntimeError, match=MESSAGE):
                    operator(*dual)
        for mixed in with_each_float_changed(args, torch.inference_mode()(torch.clone)):
            torch.testing.assert_close(operator(*mixed), expected)

    flat = torch.ones(5, requires_grad=True)
    torch.ops.opsbuild.unflatten(flat, [torch.ones(2)])[0].sum().backward()
    assert flat.grad.tolist() == [1, 1, 0, 0, 0]
    untried = set(torch._C._dispatch_get_all_op_names()) - {f"opsbuild::{name}" for name, _ in calls}
    print(*sorted(name for name in untried if name.startswith("opsbuild::")))


def test_without_on_load_each_operator_refuses_a_gradient(bundled_prefix):
    script = [sys.executable, __file__, str(bundled_prefix).split(":")[-1]]
    result = subprocess.run(script, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert result.stdout.split() == ["opsbuild::cpu_isa", "opsbuild::unflatten"], result.stderr


if __name__ == "__main__":
    call_as_a_cpp_program_does(sys.argv[1])
