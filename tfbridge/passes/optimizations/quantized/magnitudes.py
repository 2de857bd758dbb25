"""Shows from the weights alone that a value is finite on every input, as most of a quantised model's are."""

import functools
import math

import ml_dtypes

from tfbridge.ir import (
    BatchMatMulTranspose,
    Builder,
    Cast,
    Combine,
    Concat,
    Convolution,
    Elementwise,
    Fn,
    Level,
    Node,
    Pad,
    Reduce,
    Value,
    View,
)
from tfbridge.ir.types import F64, FLOATS
from tfbridge.passes.optimizations.quantized.context import Context
from tfbridge.passes.optimizations.quantized.operands import BYTES, Viewed

MOST_STEPS = 128
"""How far back from a value the search for bytes goes."""


class _Unbounded(Exception):
    pass


class Magnitudes:
    """Bounds the magnitude of each step that leads to one value from bytes and weights."""

    def __init__(self, b: Builder, context: Context) -> None:
        self._b, self._context = b, context
        self._bounds: dict[Value, Value] = {}

    def finite_if(self, value: Value) -> list[Value] | None:
        """Conditions on the weights under which no step overflows or meets NaN, or None if there are none."""
        try:
            self._bound(value, MOST_STEPS)
        except _Unbounded:
            return None
        # Half of the range is left for rounding.
        floats = [(x, bound) for x, bound in self._bounds.items() if x.dtype in FLOATS]
        return [self._b.apply(Fn.LE, bound, float(ml_dtypes.finfo(x.dtype).max) / 2) for x, bound in floats]

    def _bound(self, value: Value, steps: int) -> Value:
        value = Viewed.of(value).source
        if value not in self._bounds:
            self._bounds[value] = self._new_bound(value, steps)
        return self._bounds[value]

    def _extreme(self, combine: Combine, static: Value) -> Value:
        b, source = self._b, Viewed.of(static).source
        return b.reduce(combine, b.apply(Fn.ABS, b.cast(source, F64)), range(source.rank), keep_dims=False)

    def _new_bound(self, node: Node, steps: int) -> Value:
        b = self._b

        def bound(x: Value) -> Value:
            return self._bound(x, steps - 1)

        if node.dtype in BYTES:
            return b.constant(256, F64)
        if node.dtype not in FLOATS or not node.size or not steps:
            raise _Unbounded
        if self._context.is_static(node):
            return self._extreme(Combine.MAX, node)
        match node.op:
            case Elementwise(Fn.ADD | Fn.SUB):
                return b.add(*map(bound, node.inputs))
            case Elementwise(Fn.MUL):
                return b.mul(*map(bound, node.inputs))
            case Elementwise(Fn.DIV) if self._context.is_static(node.inputs[1]):
                bound(node.inputs[1])
                return b.div(bound(node.inputs[0]), self._extreme(Combine.MIN, node.inputs[1]))
            case Elementwise(Fn.FLOOR | Fn.CEIL | Fn.RINT | Fn.TANH | Fn.SIGMOID):
                return b.add(bound(node.inputs[0]), 1)
            case Elementwise(Fn.SELECT):
                return b.apply(Fn.MAX, *map(bound, node.inputs[1:]))
            case (
                Elementwise(Fn.MAX | Fn.MIN | Fn.NEG | Fn.ABS) | Cast() | View() | Pad() | Concat() | Level()
            ):
                return functools.reduce(functools.partial(b.apply, Fn.MAX), map(bound, node.inputs))
            case Reduce(Combine.SUM):
                return b.mul(bound(node.inputs[0]), node.inputs[0].size // node.size)
            case Reduce(Combine.MAX | Combine.MIN):
                return bound(node.inputs[0])
            case BatchMatMulTranspose() as op:
                return b.mul(b.mul(*map(bound, node.inputs)), math.prod(op.sizes(op.contracted)))
            case Convolution():
                return b.mul(b.mul(*map(bound, node.inputs)), math.prod(node.inputs[1].shape[:-1]))
        raise _Unbounded
