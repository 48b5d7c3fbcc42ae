"""A program gets from our AdamW what it gets from torch's. Each test runs the same code on both."""

import copy
import inspect
import math
import random

import numpy
import pytest
import torch
from optimizer_runs import give_gradients, params_of, through_a_file, train
from torch._subclasses import FakeTensorMode
from torch.nn import Parameter
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import TorchDispatchMode

from opsbuild.optim import AdamW
from opsbuild.optim._memory import is_dense, owners_of_shared_memory

SETTINGS = {"lr": 0.05, "weight_decay": 0.1}
needs_cpu_scaler = pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="this torch scales on CUDA only")
pytestmark = pytest.mark.filterwarnings("ignore:optimizer contains a parameter group with duplicate")


@pytest.fixture
def same_as_torch(ops, device):
    """Calls `program(cls)` with each class, and compares what it returns."""

    def compare(program, **tolerances):
        results = []
        for cls in (AdamW, torch.optim.AdamW):
            torch.manual_seed(0)
            with torch.device(device):
                results.append(program(cls))
        assert_close(*results, **tolerances)
        return results[0]

    return compare


def usual(dtype=torch.float32):
    return [Parameter(torch.randn(shape).to(dtype)) for shape in [(4, 6), (5,), ()]]


def test_it_is_torchs_class_with_its_signature_and_groups(ops):
    ours, theirs = (cls([torch.zeros(1)]) for cls in (AdamW, torch.optim.AdamW))
    assert isinstance(ours, torch.optim.AdamW)
    assert ours.state_dict()["param_groups"] == [
        {"decoupled_weight_decay": True, **theirs.state_dict()["param_groups"][0]}
    ]
    own, wanted = (
        [(each.name, each.kind, each.default) for each in inspect.signature(cls).parameters.values()]
        for cls in (AdamW, torch.optim.AdamW)
    )
    assert own[:-2] == wanted and [name for name, *_ in own[-2:]] == ["stochastic_rounding", "seed"]


def test_a_program_may_put_it_in_the_place_of_torchs(ops, monkeypatch):
    monkeypatch.setattr(torch.optim, "AdamW", AdamW)
    assert torch.optim.AdamW([torch.zeros(1)], 0.5).defaults["lr"] == 0.5


def shared_memory():
    memory = torch.randn(9)
    return [Parameter(memory[:6]), Parameter(memory[3:])]


UNUSUAL = {
    "fp64": lambda: [Parameter(torch.tensor(numpy.float64(0.5))), Parameter(torch.randn(3).double())],
    "complex": lambda: [Parameter(torch.randn(3, dtype=dtype)) for dtype in (torch.complex64, torch.complex128)],
    "sliced": lambda: [Parameter(torch.randn(4, 6)[:, ::2]), Parameter(torch.randn(4, 6)[:, :3].t())],
    "repeated": lambda: [Parameter(torch.randn(3))] * 2,
    "shared memory": shared_memory,
    "negated view": lambda: [Parameter(torch._neg_view(torch.randn(3)))],
    "empty": lambda: [Parameter(torch.randn(0, 3))],
}
MODES = [{}, {"amsgrad": True, "maximize": True, "betas": (0.9, 0.5)}, {"lr": torch.tensor([0.01])}]


@pytest.mark.parametrize("kind", UNUSUAL)
@pytest.mark.parametrize("mode", MODES, ids=["default", "amsgrad", "tensor lr"])
def test_unusual_parameters_beside_usual_ones_train_and_resume(same_as_torch, kind, mode):
    def program(cls):
        params = [*usual(), *UNUSUAL[kind]()]
        first, second = (cls(params, foreach=False, **{**SETTINGS, **mode}) for _ in range(2))
        train(first, range(3))
        second.load_state_dict(through_a_file(first.state_dict()))
        return train(second, range(3, 6)), second.state_dict()["state"]

    same_as_torch(program, check_device=False, check_stride=False)


def test_the_kernel_still_steps_the_usual_parameters(ops):
    optimizer = AdamW([*usual(), *(param for make in UNUSUAL.values() for param in make())])
    give_gradients(optimizer, 1)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        optimizer.step()
    names = [event.name for event in profile.events()]
    assert "opsbuild::fused_adam_step" in names and names.count("aten::addcdiv_") == 11


def test_a_tensor_subclass(same_as_torch):
    def program(cls):
        param = Parameter(TwoTensor(torch.randn(3), torch.randn(3)))
        param.grad = TwoTensor(torch.randn(3), torch.randn(3))
        cls([param], **SETTINGS).step()
        return param.a, param.b

    same_as_torch(program)


@pytest.mark.parametrize("mode", [lambda: torch.device("meta"), FakeTensorMode], ids=["meta", "fake"])
def test_parameters_with_no_data(same_as_torch, device, mode):
    def program(cls):
        with mode():
            params = [*usual(), *usual(torch.float64)]
            optimizer = cls(params, foreach=False)
            for param in params:
                param.grad = torch.ones_like(param)
            optimizer.step()
        return [optimizer.state[param]["exp_avg"].nbytes for param in params]

    with torch.device(device):
        assert program(AdamW) == [96, 20, 4, 192, 40, 8]
    if mode is FakeTensorMode or torch.__version__ >= (2, 12):  # torch 2.11's own AdamW fails on the meta device
        same_as_torch(program)


def test_making_the_state_copies_nothing_from_the_host(ops):
    """Such a copy waits for the GPU. The meta device stands in for one."""
    devices = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            devices.update(arg.device.type for arg in args if isinstance(arg, torch.Tensor))
            return function(*args, **(kwargs or {}))

    param = torch.ones(3, device="meta")
    param.grad = torch.ones_like(param)
    with Watch():
        (optimizer := AdamW([param])).step()
    assert optimizer.state[param]["step"].is_meta and devices == {"meta"}


def test_fused_refuses_meta_parameters_and_keeps_no_state_for_them(ops):
    param = torch.ones(3, device="meta")
    param.grad = torch.ones_like(param)
    with pytest.raises(RuntimeError, match="`fused=True` requires"):
        (optimizer := AdamW([param], fused=True)).step()
    assert not optimizer.state


def each_state(change):
    def edit(optimizer):
        for state in optimizer.state.values():
            state.update(change(state))

    return edit


def replace_with_float64(optimizer):
    for param, state in optimizer.state.items():
        param.data = param.data.double()
        state.update({name: state[name].double() for name in ("exp_avg", "exp_avg_sq")})


EDITS = {
    "integer step": each_state(lambda state: {"step": torch.tensor(0, device="cpu")}),
    "negative step": each_state(lambda state: {"step": torch.tensor(-0.5, device="cpu")}),
    "fp64 step": each_state(lambda state: {"step": state["step"].double() + 5}),
    "transposed state": each_state(lambda state: {"exp_avg_sq": state["exp_avg_sq"].t().contiguous().t()}),
    "no state": lambda optimizer: optimizer.state.clear(),
    "fp64 later": replace_with_float64,
    "negative lr": lambda optimizer: optimizer.param_groups[0].update(lr=-0.01),
    "negative decay": lambda optimizer: optimizer.param_groups[0].update(weight_decay=-0.1),
    "odd numbers": lambda optimizer: optimizer.param_groups[0].update(betas=(-0.1, 0.9), eps=math.inf),
    "numpy numbers": lambda optimizer: optimizer.param_groups[0].update(lr=numpy.float64(0.1), eps=numpy.float32(1)),
    "new group": lambda optimizer: optimizer.add_param_group({"params": usual(), "weight_decay": -1, "step": 3}),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_program_edits_the_optimizer(same_as_torch, edit):
    def program(cls):
        optimizer = cls(usual(), foreach=False, **SETTINGS)  # torch's default for a GPU refuses some of the edits
        train(optimizer, range(2))
        EDITS[edit](optimizer)
        train(optimizer, range(2, 4))
        optimizer.load_state_dict(optimizer.state_dict())
        return train(optimizer, range(4, 6)), [group.get("step", 0) for group in optimizer.param_groups]

    same_as_torch(program, rtol=1.3e-6, atol=1e-5)  # torch's own for fp32, in which the first steps are made


@pytest.mark.parametrize("source", [0, 1], ids=["its own", "another's"])
def test_a_gradient_that_is_a_parameter(same_as_torch, source):
    def program(cls):
        params = [Parameter(torch.randn(5)) for _ in range(3)]
        optimizer = cls(params, foreach=False, **SETTINGS)
        give_gradients(optimizer, 1)
        params[0].grad = params[source].detach()
        for _ in range(3):
            optimizer.step()
        return params

    same_as_torch(program)


def test_steps_after_the_end_of_a_linear_cycle(same_as_torch):
    def program(cls):
        optimizer = cls(usual())
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=10, anneal_strategy="linear")
        for number in range(10):
            train(optimizer, [number])
            scheduler.step()
        assert optimizer.param_groups[0]["lr"] < 0
        return train(optimizer, [10])

    same_as_torch(program)


def test_a_differentiable_step(same_as_torch):
    def program(cls):
        start, grad = torch.randn(4, requires_grad=True), torch.randn(4, requires_grad=True)
        param = start.clone()
        param.grad = grad
        optimizer = cls([param], differentiable=True, **SETTINGS)
        optimizer.step()
        return param, torch.autograd.grad(param.square().sum(), [start, grad])

    same_as_torch(program)


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")
def test_loading_converts_a_programs_own_state_and_takes_other_shapes(same_as_torch):
    def program(cls):
        source, target = cls(usual()), cls(usual(torch.float64)[::-1])
        train(source, [1])
        each_state(lambda state: {"average": state["exp_avg"] + 1})(source)
        target.load_state_dict(source.state_dict())
        return target.state_dict()["state"]

    assert same_as_torch(program, check_device=False)[0]["average"].dtype == torch.float64


@pytest.mark.parametrize("kind", ["sliced", "its own gradient"])
def test_bf16_beyond_the_kernel_has_fp32_state_and_rounds_stochastically(ops, kind):
    def change(**settings):
        param = torch.full([40_000], 1.5, dtype=torch.bfloat16)[:: 2 if kind == "sliced" else 1]
        param.grad = torch.ones_like(param) if kind == "sliced" else param.detach()
        optimizer = AdamW([param], lr=2e-4, weight_decay=0, **settings)
        for _ in range(10):
            optimizer.step()
        assert optimizer.state[param]["exp_avg"].dtype == torch.float32
        return param.double() - 1.5

    assert not change().any()
    assert change(stochastic_rounding=True).mean().item() == pytest.approx(-2e-3, rel=0.1)
    assert torch.equal(change(stochastic_rounding=True), change(stochastic_rounding=True))


@pytest.mark.filterwarnings("ignore:Optimizer.load_state_dict currently casts")
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_subclass_that_changes_how_torch_gathers_gradients(same_as_torch, dtype):
    def program(cls):
        class Clamping(cls):
            def _init_group(self, group, params, grads, *others):
                result = super()._init_group(group, params, grads, *others)
                grads[:] = [grad.clamp(-0.1, 0.1) for grad in grads]
                return result

        optimizer, calls = Clamping(usual(dtype), **SETTINGS), []
        optimizer.register_step_pre_hook(lambda *_: calls.append(1))
        train(optimizer, range(2))
        optimizer.load_state_dict(optimizer.state_dict())
        return train(optimizer, range(2, 4)), len(calls)

    same_as_torch(program)


def scaled_steps(optimizer, device):
    """Makes four steps, of which the second overflows. Returns all that a program could see after each."""
    params = params_of(optimizer)
    scaler, seen = torch.amp.GradScaler(torch.device(device).type), []
    for number in range(4):
        optimizer.zero_grad()
        scaler.scale(sum(param.square().sum() for param in params)).backward()
        if number == 1:
            params[0].grad[0, 0] = math.inf
        scaler.step(optimizer)
        scaler.update()
        seen.append(copy.deepcopy((params, [param.grad for param in params], scaler.get_scale())))
    return seen


def clip(optimizer, *_):
    torch.nn.utils.clip_grad_norm_(params_of(optimizer), 0.5)


@needs_cpu_scaler
@pytest.mark.parametrize("clips_in", ["nothing", "hook", "subclass"])
def test_under_a_scaler_hooks_and_subclasses_see_what_they_see_with_torch(same_as_torch, device, clips_in):
    def program(cls):
        class Clipping(cls):
            def step(self, closure=None):
                clip(self)
                return super().step(closure)

        optimizer, calls = (Clipping if clips_in == "subclass" else cls)(usual(), **SETTINGS), []
        cls(usual())  # torch runs a subclass's hooks twice once its base class has had an instance
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        if clips_in == "hook":
            optimizer.register_step_pre_hook(clip)
        return scaled_steps(optimizer, device), len(calls)

    same_as_torch(program, equal_nan=True)


@pytest.mark.skipif(torch.__version__ < "2.4", reason="this torch fuses on CUDA only")
def test_with_fused_the_scaler_leaves_the_step_to_us_as_it_does_to_torch(same_as_torch, device):
    def program(cls):
        optimizer, calls = cls([*usual(), *UNUSUAL["fp64"]()], fused=True, **SETTINGS), []
        optimizer.register_step_pre_hook(lambda *_: calls.append(optimizer.found_inf.item()))
        return scaled_steps(optimizer, device), calls

    assert same_as_torch(program)[1] == [0, 1, 0, 0]


def test_density_and_overlap_agree_with_the_elements_that_views_hold():
    choose, memory = random.Random(0), torch.arange(200)
    for _ in range(300):
        views = []
        for _ in range(3):
            shape = [choose.randint(0, 3) for _ in range(choose.randint(0, 3))]
            views.append(memory.as_strided(shape, [choose.randint(0, 6) for _ in shape], choose.randint(0, 30)))
        held = [sorted(view.flatten().tolist()) for view in views]
        for view, elements in zip(views, held):
            assert is_dense(view) == (not elements or elements == list(range(elements[0], elements[0] + len(elements))))
        spans = [set(range(elements[0], elements[-1] + 1)) if elements else set() for elements in held]
        expected = {i for i in range(3) for j in range(3) if i != j and spans[i] & spans[j]}
        assert owners_of_shared_memory(enumerate(views)) == expected
