"""The runtime's own cost for one call from host to host: with many resident weights, and by bytes copied."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tfbridge
from tools.benchmarks.timing import Contender, race

WEIGHTS = 300
WIDTH = 16
COPIED_KIB = 16, 256, 4096, 65536
BUNDLE, DOUBLING = "door.safetensors", "doubling.safetensors"


def export(directory: Path) -> None:
    import tensorflow as tf

    weights = [tf.Variable(np.full(WIDTH, number, "float32")) for number in range(WEIGHTS)]
    tfbridge.export(lambda x: x * tf.add_n(weights), directory / BUNDLE, [tf.TensorSpec([WIDTH])])
    tfbridge.export(lambda x: x + x, directory / DOUBLING, [tf.TensorSpec([None])])


def _timed(test: str, path: Path, size: int, expected: float) -> dict[str, Any]:
    model, x = tfbridge.load(path, backend="GPU", deterministic=True), np.ones(size, "float32")
    row = {"test": test, "group": "door", "batch": None, "floor": None, "error": 0.0}
    if (model(x) != expected).any():
        return row | {"failure": "the sum is wrong", "error": None, "microseconds": {}}
    contender = Contender(partial(model, x), lambda _: None)
    return row | {"microseconds": race({"tfbridge": contender}, latency=True)}


def run(directory: Path) -> Iterator[dict[str, Any]]:
    yield _timed(f"{WEIGHTS} weights, host to host", directory / BUNDLE, WIDTH, sum(range(WEIGHTS)))
    for kib in COPIED_KIB:
        yield _timed(f"x + x, {kib:,} KiB each way", directory / DOUBLING, kib * 256, 2)
