"""Times a job from starting Python to the end of its first step under torch.compile: cold, warm and served."""

from __future__ import annotations

import itertools
import json
import statistics
import sys
import time
from pathlib import Path

from commands import execute, opsbuild
from measure import Row, interleave

PROGRAM = """import json, os, pathlib, time, torch
torch.manual_seed(0)
layer = torch.nn.TransformerEncoderLayer(256, 4, 1024, dropout=0, activation="gelu", batch_first=True)
loss = torch.compile(lambda x: layer(x).square().mean())(torch.randn(8, 64, 256))
loss.backward()
end = {"time": time.time(), "cpu_s": sum(os.times()[:4]), "loss": loss.item()}
pathlib.Path(__file__).with_name("end.json").write_text(json.dumps(end))
"""


def run(scratch: Path, rounds: int) -> list[Row]:
    folder = scratch / "compiled"
    folder.mkdir()
    job = folder / "job.py"
    job.write_text(PROGRAM)
    cpu_s: dict[str, list[float]] = {"cold": [], "warm": [], "served": []}
    losses, numbers = set(), itertools.count()

    def cache(name: str) -> dict[str, str]:
        (folder / name).mkdir(exist_ok=True)
        return {"TMPDIR": str(folder / name), "TORCHINDUCTOR_CACHE_DIR": str(folder / name / "inductor")}

    def start(name: str, **variables: str) -> float:
        began = time.time()
        execute(sys.executable, job, **variables)
        end = json.loads((folder / "end.json").read_text())
        cpu_s[name].append(end["cpu_s"])
        losses.add(end["loss"])
        return end["time"] - began

    cold_s = start("cold", OPSBUILD_DISABLE="1", **cache("own"))
    opsbuild(folder, "run", "--no-cuda", "--", sys.executable, job, **cache("own"))
    served = {"OPSBUILD_PREFIX": str(folder / "prefix"), "OPSBUILD_NO_JIT": "1"}
    tasks = {
        "warm": lambda: start("warm", OPSBUILD_DISABLE="1", **cache("own")),
        "served": lambda: start("served", **served, **cache(f"empty{next(numbers)}")),
    }
    times = {"cold": cold_s, **interleave(tasks, rounds, warmups=0, timer=lambda task: task())}
    if len(losses) != 1:
        raise SystemExit(f"the runs have different losses: {losses}")
    work = {name: statistics.median(samples) for name, samples in cpu_s.items()}
    return [
        Row(measure, peer, seconds["served"], seconds[name], target)
        for measure, seconds in (("from starting Python to the first compiled step", times), ("its CPU time", work))
        for name, peer, target in (("warm", "Inductor's own warm cache", 1), ("cold", "a cold start", None))
    ]
