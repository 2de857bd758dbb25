"""TensorFlow's stream of random words, and how it makes numbers of each dtype from them."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tfbridge.ir import Bitcast, Builder, Combine, DType, Fn, Philox, Scan, Shape, Value
from tfbridge.ir.random import WORDS_IN_A_BLOCK
from tfbridge.ir.types import F64, I32, U32, U64, accumulator, unsigned
from tfbridge.translate.ops._shared import index_dtype

_SCRAMBLING_KEY = 0x02461E293EC8F720
_LEAST_UNIFORM = 1e-7
"""Keeps a logarithm finite."""
_TRUNCATION = 2
_WORDS_RESERVED = 256
"""For each element of a truncated normal, which needs an unknown number."""
_CANDIDATES = 16
"""Normals tried for a block's worth of truncated ones. Too few pass in 2 of 10^15 blocks: the rest are 0."""


@dataclass(frozen=True)
class Stream:
    """A key and the halves of a counter, as uint64 scalars."""

    b: Builder
    key: Value
    low: Value
    high: Value

    @classmethod
    def seeded(cls, b: Builder, first: Value, second: Value) -> "Stream":
        """The stream of two integers. They are scrambled, so that near seeds give unrelated streams."""
        mixer = cls(b, b.constant(_SCRAMBLING_KEY, U64), b.cast(first, U64), b.cast(second, U64))
        words = b.cast(mixer.words(b.full((2, 2), 0, I32), b.reshape(b.iota([4], 0), (2, 2))), U64)
        # A sum is always stored, so the kernels that draw load their key and do not scramble it again.
        shifted = b.apply(Fn.SHIFT_LEFT, words, b.mul(b.iota([2], 0, U64), 32))
        halves = b.reduce(Combine.SUM, shifted, [1], keep_dims=False)
        return cls(b, element(b, halves, 0), b.constant(0, U64), element(b, halves, 1))

    def words(self, block: Value, word: Value) -> Value:
        stream = (self.b.broadcast(x, block.shape) for x in (self.key, self.low, self.high))
        return self.b.emit(Philox(), *stream, block, word)

    def integers(self, shape: Shape, dtype: DType) -> Value:
        """Over the whole range of uint32 or uint64."""
        words = self._in_order(shape, dtype)
        return words[0] if dtype == U32 else _joined(self.b, *words)

    def uniform(self, shape: Shape, dtype: DType) -> Value:
        return _fraction(self.b, self._in_order(shape, dtype), dtype)

    def normal(self, shape: Shape, dtype: DType) -> Value:
        blocks = _Blocks(self.b, shape, _per_block(dtype))
        return self.b.cast(self._box_muller(blocks, blocks.numbers(), accumulator(dtype)), dtype)

    def truncated_normal(self, shape: Shape, dtype: DType) -> Value:
        """Each group of neighbours has its own stretch of the stream, and takes the first that pass."""
        b, count, size = self.b, _per_block(dtype), math.prod(shape)
        groups, stretch = -(-size // count), count * _WORDS_RESERVED // WORDS_IN_A_BLOCK
        grid, index_type = (groups, _CANDIDATES), index_dtype(groups * stretch)
        within = b.cast(_Blocks(b, grid[1:], count).numbers(), index_type)
        numbers = b.add(b.mul(b.iota(grid, 0, index_type), stretch), within)
        candidates = self._box_muller(_Blocks(b, grid, count), numbers, accumulator(dtype))
        passes = b.apply(Fn.LT, b.apply(Fn.ABS, candidates), _TRUNCATION)
        turn = b.select(passes, b.emit(Scan(Combine.SUM, 1), b.cast(passes, I32)), 0)
        rows = groups, 1, _CANDIDATES
        is_next = b.apply(Fn.EQ, b.reshape(turn, rows), b.add(b.iota((count, 1), 0), 1))
        chosen = b.reduce(Combine.SUM, b.select(is_next, b.reshape(candidates, rows), 0), [2])
        return b.cast(_first(b, chosen, shape), dtype)

    def stretches(self, count: int, apart: int, blocks: int) -> tuple[Value, Value]:
        """A row for each of `count` stretches: its first blocks as normal and as uniform float64 numbers."""
        b, grid, index_type = self.b, (count, 2 * blocks), index_dtype(count * apart)
        within = b.cast(_Blocks(b, grid[1:], 2).numbers(), index_type)
        numbers, dealing = b.add(b.mul(b.iota(grid, 0, index_type), apart), within), _Blocks(b, grid, 2)
        return self._box_muller(dealing, numbers, F64), _fraction(b, self._shares(dealing, numbers, 2), F64)

    def _in_order(self, shape: Shape, dtype: DType) -> list[Value]:
        """Each element's word, or its two words if it has 64 bits."""
        blocks = _Blocks(self.b, shape, _per_block(dtype))
        return self._shares(blocks, blocks.numbers(), WORDS_IN_A_BLOCK // blocks.elements)

    def _shares(self, blocks: "_Blocks", numbers: Value, count: int) -> list[Value]:
        """The words of each element, where a block is dealt out `count` words at a time."""
        return [self.words(numbers, blocks.dealt(range(i, WORDS_IN_A_BLOCK, count))) for i in range(count)]

    def _box_muller(self, blocks: "_Blocks", numbers: Value, dtype: DType) -> Value:
        """Two neighbours are the sine and the cosine of one point."""
        b, count = self.b, WORDS_IN_A_BLOCK // blocks.elements
        words = self._shares(blocks, numbers, 2 * count)
        depth, turns = _fraction(b, words[:count], dtype), _fraction(b, words[count:], dtype)
        radius = b.apply(Fn.SQRT, b.mul(b.apply(Fn.LOG, b.apply(Fn.MAX, depth, _LEAST_UNIFORM)), -2))
        angle = b.cast(b.mul(b.cast(turns, F64), 2 * math.pi), dtype)
        is_first = b.apply(Fn.EQ, _Blocks(b, blocks.shape, 2).dealt(range(2)), 0)
        return b.mul(b.select(is_first, b.apply(Fn.SIN, angle), b.apply(Fn.COS, angle)), radius)


@dataclass(frozen=True)
class _Blocks:
    """A tensor's elements in row-major order, so many to a block.

    Positions are views of an Iota. In a kernel they become index arithmetic, in which the compiler sees
    that neighbours have one block.
    """

    b: Builder
    shape: Shape
    elements: int

    @property
    def count(self) -> int:
        return -(-math.prod(self.shape) // self.elements)

    def numbers(self) -> Value:
        """Each element's block."""
        return _first(
            self.b, self.b.iota((self.count, self.elements), 0, index_dtype(self.count)), self.shape
        )

    def dealt(self, values: range) -> Value:
        """The values in turn within each block, each for an equal run of elements."""
        b = self.b
        column = b.reshape(b.slice(b.iota([values.stop], 0), [values]), (len(values), 1))
        return _first(
            b, b.broadcast(column, (self.count, len(values), self.elements // len(values))), self.shape
        )


def element(b: Builder, vector: Value, position: int) -> Value:
    return b.reshape(b.slice(vector, [range(position, position + 1)]), ())


def _first(b: Builder, x: Value, shape: Shape) -> Value:
    """As many of the first elements as fill the shape."""
    return b.reshape(b.part(b.reshape(x, [x.size]), 0, 0, math.prod(shape)), shape)


def _per_block(dtype: DType) -> int:
    return WORDS_IN_A_BLOCK // 2 if dtype.itemsize == 8 else WORDS_IN_A_BLOCK


def _joined(b: Builder, low: Value, high: Value) -> Value:
    return b.apply(Fn.OR, b.cast(low, U64), b.apply(Fn.SHIFT_LEFT, b.cast(high, U64), 32))


def _fraction(b: Builder, words: list[Value], dtype: DType) -> Value:
    """From 0 up to 1: the low bits are the mantissa of a number from 1 up to 2."""
    bits = _joined(b, words[1], words[0]) if dtype == F64 else b.cast(words[0], unsigned(dtype))
    mantissa = b.apply(Fn.AND, bits, 2 ** ml_dtypes.finfo(dtype).nmant - 1)
    one = int(np.ones((), dtype).view(bits.dtype))
    return b.sub(b.emit(Bitcast(dtype), b.apply(Fn.OR, mantissa, one)), 1)
