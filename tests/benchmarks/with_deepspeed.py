"""Times DeepSpeed's own ops, as opsbuild builds them and as its JIT does. Needs ccache, redis-server and libaio-dev."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from pathlib import Path

from commands import BIN, PEER_SETTINGS, execute, opsbuild
from measure import Row, interleave, wall_time_s

SCENARIOS = Path(__file__).parents[1] / "scenarios"
sys.path.append(str(SCENARIOS))
import servers  # noqa: E402
from workshop import Workshop  # noqa: E402

FIRST_OPS = {
    "cpu": ["cpu_adam", "cpu_adagrad", "cpu_lion", "fused_adam", "pin_memory", "async_io"],
    "cuda": ["fused_adam", "fused_lamb", "fused_lion", "fp_quantizer", "spatial_inference"],
}
JIT_ALL = """
import sys
from deepspeed.ops.op_builder.all_ops import ALL_OPS
for name in sys.argv[1:]:
    ALL_OPS[name].load(verbose=False)
"""
FIRST_STEP = """
import deepspeed, torch
deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
model = torch.nn.Linear(16, 16)
config = {"train_batch_size": 1, "optimizer": {"type": "AdamW"},
          "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}, "reduce_bucket_size": 1000}}
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
engine.backward(engine(torch.ones(1, 16)).sum())
engine.step()
"""
# Two builds of one module cannot share a process, so each rival is a process that steps when it is told to.
STEPPER = """
import sys, torch
from deepspeed.ops.adam import DeepSpeedCPUAdam
param = torch.nn.Parameter(torch.randn(64 << 20))
param.grad = torch.randn(64 << 20)
optimizer = DeepSpeedCPUAdam([param])
for _ in sys.stdin:
    optimizer.step()
    print("stepped", flush=True)
"""


def _jit(scratch: Path) -> dict[str, str]:
    return {"TORCH_EXTENSIONS_DIR": str(scratch / "jit"), "OPSBUILD_DISABLE": "1"}


def _served(folder: Path) -> dict[str, str]:
    return {"OPSBUILD_PREFIX": str(folder / "prefix"), "OPSBUILD_NO_JIT": "1"}


def _size_mb(libraries) -> float:
    return sum(library.stat().st_size for library in libraries) / 1e6


def builds(scratch: Path) -> tuple[list[Row], list[str]]:
    """One cold build of each, since they take minutes. Ours also fills the shared cache, which costs it a little."""
    first, second = scratch / "first", scratch / "second"
    other_python = Workshop(None, second).torch_only_environment()
    (packages,) = other_python.glob("lib/*/site-packages")
    subprocess.run(["cp", "-r", *BIN.parent.glob("lib/*/site-packages/deepspeed"), packages], check=True)
    with servers.redis() as redis:

        def build(folder: Path, *options) -> None:
            cache = {"CCACHE_DIR": str(folder / "ccache"), "CCACHE_REMOTE_STORAGE": f"redis://127.0.0.1:{redis.port}"}
            opsbuild(folder, "build", "--from", "deepspeed", "--launcher", "ccache", *options, **cache)

        cold_s = wall_time_s(lambda: build(first))
        warm_s = wall_time_s(lambda: build(second, "--python", other_python))
    printed = subprocess.check_output(["ccache", "--dir", second / "ccache", "--print-stats"], text=True)
    counts = dict(line.split() for line in printed.splitlines())
    rows = [row for row in json.loads((first / "prefix/report.json").read_text())["ops"] if row["status"] == "ready"]
    names = [row["name"].partition(".")[2] for row in rows]
    jit_s = wall_time_s(lambda: execute(sys.executable, "-c", JIT_ALL, *names, **_jit(scratch)))
    ours_mb, jit_mb = _size_mb(Path(row["library"]) for row in rows), _size_mb((scratch / "jit").rglob("*.so"))
    return [
        Row(f"cold build of DeepSpeed's {len(names)} CPU ops", "its JIT, op by op", cold_s, jit_s, 1.5),
        Row("the same from a shared cache", "our cold build", warm_s, cold_s, 5),
    ], [
        f"Their libraries: {ours_mb:.1f} MB; JIT: {jit_mb:.1f} MB, which is {jit_mb / ours_mb:.1f}x (target: 10x)",
        f"The second machine: {counts['direct_cache_hit']} direct hits, "
        f"{counts['preprocessed_cache_hit']} preprocessed hits, {counts['cache_miss']} misses",
    ]


def first_build(scratch: Path, accelerator: str) -> Row:
    """With no launcher. Each of the two compiles for one GPU, and has both cores."""
    names = FIRST_OPS[accelerator]
    folder = scratch / f"first-{accelerator}"
    settings = {"DS_ACCELERATOR": accelerator, "TORCH_CUDA_ARCH_LIST": "9.0"}
    ours_s = wall_time_s(lambda: opsbuild(folder, "build", "--from", "deepspeed", *names, **settings))
    jit_s = wall_time_s(lambda: execute(sys.executable, "-c", JIT_ALL, *names, **_jit(folder), **settings))
    return Row(f"cold build of {', '.join(names)}", "DeepSpeed's JIT", ours_s, jit_s, 3 if accelerator == "cpu" else 2)


def joining(scratch: Path) -> list[Row]:
    def cold_build_s(name: str, **variables: str) -> float:
        return wall_time_s(lambda: opsbuild(scratch / name, "build", "--from", "deepspeed", **variables))

    joined_s, separate_s = cold_build_s("joined"), cold_build_s("separate", OPSBUILD_NO_JOIN="1")
    return [Row("cold build of DeepSpeed's CPU ops", "the same with `OPSBUILD_NO_JOIN=1`", joined_s, separate_s, 1.2)]


def first_step(scratch: Path, rounds: int) -> Row:
    rank = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "1", "LOCAL_SIZE": "1", "GLOO_SOCKET_IFNAME": "lo"}

    def job(settings: dict[str, str]):
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(servers.free_port())}
        return execute(sys.executable, "-c", FIRST_STEP, **rank, **address, **settings)

    times = interleave({"ours": lambda: job(_served(scratch / "first")), "jit": lambda: job(_jit(scratch))}, rounds)
    return Row("start to first ZeRO step", "a warm JIT cache", times["ours"], times["jit"], 1)


def steps(scratch: Path, rounds: int) -> list[Row]:
    opsbuild(scratch / "native", "build", "--from", "deepspeed", "cpu_adam", "--cpu", "native")
    rivals = {"default": _served(scratch / "first"), "native": _served(scratch / "native"), "jit": _jit(scratch)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    shared = {
        **os.environ,
        **PEER_SETTINGS,
        "OMP_WAIT_POLICY": "passive",
    }  # or one rival's threads spin in the next's time
    children = {
        n: subprocess.Popen([sys.executable, "-c", STEPPER], env={**shared, **e}, **pipes) for n, e in rivals.items()
    }

    def step(child: subprocess.Popen) -> None:
        print(file=child.stdin, flush=True)
        next(line for line in child.stdout if line == "stepped\n")

    times = interleave({name: lambda child=child: step(child) for name, child in children.items()}, rounds, warmups=2)
    for child in children.values():
        child.communicate()
    return [
        Row("DeepSpeed's Adam step, default `--cpu`", "its JIT build", times["default"], times["jit"], 1 / 1.15),
        Row("the same, `--cpu native`", "its JIT build", times["native"], times["jit"], 1),
    ]


def hook(scratch: Path, rounds: int) -> str:
    """Python's own account of the import, which is all that the .pth file does."""
    costs_us = []
    for _ in range(rounds):
        argv, settings = [sys.executable, "-X", "importtime", "-c", "pass"], _served(scratch / "first")
        lines = subprocess.run(argv, env={**os.environ, **settings}, capture_output=True, text=True).stderr.splitlines()
        costs_us.append(sum(int(line.split("|")[1]) for line in lines if line.endswith(" _opsbuild_hook")))
    return f"The hook adds {sorted(costs_us)[rounds // 2] / 1e3:.2f} ms to Python's start (at most 2)"


def run(scratch: Path) -> tuple[list[Row], list[str]]:
    rows, notes = builds(scratch)
    return [*rows, first_step(scratch, rounds=5), *steps(scratch, rounds=41)], [*notes, hook(scratch, rounds=21)]
