"""The transformer kernels beside torch eager, torch.compile and a copy. `transformer_inference` must be built.

python tests/benchmarks/inference.py [--only cpu|gpu] [--match TEXT] [--rounds N] [--chart docs/kernels.svg]
"""

from __future__ import annotations

import argparse
import functools
import statistics
import sys
from typing import NamedTuple

import torch
from gpu_timing import captured, copy_bytes_per_s, gpu_time_s
from inference_cases import COMPILED, COPY, EAGER, Case, cpu_cases, gpu_cases
from measure import Row, duration, interleave, keep_freed_memory, print_rows, print_table, rate, steady_time_s
from steps import DTYPES

import opsbuild

OURS = "ours"
MANY_TOKENS = 512
# On a GPU, calls take turns on copies of their arguments that together far exceed the L2 cache. A graph has enough
# calls for its own launch not to matter.
UNCACHED_BYTES, GRAPH_BYTES, MOST_CALLS = 2**28, 2**32, 64


class Timing(NamedTuple):
    """The median seconds of each rival, on one case at one size and dtype."""

    name: str
    tokens: int
    dtype: str
    targets: dict[str, float]
    moved_bytes: int
    seconds: dict[str, float]

    def speedup(self, peer: str) -> float:
        return self.seconds[peer] / self.seconds[OURS]

    def row(self, measure: str, peer: str, target: float | None) -> Row:
        return Row(measure, peer, self.seconds[OURS], self.seconds[peer], target, self.moved_bytes)


def _tensors(values) -> list[torch.Tensor]:
    return [value for value in (values if isinstance(values, tuple) else [values]) if isinstance(value, torch.Tensor)]


def _moved_bytes(case: Case) -> int:
    """Exits unless the rivals agree, to within what eager code loses in 16 bits."""
    results = _tensors(case.ours(*case.arguments))
    for ours, theirs in zip(results, _tensors(case.eager(*case.arguments))):
        if ours.shape != theirs.shape or (ours.float() - theirs).norm() > 0.02 * ours.float().norm():
            sys.exit(f"error: the eager code of `{case.name}` computes something else")
    return sum(tensor.nbytes for tensor in _tensors(case.arguments) + results)


def _rivals(case: Case) -> dict:
    torch.compiler.reset()
    peers = case.peers or {EAGER: case.eager, COMPILED: torch.compile(case.eager, fullgraph=True, dynamic=False)}
    return {OURS: case.ours, **peers}


def _time_on_cpu(case: Case, tokens: int, dtype: str, rounds: int) -> Timing:
    moved_bytes = _moved_bytes(case)
    source, target = torch.zeros(2, moved_bytes // 8)
    tasks = {rival: functools.partial(function, *case.arguments) for rival, function in _rivals(case).items()}
    tasks[COPY] = functools.partial(target.copy_, source)
    return Timing(case.name, tokens, dtype, case.targets, moved_bytes, interleave(tasks, rounds, timer=steady_time_s))


def _time_on_gpu(case: Case, dtype: str, rounds: int) -> list[Row]:
    moved_bytes = _moved_bytes(case) - case.unread_bytes
    copies = [case.arguments]
    while len(copies) * moved_bytes < UNCACHED_BYTES and len(copies) < MOST_CALLS:
        copies.append([each.clone() if isinstance(each, torch.Tensor) else each for each in case.arguments])
    calls = min(GRAPH_BYTES // moved_bytes + 1, MOST_CALLS)
    graphs = {
        rival: captured([functools.partial(function, *copies[call % len(copies)]) for call in range(calls)])
        for rival, function in _rivals(case).items()
    }
    seconds = interleave(graphs, rounds, timer=lambda graph: gpu_time_s(graph, repeats=1) / calls)
    ours = seconds.pop(OURS)
    peers = {COPY: moved_bytes / copy_bytes_per_s(), **seconds}
    return [
        Row(f"{case.name}, {dtype}", peer, ours, peers[peer], case.targets.get(peer), moved_bytes) for peer in peers
    ]


def _each_case(make_cases, match: str):
    ops = opsbuild.load("transformer_inference")
    for dtype_name, dtype in DTYPES.items():
        torch.manual_seed(0)
        yield from ((dtype_name, case) for case in make_cases(ops, dtype) if match in case.name)


@torch.inference_mode()
def cpu_timings(rounds: int, match: str = "") -> list[Timing]:
    keep_freed_memory()
    return [
        _time_on_cpu(case, tokens, dtype, rounds)
        for tokens in (1, MANY_TOKENS)
        for dtype, case in _each_case(functools.partial(cpu_cases, tokens=tokens), match)
    ]


def target_rows(timings: list[Timing]) -> list[Row]:
    """The targets against a copy, those against eager that are missed, and the geometric means."""
    rows = []
    for timing in timings:
        for peer, target in timing.targets.items() if timing.tokens == MANY_TOKENS else []:
            row = timing.row(f"{timing.name}, {timing.dtype}, {timing.tokens} tokens", peer, target)
            if peer == COPY or row.missed or timing.name == "layer_norm":
                rows.append(row)
    for size, tokens in [("1 token", 1), (f"{MANY_TOKENS} tokens", MANY_TOKENS)]:
        seconds = [timing.seconds for timing in timings if timing.tokens == tokens]
        means = (statistics.geometric_mean(each[rival] for each in seconds) for rival in (OURS, COMPILED))
        rows.append(Row(f"geometric mean of all cases, {size}", COMPILED, *means, 1.0))
    return rows


@torch.inference_mode()
def gpu_rows(rounds: int = 15, match: str = "") -> list[Row]:
    if not torch.cuda.is_available():
        print("no GPU is visible, so the GPU rows are left out", file=sys.stderr)
        return []
    print(f"The GPU is {torch.cuda.get_device_name()}. A copy moves {rate(copy_bytes_per_s(), 1)} GB/s.\n")
    return [row for dtype, case in _each_case(gpu_cases, match) for row in _time_on_gpu(case, dtype, rounds)]


def print_timings(timings: list[Timing]) -> None:
    """A table for each size, with our time and how many times that each rival takes."""
    peers = {"Eager": EAGER, "Compiled": COMPILED, "Copy": COPY}
    for tokens in (MANY_TOKENS, 1):
        lines: dict[str, list[str]] = {}
        for timing in timings:
            if timing.tokens == tokens:
                ratios = [f"{timing.speedup(peer):.2f}x" for peer in peers.values()]
                ours = [duration(timing.seconds[OURS]), rate(timing.moved_bytes, timing.seconds[OURS])]
                lines.setdefault(timing.name, [timing.name]).extend([*ours, *ratios])
        titles = [title for dtype in DTYPES for title in (f"Ours, {dtype}", "GB/s", *peers)]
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
    return target_rows(timings)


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
