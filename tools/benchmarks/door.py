"""The runtime's own cost for one call: a tiny cluster with many resident weights, from host to host."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tfbridge
from tools.benchmarks.timing import Contender, race

WEIGHTS = 300
WIDTH = 16
BUNDLE = "door.safetensors"


def export(directory: Path) -> None:
    import tensorflow as tf

    weights = [tf.Variable(np.full(WIDTH, number, "float32")) for number in range(WEIGHTS)]
    tfbridge.export(lambda x: x * tf.add_n(weights), directory / BUNDLE, [tf.TensorSpec([WIDTH])])


def run(directory: Path) -> dict[str, Any]:
    model, x = tfbridge.load(directory / BUNDLE, backend="GPU"), np.ones(WIDTH, "float32")
    row = {
        "test": f"{WEIGHTS} weights, host to host",
        "group": "door",
        "batch": None,
        "floor": None,
        "error": 0.0,
    }
    if (model(x) != sum(range(WEIGHTS))).any():
        return row | {"failure": "the sum is wrong", "error": None, "microseconds": {}}
    return row | {
        "microseconds": race({"tfbridge": Contender(partial(model, x), lambda _: None)}, latency=True)
    }
