"""Records random graphs with TensorFlow's answers, for a machine that has a GPU and no TensorFlow."""

import argparse
import functools
import tempfile
from pathlib import Path

from test.fuzz import cases
from test.fuzz.campaign import set_up_tensorflow
from test.fuzz.workers import Died, parse_numbers, run_cases

MOST_OPS = 12
FULL_SIZE_EVERY = 7
"""Each kernel takes a moment to compile, so only one graph in this many may be as large as a campaign's."""

SHADOWS = 12
"""More than a campaign starts with, since a replay cannot take a second look."""


def draw_recorded(number, most_ops):
    set_up_tensorflow()
    from test.fuzz.drawing import MOST_OPS as FULL_SIZE
    from test.fuzz.drawing import draw_program

    most_ops = most_ops if number % FULL_SIZE_EVERY else FULL_SIZE
    return draw_program(number, exportable=True, most_ops=most_ops, shadows=SHADOWS)


def to_case(number, program, expected):
    """The case, or why there is none."""
    from test.fuzz.oracle import Refused
    from test.fuzz.ways import NotTraced, export

    with tempfile.TemporaryDirectory() as directory:
        try:
            export(program, Path(directory, "case"))
        except NotTraced:
            return "TensorFlow refuses it while tracing"
        bundle = Path(directory, "case").read_bytes()
    results = [] if isinstance(expected[0], Refused) else expected[0]
    return cases.Case(
        number,
        bundle,
        [feed.value for feed in program.feeds.values()],
        [known.value for known in results] or None,
        [known.tolerance for known in results],
        [step.op for step in program.ops],
    )


def _record(most_ops, number, announce):
    return to_case(number, *draw_recorded(number, most_ops))


def record(folder, numbers, most_ops=MOST_OPS, workers=1):
    """Add the cases to the folder, in place of any with the same numbers."""
    folder.mkdir(parents=True, exist_ok=True)
    pending = {}

    def flush():
        for path in {cases.path_of(folder, number) for number in pending}:
            merged = (cases.load(path) if path.exists() else {}) | pending
            own = [merged[number] for number in sorted(merged) if cases.path_of(folder, number) == path]
            cases.save(path, [case for case in own if isinstance(case, cases.Case)])
        pending.clear()

    for number, case in run_cases(functools.partial(_record, most_ops), numbers, workers):
        if isinstance(case, str | Died):
            print(f"No case {number}: {case}", flush=True)
        pending[number] = case
        if len(pending) == cases.CASES_PER_FILE:
            flush()
    flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--cases", type=parse_numbers, default="0:2000", help="Such as 0:2000 or 7,12.")
    parser.add_argument("--most-ops", type=int, default=MOST_OPS)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--show", action="store_true", help="Print the cases' graphs and record nothing.")
    arguments = parser.parse_args()
    if arguments.show:
        for number in arguments.cases:
            print(f"case {number}\n{draw_recorded(number, arguments.most_ops)[0]}\n")
    else:
        record(arguments.folder, arguments.cases, arguments.most_ops, arguments.workers)


if __name__ == "__main__":
    main()
