"""Seeded random kernels of the kinds whose rows are cut, unrolled or walked in strips.

The inputs are small whole numbers, so that the order of a sum does not matter and ties are common.
"""

import math
import random

import numpy as np

from tfbridge.ir import Builder, Combine, Fn, Gather, Scan, TensorType, Window
from tfbridge.ir.types import BOOL, F32, F64, FLOATS, I32, I64

SIZES = (1, 2, 3, 4, 5, 7, 8, 11, 16, 19, 33, 70)


def random_rows(seed, sizes=SIZES, limit=3000):
    """Returns a graph, of tensors with up to about `limit` elements. Its last parameter may be a weight."""
    return _Generator(seed, sizes, limit).generate()


def random_arrays(graph, seed):
    numbers, arrays = np.random.default_rng(seed), []
    for value in [*graph.inputs, *graph.weights]:
        array = np.asarray(numbers.integers(0 if value.dtype == BOOL else -1, 4, value.shape), value.dtype)
        if value.dtype in FLOATS and array.size > 8 and seed % 3 == 0:
            array.flat[numbers.integers(array.size)] = numbers.choice([np.nan, np.inf, -np.inf, -np.inf])
        arrays.append(array)
    return arrays


class _Generator:
    def __init__(self, seed, sizes, limit):
        self.random, self.sizes, self.limit = random.Random(seed), sizes, limit
        self.b, self.inputs = Builder(), []

    def generate(self):
        pick, dtype = self.random.choice, self.random.choice((F32, F32, F64, I32, I64))
        shape = [pick(self.sizes) for _ in range(self.random.randint(1, 4))]
        while math.prod(shape) > self.limit:
            shape.pop(self.random.randrange(len(shape)))
        x = self.operand(shape or [self.limit], dtype)
        self.axes = self.random.sample(range(x.rank), self.random.randint(1, x.rank))
        results = [x] if self.random.random() < 0.3 else []
        steps = [self.reduce, self.centre, self.scan, self.slide, self.slide, self.first_extreme, self.any]
        for _ in range(pick((1, 1, 2))):
            results += pick(steps + [self.softmax, self.moments] * (dtype in FLOATS))(x)
        count = len(self.inputs) - (len(self.inputs) > 1 and pick((0, 1)))
        return self.b.finish(self.inputs[:count], results, self.inputs[count:])

    def parameter(self, shape, dtype):
        self.inputs.append(self.b.parameter(f"x{len(self.inputs)}", TensorType(dtype, tuple(shape))))
        return self.inputs[-1]

    def operand(self, shape, dtype, depth=2):
        """A value of this shape, by way of views, guards, lookups and arithmetic."""
        b, pick, axis = self.b, self.random.choice, self.random.randrange(len(shape))

        def inner(length=shape[axis]):
            return self.operand([*shape[:axis], length, *shape[axis + 1 :]], dtype, depth - 1)

        match self.random.randrange(12) if depth else None:
            case 0 | 1:
                order = self.random.sample(range(len(shape)), len(shape))
                return b.transpose(
                    self.operand([shape[i] for i in order], dtype, depth - 1), np.argsort(order)
                )
            case 2:
                step = pick((-1, 2, -2))
                return b.slice_axis(x := inner(shape[axis] * abs(step)), axis, range(x.shape[axis])[::step])
            case 3:
                return b.broadcast(inner(1), shape)
            case 4 if shape[axis] > 2:
                edge = [int(i == axis) for i in range(len(shape))]
                return b.pad(inner(shape[axis] - 2), edge, edge, pick((0, 1)))
            case 5 if shape[axis] > 1:
                return b.concat(
                    [inner(cut := self.random.randrange(1, shape[axis])), inner(shape[axis] - cut)], axis
                )
            case 6:
                places = b.apply(
                    Fn.ABS, self.parameter([n if i == axis else 1 for i, n in enumerate(shape)], I32)
                )
                return b.emit(Gather(axis), inner(4), b.broadcast(places, shape))
            case 7:
                return b.reshape(b.transpose(self.parameter(shape, dtype), range(len(shape))[::-1]), shape)
            case 8 | 9:
                return b.apply(pick((Fn.ADD, Fn.MUL)), inner(), self.beside(shape, dtype))
            case 10:
                return b.select(
                    self.beside(shape, BOOL), inner(), -np.inf if dtype in FLOATS and pick((0, 1)) else 0
                )
        return self.parameter(shape, dtype)

    def beside(self, shape, dtype):
        return self.parameter([self.random.choice((n, n, 1)) for n in shape], dtype)

    def finished(self, x):
        return self.b.add(x, self.beside(x.shape, x.dtype)) if self.random.random() < 0.4 else x

    def combine(self):
        return self.random.choice((Combine.SUM, Combine.MAX, Combine.MIN))

    def reduce(self, x):
        return [self.finished(self.b.reduce(self.combine(), x, self.axes))]

    def any(self, x):
        return [
            self.b.reduce(
                self.random.choice((Combine.MAX, Combine.MIN)), self.b.apply(Fn.GT, x, 2), self.axes
            )
        ]

    def centre(self, x):
        centred = self.b.sub(x, self.b.reduce(Combine.MAX, x, self.axes))
        return [self.finished(centred), *self.reduce(centred)][self.random.randrange(2) :]

    def scan(self, x):
        return [self.finished(self.b.emit(Scan(Combine.SUM, self.axes[0]), x))]

    def first_extreme(self, x):
        b, extreme = self.b, self.random.choice((Combine.MAX, Combine.MIN))
        there = b.apply(Fn.EQ, x, b.reduce(extreme, x, self.axes))
        return [b.reduce(Combine.MIN, b.select(there, b.iota(x.shape, self.axes[0]), x.size), self.axes)]

    def softmax(self, x):
        b = self.b
        powers = b.apply(
            Fn.EXP, b.sub(x, b.reduce(self.random.choice((Combine.MAX, Combine.MIN)), x, self.axes))
        )
        total = b.reduce(Combine.SUM, powers, self.axes)
        return [self.finished(b.div(powers, total)), total][: self.random.randint(1, 2)]

    def moments(self, x):
        b, count = self.b, math.prod(x.shape[axis] for axis in self.axes)
        away = b.sub(x, b.div(b.reduce(Combine.SUM, x, self.axes), count))
        spread = b.add(b.reduce(Combine.SUM, b.mul(away, away), self.axes), 1)
        return [spread, b.add(b.div(away, spread), 1)][: self.random.randint(1, 2)]

    def slide(self, x):
        rank, pick = x.rank, self.random.choice
        for axis in self.axes[:2]:
            size = pick((2, 3, 5, x.shape[axis] // 2 + 1, x.shape[axis] * 7 // 8 + 1))
            op = Window(axis, size, pick((1, 1, 2, 3)), pick((1, 1, 2)))
            if (
                op.span <= x.shape[axis]
                and x.size // x.shape[axis] * size * (x.shape[axis] - op.span + 1) < 4 * self.limit
            ):
                x = self.b.emit(op, x)
        x = self.b.mul(x, self.beside(x.shape, x.dtype)) if pick((0, 1)) else x
        axes = range(rank, x.rank) if x.rank > rank and pick((0, 1, 1)) else self.axes
        return [self.finished(self.b.reduce(self.combine(), x, axes))]
