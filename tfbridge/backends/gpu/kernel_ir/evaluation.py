"""Computes a scalar expression with NumPy, to find out what function it is."""

import functools
from collections.abc import Mapping

import numpy as np

from tfbridge.backends.gpu.kernel_ir.scalars import Apply, Inside, Literal, Position, Scalar, postorder
from tfbridge.ir import Array, Cast
from tfbridge.ir.index import Axis, Index
from tfbridge.ir.types import F64, FLOATS


@np.errstate(all="ignore")
def evaluate(root: Scalar, at: Mapping[Axis, Array], given: Mapping[Scalar, Array]) -> Array | None:
    """None if it needs more than the axes and the given values. What follows from those is not rounded."""

    def number(index: Index) -> Array:
        return np.asarray(
            sum((at[axis] * index.stride(axis) for axis in at if index.stride(axis)), index.constant)
        )

    values, exact = dict(given), set(given)
    for x in postorder([root], given.__contains__):
        if any(not index.terms.keys() <= at.keys() for index in x.indices):
            return None
        match x:
            case Literal():
                values[x] = np.asarray(x.value)
            case Position(dtype, index):
                values[x] = number(index).astype(dtype)
            case Inside(_, guard):
                tests = ((number(place) >= 0) & (number(place) < limit) for place, limit in guard)
                values[x] = functools.reduce(np.logical_and, tests)
            case Apply(dtype, op, arguments) if dtype in FLOATS and exact.intersection(arguments):
                wide = [
                    values[each].astype(F64) if each.dtype in FLOATS else values[each] for each in arguments
                ]
                values[x] = (Cast(F64) if isinstance(op, Cast) else op).evaluate(*wide)
                exact.add(x)
            case Apply(_, op, arguments):
                values[x] = op.evaluate(*(values[argument] for argument in arguments))
            case _:
                return None
    return values[root]
