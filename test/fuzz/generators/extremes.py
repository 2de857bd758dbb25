"""Chains whose every tensor fits its dtype, though another order of the same steps would not."""

import ml_dtypes
import numpy as np

from test.fuzz.generators.registry import generates
from test.fuzz.oracle import Unsound
from tfbridge.ir.types import F16, F32, F64, FLOATS, I32


def _room(dtype):
    """The powers of two that a tensor may be centred on, with a margin for its spread and for sums."""
    info = ml_dtypes.finfo(dtype)
    return (info.minexp + 4, info.maxexp - 4) if dtype == F16 else (info.minexp + 30, info.maxexp - 12)


def _exponent(g, dtype, after=0):
    """A result's power of two, often near a limit. The operand that leads there from `after` fits too."""
    low, high = _room(dtype)
    low, high = max(low, after + low), min(high, after + high)
    return g.pick([low, low, high, high, g.between(low, high), min(max(0, low), high)])


def _numbers(g, dtype, shape, exponent):
    """Positive, so that sums are well conditioned and none is subnormal."""
    return np.asarray(np.ldexp(g.arrays.uniform(0.5, 1.5, shape), exponent)).astype(dtype)


def _operand(g, value):
    return g.pick([g.feed, g.constant, g.read_of_variable, g.read_of_variable, g.read_of_variable])(value)


def _product_dtype(g, dtype):
    return g.oracle.lowered_to if dtype == F32 and g.oracle.lowered_to else dtype


def _rescaled(g, x, exponent):
    """Scales, divides and shifts `x`, whose size is that power of two."""
    for _ in range(g.between(1, 3)):
        op, target = g.pick(["Mul", "Mul", "RealDiv"]), _exponent(g, x.dtype, exponent)
        shape = g.pick([x.shape[-1:], x.shape[-1:], ()])
        value = _numbers(g, x.dtype, shape, (target - exponent) * (1 if op == "Mul" else -1))
        if g.chance(0.25) and not (g.exportable or g.depth):
            # The first call scales by about 1, and the second by what the first has assigned.
            variable = g.variable(_numbers(g, x.dtype, shape, 0))
            x = g.emit(op, x, g.emit("ReadVariableOp", variable, dtype=x.dtype))
            g.emit("AssignVariableOp", variable, g.constant(value))
            return
        x, exponent = g.emit(op, x, _operand(g, value)), target
        if g.chance(0.3):
            x = g.emit("AddV2", x, _operand(g, _numbers(g, x.dtype, x.shape[-1:], exponent)))


@generates("extreme_layer", weight=3)
def extreme_layer(g, op):
    dtype = g.pick([F16, g.dtype(FLOATS)])
    first = _exponent(g, _product_dtype(g, dtype))
    second = _exponent(g, _product_dtype(g, dtype), first)
    depth, channels, is_image = g.between(1, 4), g.between(2, 5), g.chance(0.4)
    x = g.feed(_numbers(g, dtype, (2, 3, 3, depth) if is_image else (3, depth), first))
    window = (g.between(1, 2),) * 2 if is_image else ()
    w = _operand(g, _numbers(g, dtype, (*window, depth, channels), second - first))
    y = g.emit("Conv2D", x, w, strides=[1] * 4, padding="VALID") if is_image else g.emit("MatMul", x, w)
    _rescaled(g, y, second)


@generates("large_mean")
def large_mean(g, op):
    """The product and the difference are exact, so the model loses nothing to the mean."""
    dtype, channels = g.dtype(FLOATS), g.between(2, 4)
    if _product_dtype(g, dtype) != dtype:
        raise Unsound("the product is rounded")
    mean = 2.0 ** (min(ml_dtypes.finfo(dtype).nmant, 30) - g.between(2, 3) - 6 * (dtype in (F32, F64)))
    x = g.feed((mean + g.arrays.integers(1, 4, (3, channels))).astype(dtype))
    y = g.emit("MatMul", x, _operand(g, np.eye(channels).astype(dtype)))
    _rescaled(g, g.emit("Sub", y, _operand(g, np.full(channels, mean).astype(dtype))), 0)


@generates("extreme_products")
def extreme_products(g, op):
    """Large enough that the last two matrices are worth multiplying first."""
    dtype = g.dtype(FLOATS)
    narrow = _product_dtype(g, dtype)
    exponent = _exponent(g, narrow)
    x = g.feed(_numbers(g, dtype, (45, 45), exponent))
    for columns in 45, 1:
        target = _exponent(g, narrow, exponent)
        y = _operand(g, _numbers(g, dtype, (45, columns), target - exponent - 3))
        x, exponent = g.emit("MatMul", x, y), target


@generates("extreme_reductions")
def extreme_reductions(g, op):
    dtype = g.dtype(FLOATS)
    top = ml_dtypes.finfo(dtype).maxexp - 6
    x = g.feed(_numbers(g, dtype, (12, 12, 12), g.pick([top, top, _exponent(g, dtype)])))
    for _ in range(g.between(2, 3)):
        axis = g.constant(g.axis(x.rank), I32)
        if g.chance(0.5):
            x = g.emit("Mean", x, axis)
        else:
            x = g.emit("RealDiv", g.emit("Sum", x, axis), g.constant(12, dtype))
