"""Stores the quantised benchmark's models, each beside its form in half precision."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import keras
import ml_dtypes
import numpy as np
import tensorflow as tf

import tfbridge
from tfbridge.runtime.quantization.calibration import calibrate
from tfbridge.runtime.quantization.layers import find_layers
from tools.models import catalog, large, looping, quantized, stored
from tools.models.definition import Model
from tools.models.exporting import leave_out_variables
from tools.models.large_exporting import make_weights_of_last_inputs
from tools.models.recipes import Recipe
from tools.models.weights import distribution, randomize

LARGEST_FLOAT8 = float(ml_dtypes.finfo(ml_dtypes.float8_e4m3fn).max)
LARGEST_ACTIVATION = 12.0
"""Of the seeded BERT, with room to spare. Training would have measured it."""


def export_resnet(directory: Path) -> None:
    _store(half := _built("resnet50_f16"), directory / "resnet50_f16")
    # Batch norms are set from a sample of the last size, and the two must have the same weights.
    _store(replace(_built("resnet50"), sizes=half.sizes), directory / "resnet50")
    contents, samples = (
        stored.load_contents(directory, "resnet50"),
        stored.draw_inputs(directory, "resnet50", 4),
    )
    quantized.save_limits(
        directory, "resnet50", calibrate(contents, find_layers(contents), [samples], {"backend": "CPU"})
    )


def export_bert(directory: Path) -> None:
    _store(_built("bert_base_f16"), directory / "bert_base_f16", directory / "bert_base_f8")


def _built(name: str) -> Model:
    model = catalog.build(name)
    assert isinstance(model, Model)
    return model


def _store(model: Model, folder: Path, in_float8: Path | None = None) -> None:
    variables = randomize(model)
    values = [variable.numpy() for variable in model.variables]

    def store(folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        tfbridge.export(function := model.trace(), folder / stored.BUNDLE)
        ports = leave_out_variables(folder / stored.BUNDLE, variables, values)
        recipe = Recipe.without_answers(model.inputs, variables, ports, function.outputs[0].dtype.name)
        stored.store(folder, recipe, values, {}, {})

    store(folder)
    if in_float8:
        model.network.quantize("float8")
        for layer in model.network._flatten_layers():
            if hasattr(layer, "inputs_scale"):
                layer.inputs_scale.assign(LARGEST_ACTIVATION / LARGEST_FLOAT8)
                layer.kernel_scale.assign(float(np.abs(layer.kernel.numpy()).max()) / LARGEST_FLOAT8)
        store(in_float8)


def export_llama(directory: Path, small: bool = False) -> None:
    for mode in quantized.LLAMA_MODES:
        _export_llama(directory / f"llama_{mode}", mode, small)


def _export_llama(folder: Path, mode: str, small: bool) -> None:
    """With Keras's own layers, of which one of each shape is enough, since they are handed their weights."""

    @functools.cache
    def layer_for(shape: tuple[int, ...], embeds: bool) -> Any:
        if embeds:
            layer = keras.layers.ReversibleEmbedding(*shape, embeddings_initializer="zeros", dtype="bfloat16")
        else:
            layer = keras.layers.Dense(shape[1], use_bias=False, kernel_initializer="zeros", dtype="bfloat16")
        if mode != "bfloat16":
            layer.dtype_policy = f"{'int4/128' if mode == 'int4' else mode}_from_bfloat16"
        layer.build((None, shape[0]))
        return layer

    uses = large.Uses(lambda x, w: w(x), lambda w, tokens: w(tokens), lambda x, w: w(x, reverse=True))
    model = looping.llama_after_prompt(small, uses)
    layers = {name: layer_for(s, name == "embeddings") for name, s in model.weights.items() if len(s) == 2}
    parts, specs = (
        [],
        [tf.TensorSpec(x.shape_at(model.size), x.dtype, x.name) for x in model.inputs],
    )
    for seed, (name, shape) in enumerate(model.weights.items()):
        step = 2.0 ** round(math.log2(distribution(name, shape, model.gains)[1] / quantized.CODE_SPREAD))
        held = [(v.name, v.shape, v.dtype) for v in _variables(layers[name])] if name in layers else []
        for role, its_shape, dtype in held or [("norm", shape, "bfloat16")]:
            parts.append(quantized.Part(role, seed, step))
            specs.append(tf.TensorSpec(its_shape, dtype))

    def stateless(*arguments: Any) -> list[Any]:
        rest, weights = iter(arguments[len(model.inputs) :]), {}
        for name, shape in model.weights.items():
            layer = layers.get(name)
            weights[name] = (
                _Bound(layer, [next(rest) for _ in _variables(layer)], shape) if layer else next(rest)
            )
        return model.function(weights, *arguments[: len(model.inputs)])

    folder.mkdir(parents=True, exist_ok=True)
    tfbridge.export(
        tf.function(stateless, autograph=False).get_concrete_function(*specs), folder / stored.BUNDLE
    )
    ports = make_weights_of_last_inputs(folder / stored.BUNDLE, len(model.inputs))
    quantized.save_parts(folder, {port: parts[number] for port, number in ports.items()})
    stored.store(folder, Recipe.without_answers(model.inputs, [], {}, model.dtype), [], {}, {})


def _variables(layer: Any) -> list[Any]:
    return [*layer.trainable_variables, *layer.non_trainable_variables]


class _Bound(NamedTuple):
    """A layer with the weights of one matrix of this shape."""

    layer: Any
    values: Sequence[Any]
    shape: tuple[int, ...]

    def __call__(self, x: Any, **options: Any) -> Any:
        count = len(self.layer.trainable_variables)
        return self.layer.stateless_call(self.values[:count], self.values[count:], x, **options)[0]
