"""The classes of opsbuild.optim, as torch.optim.Optimizer objects and over many steps."""

import copy
import inspect
import math
import pickle

import pytest
import torch
from optimizer_runs import CLASSES, give_gradients, params_of, through_a_file, train

from opsbuild import reference
from opsbuild.optim import CPUAdagrad, CPUAdam, CPULion, FusedAdam, FusedLamb, FusedLion
from opsbuild.selfcheck import DTYPES, exact, expect_stepped

each_class = pytest.mark.parametrize("cls", CLASSES)
each_with_moments = pytest.mark.parametrize("cls", [CPUAdam, FusedAdam, FusedLamb])
each_adam = pytest.mark.parametrize("cls", [CPUAdam, FusedAdam])


@each_with_moments
@pytest.mark.parametrize("dtypes", [(torch.float32,) * 3, DTYPES], ids=["fp32", "mixed"])
def test_each_of_many_steps_follows_the_formula(cls, make_params, dtypes):
    params = make_params(dtypes)
    optimizer = cls(params, lr=0.05, weight_decay=0.1)
    formula = (lambda *args: reference.lamb(*args)[0]) if cls is FusedLamb else reference.adam
    states = [reference.Stepped(param, torch.zeros(param.shape), torch.zeros(param.shape)) for param in params]
    counts = [0] * len(params)
    for number in range(40):
        before = [exact(state) for state in states]
        train(optimizer, [number])
        for i, param in enumerate(params):
            if param.grad is None:
                assert torch.equal(param.cpu().double(), before[i].param)
                continue
            counts[i] += 1
            state = optimizer.state[param]
            states[i] = reference.Stepped(param, state["exp_avg"], state["exp_avg_sq"])
            moments = reference.Moments(lr=0.05, weight_decay=0.1)
            expect_stepped(states[i], formula(before[i], param.grad.cpu().double(), counts[i], moments))
            assert (state["step"].item(), state["exp_avg"].dtype) == (counts[i], torch.float32)


@pytest.mark.parametrize("cls", [CPULion, FusedLion])
def test_lion_follows_the_formula_over_many_steps(cls, make_params):
    params = make_params(DTYPES)
    optimizer = cls(params, lr=0.05, betas=(0.8, 0.95), weight_decay=0.1)
    exp_avgs = [torch.zeros(param.shape) for param in params]
    for number in range(40):
        before = [exact(reference.OneState(*pair)) for pair in zip(params, exp_avgs)]
        for i, param in enumerate(train(optimizer, [number])):
            if param.grad is not None:
                exp_avgs[i] = optimizer.state[param]["exp_avg"]
                expected = reference.lion(before[i], param.grad.cpu().double(), 0.05, 0.8, 0.95, 0.1)
                expect_stepped(reference.OneState(param, exp_avgs[i]), expected)
    assert {exp_avg.dtype for exp_avg in exp_avgs} == {torch.float32}


@pytest.mark.parametrize("cls", [CPUAdagrad])
@pytest.mark.parametrize("to_torch", [False, True])
def test_adagrad_tracks_torchs_and_exchanges_state_dicts_with_it(cls, make_params, to_torch):
    settings = {"lr": 0.05, "lr_decay": 0.01, "weight_decay": 0.1, "initial_accumulator_value": 0.3, "eps": 1e-3}
    source, target = (cls, torch.optim.Adagrad) if to_torch else (torch.optim.Adagrad, cls)
    original = source(make_params(), **settings)
    resumed = target(copy.deepcopy(train(original, range(50))))
    resumed.load_state_dict(through_a_file(original.state_dict()))
    expected = train(torch.optim.Adagrad(make_params(), **settings), range(100))
    torch.testing.assert_close(train(resumed, range(50, 100)), expected)


@pytest.mark.skipif(not hasattr(torch.amp, "GradScaler"), reason="this torch scales on CUDA only")
@each_class
@pytest.mark.parametrize("fused", [None, True])
@pytest.mark.parametrize("unscale_first", [False, True])
def test_grad_scaler_unscales_and_skips_overflows(cls, make_params, unscale_first, fused):
    overflowing = (0, 4)
    plain, scaled = (cls(make_params(), lr=0.05, weight_decay=0.1, fused=fused) for _ in range(2))
    params, calls = params_of(scaled), []
    scaled.register_step_pre_hook(lambda *_: calls.append(1))
    scaler = torch.amp.GradScaler(params[0].device.type, init_scale=1024.0, growth_interval=3)
    for number in range(8):
        give_gradients(scaled, number)
        gradient = params[0].grad
        loss = sum((param * param.grad).sum() for param in params if param.grad is not None)
        scaled.zero_grad()
        scaler.scale(loss).backward()
        if number in overflowing:
            params[2].grad[0, 0, 0, 0] = math.inf
        if unscale_first:
            scaler.unscale_(scaled)
        scaler.step(scaled)
        assert number in overflowing or torch.equal(params[0].grad, gradient)
        scaler.update()
    train(plain, [number for number in range(8) if number not in overflowing])
    assert len(calls) == (8 if fused else 6)  # a fused step skips itself
    assert scaler.get_scale() == 1024.0  # halved twice, doubled twice
    torch.testing.assert_close(params, params_of(plain), rtol=0, atol=0)
    torch.testing.assert_close(scaled.state_dict()["state"], plain.state_dict()["state"], rtol=0, atol=0)


@each_adam
@pytest.mark.parametrize("peer", [torch.optim.AdamW, torch.optim.Adam])
def test_groups_and_a_scheduler_track_torch(cls, make_params, peer):
    results = []
    for make in (peer, lambda groups, **settings: cls(groups, adamw_mode=peer is torch.optim.AdamW, **settings)):
        first, *rest = make_params()
        optimizer = make([{"params": [first], "betas": (0.5, 0.9)}, {"params": rest}], lr=0.01, weight_decay=0.1)
        scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=[0.05, 0.01], total_steps=200)
        for number in range(199):
            train(optimizer, [number])
            scheduler.step()
        results.append(params_of(optimizer))
    torch.testing.assert_close(*results, rtol=1e-5, atol=1e-5)


@each_class
def test_resuming_from_a_state_dict_is_exact_in_every_dtype(cls, make_params):
    original = cls(make_params(DTYPES), lr=0.05, weight_decay=0.1)
    resumed = cls(copy.deepcopy(train(original, range(5))))
    resumed.load_state_dict(through_a_file(original.state_dict()))
    torch.testing.assert_close(resumed.state_dict()["state"], original.state_dict()["state"], rtol=0, atol=0)
    torch.testing.assert_close(train(resumed, range(5, 9)), train(original, range(5, 9)), rtol=0, atol=0)


@each_adam
@pytest.mark.parametrize("to_torch", [False, True])
def test_state_dicts_are_interchangeable_with_adamw(cls, make_params, to_torch):
    source, target = (cls, torch.optim.AdamW) if to_torch else (torch.optim.AdamW, cls)
    original = source(make_params(), lr=0.05, weight_decay=0.1)
    resumed = target(copy.deepcopy(train(original, range(5))))
    resumed.load_state_dict(through_a_file(original.state_dict()))
    torch.testing.assert_close(train(resumed, range(5, 15)), train(original, range(5, 15)))


@each_class
def test_loading_calls_the_users_hooks_and_shares_no_memory(cls, make_params):
    original = cls(make_params())
    train(original, range(2))
    resumed = cls(make_params())
    seen = []
    resumed.register_load_state_dict_pre_hook(lambda _, saved: seen.append(len(saved["state"])))
    resumed.register_load_state_dict_post_hook(lambda optimizer: seen.append(len(optimizer.state)))
    resumed.load_state_dict(original.state_dict())
    assert seen == [3, 3]
    before = copy.deepcopy(original.state_dict()["state"])
    train(resumed, range(2))
    torch.testing.assert_close(original.state_dict()["state"], before, rtol=0, atol=0)


@each_with_moments
def test_loading_refuses_what_it_cannot_continue(cls, make_params):
    optimizer = cls(make_params())
    peers = {
        "has shape": torch.optim.AdamW(make_params()[::-1]),
        "has no 'step'": torch.optim.SGD(make_params(), lr=0.1, momentum=0.9),
        "doesn't match": torch.optim.AdamW(make_params()[:2]),
    }
    if cls is FusedLamb:
        peers["amsgrad"] = torch.optim.AdamW(make_params(), amsgrad=True)
    for message, peer in peers.items():
        train(peer, [1])
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(peer.state_dict())
    assert not optimizer.state


@each_class
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))], ids=["deepcopy", "pickle"])
def test_a_copy_trains_on_like_the_original(cls, make_params, clone):
    original = cls(make_params(DTYPES), lr=0.05)
    train(original, range(3))
    torch.testing.assert_close(train(clone(original), range(3, 6)), train(original, range(3, 6)), rtol=0, atol=0)


@each_class
def test_tensor_lr_and_unusual_layouts_change_nothing(cls, make_params):
    plain = cls(make_params(), lr=0.25)
    params = make_params()
    params[2].data = params[2].data.contiguous(memory_format=torch.channels_last)
    unusual = cls(params, lr=torch.tensor(0.25))
    for number in (1, 2):
        train(plain, [number])
        give_gradients(unusual, number)
        params[0].grad = params[0].grad.t().contiguous().t()
        params[1].grad = params[1].grad.repeat_interleave(2)[::2]
        unusual.step()
        unusual.load_state_dict({**unusual.state_dict(), "state": plain.state_dict()["state"]})
    torch.testing.assert_close(params, params_of(plain))
    assert params[2].is_contiguous(memory_format=torch.channels_last)


@each_class
def test_closure_runs_with_gradients_and_its_loss_falls(cls, make_params):
    optimizer = cls(make_params(), lr=0.5 if cls is CPUAdagrad else 0.1)

    def closure():
        optimizer.zero_grad()
        loss = sum(param.square().sum() for param in params_of(optimizer))
        loss.backward()
        return loss

    with torch.no_grad():
        losses = [optimizer.step(closure).item() for _ in range(100)]
    assert losses[-1] < losses[0] / 10


@each_class
def test_a_refused_step_is_not_counted(cls, make_params):
    optimizer = cls(make_params())
    params = train(optimizer, [1])
    before = copy.deepcopy((params, optimizer.state_dict()["state"]))
    params[1].grad = params[1].grad.to_sparse()
    with pytest.raises(RuntimeError, match="sparse gradients"):
        optimizer.step()
    params[1].grad = params[1].detach()
    with pytest.raises(RuntimeError, match="overlap"):
        optimizer.step()
    torch.testing.assert_close((params, optimizer.state_dict()["state"]), before, rtol=0, atol=0)


BAD_SETTINGS = [
    {"lr": -1},
    {"lr": math.nan},
    {"betas": (0.9, 1.0)},
    {"betas": (0.9,)},
    {"eps": -1},
    {"weight_decay": -1},
    {"lr_decay": -1},
    {"initial_accumulator_value": -1},
]


@pytest.mark.parametrize(
    ("cls", "setting"),
    [(cls, bad) for cls in CLASSES for bad in BAD_SETTINGS if set(bad) <= set(inspect.signature(cls).parameters)],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_bad_settings_are_refused_as_defaults_and_in_groups(cls, make_params, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        cls(make_params(), **setting)
    with pytest.raises(ValueError, match=next(iter(setting))):
        cls([{"params": make_params(), **setting}])


def test_lamb_refuses_crossed_bounds(ops):
    with pytest.raises(ValueError, match="must not exceed max_coeff"):
        FusedLamb([torch.zeros(1)], max_coeff=1.0, min_coeff=2.0)


def test_lamb_allocates_nothing_like_the_size_of_its_parameters(ops):
    param = torch.randn(2**20)
    param.grad = torch.randn_like(param)
    optimizer = FusedLamb([param])
    optimizer.step()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        optimizer.step()
    allocated = [event.nbytes() for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    assert 0 < sum(size for size in allocated if size > 0) < param.nbytes / 1000


@pytest.mark.parametrize("adamw_mode", [True, False])
def test_torchs_adam_takes_the_kind_of_weight_decay_from_our_state(adamw_mode):
    params = [torch.ones(3, requires_grad=True)]
    theirs = torch.optim.Adam(params, decoupled_weight_decay=not adamw_mode)
    theirs.load_state_dict(FusedAdam(params, adamw_mode=adamw_mode).state_dict())
    assert theirs.param_groups[0]["decoupled_weight_decay"] == adamw_mode
