"""Replays the graphs that test.fuzz.record saved, and holds a backend to the answers. Needs no TensorFlow."""

import argparse
import functools
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

import tfbridge
from test.fuzz import cases
from test.fuzz.workers import Died, Restart, parse_numbers, run_cases
from test.support.numbers import assert_close
from tfbridge.errors import BackendError, InputError
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

MOST_SHOWN = 30
_load = functools.lru_cache(maxsize=2)(cases.load)


def _fault(case, backend):
    """What is wrong with the backend's answer, or "" if nothing is."""
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "case").write_bytes(case.bundle)
        model = tfbridge.load(Path(directory, "case"), backend=backend)
    try:
        results = model(**dict(zip(model.input_names, case.inputs, strict=True)))
    except InputError as error:
        return "" if case.expected is None else f"TensorFlow has an answer, but got {error}"
    if case.expected is None:
        return "TensorFlow raises an error, but got an answer"
    for number, comparison in enumerate(zip(results, case.expected, case.tolerances, strict=True)):
        try:
            assert_close(*comparison)
        except AssertionError as error:
            return f"result {number}, {comparison[1].dtype}{list(comparison[1].shape)}: {error}"
    return ""


def replay_case(folder, backend, number, announce):
    case, before = _load(cases.path_of(folder, number))[number], tfbridge.stats()
    try:
        return _fault(case, backend), tfbridge.stats().kernel_compiles - before.kernel_compiles
    except Exception as error:
        result = f"{type(error).__name__}: {error}", 0
        # A CUDA error may leave the process without its GPU.
        if isinstance(error, BackendError):
            raise Restart(result) from error
        return result


def replay(folder, backend, numbers=None, workers=1, seconds=math.inf):
    """Returns how many cases were asked for, and a record of each one that there was time for."""
    ops = {n: case.ops for path in sorted(folder.glob("cases-*.xz")) for n, case in cases.load(path).items()}
    chosen = [number for number in (ops if numbers is None else numbers) if number in ops]
    records = []
    for number, result in run_cases(
        functools.partial(replay_case, folder, backend), chosen, workers, seconds
    ):
        fault, kernels = (f"The process died: {result.how}.", 0) if isinstance(result, Died) else result
        records.append({"case": number, "fault": fault, "kernels": kernels, "ops": ops[number]})
    return len(chosen), sorted(records, key=lambda record: record["case"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backend", default="GPU")
    parser.add_argument("--cases", type=parse_numbers, help="Such as 0:2000 or 7,12. Default: all.")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="Stop after this long.")
    parser.add_argument(
        "--log", type=Path, default=os.devnull, help="A line for each case, with the whole fault."
    )
    arguments, started = parser.parse_args(), time.monotonic()
    open_backend(Options(backend=arguments.backend))
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    asked, records = replay(
        arguments.folder, arguments.backend, arguments.cases, arguments.workers, arguments.seconds
    )
    arguments.log.write_text("".join(json.dumps(record) + "\n" for record in records))
    failures = [record for record in records if record["fault"]]
    for record in failures[:MOST_SHOWN]:
        print(f"case {record['case']}: {' '.join(record['fault'].split()):.200}\n  {' '.join(record['ops'])}")
    print(
        f"{len(records)} of {asked} cases ran on {arguments.backend} in {time.monotonic() - started:.0f} s, "
        f"with {sum(record['kernels'] for record in records)} kernels compiled: "
        f"{len(records) - len(failures)} matched, {len(failures)} failed."
    )
    if failures:
        print("Failed:", ",".join(str(record["case"]) for record in failures))
    return bool(failures) or not records


if __name__ == "__main__":
    sys.exit(main())
