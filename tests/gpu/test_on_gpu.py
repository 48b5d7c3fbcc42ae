"""What only a real GPU can show: streams, graphs, several devices, and tensors of over 2^31 elements."""

import math

import pytest
import torch
from ops.op_inputs import Step
from ops.row_inputs import CASES, attention_arguments, operator_of, row_arguments

import opsbuild
from opsbuild import reference
from opsbuild.optim import CPUAdam, FusedAdam, FusedLamb, FusedLion
from opsbuild.selfcheck import DTYPES, expect_close

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU is visible")

HUGE = 2**31 + 8200
OPTIMIZERS = ("fused_adam", "fused_lamb", "fused_lion")


@pytest.fixture
def ops(bundled_prefix):
    for name in (*OPTIMIZERS, "transformer_inference", "utils"):
        assert "cuda" in opsbuild.load(name).backends
    return torch.ops.opsbuild


class Workload:
    """Every kernel once, in a call that itself neither copies from the host nor waits."""

    def __init__(self, ops, device, dtype=torch.float32):
        torch.manual_seed(0)
        self.ops = ops
        self.steps = [Step(op, [1, 37, 4096, 20_011], dtype, device) for op in OPTIMIZERS]
        for step in self.steps:
            step.scale(4.0, 0.0)
        self.rows = [
            (operator_of(case), row_arguments(case, (2, 3, width), dtype, device))
            for case in CASES
            for width in (38, 48, 600, 4096, 8192)
        ]
        self.rows += [
            ("decode_attention", attention_arguments([300, 7], width, dtype, device)) for width in (38, 128, 512)
        ]
        self.rows += [("softmax", row_arguments("softmax", (3, width), dtype, device)) for width in (40_001, 140_000)]

    def inputs(self):
        return [grad for step in self.steps for grad in step.grads] + [args[0] for _, args in self.rows]

    def __call__(self):
        for step in self.steps:
            step.run()
        results = [getattr(self.ops, name)(*args) for name, args in self.rows]
        return results + [self.ops.flatten(step.params) for step in self.steps]


def assert_same(results, expected):
    torch.testing.assert_close(results, expected, rtol=0, atol=0, check_device=False)


def require_free_memory(gigabytes):
    torch.cuda.empty_cache()
    if torch.cuda.mem_get_info()[0] < gigabytes * 2**30:
        pytest.skip(f"needs {gigabytes} GiB of free GPU memory")


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_kernel_is_reproducible(ops, dtype):
    assert_same(Workload(ops, "cuda", dtype)(), Workload(ops, "cuda", dtype)())


def test_kernels_queue_on_the_current_stream_and_do_not_wait(ops):
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        expected = Workload(ops, "cuda")()  # also loads the kernels, which may wait
        workload = Workload(ops, "cuda")
        for tensor in workload.inputs():
            tensor.neg_()
        torch.cuda.synchronize()
        # The inputs come right only after a delay on this stream, so a kernel on any other would read wrong ones.
        torch.cuda._sleep(2 * 10**9)
        for tensor in workload.inputs():
            tensor.neg_()
        results = workload()
        assert not stream.query()
    stream.synchronize()
    assert_same(results, expected)


def test_kernels_replay_from_a_graph(ops):
    expected = Workload(ops, "cuda")()
    workload, graph = Workload(ops, "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = workload()
    graph.replay()
    assert_same(results, expected)


@pytest.mark.parametrize("cls", [FusedAdam, FusedLamb, FusedLion])
def test_a_captured_step_follows_an_lr_on_the_device(ops, cls):
    results = []
    for is_captured in (False, True):
        param, lr = torch.arange(20_000.0, device="cuda").bfloat16(), torch.tensor(0.1, device="cuda")
        param.grad = param.cos()
        optimizer = cls([param], lr=lr, capturable=True, stochastic_rounding=True)
        optimizer.step()
        graph = torch.cuda.CUDAGraph()
        if is_captured:
            with torch.cuda.graph(graph):
                optimizer.step()
        for value in (0.5, 0.0, 0.25):
            lr.fill_(value)
            (graph.replay if is_captured else optimizer.step)()
        results.append((param, optimizer.state[param]))
    assert_same(*results)


@pytest.mark.parametrize("cls", [FusedAdam, FusedLamb, FusedLion])
def test_one_group_spans_devices_without_waiting(ops, cls):
    devices = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    params = [torch.arange(100.0, device=device) for device in devices]
    for param in params:
        param.grad = param.cos()
    optimizer = cls(params, lr=0.1)
    torch.cuda.set_sync_debug_mode("error")
    try:
        optimizer.step()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not torch.equal(params[0], torch.arange(100.0))
    for param in params[1:]:
        torch.testing.assert_close(param.cpu(), params[0])


@pytest.mark.parametrize("cls", [FusedAdam, FusedLamb, FusedLion])
@pytest.mark.parametrize("gradient", [1.0, math.inf])
def test_grad_scaler_steps_or_skips_without_waiting(ops, cls, gradient):
    param = torch.ones(100, device="cuda", requires_grad=True)
    optimizer, scaler = cls([param], lr=0.1, fused=True), torch.amp.GradScaler("cuda")
    scaler.scale(param.sum() * gradient).backward()
    torch.cuda.set_sync_debug_mode("error")
    try:
        scaler.step(optimizer)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert (param == 1).all() if gradient == math.inf else (param < 1).all()


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_kernels_run_on_their_tensors_device(ops):
    assert_same(Workload(ops, "cuda:1")(), Workload(ops, "cuda:0")())
    assert torch.cuda.current_device() == 0


def test_tensors_in_the_wrong_memory_are_refused(ops):
    param = torch.ones(4, device="cuda")
    with pytest.raises(RuntimeError, match="bias is on the CPU, but x is on cuda:0"):
        ops.bias_gelu(param, torch.ones(4))
    param.grad = torch.ones_like(param)
    with pytest.raises(RuntimeError, match="host memory only"):
        CPUAdam([param]).step()


def test_rows_and_flatten_beyond_2_to_the_31(ops):
    require_free_memory(14)
    x = torch.zeros(HUGE // 4096, 4096, dtype=torch.bfloat16, device="cuda")
    weight = x[-1].normal_().clone()
    expect_close(
        "last row", ops.rms_norm(x, weight, 1e-6)[-1], reference.rms_norm(weight.double(), weight.double(), 1e-6)
    )
    assert torch.equal(ops.flatten([weight[:1], x])[-4096:], weight)


def test_adam_beyond_2_to_the_31(ops):
    require_free_memory(30)
    param = torch.zeros(HUGE, dtype=torch.bfloat16, device="cuda")
    param.grad = torch.ones_like(param)
    FusedAdam([param], lr=0.5).step()
    assert param.min().item() == param.max().item() == -0.5
