"""Times work on a GPU, with or without the host's part in it, and measures the speed of the GPU's memory."""

from __future__ import annotations

import functools
import statistics
from typing import Sequence

import torch
from measure import Task


def gpu_time_s(task: Task, repeats: int = 10) -> float:
    """Calls are queued back to back, as in training, so the host's time counts only where the GPU waits for it."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    task()
    start.record()
    for _ in range(repeats):
        task()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / repeats


def captured(calls: Sequence[Task]) -> Task:
    """Returns a task that replays all the calls from one CUDA graph, in which the host plays no part."""
    calls[0]()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    return graph.replay


@functools.cache
def copy_bytes_per_s() -> float:
    """The bytes read and written by a copy of 1 GiB, which is large enough for its start and end not to matter."""
    source, target = torch.randn(2, 2**28, device="cuda")
    return 2 * source.nbytes / statistics.median(gpu_time_s(lambda: target.copy_(source)) for _ in range(7))
