"""Times rivals side by side, and prints their ratios against targets."""

from __future__ import annotations

import statistics
import time
from typing import Callable, Iterable, Mapping, NamedTuple

Task = Callable[[], object]


class Row(NamedTuple):
    """Our median time beside a peer's. The target is the least that `speedup` should be."""

    measure: str
    peer: str
    ours_s: float
    peer_s: float
    target: float | None = None

    @property
    def speedup(self) -> float:
        return self.peer_s / self.ours_s

    @property
    def missed(self) -> bool:
        return self.target is not None and self.speedup < self.target


def wall_time_s(task: Task) -> float:
    start = time.perf_counter()
    task()
    return time.perf_counter() - start


def interleave(
    tasks: Mapping[str, Task], rounds: int, warmups: int = 1, timer: Callable[[Task], float] = wall_time_s
) -> dict[str, float]:
    """Each task's median seconds. A round runs all of them, starting one further on than the last round did, so that
    a noisy neighbour or a warm cache favours none."""
    names = list(tasks)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for number in range(warmups + rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(timer(tasks[name]))
    return {name: statistics.median(times[warmups:]) for name, times in samples.items()}


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.2f} ms"


def print_rows(rows: Iterable[Row]) -> None:
    """Prints a Markdown table."""
    table = [["Measure", "Peer", "Ours", "Theirs", "Speed-up", "Target"]]
    for row in rows:
        target = "" if row.target is None else f"{row.target:.2f}x {'MISSED' if row.missed else 'met'}"
        table.append(
            [row.measure, row.peer, _duration(row.ours_s), _duration(row.peer_s), f"{row.speedup:.2f}x", target]
        )
    widths = [max(map(len, column)) for column in zip(*table)]
    table.insert(1, ["-" * width for width in widths])
    for cells in table:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, widths)) + " |")
