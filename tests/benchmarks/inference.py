"""The transformer kernels beside torch eager, torch.compile and a copy. `transformer_inference` must be built.

python tests/benchmarks/inference.py [--only cpu|gpu] [--match TEXT] [--rounds N] [--chart docs/kernels.svg]
"""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
import time
from typing import NamedTuple

import torch
from inference_cases import Case, all_cases
from measure import Row, Task, duration, interleave, keep_freed_memory, print_rows, print_table, wall_time_s
from steps import DTYPES, gpu_time_s

import opsbuild

OURS, EAGER, COMPILED, COPY = "ours", "torch eager", "torch.compile", "a copy"
MANY_TOKENS, GPU_TOKENS = 512, 4096


class Timing(NamedTuple):
    """The median seconds of each rival, on one case at one size and dtype."""

    name: str
    tokens: int
    dtype: str
    eager_target: float | None
    seconds: dict[str, float]

    def speedup(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds[OURS]

    def row(self, measure: str, peer: str, target: float | None) -> Row:
        return Row(measure, peer, self.seconds[OURS], self.seconds[peer], target)


def _steady_time_s(task: Task) -> float:
    """After a rival has run, the last-level cache takes about eight calls to settle. Then 2 ms of calls are timed."""
    repeats = max(1, int(2e-3 / min(wall_time_s(task) for _ in range(8))))
    start = time.perf_counter()
    for _ in range(repeats):
        task()
    return (time.perf_counter() - start) / repeats


def _tensors(values) -> list[torch.Tensor]:
    return [value for value in (values if isinstance(values, tuple) else [values]) if isinstance(value, torch.Tensor)]


def _tasks(case: Case) -> dict[str, Task]:
    """Exits unless the rivals agree, to within what eager code loses in 16 bits."""
    results = _tensors(case.ours(*case.arguments))
    for ours, theirs in zip(results, _tensors(case.eager(*case.arguments))):
        if ours.shape != theirs.shape or (ours.float() - theirs).norm() > 0.02 * ours.float().norm():
            sys.exit(f"error: the eager code of `{case.name}` computes something else")
    moved_bytes = sum(tensor.nbytes for tensor in _tensors(case.arguments) + results)
    source, target = torch.zeros(2, moved_bytes // 8, device=results[0].device)
    return {
        OURS: functools.partial(case.ours, *case.arguments),
        EAGER: functools.partial(case.eager, *case.arguments),
        COPY: functools.partial(target.copy_, source),
    }


def _each_case(tokens: int, device: str, match: str):
    ops = opsbuild.load("transformer_inference")
    for dtype_name, dtype in DTYPES.items():
        torch.manual_seed(0)
        yield from ((dtype_name, case) for case in all_cases(ops, tokens, dtype, device) if match in case.name)


@torch.inference_mode()
def cpu_timings(rounds: int, match: str = "") -> list[Timing]:
    keep_freed_memory()
    timings = []
    for tokens in (1, MANY_TOKENS):
        for dtype, case in _each_case(tokens, "cpu", match):
            torch.compiler.reset()
            compiled = torch.compile(case.eager, fullgraph=True, dynamic=False)
            tasks = {**_tasks(case), COMPILED: functools.partial(compiled, *case.arguments)}
            seconds = interleave(tasks, rounds, timer=_steady_time_s)
            timings.append(Timing(case.name, tokens, dtype, case.eager_target, seconds))
    return timings


def target_rows(timings: list[Timing]) -> list[Row]:
    """The fused kernel that gains least and all that miss their target, plain layer_norm, and the geometric means."""
    rows = []
    judged = [timing for timing in timings if timing.tokens == MANY_TOKENS and timing.eager_target]
    fused = [timing for timing in judged if timing.eager_target > 1]
    slowest = min(fused, key=lambda timing: timing.speedup(EAGER), default=None)
    for timing in judged:
        note = ": the fused kernel that gains least" if timing is slowest else ""
        row = timing.row(f"{timing.name}, {timing.dtype}, {timing.tokens} tokens{note}", EAGER, timing.eager_target)
        if note or row.missed or timing not in fused:
            rows.append(row)
    for size, tokens in [("1 token", 1), (f"{MANY_TOKENS} tokens", MANY_TOKENS)]:
        seconds = [timing.seconds for timing in timings if timing.tokens == tokens]
        means = (statistics.geometric_mean(each[rival] for each in seconds) for rival in (OURS, COMPILED))
        rows.append(Row(f"geometric mean of all cases, {size}", COMPILED, *means, 1.0))
    return rows


def tiny_call_rows(rounds: int) -> list[Row]:
    """Each beside the built-in operator that has the same arguments and result."""
    ops = opsbuild.load("transformer_inference")
    x, weight, bias = torch.randn(1, 8), torch.randn(8), torch.randn(8)
    calls = {
        "layer_norm": (lambda: ops.layer_norm(x, weight, bias, 1e-5), lambda: torch.layer_norm(x, [8], weight, bias)),
        "bias_add": (lambda: ops.bias_add(x, bias), lambda: torch.add(x, bias)),
    }
    rows = []
    for mode in (torch.inference_mode, torch.no_grad):
        for (name, (ours, builtin)), peer in zip(calls.items(), ["torch.layer_norm", "torch.add"]):
            with mode():
                seconds = interleave({OURS: ours, peer: builtin}, 3 * rounds, timer=_steady_time_s)
            rows.append(Row(f"{name} of 8 numbers, under {mode.__name__}", peer, seconds[OURS], seconds[peer], 0.5))
    return rows


@torch.inference_mode()
def gpu_rows(rounds: int = 15, match: str = "") -> list[Row]:
    if not torch.cuda.is_available():
        print("no GPU is visible, so the GPU rows are left out", file=sys.stderr)
        return []
    rows = []
    for dtype, case in _each_case(GPU_TOKENS, "cuda", match):
        timing = Timing(case.name, GPU_TOKENS, dtype, 1.0, interleave(_tasks(case), rounds, timer=gpu_time_s))
        measure = f"{case.name} on {torch.cuda.get_device_name()}, {dtype}, {GPU_TOKENS} tokens"
        rows += [timing.row(measure, EAGER, 1.0), timing.row(measure, COPY, 0.85 if case.streams else None)]
    return rows


def print_timings(timings: list[Timing]) -> None:
    """A table for each size, with our time and how many times that each rival takes."""
    peers = {"Eager": EAGER, "Compiled": COMPILED, "Copy": COPY}
    for tokens in (MANY_TOKENS, 1):
        lines: dict[str, list[str]] = {}
        for timing in timings:
            if timing.tokens == tokens:
                ratios = [f"{timing.speedup(peer):.2f}x" for peer in peers.values()]
                lines.setdefault(timing.name, [timing.name]).extend([duration(timing.seconds[OURS]), *ratios])
        titles = [title for dtype in DTYPES for title in (f"Ours, {dtype}", *peers)]
        print_table(["1 token" if tokens == 1 else f"{tokens} tokens", *titles], lines.values())
        print()


def cpu_rows(rounds: int = 15, match: str = "", chart: str | None = None) -> list[Row]:
    """Prints every timing, and returns those that have a target."""
    timings = cpu_timings(rounds, match)
    if not timings:
        sys.exit(f"error: no kernel has `{match}` in its name")
    print_timings(timings)
    if chart:
        from chart import draw_speedups

        draw_speedups([each for each in timings if each.tokens == MANY_TOKENS], [EAGER, COMPILED], chart)
    return target_rows(timings) + tiny_call_rows(rounds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", choices=["cpu", "gpu"], help="default: both")
    parser.add_argument("--match", default="", metavar="TEXT", help="only the kernels with this in their name")
    parser.add_argument("--rounds", type=int, default=15, help="timings of each rival (default: 15)")
    parser.add_argument("--chart", metavar="FILE", help="draw the CPU's results at 512 tokens; needs matplotlib")
    arguments = parser.parse_args()
    rows = []
    if arguments.only != "gpu":
        rows += cpu_rows(arguments.rounds, arguments.match, arguments.chart)
    if arguments.only != "cpu":
        rows += gpu_rows(arguments.rounds, arguments.match)
    print_rows(rows)


if __name__ == "__main__":
    main()
