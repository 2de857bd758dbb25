"""A run's results as Markdown tables."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

Row = dict[str, Any]
KERNEL_GROUPS = ("core", "fusion", "attention")


def median(row: Row, contender: str) -> float | None:
    times = row["microseconds"].get(contender)
    return statistics.median(times) if times else None


def _number(value: float | None, digits: int = 0) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


def _speedup(row: Row, *peers: str) -> float | None:
    """How many times faster than the fastest of these."""
    ours, theirs = median(row, "tfbridge"), [time for peer in peers if (time := median(row, peer))]
    return min(theirs) / ours if ours and theirs else None


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    rule = "|---" + "|--:" * (len(heading) - 1) + "|"
    return [f"| {' | '.join(heading)} |", rule, *lines, ""] if lines else []


def _ours(row: Row) -> str:
    return f"FAILED: {row['failure']}" if "failure" in row else _number(median(row, "tfbridge"))


def _kernels(rows: Sequence[Row]) -> list[str]:
    peers = "xla", "inductor", "eager"
    heading = "Case", "Floor", "tfbridge", "XLA", "Inductor", "Eager", "x XLA", "x best peer", "Temporary MB"
    cells = (
        [row["test"], _number(row["floor"]), _ours(row), *(_number(median(row, peer)) for peer in peers)]
        + [_number(_speedup(row, *some), 2) for some in (["xla"], peers)]
        + [_number(row.get("temporary_bytes", 0) / 1e6)]
        for row in rows
    )
    means = []
    for group in *KERNEL_GROUPS, "all":
        chosen = [row for row in rows if group in ("all", row["group"]) and _speedup(row, "xla")]
        if chosen:
            over_xla = statistics.geometric_mean(_speedup(row, "xla") for row in chosen)
            over_floor = statistics.geometric_mean(median(row, "tfbridge") / row["floor"] for row in chosen)
            means.append([f"{group} ({len(chosen)})", f"{over_xla:.2f}", f"{over_floor:.2f}"])
    return _table(heading, cells) + _table(["Geometric mean", "x XLA", "Time / floor"], means)


def _models(rows: Sequence[Row]) -> list[str]:
    cells = (
        [row["test"], _ours(row), _number(median(row, "xla")), _number(median(row, "torch"))]
        + [_number(_speedup(row, peer), 2) for peer in ("xla", "torch")]
        + [_number(each and each["peak_bytes"] / 1e6) for each in (row, row.get("xla"))]
        for row in rows
    )
    heading = "Model", "tfbridge", "XLA", "Tuned PyTorch", "x XLA", "x PyTorch", "Peak MB", "XLA's peak MB"
    return _table(heading, cells)


def _host(rows: Sequence[Row]) -> list[str]:
    cells = []
    for row in rows:
        speedup = _speedup(row, "on the GPU")
        cells.append(
            [row["test"], _ours(row), _number(median(row, "on the GPU")), _number(speedup and 1 / speedup, 2)]
        )
    return _table(["Call", "Host arrays", "GPU arrays", "Ratio"], cells)


def _rates(rows: Sequence[Row]) -> list[str]:
    cells = []
    for row in rows:
        time = median(row, "tfbridge")
        cells.append(
            [row["test"], str(row["batch"]), _ours(row), _number(time and row["batch"] * 1e6 / time)]
        )
    return _table(["Model", "Batch", "tfbridge", "Samples a second"], cells)


def _startup(startups: Sequence[Row], rows: Sequence[Row]) -> list[str]:
    xla = {row["test"]: row.get("xla", {}) for row in rows}
    heading = (
        "Model",
        "XLA's compile, s",
        "Opening the GPU, s",
        "Empty cache, s",
        "Warm cache, s",
        "Second size, s",
    )
    cells = []
    for each in startups:
        theirs, (first, second, *later) = xla.get(each["test"], {}), each["empty_cache"]["seconds"]
        seconds = (
            theirs.get("compile_seconds"),
            each["warm_cache"]["opening_seconds"],
            first,
            each["warm_cache"]["seconds"][0],
            second,
            max(later),
        )
        cells.append([each["test"], *(_number(s, 2) for s in seconds)])
    return _table([*heading, "Slowest later size, s"], cells)


def markdown(run: dict[str, Any]) -> str:
    def of(*groups: str) -> list[Row]:
        return [row for row in run["results"] if row["group"] in groups]

    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    lines = [
        f"{run['hardware']['gpu']}, driver {run['hardware']['driver']}; {versions}. Times are in µs.",
        "",
    ]
    lines += _kernels(of(*KERNEL_GROUPS)) + _models(of("model")) + _host(of("host", "door"))
    return "\n".join(lines + _startup(run["startup"], of("model")) + _rates(of("table")))
