"""Old releases, which know only the cuda accelerator, each with a torch of its time."""

import pytest
from deepspeed_jobs import OBJECTS, bare_node, run
from downloads import pip_environment
from workshop import Workshop

JOB = """
import deepspeed, torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
from deepspeed.ops import op_builder
torch.manual_seed(0)
start, grads = torch.randn(1003), torch.randn(20, 1003)
results = []
for optimizer in (DeepSpeedCPUAdam, torch.optim.AdamW):
    param = torch.nn.Parameter(start.clone())
    optimizer = optimizer([param], lr=1e-2, weight_decay=0.1)
    for param.grad in grads.clone():
        optimizer.step()
    results.append(param)
torch.testing.assert_close(*results)
if hasattr(op_builder, "UtilsBuilder"):
    utils, tensors = op_builder.UtilsBuilder().load(), [torch.randn(2, 3), torch.nn.Parameter(torch.randn(5))]
    flat = utils.flatten(tensors)
    assert torch.equal(flat, torch.cat([tensor.view(-1) for tensor in tensors]))
    views = utils.unflatten(flat, tensors)
    assert all(map(torch.equal, views, tensors)) and views[0].data_ptr() == flat.data_ptr()
from deepspeed.git_version_info import installed_ops
assert installed_ops["cpu_adam"] and not installed_ops["fused_adam"]
"""


@pytest.mark.parametrize("options", [[], ["--substitute"]], ids=["own", "substitute"])
@pytest.mark.parametrize(
    ("release", "torch", "ops"), [("0.9.1", "2.0.1", ["cpu_adam", "utils"]), ("0.12.6", "2.1.2", ["cpu_adam"])]
)
def test_prebuilt_ops_give_right_results_with_no_compiler(command, tmp_path, release, torch, ops, options):
    python = pip_environment(
        "3.11",
        f"torch=={torch}",
        "numpy<2",
        "setuptools<70",
        "wheel",
        then=[f"deepspeed=={release}", "pydantic<2", "numpy<2"],
    )
    shop = Workshop(command, tmp_path)
    build = ["build", "--from", "deepspeed", "cpu_adam", "--no-cuda", "--python", python, "--build-dir", OBJECTS]
    shop.run(*build, *options).succeeded(f"{len(ops)} built")
    assert shop.report("--python", python)["machine"]["torch"]["cxx11_abi"] is False  # as in their time's wheels
    with bare_node(shop.prefix) as ([*as_nobody, _], variables):
        result = run([*as_nobody, python, "-c", JOB], variables)
    result.succeeded(*(f"opsbuild: deepspeed.{op} is served from" for op in ops))
    assert ("libopsbuild_cpu_adam" in result.stderr) == bool(options)
