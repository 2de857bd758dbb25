"""The half of the accuracy check that needs TensorFlow."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

import tfbridge
from tfbridge.bridge.models import reference
from tfbridge.runtime import bundle
from tools.models import stored
from tools.models.comparison import Answer, relative_error
from tools.models.definition import Model
from tools.models.recipes import Recipe, Size, Variable, checksum
from tools.models.weights import randomize

Answers = Mapping[Size, Sequence[Answer]]

_PRODUCTS = ("BatchMatMul", "Conv2D", "Einsum", "MatMul")


def export(model: Model, folder: Path) -> None:
    """Give the model its weights, and store it with TensorFlow's answers."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / stored.RECIPE).unlink(missing_ok=True)
    variables = randomize(model)
    function = model.trace()
    precision = model.precision or function.outputs[0].dtype.name
    with (reference.in_float32 if precision == "float16" else reference.in_float64)(function) as run:
        answers = {size: list(map(Answer.of, run(model.draw_inputs(size)))) for size in model.sizes}
        dependence = _dependence(model, run if precision == "float16" else lambda x: function(*x), answers)
    report = tfbridge.explain(model.__call__, *model.draw_inputs(model.sizes[0]))
    values = [variable.numpy() for variable in model.variables]
    tfbridge.export(function, folder / stored.BUNDLE)
    recipe = Recipe(
        inputs=list(model.inputs),
        sizes=list(model.sizes),
        variables=variables,
        ports=leave_out_variables(folder / stored.BUNDLE, variables, values),
        precision=precision,
        stock_errors=_stock_errors(model, function, answers),
        dependence=dependence,
        offloaded=report.offloaded,
        clusters=len(report.clusters),
        fallbacks=[f"{each.op} {each.node!r}: {each.reason}" for each in report.fallbacks],
    )
    stablehlo = {size: _stablehlo(model, size) for size in model.stablehlo_sizes}
    stored.store(folder, recipe, values, answers, stablehlo)


def leave_out_variables(
    path: Path, variables: Sequence[Variable], values: Sequence[np.ndarray]
) -> dict[str, int]:
    """A bundle names its weights after graph nodes, so the variables are recognised by their values."""
    contents = bundle.read(path)
    known = {(v.checksum, x.dtype, x.shape): n for n, (v, x) in enumerate(zip(variables, values))}
    keys = {name: (checksum(x), x.dtype, x.shape) for name, x in contents.weights.items()}
    ports = {name: known[key] for name, key in keys.items() if key in known}
    bundle.write(
        path, replace(contents, weights={n: x for n, x in contents.weights.items() if n not in ports})
    )
    return ports


def _stock_errors(model: Model, function: Any, answers: Answers) -> dict[str, float]:
    def error(run: reference.Runner) -> float:
        return max(relative_error(run(model.draw_inputs(size)), answers[size]) for size in model.sizes)

    precision = model.precision or function.outputs[0].dtype.name
    if precision == "float16":
        with reference.in_float32(function, rounded=True) as run:
            errors = {precision: error(run)}
    else:
        errors = {precision: error(lambda inputs: function(*inputs))}
    if precision == "float32":
        with reference.with_rounded_products(function, "tf32", _PRODUCTS) as run:
            errors["tf32"] = errors["float16"] = error(run)
        with reference.with_rounded_products(function, "bfloat16", _PRODUCTS) as run:
            errors["bfloat16"] = error(run)
    if not np.isfinite(list(errors.values())).all():
        raise ValueError(f"TensorFlow's own outputs are zero or not finite. Its errors are {errors}.")
    return errors


def _dependence(model: Model, run: reference.Runner, answers: Answers) -> float:
    size = model.sizes[-1]
    inputs, others = model.draw_inputs(size), model.draw_inputs(size, seed=1)
    return min(
        relative_error(run([*inputs[:n], other, *inputs[n + 1 :]]), answers[size])
        for n, other in enumerate(others)
    )


def _stablehlo(model: Model, size: Size) -> str:
    """With the variables as arguments, since as constants they would make the text too large to carry."""
    trainable = len(model.network.trainable_variables)

    def stateless(x: Any, *variables: Any) -> Any:
        return model.network.stateless_call(variables[:trainable], variables[trainable:], x, training=False)[
            0
        ]

    specs = [tf.TensorSpec(x.shape, x.dtype) for x in (*model.draw_inputs(size), *model.variables)]
    return stablehlo_of(stateless, specs)


def stablehlo_of(function: Any, specs: Sequence[Any], captured: int = 0) -> str:
    """The variables that the function has `captured` are the module's last arguments."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    text = compiled.experimental_get_compiler_ir(*specs)(stage="stablehlo")
    [header] = re.findall(r"@main\(.*", text)
    if (count := len(re.findall(r"%arg\d+:", header))) != (wanted := len(specs) + captured):
        raise ValueError(f"The StableHLO module takes {count} arguments, not the model's {wanted}.")
    return text
