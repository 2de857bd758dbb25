"""Runs random graphs through the bridge and stock TensorFlow: python -m test.fuzz.campaign --help."""

import argparse
import functools
import json
import math
import os
import sys
import time
from collections import Counter
from pathlib import Path

from test.fuzz.seeds import way_in
from test.fuzz.workers import Died, parse_numbers, run_cases
from tfbridge.translate import supported_ops

LEAST_SHARE = 0.8
MOST_UNDECIDED = 0.05
_IN_STOCK_TENSORFLOW = "drawing"


@functools.cache
def set_up_tensorflow():
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    import tensorflow as tf

    from tfbridge.passes.engine import checking
    from tfbridge.passes.optimizations import regrouping
    from tfbridge.translate.control import loops

    checking.VERIFY = True
    regrouping.MIN_WIDENED_SAVING = regrouping.MIN_SAVING  # Within reach of the fuzzer's small tensors.
    loops.SHORT_NODES = 0  # Or none of its loops with a known count would stay one.
    # The tensors are tiny, and idle threads spin.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.debugging.disable_traceback_filtering()
    tf.get_logger().setLevel("ERROR")


def try_seed(backend, most_ops, seed, announce):
    set_up_tensorflow()
    from test.fuzz.domains import USES_ONEDNN
    from test.fuzz.drawing import draw_program
    from test.fuzz.oracle import Refused, answers
    from test.fuzz.shrinking import shrink
    from test.fuzz.trial import run_trial

    started, way = time.process_time(), way_in(seed)
    announce(_IN_STOCK_TENSORFLOW)
    program, expected = draw_program(seed, way == "bundle", most_ops)
    announce(way)
    trial = run_trial(program, expected, way, backend)
    record = {"verdict": trial.verdict, "way": way, "size": len(program.ops), "detail": trial.detail[:1500]}
    if trial.verdict == "failed":
        announce("shrinking")
        small = shrink(program, lambda *case: run_trial(*case, way, backend).fails_like(trial))
        detail = (
            run_trial(small, answers(small), way, backend).detail if small is not program else trial.detail
        )
        record["detail"] = f"{small}\n{detail[:1500]}"
    return record | {
        "onednn": USES_ONEDNN,
        "error": isinstance(expected[-1], Refused),
        "bridged": len(trial.bridged),
        "left": len(trial.left),
        "ops": sorted(trial.ops),
        "seconds": round(time.process_time() - started, 3),
    }


def _try_without_bridge(most_ops, seed, announce):
    set_up_tensorflow()
    from test.fuzz.drawing import draw_program
    from test.fuzz.ways import WAYS

    WAYS[way_in(seed)](draw_program(seed, way_in(seed) == "bundle", most_ops)[0], None)
    return True


def _aborts_without_bridge(most_ops, seed):
    ((_, result),) = run_cases(functools.partial(_try_without_bridge, most_ops), [seed])
    return isinstance(result, Died) and not result.raised


def run_seeds(seeds, backend="CPU", most_ops=60, workers=1, seconds=math.inf):
    """Yield a record for each seed."""
    for seed, result in run_cases(functools.partial(try_seed, backend, most_ops), seeds, workers, seconds):
        if isinstance(result, Died):
            is_stock = not result.raised and (
                result.stage == _IN_STOCK_TENSORFLOW or _aborts_without_bridge(most_ops, seed)
            )
            verdict = "stock TensorFlow aborted" if is_stock else "failed"
            result = {"verdict": verdict, "way": result.stage, "detail": f"The process died: {result.how}."}
        yield {"seed": seed, **result}


def describe(record):
    return f"seed {record['seed']} ({record['way']}): {record['verdict']}\n{record['detail']}\n"


class Summary:
    def __init__(self, records):
        self.records = list(records)
        self.verdicts = Counter(record["verdict"] for record in self.records)
        self.failures = [record for record in self.records if record["verdict"] == "failed"]
        self.matched = [record for record in self.records if record["verdict"] == "matched"]
        self.undecided = 1 - (len(self.matched) + len(self.failures)) / max(len(self.records), 1)
        self.share = self.total("bridged") / max(self.total("bridged") + self.total("left"), 1)
        self.missed = sorted(supported_ops().difference(*(record["ops"] for record in self.matched)))

    def total(self, key):
        return sum(record[key] for record in self.matched)

    def __str__(self):
        aborts = [record["seed"] for record in self.records if record["verdict"].endswith("aborted")]
        ways = Counter(record["way"] for record in self.matched)
        return "\n".join(
            [
                f"{len(self.records)} graphs: "
                + ", ".join(f"{n} {name}" for name, n in self.verdicts.items()),
                f"Matched: {dict(ways)}; {self.total('error')} are errors; {self.total('size')} ops in all, "
                f"{self.total('seconds') / max(len(self.matched), 1):.3f} CPU-seconds a graph",
                f"The bridge ran {self.total('bridged')} compute ops and left {self.total('left')} to "
                f"TensorFlow: {self.share:.1%}",
                f"Registered ops hit: {len(supported_ops()) - len(self.missed)} of {len(supported_ops())}"
                + f"; not {' '.join(self.missed)}" * bool(self.missed),
                f"Failed seeds: {[record['seed'] for record in self.failures]}",
                f"Seeds that abort stock TensorFlow: {aborts}",
            ]
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=parse_numbers, default="0:1000", help="Such as 0:20000 or 7,12.")
    parser.add_argument("--backend", default="CPU")
    parser.add_argument("--most-ops", type=int, default=60, help="Changes the graph that a seed stands for.")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="Stop after this long.")
    parser.add_argument(
        "--log", type=Path, help="A line for each seed. Those in it that did not fail are skipped."
    )
    arguments = parser.parse_args()
    lines = arguments.log.read_text().splitlines() if arguments.log and arguments.log.exists() else []
    records = {record["seed"]: record for record in map(json.loads, lines)}
    seeds = [seed for seed in arguments.seeds if seed not in records or records[seed]["verdict"] == "failed"]
    with open(arguments.log or os.devnull, "a") as log:
        for record in run_seeds(
            seeds, arguments.backend, arguments.most_ops, arguments.workers, arguments.seconds
        ):
            records[record["seed"]] = record
            print(json.dumps(record), file=log, flush=True)
            if record["verdict"] == "failed" or record["verdict"].endswith("aborted"):
                print(describe(record), flush=True)
    summary = Summary(records.values())
    print(summary)
    return bool(summary.failures) or summary.share <= LEAST_SHARE or summary.undecided > MOST_UNDECIDED


if __name__ == "__main__":
    sys.exit(main())
