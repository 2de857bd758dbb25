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
    return min(theirs) / ours if ours and theirs and "failure" not in row else None


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    rule = "|---" + "|--:" * (len(heading) - 1) + "|"
    return [f"| {' | '.join(heading)} |", rule, *lines, ""] if lines else []


def _in_a_line(text: str) -> str:
    return " ".join(text.split())[:200].replace("|", "\\|")


def _ours(row: Row) -> str:
    return f"FAILED: {_in_a_line(row['failure'])}" if "failure" in row else _number(median(row, "tfbridge"))


def _kernels(rows: Sequence[Row]) -> list[str]:
    peers = {"xla": "XLA", "inductor": "Inductor", "eager": "Eager", "cudnn": "cuDNN"}
    heading = "Case", "Floor", "tfbridge", *peers.values(), "x XLA", "x best peer", "Temporary MB"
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
        + [_number(_kernel_sum(row)), _number(len(row.get("launches", ())) or None)]
        for row in rows
    )
    heading = "Model", "tfbridge", "XLA", "Tuned PyTorch", "x XLA", "x PyTorch", "Sum of kernels", "Launches"
    lines = _table(heading, cells)
    if ratios := [ratio for row in rows if row["batch"] > 1 and (ratio := _speedup(row, "xla"))]:
        mean = statistics.geometric_mean(ratios)
        lines += [f"Geometric mean of the {len(ratios)} with batches above 1: {mean:.2f}x XLA.", ""]
    for row in rows:
        for peer, failure in row.get("peer_failures", {}).items():
            lines += [f"{row['test']}: {peer} failed: {_in_a_line(failure)}", ""]
    return lines


def _kernel_sum(row: Row) -> float | None:
    return sum(launch["microseconds"] for launch in row["launches"]) if "launches" in row else None


def _model_costs(rows: Sequence[Row]) -> list[str]:
    cells = []
    for row in rows:
        if "checked_against" in row:
            both = row, row.get("xla", {})
            checks = [f"{each['oracle']} {each['error']:.1e}" for each in row["checked_against"]]
            cells.append(
                [row["test"], *(_number(each.get("compile_seconds"), 1) for each in both)]
                + [_number(each["peak_bytes"] / 1e6 if "peak_bytes" in each else None) for each in both]
                + [", ".join(checks) or "UNCHECKED without XLA"]
            )
    heading = "Model", "Compile, s", "XLA's, s", "Peak MB", "XLA's peak MB", "Error against"
    return _table(heading, cells)


def _losses(rows: Sequence[Row]) -> list[str]:
    cells = []
    for row in rows:
        for name, each in ("tfbridge", row), ("XLA", row.get("xla", {})), ("PyTorch", row.get("torch", {})):
            if "losses" in each:
                first = ", ".join(f"{loss:.5f}" for loss in each["losses"])
                last, seconds = _number(each.get("last_loss"), 5), _number(each["compile_seconds"], 1)
                cells.append([f"{row['test']}, {name}", first, last, seconds])
    return _table(["Step", "First losses", "Loss after timing", "Compile, s"], cells)


def _host(rows: Sequence[Row]) -> list[str]:
    cells = []
    for row in rows:
        ours, computing, up, down = (median(row, x) for x in ("tfbridge", "on the GPU", "upload", "download"))
        ratio = ours / max(computing, up + down) if ours and computing and up and down else None
        cells.append([row["test"], _ours(row), *map(_number, (computing, up, down)), _number(ratio, 2)])
    heading = "Call", "Host arrays", "GPU arrays", "Upload", "Download", "x the longer of GPU and copies"
    return _table(heading, cells)


def launches(run: dict[str, Any]) -> str:
    """Where each model's time goes. Launches of like kernels share a line, with the first one's origin."""
    lines = []
    for row in run["results"]:
        alike: dict[tuple[str, str], list[Row]] = {}
        for launch in row.get("launches", ()):
            alike.setdefault((launch["kernel"], launch["call"]), []).append(launch)
        totals = {key: sum(launch["microseconds"] for launch in each) for key, each in alike.items()}
        cells = (
            [_in_a_line(text) for text in (*key, alike[key][0]["origin"])]
            + [str(len(alike[key])), _number(totals[key], 1)]
            for key in sorted(totals, key=lambda key: -totals[key])
        )
        lines += _table([row["test"], "Call", "Origin", "Launches", "Time"], cells)
    return "\n".join(lines)


def markdown(run: dict[str, Any]) -> str:
    def of(*groups: str) -> list[Row]:
        return [row for row in run["results"] if row["group"] in groups]

    versions = ", ".join(f"{name} {version}" for name, version in run["versions"].items())
    lines = [
        f"{run['hardware']['gpu']}, driver {run['hardware']['driver']}; {versions}. Times are in µs.",
        "",
    ]
    lines += _kernels(of(*KERNEL_GROUPS)) + _models(of("model")) + _model_costs(of("model"))
    lines += _models(of("step")) + _model_costs(of("step")) + _losses(of("step"))
    lines += _host(of("host", "door"))
    return "\n".join(lines)
