"""A run's speed-ups over XLA, as a picture."""

from pathlib import Path
from typing import Any

from tools.benchmarks.report import KERNEL_GROUPS, median

PYTORCH = "inductor", "eager", "cudnn", "torch"


def draw(run: dict[str, Any], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    groups = *KERNEL_GROUPS, "model"
    rows = [row for row in run["results"] if row["group"] in groups and median(row, "xla")]
    figure = Figure(figsize=(8, 1.2 + 0.23 * len(rows)), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [row["test"] for row in rows],
        [median(row, "xla") / median(row, "tfbridge") for row in rows],
        color="#4c8fc9",
        label="tfbridge",
    )
    axes.bar_label(bars, fmt="%.2f", padding=8, fontsize=8)
    peers = [
        (median(row, "xla") / min(times), place)
        for place, row in enumerate(rows)
        if (times := [time for peer in PYTORCH if (time := median(row, peer))])
    ]
    if peers:
        axes.scatter(*zip(*peers), color="#d9730d", marker="D", s=14, zorder=3, label="PyTorch at its best")
    axes.axvline(1, color="black", linewidth=0.8, label="XLA")
    axes.set(xlabel=f"Speed as a multiple of XLA's, on {run['hardware']['gpu']}", ylim=(len(rows), -1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper right", frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tfbridge"}):
        figure.savefig(path, metadata={"Date": None})
