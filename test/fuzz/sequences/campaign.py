"""Runs seeds against TensorFlow, records them, or replays what was recorded."""

import argparse
import functools
import math
import os
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path

import tfbridge
from test.fuzz.campaign import set_up_tensorflow
from test.fuzz.sequences.replay import Outcome, Sequence, hold, replay
from test.fuzz.workers import Died, parse_numbers, run_cases

PLUGIN_EVERY = 4
ORACLE, BRIDGE = "oracle", "bridge"


@dataclass(frozen=True)
class Campaign:
    backend: str = "CPU"
    most_steps: int | None = None
    record: Path | None = None
    replay: Path | None = None

    def run(self, seeds, workers=1, seconds=math.inf):
        """Yields each seed's outcome, but for those at which stock TensorFlow aborts."""
        for seed, found in run_cases(self._task, seeds, workers, seconds):
            if not isinstance(found, Died):
                yield found
            elif found.stage != ORACLE:
                yield Outcome(seed, [], str(found))

    def _task(self, seed, announce):
        try:
            if self.replay:
                return replay(Sequence.load(self.replay / f"sequence-{seed}.npz"), self.backend)
            return self._try(seed, announce)
        except Exception:
            return Outcome(seed, [], traceback.format_exc(-4))

    def _try(self, seed, announce):
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # oneDNN gives empty convolutions the wrong shape.
        _set_up_tensorflow()
        from test.fuzz.sequences.drawing import MOST_STEPS, draw, tf

        announce(ORACLE)
        sequence, function = draw(seed, self.most_steps or MOST_STEPS)
        announce(BRIDGE)
        if self.record:
            sequence.save(self.record)
        if seed % PLUGIN_EVERY:
            return replay(sequence, self.backend)
        specs = function.structured_input_signature[0]
        wrapped = tf.function(lambda *inputs: function(*inputs), input_signature=specs, autograph=False)
        bridged = tfbridge.function(wrapped, backend=self.backend, offload="all", precision="float32")
        return hold(sequence, bridged, tf.errors.InvalidArgumentError)


_set_up_tensorflow = functools.cache(set_up_tensorflow)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=parse_numbers, default="0:500", help="Such as 0:500 or 7,12.")
    parser.add_argument("--backend", default="CPU")
    parser.add_argument("--most-steps", type=int, help="With 1, each step is tried by itself.")
    parser.add_argument("--record", type=Path, metavar="DIR")
    parser.add_argument("--replay", type=Path, metavar="DIR", help="Needs no TensorFlow.")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=math.inf, help="Stop after this long.")
    parser.add_argument("--verbose", action="store_true", help="Print a line for every seed.")
    arguments = parser.parse_args()
    seeds, outcomes = arguments.seeds, []
    if arguments.record:
        arguments.record.mkdir(parents=True, exist_ok=True)
    if arguments.replay:
        seeds = [seed for seed in seeds if (arguments.replay / f"sequence-{seed}.npz").exists()]
    campaign = Campaign(arguments.backend, arguments.most_steps, arguments.record, arguments.replay)
    for x in campaign.run(seeds, arguments.workers, arguments.seconds):
        outcomes.append(x)
        if x.fault or arguments.verbose:
            counts = f"{x.padded_calls} of {x.answered_calls} padded, {x.compiles} compiles"
            counts += ", some sizes exact" * x.gave_up_a_range
            print(f"seed {x.seed} ({' '.join(x.steps)}; {counts}) {x.fault}", flush=True)
    failed = sum(bool(x.fault) for x in outcomes)
    print(
        f"{len(outcomes)} sequences on {arguments.backend}: {failed} failed. Padded programs gave "
        f"{sum(x.padded_calls for x in outcomes)} of {sum(x.answered_calls for x in outcomes)} answers."
    )
    return bool(failed) or not outcomes


if __name__ == "__main__":
    sys.exit(main())
