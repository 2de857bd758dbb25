"""A program being drawn. Each step is evaluated as it is added, so generators see shapes and values."""

import contextlib
import math
import random
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from test.fuzz.oracle import Known, Oracle, Refused, Unsound
from test.fuzz.program import Body, Feed, Step, flat, mapped
from test.fuzz.rounding import INEXACT
from tfbridge.ir.types import BF16, BOOL, C64, COMPLEX, DTYPES, F16, F32, F64, I32, I64, INTEGERS

SIZES = [1] * 14 + [2] * 20 + [3] * 20 + [4] * 12 + [5] * 6 + [0, 0, 6, 6, 7, 8, 8, 9, 16, 17, 33]
RANKS = [0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5]
LEAF_ELEMENTS = 400
_DTYPE_WEIGHTS = {F32: 30, F64: 8, F16: 5, BF16: 5, I32: 6, I64: 3, C64: 2, BOOL: 2}


@dataclass(frozen=True, eq=False)
class Tensor:
    name: int
    value: object

    dtype = property(lambda self: self.value.dtype)
    shape = property(lambda self: self.value.shape)
    rank = property(lambda self: self.value.ndim)
    size = property(lambda self: self.value.size)


class Fails(Exception):
    """The step that was added last is one that TensorFlow refuses, which ends the program."""


class Draft:
    def __init__(self, seed, exportable, shadows, precision):
        self.random, self.arrays = random.Random(seed), np.random.default_rng(seed)
        self.exportable, self.precision = exportable, precision
        self.oracle = Oracle(shadows, precision=precision)
        self.feeds, self.variables, self.steps = {}, {}, []
        self.pool = []
        """The tensors that a new step may read."""
        self.dtypes = DTYPES
        """What the op being drawn takes."""
        self.spoils = None
        """The op that is to get a faulty operand."""
        self.depth = 0
        self._last_name = 0
        self._unknown_share = self.pick([0, 0, 0.3, 1])
        self._special_share = self.pick([0, 0, 0.1, 0.4])
        self._extreme_share = self.pick([0, 0, 0, 0.3])

    def chance(self, probability):
        return self.random.random() < probability

    def pick(self, choices):
        return self.random.choice(choices)

    def between(self, low, high):
        return self.random.randint(low, high)

    def flags(self, *names):
        return {name: self.chance(0.5) for name in names}

    def dtype(self, allowed=None):
        choices = sorted(allowed or self.dtypes, key=str)
        return self.random.choices(choices, [_DTYPE_WEIGHTS.get(each, 1) for each in choices])[0]

    def size(self):
        return self.pick(SIZES)

    def shape(self, rank):
        while True:
            shape = tuple(self.size() for _ in range(rank))
            if math.prod(filter(None, shape)) <= LEAF_ELEMENTS:
                return shape

    def factors(self, size, rank):
        """A shape of this rank with this many elements."""
        shape = [1] * rank
        for prime in range(2, size + 1):
            while size % prime == 0:
                shape[self.random.randrange(rank)] *= prime
                size //= prime
        if size == 0:
            shape = list(self.shape(rank))
            shape[self.random.randrange(rank)] = 0
        return tuple(shape)

    def axis(self, rank):
        return self.between(-rank, rank - 1)

    def axes(self, rank):
        chosen = self.random.sample(range(rank), self.between(min(rank, self.chance(0.9)), rank))
        return [axis - rank * self.chance(0.3) for axis in chosen]

    def array(self, dtype, shape, positive=False):
        if dtype == BOOL:
            return np.asarray(self.arrays.random(shape) < 0.5)
        if dtype in INTEGERS:
            limits = np.iinfo(dtype)
            low, high = (limits.min, limits.max) if self.chance(0.1) else (max(limits.min, -6), 6)
            return np.asarray(self.arrays.integers(1 if positive else low, high, shape, dtype, endpoint=True))
        # Sums and products of a few halves are exact, and so can feed comparisons and make ties.
        on_grid = self.chance(0.5 if dtype.itemsize > 2 else 0.8)
        parts = (
            self.arrays.integers(-5, 6, (2, *shape)) / 2 if on_grid else self.arrays.normal(size=(2, *shape))
        )
        if dtype in COMPLEX:
            return np.asarray(parts[0] + 1j * parts[1], dtype)
        values = np.abs(parts[0]) + 0.5 if positive else parts[0]
        if self.chance(0.06):
            values = np.full(shape, self.pick([1, 2, 0.5, 3] if positive else [0, 1, -1, 2]))
        if self.chance(self._extreme_share):
            limit = ml_dtypes.finfo(dtype).maxexp - 5
            values = np.ldexp(np.asarray(values, F64), self.pick([1, -1]) * self.between(limit // 3, limit))
        if not positive and self.chance(self._special_share):
            special = self.arrays.choice([np.nan, np.inf, -np.inf, -0.0], shape)
            values = np.where(self.arrays.random(shape) < 0.12, special, values)
        return np.asarray(values, F64).astype(dtype)

    def name(self):
        self._last_name += 1
        return self._last_name

    def bind(self, known):
        name = self.name()
        self.oracle.tensors[name] = known
        return Tensor(name, known.value)

    def feed(self, value, declared=...):
        if declared is ...:
            declared = tuple(None if self.chance(self._unknown_share) else size for size in value.shape)
            declared = None if self.chance(self._unknown_share / 4) else declared
        tensor = self.bind(Known(value))
        self.feeds[tensor.name] = Feed(value, declared)
        return tensor

    def constant(self, value, dtype=None):
        return self.add(Step(self.name(), "Const", attrs={"value": np.asarray(value, dtype)}), pooled=False)[
            0
        ]

    def variable(self, value):
        name = self.name()
        self.variables[name], self.oracle.variables[name] = value, Known(value)
        return self.existing_variable(name)

    def existing_variable(self, name):
        return Tensor(name, self.variables[name])

    def weight(self, value):
        if self.chance(0.6) or value.dtype not in _DTYPE_WEIGHTS:
            return self.constant(value)
        return self.read_of_variable(value)

    def read_of_variable(self, value):
        return self.emit("ReadVariableOp", self.variable(value), dtype=value.dtype)

    def leaf(self, value):
        return self.feed(value) if self.chance(0.6) else self.weight(value)

    def fresh(self, dtype, shape, positive=False):
        if math.prod(shape) > 3 * LEAF_ELEMENTS:
            raise Unsound("too large")
        return self.leaf(self.array(dtype, tuple(shape), positive))

    def ints(self, values, dtype=None):
        """An input that the bridge needs on the host: a constant, a feed, or arithmetic on a shape."""
        values = np.asarray(values, dtype or self.pick([I32, I32, I64]))
        if values.ndim == 1 and values.size and self.chance(0.5):
            for x in self.pool:
                if x.shape == tuple(values):
                    return self.emit("Shape", x, out_type=values.dtype)
        if self.pool and self.chance(0.04):
            size = self.emit("Size", self.pick(self.pool), out_type=values.dtype)
            return self.emit("AddV2", size, self.constant(values - size.value))
        return self.on_host(values, 0.12)

    def on_host(self, value, fed_share):
        # A branch or a loop in which a shape depends on a feed stays with TensorFlow.
        may_feed = not (self.exportable and self.depth)
        return self.feed(value, value.shape) if may_feed and self.chance(fed_share) else self.constant(value)

    def indices(self, shape, limit, dtype=None):
        """Positions from 0 to `limit` - 1, which may be computed from the graph's data."""
        dtype = dtype or self.pick([I32, I64])
        computed = [x for x in self.pool if x.dtype == dtype and x.shape == tuple(shape)]
        if computed and limit and self.chance(0.7):
            return self.emit("FloorMod", self.pick(computed), self.constant(limit, dtype))
        return self.leaf(np.asarray(self.arrays.integers(0, max(limit, 1), shape), dtype))

    def _recent(self, tensors):
        weights = [1.6**age * (1 if x.size > 1 else 0.3) for age, x in enumerate(tensors[-12:])]
        return self.random.choices(tensors[-12:], weights)[0]

    def operand(self, rank=None, least_rank=0, dtypes=None):
        """An earlier tensor if one fits or can be cast and reshaped to fit, and otherwise a new one."""
        dtypes = dtypes or self.dtypes
        ranks = [rank] if rank is not None else [each for each in RANKS if each >= least_rank]
        fitting = [x for x in self.pool if x.dtype in dtypes and x.rank in ranks]
        if fitting and self.chance(0.85):
            return self._recent(fitting)
        if self.pool and self.chance(0.6) and max(ranks) > 0:
            x = self._recent(self.pool)
            if x.dtype not in dtypes:
                x = self.emit("Cast", x, DstT=self.dtype(dtypes))
            if x.rank not in ranks:
                x = self.emit(
                    "Reshape", x, self.ints(self.factors(x.size, self.pick(ranks) or int(x.size != 1)))
                )
            return x
        x = self.feed(self.array(self.dtype(dtypes), self.shape(self.pick(ranks))))
        self.pool.append(x)
        return x

    def like(self, dtype, shape, positive=False):
        fitting = [x for x in self.pool if x.dtype == dtype and x.shape == tuple(shape)]
        if fitting and not positive and self.chance(0.6 if len(fitting) > 1 else 0.25):
            return self.pick(fitting)
        return self.fresh(dtype, shape, positive)

    def broadcast_shape(self, shape):
        """A shape that broadcasts with this one."""
        if self.chance(0.4):
            return tuple(shape)
        kept = shape[self.between(0, len(shape)) :] if self.chance(0.5) else shape
        other = [1 if self.chance(0.3) else self.pick([1, 2, 3]) if size == 1 else size for size in kept]
        return (*([self.size()] if len(kept) == len(shape) < 4 and self.chance(0.15) else []), *other)

    def partner(self, x, dtype=None, positive=False):
        """A tensor that broadcasts with `x`."""
        dtype = dtype or x.dtype
        fitting = [
            y
            for y in self.pool
            if y is not x
            and y.dtype == dtype
            and all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], y.shape[::-1]))
        ]
        if fitting and not positive and self.chance(0.6):
            return self._recent(fitting)
        return self.like(dtype, self.broadcast_shape(x.shape), positive)

    def emit(self, op, *inputs, **attrs):
        """Add an op. Returns its output, or the list of them unless there is just one."""
        spoiled = op == self.spoils and not self.depth
        if spoiled:
            self.spoils, inputs = None, self._spoil(inputs)
        step = Step(self.name(), op, mapped(lambda x: x.name, inputs), attrs)
        try:
            outputs = self.add(step)
        except Refused:
            if not spoiled:
                raise
            self.steps.append(replace(step, outputs=(self.name(),) * (op != "Assert")))
            raise Fails from None
        return outputs[0] if len(outputs) == 1 else outputs

    def add(self, step, pooled=True):
        outputs = [self.bind(known) for known in self.oracle.run(step)]
        arrays = [x for x in outputs if isinstance(x.value, np.ndarray)]
        # NaN spreads, and would hide whatever comes after it.
        if any(x.dtype in INEXACT and 2 * np.isnan(x.value).sum() > x.size for x in arrays) and self.chance(
            0.8
        ):
            raise Unsound(f"{step.op}: mostly NaN")
        self.steps.append(replace(step, outputs=tuple(x.name for x in outputs)))
        self.pool += arrays if pooled else []
        return outputs

    def _spoil(self, inputs):
        """Change one operand's shape or one of its integers, and hide the change from the trace."""
        candidates = [
            x for x in flat(inputs) if isinstance(x.value, np.ndarray) and x.name not in self.variables
        ]
        if not candidates:
            return inputs
        victim = self.pick(candidates)
        value, shape = victim.value.copy(), list(victim.shape)
        if value.size and (value.dtype in INTEGERS or value.dtype == BOOL) and self.chance(0.7):
            wrong = 0 if value.dtype == BOOL else self.pick([-7, -2, -1, 0, 1, 2, 5, 9])
            value.flat[self.random.randrange(value.size)] = np.asarray(wrong).astype(value.dtype)
        else:
            if shape and self.chance(0.6):
                shape[self.random.randrange(len(shape))] += self.pick([1, 2])
            elif shape and self.chance(0.5):
                del shape[self.random.randrange(len(shape))]
            else:
                shape.insert(self.between(0, len(shape)), self.pick([1, 2]))
            value = np.resize(value, shape)
        spoiled = self.feed(value, None)
        return mapped(lambda x: spoiled if x is victim else x, inputs)

    @contextlib.contextmanager
    def attempt(self):
        """Take back the block's steps if one of them cannot be used."""
        steps, pool, variables = len(self.steps), len(self.pool), dict(self.oracle.variables)
        try:
            yield
        except (Unsound, Refused):
            del self.steps[steps:], self.pool[pool:]
            self.oracle.variables = variables

    def body(self, draw, parameters=()):
        """A branch or a loop's body, of the steps that `draw` adds and the tensors that it returns."""
        outer = self.steps, self.pool, self.dtypes
        variables = dict(self.oracle.variables)
        self.steps, self.depth = [], self.depth + 1
        self.pool = self.pool + [x for x in parameters if isinstance(x.value, np.ndarray)]
        try:
            results = tuple(x.name for x in draw())
            return Body(tuple(self.steps), results, tuple(x.name for x in parameters)).pruned()
        finally:
            (self.steps, self.pool, self.dtypes), self.depth = outer, self.depth - 1
            new = {name: Known(self.variables[name]) for name in self.oracle.variables}
            self.oracle.variables = new | variables
