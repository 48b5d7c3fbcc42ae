"""Each setting of torch's optimizers is honoured or refused, and what AdamW survives, ours survives too."""

import copy
import math

import pytest
import torch
from optimizer_runs import CLASSES, give_gradients, params_of, through_a_file, train

from opsbuild.optim import AdamW, CPUAdagrad, CPUAdam, FusedAdam, FusedLamb, FusedLion

each_class = pytest.mark.parametrize("cls", CLASSES)
each_adam = pytest.mark.parametrize("cls", [CPUAdam, FusedAdam, AdamW])
SETTINGS = {"lr": 0.05, "weight_decay": 0.1}
MODES = [{"amsgrad": True}, {"maximize": True}, {"decoupled_weight_decay": False}]


def assert_identical(first, second):
    torch.testing.assert_close(first, second, rtol=0, atol=0)


@each_adam
@pytest.mark.parametrize("mode", MODES, ids=str)
@pytest.mark.parametrize("given_as", ["keyword", "group key", "later change", "saved state"])
def test_adams_modes_are_torchs(cls, make_params, mode, given_as):
    settings = {**SETTINGS, "betas": (0.9, 0.5)}  # so the second moment often falls
    theirs = torch.optim.Adam(make_params(), **{"decoupled_weight_decay": True, **settings, **mode})
    first, *rest = make_params()
    if given_as == "keyword" and cls is AdamW and "decoupled_weight_decay" in mode:
        with pytest.raises(TypeError, match="decoupled_weight_decay"):  # as for torch's
            cls([first, *rest], **settings, **mode)
        return
    if given_as == "keyword":
        ours = cls([first, *rest], **settings, **mode)
    elif given_as == "group key":
        ours = cls([{"params": [first], **mode}, {"params": rest, **mode}], **settings)
    else:
        ours = cls([first, *rest], **settings)
    if given_as == "later change":
        ours.param_groups[0].update(mode)
    elif given_as == "saved state":
        ours.load_state_dict(saved := theirs.state_dict())
        if cls is AdamW:
            theirs = torch.optim.AdamW(make_params())
            theirs.load_state_dict(saved)
    torch.testing.assert_close(train(ours, range(12)), train(theirs, range(12)))

    if given_as == "keyword":
        theirs = torch.optim.Adam(copy.deepcopy(params_of(ours)))
        theirs.load_state_dict(through_a_file(ours.state_dict()))
        torch.testing.assert_close(train(ours, range(12, 16)), train(theirs, range(12, 16)))


@pytest.mark.parametrize("cls", [CPUAdam, FusedAdam])
def test_a_group_may_be_given_the_constructors_name_for_the_kind_of_decay(cls, make_params):
    optimizer = cls(make_params(), **SETTINGS)
    (group,) = optimizer.param_groups
    group["adamw_mode"] = False
    theirs = torch.optim.Adam(make_params(), **SETTINGS)
    torch.testing.assert_close(train(optimizer, range(4)), train(theirs, range(4)))
    assert group["decoupled_weight_decay"] is False
    with pytest.raises(ValueError, match="two names for one setting"):
        cls(make_params(), adamw_mode=True, decoupled_weight_decay=False)


@each_class
def test_maximize_and_the_accepted_switches(cls, make_params):
    plain, other = cls(make_params()), cls(make_params(), maximize=True, fused=True, foreach=False, capturable=True)
    for number in range(3):
        train(plain, [number])
        give_gradients(other, number)
        torch._foreach_neg_([param.grad for param in params_of(other) if param.grad is not None])
        other.step()
    assert_identical(params_of(other), params_of(plain))


@pytest.mark.parametrize(
    ("cls", "mode"),
    [(cls, {"differentiable": True}) for cls in CLASSES]
    + [(cls, {"amsgrad": True}) for cls in (FusedLamb, FusedLion, CPUAdagrad)]
    + [(cls, {"decoupled_weight_decay": cls is CPUAdagrad}) for cls in (FusedLamb, FusedLion, CPUAdagrad)]
    + [(FusedLamb, {"max_grad_norm": 1.0}), (FusedLamb, {"grad_averaging": False})],
)
def test_a_mode_that_a_class_lacks_is_refused(cls, make_params, mode):
    message = f"does not support {next(iter(mode))}"
    with pytest.raises(ValueError, match=message):
        cls([{"params": make_params(), **mode}], **SETTINGS)
    optimizer = cls(make_params(), **SETTINGS)
    optimizer.param_groups[0].update(mode)
    with pytest.raises(ValueError, match=message):
        train(optimizer, [1])
    assert_identical(params_of(optimizer), make_params())


@each_class
@pytest.mark.parametrize("steps_before", [0, 2])
@pytest.mark.parametrize("fault", ["overlap", "lr", "Double"])
def test_a_step_that_is_refused_for_a_later_group_changes_no_group(cls, make_params, steps_before, fault):
    optimizer = cls([{"params": [param]} for param in make_params()])
    params = train(optimizer, range(steps_before))
    give_gradients(optimizer, 1)
    if fault == "overlap":
        params[2].grad = params[2].detach()
    elif fault == "lr":
        optimizer.param_groups[2]["lr"] = math.inf
    else:
        params[2].data = params[2].data.double()
    before = copy.deepcopy((params, optimizer.state_dict()["state"]))
    with pytest.raises(RuntimeError, match=fault):
        optimizer.step()
    assert_identical((params, optimizer.state_dict()["state"]), before)


@each_class
def test_training_resumes_after_a_scheduler_has_left_lr_below_zero(cls, make_params):
    optimizer, resumed = cls(make_params()), cls(make_params())
    schedule = {"total_steps": 10, "anneal_strategy": "linear", "cycle_momentum": False}
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, **schedule)
    for number in range(10):
        train(optimizer, [number])
        scheduler.step()
    resumed.load_state_dict(through_a_file(optimizer.state_dict()))
    assert resumed.param_groups[0]["lr"] == optimizer.param_groups[0]["lr"] < 0
    before = copy.deepcopy(params_of(resumed)[0])
    assert not torch.equal(train(resumed, [10])[0], before)


@each_class
@pytest.mark.parametrize("step", [0, torch.tensor(0), torch.zeros(1, dtype=torch.float64)], ids=str)
def test_a_program_may_reset_the_state(cls, make_params, step):
    used = cls(make_params(), stochastic_rounding=True)
    fresh = cls(copy.deepcopy(train(used, range(2))))
    for state in used.state.values():
        state.update({name: torch.zeros(old.shape, dtype=torch.float64) for name, old in state.items()}, step=step)
    torch.testing.assert_close(train(used, [4, 5]), train(fresh, [4, 5]))


@each_class
def test_the_state_follows_a_parameter_to_another_layout(cls, make_params):
    plain, moved = cls(make_params(), **SETTINGS), cls(make_params(), **SETTINGS)
    weight = train(moved, range(2))[2]
    weight.data = weight.data.contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(train(moved, range(2, 4)), train(plain, range(4)))


@pytest.mark.skipif(not hasattr(torch.Tensor, "grad_dtype"), reason="this torch has one dtype for both")
@each_class
def test_fp32_gradients_on_16_bit_parameters(cls, make_params):
    narrow = make_params([torch.bfloat16, torch.float16])
    wide = [param.detach().float() for param in narrow]
    for param, twin in zip(narrow, wide):
        param.grad_dtype = torch.float32
        param.grad = twin.grad = torch.randn_like(twin)
    for params in (narrow, wide):
        cls(params, **SETTINGS).step()
    torch.testing.assert_close(narrow, [twin.to(param.dtype) for param, twin in zip(narrow, wide)])


@pytest.mark.parametrize("cls", [FusedAdam, FusedLamb])
def test_a_step_count_in_the_group_is_read_as_apex_writes_it(cls, make_params):
    original = cls(make_params(), **SETTINGS)
    resumed = cls(copy.deepcopy(train(original, [1, 2])))
    saved = through_a_file(original.state_dict())
    saved["param_groups"][0]["step"] = 2
    for state in saved["state"].values():
        del state["step"]
    resumed.load_state_dict(saved)
    assert_identical(train(resumed, [4]), train(original, [4]))


@each_class
def test_stochastic_rounding_keeps_the_updates_that_bf16_drops(ops, cls):
    def change(dtype, **settings):
        param = torch.full([50_000], 1.5, dtype=dtype)
        param.grad = torch.ones_like(param)
        optimizer = cls([param], lr=2e-4, **settings)
        for _ in range(20):
            optimizer.step()
        return param.double() - 1.5

    stochastic = change(torch.bfloat16, stochastic_rounding=True)
    assert not change(torch.bfloat16).any()
    assert stochastic.mean().item() == pytest.approx(change(torch.float32).mean().item(), rel=0.05)
    assert torch.equal(stochastic, change(torch.bfloat16, stochastic_rounding=True))
    assert not torch.equal(stochastic, change(torch.bfloat16, stochastic_rounding=True, seed=1))


def through_a_distributed_checkpoint(source, target, folder):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_optimizer_state_dict, set_optimizer_state_dict

    models = [torch.nn.ParameterList(params_of(optimizer)) for optimizer in (source, target)]
    dcp.save(get_optimizer_state_dict(models[0], source), checkpoint_id=folder)
    state = get_optimizer_state_dict(models[1], target)
    dcp.load(state, checkpoint_id=folder)
    set_optimizer_state_dict(models[1], target, state)


needs_checkpoints = pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch has other checkpoints")


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("cls", [*CLASSES, AdamW])
@pytest.mark.parametrize("set_for", ["all", "one group"])
@pytest.mark.parametrize("through", ["state dict", pytest.param("distributed checkpoint", marks=needs_checkpoints)])
def test_a_resumed_run_keeps_its_stochastic_rounding(cls, make_params, set_for, through, tmp_path):
    def make(params, keys, **keywords):
        return cls([{"params": params[:2]}, {"params": params[2:], **keys}], **keywords)

    dtypes, settings = (torch.float32, torch.bfloat16, torch.bfloat16), {"stochastic_rounding": True, "seed": 3}
    original = make(make_params(dtypes), {}, **settings) if set_for == "all" else make(make_params(dtypes), settings)
    train(original, range(4))
    original.zero_grad()
    for name in ("first", "second"):  # a run that was resumed can be resumed again
        resumed = make(copy.deepcopy(params_of(original)), {})
        if through == "state dict":
            resumed.load_state_dict(through_a_file(original.state_dict()))
        else:
            through_a_distributed_checkpoint(original, resumed, tmp_path / name)
        assert [group["foreach"] for group in resumed.param_groups] == [None, None]
        assert_identical(train(resumed, range(4, 8)), train(original, range(4, 8)))
        original = resumed
        original.zero_grad()
    nearest = train(make(make_params(dtypes), {}), [*range(8), *range(4, 8)])
    assert [torch.equal(*pair) for pair in zip(params_of(original), nearest)][::2] == [True, False]


@needs_checkpoints
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("cls", [AdamW])
@pytest.mark.parametrize("to_torch", [False, True])
def test_with_stochastic_rounding_checkpoints_still_move_to_and_from_torch(cls, make_params, to_torch, tmp_path):
    ours, theirs = cls(make_params(), stochastic_rounding=True), torch.optim.AdamW(make_params())
    source, target = (ours, theirs) if to_torch else (theirs, ours)
    for own, trained in zip(params_of(target), train(source, range(4))):
        own.data.copy_(trained)
    through_a_distributed_checkpoint(source, target, tmp_path)
    torch.testing.assert_close(train(ours, range(4, 8)), train(theirs, range(4, 8)))
    assert ours.stochastic_rounding


@each_class
def test_a_groups_stochastic_rounding_outlasts_a_checkpoint_without_it(cls, make_params):
    dtypes, settings = (torch.bfloat16,), {"stochastic_rounding": True, "seed": 3}
    resumed = cls([{"params": make_params(dtypes), **settings}])
    resumed.load_state_dict(cls(make_params(dtypes)).state_dict())
    assert_identical(train(resumed, range(4)), train(cls(make_params(dtypes), **settings), range(4)))


@pytest.mark.parametrize("cls", [FusedAdam, FusedLamb, FusedLion])
def test_fp16_refuses_stochastic_rounding(cls, make_params):
    with pytest.raises(RuntimeError, match="stochastic rounding"):
        train(cls(make_params([torch.float16]), stochastic_rounding=True), [1])
