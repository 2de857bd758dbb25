"""The half of the generation check that needs TensorFlow."""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

import tfbridge
from tools.models import stored
from tools.models.comparison import Answer
from tools.models.exporting import leave_out_variables
from tools.models.generators import Generator
from tools.models.recipes import Recipe
from tools.models.weights import randomize

_LEAST_VARIETY = 4
"""Among the last 8 tokens of the rows. A model that repeats itself would prove little."""


def export(model: Generator, folder: Path, backend: str | None) -> None:
    """Store it with TensorFlow's tokens. Raises unless one cluster gives those too, under the plugin."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / stored.RECIPE).unlink(missing_ok=True)
    variables = randomize(model)
    values = [variable.numpy() for variable in model.variables]
    tfbridge.export(model.trace(), folder / stored.BUNDLE, precision="float32")
    tokens = _tokens(model, _with_sorted_candidates(model))
    if (variety := len(np.unique(tokens[-1][:, -8:]))) < _LEAST_VARIETY:
        raise ValueError(f"It ends in only {variety} different tokens.")
    _check_plugin(model, tokens, backend)
    ports = leave_out_variables(folder / stored.BUNDLE, variables, values)
    recipe = Recipe(list(model.inputs), list(model.sizes), variables, ports, "float32", {}, None, 1.0, 1, [])
    stored.store(folder, recipe, values, {size: [Answer.of(x)] for size, x in zip(model.sizes, tokens)}, {})


def _with_sorted_candidates(model: Generator) -> Any:
    """A sampler draws by place among the best tokens, whose order it leaves open. The bridge sorts them."""
    top_k = tf.math.top_k
    with mock.patch("tensorflow.math.top_k", lambda x, k=1, **_: top_k(x, k)):
        return model.trace()


def _tokens(model: Generator, function: Any) -> list[np.ndarray]:
    """For each size in turn. A sampler's seed is put back afterwards."""
    seeds = [(x, x.numpy()) for x in function.variables if "seed_generator" in x.name]
    tokens = [function(*model.draw_inputs(size))[0].numpy() for size in model.sizes]
    for variable, seed in seeds:
        variable.assign(seed)
    return tokens


def _check_plugin(model: Generator, expected: list[np.ndarray], backend: str | None) -> None:
    before = dict(tfbridge.stats())
    tfbridge.enable(backend=backend, precision="float32", strict=True)
    try:
        tokens = _tokens(model, model.trace())
    finally:
        tfbridge.disable()
    if (runs := tfbridge.stats().cluster_runs - before["cluster_runs"]) != len(expected):
        raise RuntimeError(f"Under the plugin, {len(expected)} calls ran {runs} clusters.")
    if not all(map(np.array_equal, tokens, expected)):
        raise RuntimeError(f"Under the plugin it gives {tokens}, and TensorFlow {expected}.")
