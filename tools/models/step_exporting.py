"""Stores a training step without its random weights and its optimizer's zeros."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import tensorflow as tf

import tfbridge
from tfbridge.runtime import bundle
from tools.models import stored
from tools.models.definition import Step
from tools.models.exporting import stablehlo_of
from tools.models.recipes import PERIOD, Draw, Recipe, StepRecipe, Variable, checksum
from tools.models.weights import distribution


def export_step(step: Step, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / stored.RECIPE).unlink(missing_ok=True)
    step.optimizer.build(step.trainable)
    function = tf.function(step.__call__, autograph=False).get_concrete_function(*step.specs)
    by_handle = {id(variable.handle): variable for variable in function.variables}
    captured = [by_handle[id(handle)] for handle in function.captured_inputs]
    variables = [_recipe_of(variable, seed, step.gains) for seed, variable in enumerate(captured)]
    values = [None if each.draw else variable.numpy() for each, variable in zip(variables, captured)]
    with _allowing_tf32(step.precision != "float32"):
        ports = _write_bundle(function, folder / stored.BUNDLE, variables)
        stablehlo = _donating(stablehlo_of(step.__call__, step.specs, len(captured)))
    figures = _train(step, function, captured, variables) if step.recorded_steps else []
    (folder / stored.STEP_RECIPE).write_text(StepRecipe(step.size, step.limits, figures).to_json())
    recipe = Recipe.without_answers(step.inputs, variables, ports, step.precision)
    stored.store(folder, recipe, values, {}, {step.size: stablehlo})


def _recipe_of(variable: Any, seed: int, gains: Mapping[str, float]) -> Variable:
    name, shape = variable.name.removesuffix(":0"), tuple(variable.shape)
    if not variable.trainable and (not shape or variable.numpy().any()):
        return Variable(name, checksum(variable.numpy()), None)
    mean, spread = distribution(name, shape, gains) if variable.trainable else (0.0, 0.0)
    draw = Draw(seed, shape, variable.dtype.name, mean, spread, PERIOD)
    return Variable(name, checksum(draw.block()), draw)


@contextlib.contextmanager
def _allowing_tf32(allowed: bool) -> Iterator[None]:
    earlier = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(allowed)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(earlier)


def _write_bundle(function: Any, path: Path, variables: Sequence[Variable]) -> dict[str, int]:
    """The variables that are drawn never reach the file, since they may be gigabytes."""
    with mock.patch.object(bundle, "write") as write:
        tfbridge.export(function, path)
    contents = write.call_args.args[1]
    drawn = {each.name: number for number, each in enumerate(variables) if each.draw}
    ports = {contents.variables[name].weight: number for name, number in drawn.items()}
    kept = {name: x for name, x in contents.weights.items() if name not in ports}
    bundle.write(path, replace(contents, weights=kept))
    return ports


def _donating(stablehlo: str) -> str:
    """TensorFlow lists the variables that are updated in place on the module. JAX marks each argument."""
    # StableHLO has no copy, so a reshape that changes nothing stands for it.
    stablehlo = re.sub(
        r"mhlo\.copy (%[\w#]+) : (tensor<\w+>)", r"stablehlo.reshape \1 : (\2) -> \2", stablehlo
    )
    listed = re.search(r", mhlo\.input_output_alias = \[[^\]]*\]", stablehlo)
    pairs = re.findall(r"parameter_number = (\d+) : i64\}, output_index = array<i64: (\d+)>", listed[0])
    outputs = dict(pairs)

    def marked(argument: re.Match[str]) -> str:
        output = outputs.get(argument[1])
        return argument[0] + (f" {{tf.aliasing_output = {output} : i32}}" if output else "")

    [header] = re.findall(r"@main\(.*", stablehlo)
    return stablehlo.replace(listed[0], "").replace(header, re.sub(r"%arg(\d+): tensor<\w+>", marked, header))


def _train(
    step: Step, function: Any, captured: Sequence[Any], variables: Sequence[Variable]
) -> list[list[float]]:
    for variable, each in zip(captured, variables):
        if each.draw:
            variable.assign(each.draw.array())
    batches = ([each.array(step.size, n) for each in step.inputs] for n in range(step.recorded_steps))
    return [list(map(float, function(*map(tf.constant, batch)))) for batch in batches]
