"""Draws the results for the kernels and for first builds."""

from __future__ import annotations

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

COLOURS = ["#1f6fb2", "#e08a1e"]
BAR = 0.4  # of a kernel's line


def _draw_panel(axes, timings, peers) -> None:
    for number, (peer, colour) in enumerate(zip(peers, COLOURS)):
        speedups = [timing.speedup(peer) for timing in timings]
        places = [line + (number - 0.5) * BAR for line in range(len(timings))]
        bars = axes.barh(places, [speedup - 1 for speedup in speedups], BAR, left=1, color=colour, label=f"over {peer}")
        axes.bar_label(bars, [f"{speedup:.1f}" for speedup in speedups], padding=2, fontsize=7)
    axes.set_yticks(range(len(timings)), [timing.name for timing in timings])
    axes.set_ylim(len(timings) - 0.4, -0.6)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}x"))
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)


def draw_speedups(timings, peers: list[str], path: str) -> None:
    """A panel for each dtype, and in it a bar for each kernel and peer. The file's suffix chooses its format."""
    dtypes = list(dict.fromkeys(timing.dtype for timing in timings))
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(timings) / len(dtypes)), layout="constrained")
    panels = figure.subplots(1, len(dtypes), sharex=True, sharey=True)
    for axes, dtype in zip(panels, dtypes):
        _draw_panel(axes, [timing for timing in timings if timing.dtype == dtype], peers)
        axes.set_title(dtype)
    speedups = [timing.speedup(peer) for timing in timings for peer in peers]
    panels[0].set_xlim(min(1, *speedups) / 1.4, max(speedups) * 1.4)
    figure.suptitle(f"Speed-up of the kernels on the CPU, at {timings[0].tokens} tokens")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(peers), frameon=False)
    _save(figure, path)


def draw_first_builds(seconds: dict[str, tuple[float, float]], path: str) -> None:
    """`seconds` has our time and plain pip's for each package."""
    figure = Figure(figsize=(8, 1 + 0.45 * len(seconds)), layout="constrained", facecolor="white")
    axes = figure.subplots()
    ours, plain = zip(*seconds.values())
    lines = range(len(seconds))
    axes.barh([line - BAR / 2 for line in lines], plain, BAR, color="#b0b0b0", label="pip")
    bars = axes.barh([line + BAR / 2 for line in lines], ours, BAR, color=COLOURS[0], label="opsbuild run -- pip")
    axes.bar_label(bars, [f"{theirs / mine:.1f}x" for mine, theirs in seconds.values()], padding=3)
    axes.set_yticks(lines, list(seconds))
    axes.invert_yaxis()
    axes.set_xlabel("Seconds for a first build, with empty caches, on two cores")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: str) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "opsbuild"}):
        figure.savefig(path, metadata={"Date": None})
