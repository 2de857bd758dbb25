"""Random and damaged Einsum equations: the translator takes just those that TensorFlow's kernel takes."""

import random

import numpy as np
import pytest

from test.support.numbers import assert_close
from tfbridge.errors import ShapeError
from tfbridge.ir.types import I32
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.translate import Port, Ref, Subgraph, TFNode

EQUATIONS_PER_SEED = 6
SIZES = {"a": 2, "b": 3, "c": 1, "D": 2, "7": 4, "z": 0, " ": 2}
LABELS = "aaabbbccDD7z"
DEBRIS = [*"ab.,->7 ?\0\n{", "..", "...", "->"]


def _term(rng, labels, dots):
    term = rng.choices(labels, k=rng.randint(0, 3)) if labels else []
    if rng.random() < dots:
        term.insert(rng.randint(0, len(term)), "...")
    return term


def _shape(rng, term, covered):
    under_dots = [size if rng.random() < 0.8 else 1 for size in covered[rng.randint(0, len(covered)) :]]
    shape = [size for label in term for size in (under_dots if label == "..." else [SIZES[label]])]
    if rng.random() < 0.1:
        position = rng.randint(0, len(shape))
        shape[position : position + rng.randint(0, 1)] = [rng.randint(1, 3)] * rng.randint(0, 1)
    return shape


def draw_equation(rng):
    """A valid equation with shapes that fit, after up to two edits of the text."""
    terms = [_term(rng, LABELS, 0.3) for _ in range(rng.choice([1, 2, 2]))]
    used = [label for term in terms for label in term]
    output = _term(rng, [label for label in used if label != "..."], 0.9 if "..." in used else 0.1)
    text = ",".join(map("".join, terms)) + "->" + "".join(output)
    for _ in range(rng.choice([0, 0, 1, 2])):
        position = rng.randint(0, len(text))
        text = text[:position] + rng.choice(["", *DEBRIS]) + text[position + rng.randint(0, 1) :]
    covered = rng.choices([1, 2, 3], k=2)
    return text, [_shape(rng, term, covered) for term in terms]


def on_the_bridge(equation, arrays):
    ports = tuple(Port(f"x{i}", I32) for i in range(len(arrays)))
    node = TFNode(
        "einsum", "Einsum", tuple(Ref(port.name) for port in ports), {"equation": equation, "T": I32}
    )
    try:
        return Executable(Subgraph(ports, (node,), (Ref("einsum"),)), Options(backend="CPU")).run(arrays)[0]
    except ShapeError as error:
        assert str(error).startswith("Einsum 'einsum': ") and f"'{equation}'" in str(error)
        return None


def aborts_tensorflow(equation):
    """An output label in no operand, or a stray period. A graph refuses both; the eager op may abort."""
    operands, _, output = equation.partition("->")
    has_stray_period = any("." in term.replace("...", "", 1) for term in [*operands.split(","), output])
    return has_stray_period or not set(output.replace("...", "")) <= set(operands) - {","}


def in_tensorflow(equation, arrays):
    tf = pytest.importorskip("tensorflow")
    try:
        return tf.raw_ops.Einsum(inputs=arrays, equation=equation).numpy()
    except tf.errors.InvalidArgumentError:
        return None


def test_the_translator_agrees_with_tensorflow_on_random_equations(request):
    accepted = refused = 0
    for seed in range(request.config.getoption("seeds") * EQUATIONS_PER_SEED):
        equation, shapes = draw_equation(random.Random(seed))
        arrays = [np.random.default_rng(seed).integers(-9, 10, shape, I32) for shape in shapes]
        actual = on_the_bridge(equation, arrays)
        expected = None if aborts_tensorflow(equation) else in_tensorflow(equation, arrays)
        assert (actual is None) == (expected is None), f"seed {seed}: {equation!r} of {shapes}"
        if expected is None:
            refused += 1
        else:
            accepted += 1
            assert_close(actual, expected)
    assert min(accepted, refused) > (accepted + refused) / 5
