"""Optimizer state that a release stored gives the next step that the release made. Never edit the stored files."""

import pickle
import runpy
from pathlib import Path

import pytest
import torch

from opsbuild import optim

DATA = Path(__file__).parents[1] / "data"
WRITER = runpy.run_path(str(DATA / "released_d5dc149/write_optimizers.py"))
CASES, make, step = WRITER["CASES"], WRITER["make"], WRITER["step"]

pytestmark = pytest.mark.usefixtures("ops")


def assert_same_step(actual, stored, case):
    """Another CPU may differ in the last bit of fp32. The bf16 parameter must be rounded just as it was."""
    torch.testing.assert_close(actual, stored, rtol=0, atol=1e-6, msg=lambda text: f"{case}: {text}")


def test_state_dicts_of_24e1894():
    stored = torch.load(DATA / "released_24e1894/optimizers.pt")
    assert len(stored) == 6
    for name, saved in stored.items():
        optimizer = getattr(optim, name)(saved["params"])
        optimizer.load_state_dict(saved["state"])
        for param in saved["params"]:
            param.grad = torch.linspace(0, 3, 5, dtype=param.dtype)
        optimizer.step()
        assert_same_step(saved["params"], saved["params_after_one_more_step"], name)


@pytest.mark.parametrize("case", CASES["d5dc149"])
def test_state_dicts_and_pickles_of_d5dc149(case):
    saved = torch.load(DATA / "released_d5dc149/optimizers.pt")[case]
    name, keywords, _ = CASES["d5dc149"][case]
    # That release left these two keywords out of its state dicts. Every other setting must come from the state.
    unsaved = {key: value for key, value in keywords.items() if key in ("stochastic_rounding", "seed")}
    optimizer = getattr(optim, name)(saved["params"], **unsaved)
    optimizer.load_state_dict(saved["state"])
    assert_same_step(step(optimizer, 2), saved["next"], case)
    assert_same_step(step(pickle.loads(bytes(saved["pickle"].tolist())), 2), saved["next"], case)


@pytest.mark.skipif(torch.__version__ < "2.6", reason="this torch has no partial load")
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("release", CASES)
def test_distributed_checkpoints_through_the_step_in_the_changelog(release):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    made = {case: make(*settings) for case, settings in CASES[release].items()}
    state = {}
    for case, (model, optimizer) in made.items():
        optimizer.param_groups[0].update(lr=1.0, weight_decay=0.5)  # the checkpoint must replace these
        state[case] = dict(zip(("model", "optimizer"), get_state_dict(model, optimizer)))
        state[case]["next"] = [torch.zeros_like(param) for param in model]

    folder = DATA / f"released_{release}/distributed_checkpoint"
    dcp.load(state, checkpoint_id=folder, planner=dcp.DefaultLoadPlanner(allow_partial_load=True))

    for case, (model, optimizer) in made.items():
        loaded = state[case]
        set_state_dict(model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
        assert_same_step(step(optimizer, 2), loaded["next"], case)
