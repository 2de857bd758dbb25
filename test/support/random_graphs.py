"""Seeded random graphs of views, pointwise ops, reductions and products.

Every value is kept of moderate size and no function is used near a pole or a jump, so two correct
ways to compute a graph agree to 1e-5.
"""

import math
import random

import numpy as np

from tfbridge.ir import Builder, Combine, Fn, TensorType, Window, evaluate_node
from tfbridge.ir.types import F32, F64
from tfbridge.passes.engine.dead_code import remove_dead_code

SIZES = (1, 1, 2, 2, 3, 4, 4, 5, 6, 7, 8, 12, 13)
MAX_RANK = 5
MAX_ERROR = 1e-6
"""A step whose float32 result is further than this from float64's is ill-conditioned, and is not used."""


def random_graph(seed, scale=1):
    """Returns a float32 graph and its input arrays. Tensors have up to about `2000 * scale**2` elements."""
    return _Generator(seed, scale).generate()


class _Generator:
    def __init__(self, seed, scale):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.scale, self.limit = scale, 2000 * scale**2
        self.b = Builder()
        self.inputs = []
        self.single, self.double = {}, {}
        self.pool = []

    def generate(self):
        views = [self.reshape, self.transpose] * 3 + [self.broadcast, self.slice, self.window, self.pad]
        work = [self.unary, self.binary, self.reduce, self.normalize] * 2 + [self.select, self.with_number]
        steps = [*views, *work, self.concat] + [self.product] * self.random.choice((0, 0, 4))
        self.pool.append(self.parameter(self.shape()))
        for number in range(self.random.randint(3, 16)):
            self.b.origins = (f"step{number}",)
            x = self.pool[-1] if self.random.random() < 0.8 else self.random.choice(self.pool)
            result = self.random.choice(steps)(x)
            if result.size <= self.limit and result.rank <= MAX_RANK and self.is_well_conditioned(result):
                self.pool.append(result)
        extra = self.random.sample(self.pool, min(self.random.choice((0, 0, 1, 2)), len(self.pool)))
        graph = remove_dead_code(self.b.finish(self.inputs, [self.pool[-1], *extra]))
        return graph, [self.single[value] for value in self.inputs]

    def is_well_conditioned(self, result):
        for node in self.b.nodes:
            if node not in self.single:
                self.single[node] = evaluate_node(node, [self.single[value] for value in node.inputs])
                wide = evaluate_node(node, [self.double[value] for value in node.inputs])
                self.double[node] = wide.astype(F64) if wide.dtype == F32 else wide
        exact = self.double[result]
        accurate = np.linalg.norm(self.single[result] - exact) <= MAX_ERROR * np.linalg.norm(exact)
        return accurate and np.abs(exact).max() > 0.05 and np.abs(exact).max() < 1e3 * self.scale

    def size(self):
        return self.random.choice(SIZES)

    def shape(self):
        equal = self.size()
        shape = [
            equal if self.random.random() < 0.3 else self.size() for _ in range(self.random.randint(1, 4))
        ]
        while math.prod(shape) > 1000:
            shape.pop()
        for axis in self.random.sample(range(len(shape)), min(2, len(shape))):
            if shape[axis] > 1 and self.scale > 1:
                shape[axis] = shape[axis] * self.scale + self.random.choice((0, 0, 1))
        return tuple(shape)

    def parameter(self, shape):
        value = self.b.parameter(f"x{len(self.inputs)}", TensorType(F32, tuple(shape)))
        self.inputs.append(value)
        # A mean away from zero keeps long sums from cancelling.
        self.single[value] = np.asarray(self.numbers.normal(0.5, 1, shape), F32)
        self.double[value] = self.single[value].astype(F64)
        return value

    def partner(self, x):
        """A value that broadcasts to x: an earlier one, rearranged if need be, or a new input."""
        alike = [value for value in self.pool if value.size == x.size]
        if self.random.random() < 0.6:
            other = self.random.choice(alike)
            return self.b.reshape(self.transpose(other) if self.random.random() < 0.4 else other, x.shape)
        return self.parameter([size if self.random.random() < 0.6 else 1 for size in x.shape])

    def axes(self, x):
        return self.random.sample(range(x.rank), self.random.randint(min(1, x.rank), min(3, x.rank)))

    def reshape(self, x):
        factors = [factor for size in x.shape for factor in _prime_factors(size)]
        if self.random.random() < 0.25:
            self.random.shuffle(factors)
        shape = [1] * self.random.randint(1, 4)
        for axis, factor in zip(sorted(self.random.randrange(len(shape)) for _ in factors), factors):
            shape[axis] *= factor
        return self.b.reshape(x, shape)

    def transpose(self, x):
        return self.b.transpose(x, self.random.sample(range(x.rank), x.rank))

    def broadcast(self, x):
        axis = self.random.randint(0, x.rank)
        if 1 not in x.shape or self.random.random() < 0.3:
            x = self.b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))
        return self.b.broadcast(x, [self.random.randint(1, 5) if size == 1 else size for size in x.shape])

    def slice(self, x):
        ranges = [range(size) for size in x.shape]
        for axis in self.axes(x):
            start = self.random.randrange((x.shape[axis] + 1) // 2)
            stop = self.random.randint(start + 1, x.shape[axis])
            ranges[axis] = range(start, stop)[:: self.random.choice((1, 1, 1, 2, 3, -1, -2))]
        return self.b.slice(x, ranges)

    def window(self, x):
        if not x.rank:
            return x
        choose = self.random.randint
        op = Window(self.random.randrange(x.rank), choose(1, 3), choose(1, 3), choose(1, 2))
        return self.b.emit(op, x) if op.span <= x.shape[op.axis] else x

    def pad(self, x):
        axes = self.axes(x)[:2]
        before, after, between = (
            [self.random.choice(counts) * (axis in axes) for axis in range(x.rank)]
            for counts in ((0, 1, 2), (0, 1, 3), (0, 0, 0, 1))
        )
        return self.b.pad(x, before, after, self.random.choice((0, 0, 1.5)), between)

    def concat(self, x):
        if not x.rank:
            return x
        axis = self.random.randrange(x.rank)
        other = self.parameter([self.size() if i == axis else size for i, size in enumerate(x.shape)])
        parts = [x, other, self.b.broadcast(self.partner(x), x.shape)]
        return self.b.concat(self.random.sample(parts, self.random.randint(2, 3)), axis)

    def unary(self, x):
        b = self.b
        fn = self.random.choice((Fn.NEG, Fn.ABS, Fn.TANH, Fn.SIGMOID, Fn.ERF, Fn.EXP, Fn.RSQRT, Fn.LOG))
        if fn is Fn.EXP:
            x = b.apply(Fn.TANH, x)
        elif fn in (Fn.RSQRT, Fn.LOG):
            x = b.add(b.apply(Fn.ABS, x), 1.5)
        return b.apply(fn, x)

    def with_number(self, x):
        fn = self.random.choice((Fn.ADD, Fn.SUB, Fn.MUL, Fn.MAX))
        return self.b.apply(fn, *self.random.sample([x, self.random.choice((0, 1, 0.5, -2))], 2))

    def binary(self, x):
        fn, y = self.random.choice((Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.MAX, Fn.MIN)), self.partner(x)
        return self.b.apply(fn, x, self.b.add(self.b.apply(Fn.ABS, y), 1) if fn is Fn.DIV else y)

    def select(self, x):
        # The condition comes straight from an input, so that no rounding can flip it.
        condition = self.b.apply(Fn.GT, self.parameter([self.random.choice((n, n, 1)) for n in x.shape]), 0.5)
        return self.b.select(condition, x, self.partner(x))

    def reduce(self, x):
        combine = self.random.choice((Combine.SUM, Combine.SUM, Combine.MAX, Combine.MIN))
        result = self.b.reduce(combine, x, self.axes(x), keep_dims=self.random.random() < 0.5)
        return self.b.mul(result, result.size / x.size) if combine is Combine.SUM else result

    def normalize(self, x):
        """A reduction read back at its own rows, as in softmax and the norms."""
        b, axes = self.b, self.axes(x)
        if self.random.random() < 0.5:
            return b.sub(x, b.reduce(Combine.MAX, x, axes))
        total = b.reduce(Combine.SUM, b.mul(x, x), axes)
        return b.mul(x, b.apply(Fn.RSQRT, b.add(b.mul(total, total.size / x.size), 0.5)))

    def product(self, x):
        roles = [self.random.choice(("batch", "row", "row", "sum", "sum")) for _ in x.shape]
        sizes = dict(enumerate(x.shape)) | {"column": self.size() * self.random.choice((1, self.scale))}
        y_labels = [*(axis for axis, role in enumerate(roles) if role != "row"), "column"]
        out_labels = [*(axis for axis, role in enumerate(roles) if role != "sum"), "column"]
        if max(math.prod(sizes[i] for i in labels) for labels in (y_labels, out_labels)) > self.limit:
            return x
        self.random.shuffle(y_labels)
        self.random.shuffle(out_labels)
        shape = [sizes[label] for label in y_labels]
        y = self.transpose(self.parameter([size if self.random.random() < 0.85 else 1 for size in shape]))
        if y.inputs:
            y_labels, shape = ([items[axis] for axis in y.op.perm] for items in (y_labels, shape))
        operands = [(x, range(x.rank)), (self.b.broadcast(y, shape), y_labels)]
        first, second = self.random.sample(operands, 2)
        result = self.b.product(*first, *second, out_labels)
        terms = math.prod(size for size, role in zip(x.shape, roles) if role == "sum")
        return self.b.mul(result, 1 / terms) if terms > 16 else result


def _prime_factors(number):
    factors, factor = [], 2
    while factor * factor <= number:
        while number % factor == 0:
            factors.append(factor)
            number //= factor
        factor += 1
    return factors + [number] * (number > 1)
