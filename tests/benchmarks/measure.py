"""Times rivals side by side, and prints their ratios against targets."""

from __future__ import annotations

import ctypes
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
    moved_bytes: int = 0  # what our call must read and write, if its speed is that of the memory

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


def steady_time_s(task: Task) -> float:
    """After a rival has run, the last-level cache takes about eight calls to settle. Then 2 ms of calls are timed."""
    repeats = max(1, int(2e-3 / min(wall_time_s(task) for _ in range(8))))
    start = time.perf_counter()
    for _ in range(repeats):
        task()
    return (time.perf_counter() - start) / repeats


def keep_freed_memory() -> None:
    """glibc gives large blocks back to the system, by rules that depend on what ran before. A call then spends most of
    its time on page faults, and eager code, with its temporaries, the most. This spares every rival that."""
    trim_threshold, most_mappings = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(most_mappings, 0)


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


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.{1 if seconds < 1e-4 else 0}f} µs"
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.2f} ms"


def rate(moved_bytes: int, seconds: float) -> str:
    return f"{moved_bytes / seconds / 1e9:.1f}"


def print_table(titles: list[str], lines: Iterable[list[str]]) -> None:
    """Prints Markdown."""
    table = [titles, *lines]
    widths = [max(map(len, column)) for column in zip(*table)]
    table.insert(1, ["-" * width for width in widths])
    for cells in table:
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, widths)) + " |")


def print_rows(rows: Iterable[Row]) -> None:
    lines = []
    for row in rows:
        target = "" if row.target is None else f"{row.target:.2f}x {'MISSED' if row.missed else 'met'}"
        ours = duration(row.ours_s) + (f", {rate(row.moved_bytes, row.ours_s)} GB/s" if row.moved_bytes else "")
        lines.append([row.measure, row.peer, ours, duration(row.peer_s), f"{row.speedup:.2f}x", target])
    print_table(["Measure", "Peer", "Ours", "Theirs", "Speed-up", "Target"], lines)
