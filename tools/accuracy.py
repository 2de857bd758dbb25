"""Shows that whole models run as one cluster and give TensorFlow's answers.

  python -m tools.accuracy [all [DIR]]   export each model, run it under the plugin, and check it
  python -m tools.accuracy export DIR    store the models and TensorFlow's answers
  python -m tools.accuracy check DIR     run the stored models; needs no TensorFlow

The exit status is 1 if any model fails. docs/models.md describes the method.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import math
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

if not __package__:
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from tfbridge.runtime.options import BACKENDS, PRECISIONS
from tools.models import catalog, stored, tasks
from tools.models.checking import Result
from tools.models.workers import run_each

_COLUMNS = {
    "Model": ("model", ""),
    "Offloaded": ("offloaded", ".1%"),
    "Clusters": ("clusters", ""),
    "Kernels": ("kernels", ""),
    "Dependence": ("dependence", ".2f"),
    "Backend": ("backend", ""),
    "Precision": ("precision", ""),
    "Error": ("error", ".1e"),
    "Plugin's error": ("plugin_error", ".1e"),
    "Limit": ("limit", ".1e"),
}


def _verdict(result: Result) -> str:
    return "FAILED" if result.faults else "PASSED"


def _table(results: Sequence[Result]) -> str:
    """In Markdown, without the columns that were measured for no model."""
    columns = []
    for title, (name, spec) in _COLUMNS.items():
        values = [getattr(result, name) for result in results]
        if any(value is not None for value in values):
            columns.append([title, *("" if value is None else format(value, spec) for value in values)])
    columns.append(["Result", *map(_verdict, results)])
    widths = [max(map(len, column)) for column in columns]
    header, *rows = ([cell.ljust(width) for cell, width in zip(row, widths)] for row in zip(*columns))
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["-" * width for width in widths], *rows])


def _record(result: Result) -> dict[str, Any]:
    """JSON has no infinity, so an error that is not finite is null. The faults still name it."""
    fields = dataclasses.asdict(result).items()
    record = {name: None if isinstance(x, float) and not math.isfinite(x) else x for name, x in fields}
    return record | {"result": _verdict(result)}


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("command", nargs="?", choices=("all", "export", "check"), default="all")
    parser.add_argument(
        "directory", nargs="?", type=Path, metavar="DIR", help="a folder for each model goes here"
    )
    parser.add_argument("--models", metavar="A,B", help=f"some of {', '.join(catalog.BUILDERS)}")
    parser.add_argument("--backend", type=str.upper, choices=BACKENDS, help="default: GPU if there is one")
    parser.add_argument("--precision", choices=PRECISIONS, help="of float32 models' products")
    parser.add_argument("--jobs", type=int, default=1, metavar="N", help="how many processes to use")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
    args = parser.parse_intermixed_args(argv)
    if args.command != "all" and args.directory is None:
        parser.error(f"{args.command} needs a directory")
    if args.jobs < 1:
        parser.error(f"--jobs must be 1 or more, not {args.jobs}")
    if args.json and not args.json.parent.is_dir():
        parser.error(f"--json: there is no directory {args.json.parent}")

    known = list(catalog.BUILDERS)
    if args.command == "check":
        order = {name: place for place, name in enumerate(known)}
        names = [name for name in stored.stored_names(args.directory) if name not in catalog.TIMED_ONLY]
        known = sorted(names, key=lambda name: order.get(name, len(order)))
        if not known:
            parser.error(f"{args.directory} holds no models; write them with the command export")
    if args.models is None:
        args.models = [name for name in known if args.command != "export" or name not in catalog.PRETRAINED]
    else:
        args.models = list(dict.fromkeys(name.strip() for name in args.models.split(",")))
    if unknown := [name for name in args.models if name not in known]:
        parser.error(f"there is no model {unknown[0]!r}; the models are {', '.join(known)}")
    return args


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
    options = {"backend": args.backend, "precision": args.precision}
    task = {
        "all": functools.partial(tasks.export_and_check_one, **options),
        "export": tasks.export_one,
        "check": functools.partial(tasks.check_one, **options),
    }[args.command]
    results: list[Result] = []
    with (
        contextlib.nullcontext(args.directory) if args.directory else tempfile.TemporaryDirectory() as folder
    ):
        for result in run_each(functools.partial(task, directory=Path(folder)), args.models, args.jobs):
            results.append(result)
            error = "" if result.error is None else f", error {result.error:.1e}"
            print(
                f"[{len(results)}/{len(args.models)}] {result.model} {_verdict(result)}{error}",
                file=sys.stderr,
            )
    results.sort(key=lambda result: args.models.index(result.model))

    print(_table(results))
    for result in results:
        for fault in result.faults:
            print(f"\n{result.model}: {fault}")
    if args.json:
        args.json.write_text(json.dumps(list(map(_record, results)), indent=2) + "\n")
    return int(any(result.faults for result in results))


if __name__ == "__main__":
    sys.exit(main())
