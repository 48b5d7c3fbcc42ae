"""The adapters as DeepSpeed calls them, against the formulas. test_substitutes.py runs this file where the hook is."""

import copy
import os

import pytest
import torch
from deepspeed.ops import op_builder
from deepspeed.ops.adagrad import DeepSpeedCPUAdagrad
from deepspeed.ops.adam import DeepSpeedCPUAdam, FusedAdam
from deepspeed.ops.lamb import FusedLamb
from deepspeed.ops.lion import DeepSpeedCPULion, FusedLion

import opsbuild
from opsbuild import reference

LR, BETAS, EPS, DECAY = 1e-2, (0.9, 0.99), 1e-8, 0.1
MOMENTS = reference.Moments(LR, *BETAS, EPS, DECAY)
ADAM = {"lr": LR, "betas": BETAS, "eps": EPS, "weight_decay": DECAY}


def adam(mode):
    return lambda p, g, t, states: reference.adam(reference.Stepped(p, *states), g, t, MOMENTS, mode)


def lamb(inside):
    def formula(p, g, t, states):
        return reference.lamb(reference.Stepped(p, *states), g, t, MOMENTS, eps_inside_sqrt=inside)[0]

    return formula


def lion(p, g, _t, states):
    return reference.lion(reference.OneState(p, states[0]), g, LR, *BETAS, DECAY)


def adagrad(p, g, t, states):
    return reference.adagrad(reference.OneState(p, states[0]), g, t, LR, EPS, DECAY, decay_in_numerator=False)


OPTIMIZERS = {
    "cpu_adamw": (lambda p: DeepSpeedCPUAdam(p, **ADAM), adam(True)),
    "cpu_adam": (lambda p: DeepSpeedCPUAdam(p, **ADAM, adamw_mode=False), adam(False)),
    "fused_adamw": (lambda p: FusedAdam(p, **ADAM), adam(True)),
    "fused_adam": (lambda p: FusedAdam(p, **ADAM, adam_w_mode=False), adam(False)),
    "lamb": (lambda p: FusedLamb(p, **ADAM), lamb(False)),
    "lamb_mode_0": (lambda p: FusedLamb(p, **ADAM, eps_inside_sqrt=True), lamb(True)),
    "cpu_lion": (lambda p: DeepSpeedCPULion(p, LR, BETAS, DECAY), lion),
    "fused_lion": (lambda p: FusedLion(p, LR, BETAS, DECAY), lion),
    "adagrad": (lambda p: DeepSpeedCPUAdagrad(p, LR, EPS, DECAY), adagrad),
}
LAYOUTS = {
    "plain": lambda: torch.randn(7, 33),
    "channels_last": lambda: torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last),
    "with_gaps": lambda: torch.randn(6, 20)[:, ::2],
}


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_deepspeeds_optimizers_follow_the_formula(name, layout):
    make, formula = OPTIMIZERS[name]
    param = torch.nn.Parameter(LAYOUTS[layout]())
    optimizer, expected = make([param]), param.detach().double()
    states = [torch.zeros_like(expected)] * 2
    for step in range(1, 6):
        grad = torch.randn(param.shape[::-1]).permute(*reversed(range(param.dim())))
        param.grad = grad.clone()
        optimizer.step()
        expected, *states = formula(expected, grad.double(), step, states)
        assert torch.equal(param.grad, grad)
    torch.testing.assert_close(param.detach(), expected.float())


def adam_call(step=3, dtype=torch.float32, state_dtype=torch.float32):
    tensors = [torch.randn(101).to(dtype), torch.randn(101).to(dtype)]
    tensors += [torch.randn(101).to(state_dtype), torch.rand(101).to(state_dtype)]
    return [77, step, torch.tensor(LR), *BETAS, EPS, DECAY, 1], tensors


def stepped(tensors, factor=1):
    param, grad, *states = (tensor.double() for tensor in tensors)
    return adam(True)(param, grad * factor, 3, states)


@pytest.fixture
def cpu_adam():
    module = op_builder.CPUAdamBuilder().load()
    assert module.create_adam(77, LR, *BETAS, EPS, DECAY, 1, 0) == 0
    yield module
    assert module.destroy_adam(77) == module.destroy_adam(77) == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("wide_state", [True, False])
def test_sixteen_bit_parameters(cpu_adam, dtype, wide_state):
    scalars, tensors = adam_call(dtype=dtype, state_dtype=torch.float32 if wide_state else dtype)
    expected = stepped(tensors)
    assert cpu_adam.adam_update(*scalars, *tensors) == 0
    for found, wanted in zip([tensors[0], *tensors[2:]], expected):
        torch.testing.assert_close(found, wanted.to(found.dtype))


def test_scaled_and_copying_updates(cpu_adam):
    for update, extra, factor, dtype in (
        (cpu_adam.adam_update_scaled_copy, [0.3], 0.3, torch.bfloat16),
        (cpu_adam.adam_update_copy, [], 1, torch.float16),
    ):
        (scalars, tensors), narrow = adam_call(), torch.empty(101, dtype=dtype)
        expected = stepped(tensors, factor)
        assert update(*scalars, *tensors, *extra, narrow) == 0
        torch.testing.assert_close(tensors[0], expected.param.float())
        assert torch.equal(narrow, tensors[0].to(dtype))


def test_pieces_give_the_result_of_the_whole(cpu_adam):
    scalars, whole = adam_call()
    pieces = copy.deepcopy(whole)
    cpu_adam.adam_update_scaled(*scalars, *whole, 0.5)
    for piece in zip(*(tensor.split(cpu_adam.adam_block_numel()) for tensor in pieces)):
        cpu_adam.adam_update_scaled(*scalars, *piece, 0.5)
    assert all(map(torch.equal, whole, pieces))


def test_a_rollback_undoes_a_step(cpu_adam):
    scalars, tensors = adam_call()
    before = copy.deepcopy(tensors)
    cpu_adam.adam_update(*scalars, *tensors)
    assert cpu_adam.adam_rollback(*scalars, *tensors) == 0
    torch.testing.assert_close(tensors, before)
    assert cpu_adam.adam_rollback(*scalars, *adam_call(dtype=torch.bfloat16)[1]) == -1


def test_what_deepspeed_would_overrun_or_misread_is_refused(cpu_adam):
    scalars, (param, grad, mean, square) = adam_call()
    before = param.clone()
    for arguments in ([*scalars, param, grad, mean[:50], square], [*scalars, param, grad.double(), mean, square]):
        with pytest.raises(RuntimeError, match=r"exp_avgs|grads"):
            cpu_adam.adam_update(*arguments)
    with pytest.raises(RuntimeError, match="create_adam"):
        cpu_adam.adam_update(78, *scalars[1:], param, grad, mean, square)
    with pytest.raises(AttributeError, match=r"hint: .*opsbuild build --from deepspeed cpu_adam"):
        cpu_adam.zenflow_adam_create()
    assert torch.equal(param, before)


def test_lamb_with_scaled_fp16_gradients():
    _, (param, grad, mean, square) = adam_call()
    grad, narrow = (grad * 8).half(), torch.empty(101, dtype=torch.float16)
    before = reference.Stepped(param.double(), mean.double(), square.double())
    expected, ratio = reference.lamb(before, grad.double() / 8, 3, MOMENTS)
    options = [LR, *BETAS, 10.0, 0.01, EPS, 8.0, 3, 1, 1, DECAY]
    found = op_builder.FusedLambBuilder().load().lamb(param, narrow, mean, square, grad, *options)
    torch.testing.assert_close([param, found], [expected.param.float(), ratio.float().view(1)])
    assert torch.equal(narrow, param.half())


def test_utils():
    utils = op_builder.UtilsBuilder().load()
    tensors = [torch.randn(2, 3).t(), torch.randn(()), torch.randn(5)]
    flat = utils.flatten(tensors)
    assert torch.equal(flat, torch._utils._flatten_dense_tensors(tensors))
    assert all(map(torch.equal, utils.unflatten(flat, tensors), tensors))
    for tensor, alias in zip(tensors, utils.cast_to_byte_tensor(tensors)):
        assert (alias.data_ptr(), alias.dtype, alias.shape) == (tensor.data_ptr(), torch.uint8, (4 * tensor.numel(),))
    with pytest.raises(RuntimeError, match="contiguous"):
        utils.cast_to_byte_tensor(flat[::2])


@pytest.mark.parametrize("ours_first", [True, False])
def test_checkpoints_move_between_deepspeeds_kernel_and_ours(tmp_path, monkeypatch, ours_first):
    ours = op_builder.CPUAdamBuilder().load()
    monkeypatch.setenv("OPSBUILD_PREFIX", os.environ["PREFIX_WITH_DEEPSPEEDS_OWN"])
    theirs = opsbuild.load("deepspeed.cpu_adam")
    start, grads = torch.randn(1000), torch.randn(10, 1000)

    def train(*kernels):
        param = torch.nn.Parameter(start.clone())
        for part, kernel in enumerate(kernels):
            monkeypatch.setattr(op_builder.CPUAdamBuilder, "load", lambda *_, kernel=kernel, **__: kernel)
            optimizer = DeepSpeedCPUAdam([param], **ADAM)
            assert optimizer.ds_opt_adam is kernel
            if part:
                optimizer.load_state_dict(torch.load(tmp_path / "state"))
            for param.grad in grads[5 * part : 5 * part + 5]:
                optimizer.step()
            torch.save(optimizer.state_dict(), tmp_path / "state")
        return param, optimizer.state[param]

    torch.testing.assert_close(train(ours, theirs) if ours_first else train(theirs, ours), train(theirs, theirs))
