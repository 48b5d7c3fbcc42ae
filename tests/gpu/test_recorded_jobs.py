"""Jobs that are recorded on a real GPU, and then launch their kernels on a node with no compiler and no toolkit."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from jobs import JobShop

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is visible")

JOB = Path(__file__).with_name("recorded_job.py")


def outcome(result):
    print(result.stderr)
    return json.loads(result.succeeded().stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("step", "package"),
    [("compiled", "transformers"), ("liger", "liger_kernel"), ("tuned", "triton"), ("flashinfer", "flashinfer")],
)
def test_a_recorded_job_compiles_nothing(command, tmp_path, step, package):
    if not find_spec(package):
        pytest.skip(f"{package} is not installed")
    builder, node = JobShop(command, tmp_path / "builder"), JobShop(command, tmp_path / "node")
    recorded = outcome(builder.record(JOB, step, options=()))
    served = outcome(node.moved_from(builder).on_node(JOB, step, env={"OPSBUILD_NO_JIT": "1"}))
    assert (served["kernels"], served["graphs"]) == ([], 0)
    assert served["numbers"] == pytest.approx(recorded["numbers"], rel=1e-6)  # atomic additions have no fixed order
    node.run("verify").succeeded()
