"""Gives a model random weights under which its outputs depend on its inputs.

The libraries' own initialisers will not do. Biases and batch norms start as the identity, so a bridge that
dropped them would pass, and in MobileNet or EfficientNet the signal dies out before it reaches the outputs.
"""

import contextlib
import math
import re
from collections.abc import Mapping
from typing import Any
from unittest import mock

import keras
import numpy as np

from tools.models.definition import Model
from tools.models.recipes import Draw, Variable, checksum

_CALIBRATION_SEED = 100
_CHANNEL_SHARE = 0.1
"""How far a batch norm's statistics follow each channel's own, not the whole layer's. Normalised in full, a
random network is chaotic: it magnifies rounding errors as no trained one does, and so widens the limit."""


def randomize(model: Model) -> list[Variable]:
    """Assign the model's variables, and say how to draw each of them again."""
    names = [getattr(variable, "path", variable.name).removesuffix(":0") for variable in model.variables]
    draws: list[Draw | None] = []
    for seed, (name, variable) in enumerate(zip(names, model.variables)):
        draw = None
        if variable.trainable and not model.pretrained:
            shape, dtype = tuple(variable.shape), getattr(variable.dtype, "name", variable.dtype)
            draw = Draw(seed, shape, dtype, *distribution(name, shape, model.gains))
            variable.assign(draw.array())
        draws.append(draw)
    if not model.pretrained:
        _calibrate_batch_norms(model)
    return [Variable(n, checksum(v.numpy()), draw) for n, v, draw in zip(names, model.variables, draws)]


def distribution(name: str, shape: tuple[int, ...], gains: Mapping[str, float]) -> tuple[float, float]:
    """The mean and the spread that keep activations near 1."""
    if name.endswith(("bias", "beta")):
        mean, spread = 0.0, 0.1
    elif len(shape) == 1:
        mean, spread = 1.0, 0.1
    elif re.search(r"(embeddings|embed\w*/weight|token|bias_table)$", name):
        mean, spread = 0.0, 1.0
    else:
        mean, spread = 0.0, 1 / math.sqrt(_fan_in(name, shape))
    gain = math.prod(factor for pattern, factor in gains.items() if re.search(pattern, name))
    return mean * gain, spread * gain


def _fan_in(name: str, shape: tuple[int, ...]) -> int:
    if len(shape) == 3 and re.search(r"(query|key|value)/kernel$", name):
        return shape[0]
    is_depthwise = len(shape) == 4 and shape[-1] == 1
    return math.prod(shape[:2] if is_depthwise else shape[:-1])


def _calibrate_batch_norms(model: Model) -> None:
    """Set each batch norm's statistics from what reaches it, in one pass."""
    norms = [each for each in model.network.layers if isinstance(each, keras.layers.BatchNormalization)]
    with contextlib.ExitStack() as patches:
        for norm in norms:
            patches.enter_context(mock.patch.object(norm, "call", _calibrating(norm)))
        if norms:
            model(*model.draw_inputs(model.sizes[-1], _CALIBRATION_SEED))


def _calibrating(norm: Any) -> Any:
    call = norm.call

    def calibrate(inputs: Any, **options: Any) -> Any:
        rows = np.asarray(inputs, np.float32).reshape(-1, inputs.shape[-1])
        mean = _CHANNEL_SHARE * rows.mean(0)
        variance = np.square(rows - mean).mean(0)
        norm.moving_mean.assign(mean)
        norm.moving_variance.assign(variance.mean() + _CHANNEL_SHARE * (variance - variance.mean()))
        return call(inputs, **options)

    return calibrate
