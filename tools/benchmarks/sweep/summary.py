"""A sweep's report: the worst cases first, then the means."""

import math
import statistics
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from tools.benchmarks.sweep.drawing import KNOWN

PEERS = ("xla", "torch", "cudnn")
LEAST_OF_XLA, LEAST_OF_BEST = 0.9, 0.8

Row = dict[str, Any]


def with_earlier_peers(row: Row, earlier: Iterable[Row], without: Collection[str]) -> Row:
    for old in earlier:
        if old["test"] == row["test"]:
            times = {
                peer: old["microseconds"][peer]
                for peer in PEERS
                if peer in old["microseconds"] and peer not in without
            }
            return row | {"microseconds": row["microseconds"] | times}
    return row


def _time(row: Row, name: str) -> float | None:
    """The best round, since another worker's stray work can only add to one."""
    return min(row["microseconds"].get(name, ()), default=None)


def speedup(row: Row, peers: Sequence[str] = PEERS) -> float | None:
    """Over the fastest of these peers."""
    ours, theirs = _time(row, "tfbridge"), [time for peer in peers if (time := _time(row, peer))]
    return min(theirs) / ours if ours and theirs else None


def _line(*cells: Any) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def _number(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _cases(rows: Sequence[Row]) -> list[str]:
    lines = [
        _line("Case", "Floor, µs", "tfbridge", "XLA", "PyTorch", "cuDNN", "x XLA", "x best", "Notes"),
        "|---|" + "--:|" * 7 + "---|",
    ]
    for row in sorted(rows, key=lambda row: 0 if "failure" in row else speedup(row) or math.inf):
        times = [row.get("floor"), *(_time(row, name) for name in ("tfbridge", *PEERS))]
        notes = [f"FAILED: {row['failure']}"] if "failure" in row else []
        notes += [f"no {part}: {why[:100]}" for part, why in row["absent"].items()]
        lines.append(
            _line(
                f"{row['group']}/{row['test']}",
                *(_number(time, ",.0f") for time in times),
                *(_number(speedup(row, peers), ".2f") for peers in (["xla"], PEERS)),
                "; ".join(notes).replace("|", "/"),
            )
        )
    return lines


def _means(name: str, rows: Sequence[Row]) -> str:
    cells = []
    for peers, least in (["xla"], LEAST_OF_XLA), (PEERS, LEAST_OF_BEST):
        ratios = [ratio for row in rows if (ratio := speedup(row, peers))]
        below = f"{sum(ratio < least for ratio in ratios)} of {len(ratios)}"
        cells += [f"{statistics.geometric_mean(ratios):.2f}", below] if ratios else ["", ""]
    return _line(name, len(rows), sum("failure" in row for row in rows), *cells)


def markdown(results: dict[str, Any]) -> str:
    rows = results["results"]
    drawn, known = ([row for row in rows if (row["group"] == KNOWN) == side] for side in (False, True))
    families = sorted({row["group"] for row in drawn})
    held = sum((Counter(row.get("gpu_seconds", {})) for row in rows), Counter())
    lines = [
        *_cases(drawn),
        *(["", *_cases(known)] if known else []),
        "",
        _line(
            "Family", "Cases", "Failed", "x XLA", f"Below {LEAST_OF_XLA}", "x best", f"Below {LEAST_OF_BEST}"
        ),
        "|---|" + "--:|" * 6,
        *(_means(family, [row for row in drawn if row["group"] == family]) for family in families),
        _means("All that were drawn", drawn),
        *([_means("Known, counted apart", known)] if known else []),
        "",
        f"Seed {results['seed']}: {len(rows)} of {results['cases']} cases.",
        f"GPU: {results['hardware']['gpu']}. Times are the best of the rounds, and means are geometric.",
        "Seconds on the GPU: "
        + ", ".join(f"{purpose} {seconds:.0f}" for purpose, seconds in held.most_common())
        + ".",
    ]
    if results["peers_from"]:
        lines.append(f"This is not one run: the peers' times are from {results['peers_from']}.")
    if results["tuned_together"]:
        lines.append("The peers of several cases autotuned at once, so they may have chosen slower kernels.")
    return "\n".join(lines)
