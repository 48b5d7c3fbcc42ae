"""Optimizer steps beside DeepSpeed's, torch's and the memory system's limit. The bundled ops must be built.

python tests/benchmarks/steps.py [--only cpu|others|gpu] [--rounds N]
"""

from __future__ import annotations

import argparse
import ctypes
import importlib.util
import itertools
import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from gpu_timing import copy_bytes_per_s, gpu_time_s
from measure import Row, Task, interleave, keep_freed_memory, print_rows

from opsbuild.optim import CPUAdagrad, CPUAdam, CPULion, FusedAdam, FusedLamb, FusedLion

_GPT2_NORM = [(768,), (768,)]
_GPT2_ATTENTION = [(768, 2304), (2304,), (768, 768), (768,)]
_GPT2_MLP = [(768, 3072), (3072,), (3072, 768), (768,)]
_GPT2 = [(50257, 768), (1024, 768), *12 * (_GPT2_NORM + _GPT2_ATTENTION + _GPT2_NORM + _GPT2_MLP), *_GPT2_NORM]
MODELS = {"one tensor of 64M": [(64 * 2**20,)], "GPT-2's 148 tensors": _GPT2}
_8B_LAYER = [(4096,), (4096,), (4096, 4096), (4096, 4096), (1024, 4096), (1024, 4096), *3 * [(14336, 4096)]]
GPU_MODELS = {"two layers of an 8B model": 2 * _8B_LAYER, "1,000 tensors": 500 * [(512, 512), (512,)]}
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}

STREAM, COPY, DEEPSPEED, TORCH = "streaming the bytes", "copying the bytes", "DeepSpeedCPUAdam", "torch fused AdamW"
FOREACH = "`torch._foreach` operators"
CPU_TARGETS = {"fp32": {STREAM: 1 / 1.1, DEEPSPEED: 1.15, TORCH: 1.0}, "bf16": {DEEPSPEED: 1.4}}
GPU_TARGETS = {COPY: 0.9, TORCH: 1.1}
SETTINGS = {"lr": 1e-3, "weight_decay": 0.01}


def _parameters(shapes, dtype, device):
    params = [torch.empty(shape, device=device).uniform_(-1, 1).to(dtype) for shape in shapes]
    for param in params:
        param.grad = param * 0.01 + 0.001
    return params


def _rows(measure, medians, targets, moved_bytes=0):
    ours = medians.pop("ours")
    return [Row(measure, peer, ours, seconds, targets.get(peer), moved_bytes) for peer, seconds in medians.items()]


def _compile_stream():
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "stream.so"
        flags = ["-O2", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        subprocess.run(["c++", *flags, Path(__file__).with_name("stream.cpp"), "-o", library], check=True)
        return ctypes.CDLL(str(library)).stream


def _stream_task(stream, optimizer) -> Task:
    """Streams the very arrays that `optimizer` steps."""
    fields = []
    for param, state in optimizer.state.items():
        states = [tensor.data_ptr() for name, tensor in state.items() if name != "step"]
        fields += [param.data_ptr(), param.grad.data_ptr(), *states, *[0] * (2 - len(states))]
        fields.append(param.numel() * param.element_size() // 64)
    arrays = (ctypes.c_int64 * len(fields))(*fields)
    return lambda: stream(arrays, len(optimizer.state), 4 // param.element_size(), 0, torch.get_num_threads())


def _deepspeed_adam():
    if importlib.util.find_spec("deepspeed") is None:
        print("DeepSpeed is not installed, so its rows are left out", file=sys.stderr)
        return None
    # Its CUDA-side builder drops -O3 when it sees no GPU.
    os.environ["DS_ACCELERATOR"] = "cpu"
    from deepspeed.ops.adam import DeepSpeedCPUAdam

    return DeepSpeedCPUAdam


def cpu_rows(rounds: int = 15) -> list[Row]:
    stream, deepspeed_adam = _compile_stream(), _deepspeed_adam()
    rows = []
    for dtype_name, dtype in DTYPES.items():
        for model, shapes in MODELS.items():
            params = _parameters(shapes, dtype, "cpu")
            ours = CPUAdam(params, **SETTINGS)
            ours.step()
            tasks = {"ours": ours.step, STREAM: _stream_task(stream, ours)}
            if deepspeed_adam is not None:
                tasks[DEEPSPEED] = deepspeed_adam(params, **SETTINGS).step
            if dtype == torch.float32:  # torch would keep 16-bit state, which is other work
                tasks[TORCH] = torch.optim.AdamW(params, fused=True, **SETTINGS).step
            rows += _rows(f"CPUAdam.step, {dtype_name}, {model}", interleave(tasks, rounds), CPU_TARGETS[dtype_name])
    return rows


def _foreach_lamb(params, lr, weight_decay) -> Task:
    """LAMB with the default settings, in as few passes as torch's list operators allow."""
    grads, numbers = [param.grad for param in params], itertools.count(1)
    exp_avgs, exp_avg_sqs = ([torch.zeros_like(param) for param in params] for _ in range(2))
    beta1, beta2 = 0.9, 0.999

    def step():
        number = next(numbers)
        torch._foreach_lerp_(exp_avgs, grads, 1 - beta1)
        torch._foreach_mul_(exp_avg_sqs, beta2)
        torch._foreach_addcmul_(exp_avg_sqs, grads, grads, 1 - beta2)
        roots = torch._foreach_sqrt(exp_avg_sqs)
        torch._foreach_add_(roots, 1e-8)
        updates = torch._foreach_div(exp_avgs, roots)
        torch._foreach_add_(updates, params, alpha=weight_decay)
        param_norms, update_norms = (torch.stack(torch._foreach_norm(each)) for each in (params, updates))
        ratios = (param_norms / update_norms).clamp(0.01, 10).masked_fill((param_norms == 0) | (update_norms == 0), 1)
        size = lr * math.sqrt(1 - beta2**number) / (1 - beta1**number)
        torch._foreach_addcmul_(params, updates, ratios.unbind(), -size)

    return step


def _require_same_lamb() -> None:
    ours = _parameters([(300,), (7, 5)], torch.float32, "cpu")
    theirs = [param.clone() for param in ours]
    for copy, param in zip(theirs, ours):
        copy.grad = param.grad
    for step in 2 * [FusedLamb(ours, **SETTINGS).step, _foreach_lamb(theirs, **SETTINGS)]:
        step()
    torch.testing.assert_close(ours, theirs)


def other_rows(rounds: int = 15) -> list[Row]:
    """LAMB, Lion and Adagrad on the CPU."""
    keep_freed_memory()
    _require_same_lamb()
    stream, rows = _compile_stream(), []
    for dtype_name, dtype in DTYPES.items():
        for model, shapes in MODELS.items():
            params = _parameters(shapes, dtype, "cpu")
            for optimizer in (CPULion, CPUAdagrad):
                ours = optimizer(params, **SETTINGS)
                ours.step()
                medians = interleave({"ours": ours.step, STREAM: _stream_task(stream, ours)}, rounds)
                rows += _rows(f"{optimizer.__name__}.step, {dtype_name}, {model}", medians, {STREAM: 1 / 1.1})
            if dtype == torch.float32:  # the list operators would keep 16-bit state, which is other work
                tasks = {"ours": FusedLamb(params, **SETTINGS).step, FOREACH: _foreach_lamb(params, **SETTINGS)}
                rows += _rows(f"FusedLamb.step, {dtype_name}, {model}", interleave(tasks, rounds), {FOREACH: 2.0})
    return rows


def _prepare_state(optimizer, dtype) -> int:
    """Returns the bytes that a step reads and writes."""
    optimizer.step()
    moved_bytes = 0
    for param, state in optimizer.state.items():
        arrays = {name: tensor.to(dtype) for name, tensor in state.items() if name != "step"}
        state.update(arrays)
        moved_bytes += 3 * param.nbytes + 2 * sum(tensor.nbytes for tensor in arrays.values())
    return moved_bytes


def gpu_rows(rounds: int = 15) -> list[Row]:
    if not torch.cuda.is_available():
        print("no GPU is visible, so the GPU rows are left out", file=sys.stderr)
        return []
    rows = []
    for dtype_name, dtype in DTYPES.items():
        for model, shapes in GPU_MODELS.items():
            params = _parameters(shapes, dtype, "cuda")
            # torch keeps its state in the parameters' dtype, so beside it ours does too.
            for cls, state_dtype in dict.fromkeys(
                [(FusedAdam, torch.float32), (FusedAdam, dtype), (FusedLion, torch.float32)]
            ):
                ours = cls(params, **SETTINGS)
                moved_bytes = _prepare_state(ours, state_dtype)
                tasks = {"ours": ours.step}
                if cls is FusedAdam and state_dtype == dtype:
                    tasks[TORCH] = torch.optim.AdamW(params, fused=True, **SETTINGS).step
                measure = f"{cls.__name__}.step on the GPU, {dtype_name}, state in {state_dtype}, {model}"
                medians = {COPY: moved_bytes / copy_bytes_per_s(), **interleave(tasks, rounds, timer=gpu_time_s)}
                rows += _rows(measure, medians, GPU_TARGETS, moved_bytes)
    return rows


PARTS = {"cpu": cpu_rows, "others": other_rows, "gpu": gpu_rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument(
        "--only", choices=PARTS, help="Adam on the CPU, the other optimizers there, or Adam and Lion on a GPU"
    )
    parser.add_argument("--rounds", type=int, default=15, help="timings of each rival (default: 15)")
    arguments = parser.parse_args()
    chosen = [PARTS[arguments.only]] if arguments.only else PARTS.values()
    print_rows([row for part in chosen for row in part(arguments.rounds)])


if __name__ == "__main__":
    main()
