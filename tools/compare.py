"""Compare two results of tools/benchmark.py, and say whether the new one may be merged.

Usage: python tools/compare.py NEW.json OLD.json

Prints a Markdown table and a verdict. Exits with 1 if a test got slower, failed or is missing, and with 2
if the two results cannot be compared.
"""

import json
import math
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from absl import app

LARGEST_LOSS = 0.03
ENGINE = "tfbridge"
SLOWER, FAILED, MISSING = "SLOWER", "FAILED", "MISSING"

Key = tuple[str, int | None]
"""A test and its batch."""


class IncomparableError(Exception):
    pass


@dataclass(frozen=True)
class Run:
    hardware: dict[str, str]
    versions: dict[str, str]
    rates: dict[Key, list[float]]
    """The rate of each repeat. A test that failed has none."""


def read(path: str) -> Run:
    try:
        data = json.loads(Path(path).read_bytes())
        run = Run(dict(data["hardware"]), dict(data.get("versions", {})), {})
        for result in data["results"]:
            key = str(result["test"]), result.get("batch")
            times = [] if result.get("failure") else result["microseconds"][ENGINE]
            if key in run.rates:
                raise IncomparableError(f"{path} has two results for {_name(key)}.")
            if not (times or result.get("failure")) or not all(0 < time < math.inf for time in times):
                raise IncomparableError(f"{path} has impossible times for {_name(key)}: {times}.")
            run.rates[key] = [(key[1] or 1) / time * 1e6 for time in times]
    except OSError as error:
        raise IncomparableError(f"{path}: {error.strerror}.") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise IncomparableError(f"{path} is not a result of tools/benchmark.py: {cause}.") from None
    return run


def _name(key: Key) -> str:
    return key[0] if key[1] is None else f"{key[0]} at batch {key[1]}"


def rate(rates: list[float]) -> float:
    """That of the median time."""
    return 1 / statistics.median(1 / each for each in rates)


def spread(rates: list[float]) -> float:
    """The range of the repeats' middle half, as a share of their rate. One hiccup must not hide a loss."""
    if len(rates) < 2:
        return 0.0
    low, _, high = statistics.quantiles(rates, n=4, method="inclusive")
    return (high - low) / rate(rates)


def flag(new: list[float] | None, old: list[float] | None) -> str:
    if new is None:
        return MISSING
    if not new:
        return FAILED
    if not old:
        return "new" if old is None else "mended"
    change = rate(new) / rate(old) - 1
    if abs(change) <= LARGEST_LOSS:
        return ""
    if abs(change) <= spread(new) + spread(old):
        return "within the spread"
    return SLOWER if change < 0 else "faster"


def compare(new: Run, old: Run) -> tuple[str, bool]:
    """The report, and whether the new run may be merged."""
    if new.hardware != old.hardware:
        hardware = (", ".join(f"{part} {name}" for part, name in run.hardware.items()) for run in (new, old))
        raise IncomparableError(
            f"The hardware differs: {' against '.join(hardware)}. Run both on one machine."
        )
    if not new.rates.keys() & old.rates.keys():
        raise IncomparableError("The two results have no test in common.")
    lines = [
        "| Test | Batch | New rate (/s) | Old rate (/s) | Difference | Flag |",
        "|---|--:|--:|--:|--:|---|",
    ]
    objections = []
    for key in new.rates | old.rates:
        ours, theirs = new.rates.get(key), old.rates.get(key)
        mark = flag(ours, theirs)
        rates = [f"{rate(each):,.1f}" if each else "-" for each in (ours, theirs)]
        difference = f"{rate(ours) / rate(theirs) - 1:+.1%}" if ours and theirs else "-"
        cells = [key[0].replace("|", "\\|"), "-" if key[1] is None else str(key[1]), *rates, difference, mark]
        lines.append(f"| {' | '.join(cells)} |")
        if mark in (SLOWER, FAILED, MISSING):
            objections.append(f"{_name(key)} ({mark.lower()})")
    lines.append("")
    for name in new.versions | old.versions:
        if (ours_version := new.versions.get(name)) != (theirs_version := old.versions.get(name)):
            lines += [f"{name} was {theirs_version or 'absent'}, and is now {ours_version or 'absent'}.", ""]
    if objections:
        lines.append(f"**Not recommended to merge:** {', '.join(objections)}.")
    else:
        lines.append(f"**OK to merge:** no test lost more than {LARGEST_LOSS:.0%} and the runs' own spread.")
    return "\n".join(lines), not objections


def main(argv: list[str]) -> int:
    if len(argv) != 3:
        raise app.UsageError("Name two results: NEW.json OLD.json", exitcode=2)
    try:
        report, may_merge = compare(read(argv[1]), read(argv[2]))
    except IncomparableError as error:
        print(error, file=sys.stderr)
        return 2
    print(report)
    return 0 if may_merge else 1


if __name__ == "__main__":
    app.run(main)
