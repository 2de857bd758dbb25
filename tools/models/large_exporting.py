"""Stores a model without ever holding its weights, and so without TensorFlow's answers."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorflow as tf

import tfbridge
from tfbridge.runtime import bundle
from tools.models import stored
from tools.models.definition import LargeModel
from tools.models.exporting import stablehlo_of
from tools.models.recipes import PERIOD, Draw, Recipe, Variable, checksum
from tools.models.weights import distribution


def export_large(model: LargeModel, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / stored.RECIPE).unlink(missing_ok=True)
    count, variables = len(model.inputs), []
    for seed, (name, shape) in enumerate(model.weights.items()):
        draw = Draw(seed, shape, model.dtype, *distribution(name, shape, model.gains), PERIOD)
        variables.append(Variable(name, checksum(draw.block()), draw))

    def stateless(*arguments: Any) -> list[Any]:
        return model.function(dict(zip(model.weights, arguments[count:])), *arguments[:count])

    specs = [tf.TensorSpec(each.shape_at(model.size), each.dtype, each.name) for each in model.inputs]
    specs += [tf.TensorSpec(shape, model.dtype) for shape in model.weights.values()]
    function = tf.function(stateless, autograph=False).get_concrete_function(*specs)
    tfbridge.export(function, folder / stored.BUNDLE)
    ports = make_weights_of_last_inputs(folder / stored.BUNDLE, count)
    recipe = Recipe.without_answers(model.inputs, variables, ports, model.dtype)
    stored.store(folder, recipe, [], {}, {model.size: stablehlo_of(stateless, specs)})


def make_weights_of_last_inputs(path: Path, kept: int) -> dict[str, int]:
    contents = bundle.read(path)
    subgraph = contents.subgraph
    inputs, moved = subgraph.inputs[:kept], subgraph.inputs[kept:]
    subgraph = replace(subgraph, inputs=inputs, weights=(*moved, *subgraph.weights))
    bundle.write(path, replace(contents, subgraph=subgraph, input_names=contents.input_names[:kept]))
    return {port.name: number for number, port in enumerate(moved)}
