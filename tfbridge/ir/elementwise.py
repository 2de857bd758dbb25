"""Ops that compute each element from the same element of their operands, which all have one shape."""

import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import (
    BOOL,
    BOOLS,
    C64,
    C128,
    COMPLEX,
    DTYPES,
    F32,
    F64,
    FLOAT8S,
    FLOATS,
    HALVES,
    INTEGERS,
    NUMBERS,
    REALS,
    Array,
    DType,
    TensorType,
    accumulator,
    component,
)


def _special(name: str) -> Callable[[Array], Array]:
    def function(x: Array) -> Array:
        import scipy.special  # Slow to import, and the GPU path seldom needs it.

        return getattr(scipy.special, name)(x)

    return function


def _unbounded(name: str, limit: np.ufunc) -> Callable[[Array], Array]:
    """A special function that is `limit` of an infinite argument, whatever SciPy makes of that."""
    return lambda x: np.where(np.isinf(x), limit(x), _special(name)(x))


def _divide(x: Array, y: Array) -> Array:
    return (x - np.fmod(x, y)) // y if x.dtype in INTEGERS else x / y


def _power(x: Array, y: Array) -> Array:
    # NumPy takes a broadcast exponent of 0.5 for a square root, which makes NaN of minus infinity.
    return np.power(np.where(np.isneginf(x) & (y == 0.5), np.inf, x), y)


def _complex(real: Array, imag: Array) -> Array:
    result = np.array(real, C64 if real.dtype == F32 else C128)
    result.imag = imag
    return result


def _shift(function: np.ufunc) -> Callable[[Array, Array], Array]:
    return lambda x, count: function(x, np.clip(count, 0, 8 * x.itemsize - 1).astype(x.dtype))


def _count_ones(x: Array) -> Array:
    return np.unpackbits(np.array(x[..., None], order="C").view(np.uint8), axis=-1).sum(-1)


class Fn(enum.Enum):
    """A scalar function: its operand count, the dtypes it takes, and its NumPy meaning.

    Half types are computed in float32 and rounded after each function. Integers wrap. MAX and MIN
    pass NaN on. Integer DIV truncates, REM takes the dividend's sign, and both give 0 for a zero divisor.
    A shift's count is clamped to less than the width, and SHIFT_RIGHT keeps the sign.
    """

    NEG = 1, NUMBERS, np.negative
    ABS = 1, REALS, np.abs
    NOT = 1, BOOLS, np.logical_not
    COUNT_ONES = 1, INTEGERS, _count_ones
    FLOOR = 1, FLOATS, np.floor
    CEIL = 1, FLOATS, np.ceil
    RINT = 1, FLOATS, np.rint
    SQRT = 1, FLOATS, np.sqrt
    RSQRT = 1, FLOATS, lambda x: 1 / np.sqrt(x)
    EXP = 1, FLOATS, np.exp
    EXPM1 = 1, FLOATS, np.expm1
    LOG = 1, FLOATS, np.log
    LOG1P = 1, FLOATS, np.log1p
    SIN = 1, FLOATS, np.sin
    COS = 1, FLOATS, np.cos
    TAN = 1, FLOATS, np.tan
    ASIN = 1, FLOATS, np.arcsin
    ACOS = 1, FLOATS, np.arccos
    ATAN = 1, FLOATS, np.arctan
    SINH = 1, FLOATS, np.sinh
    COSH = 1, FLOATS, np.cosh
    TANH = 1, FLOATS, np.tanh
    ASINH = 1, FLOATS, np.arcsinh
    ACOSH = 1, FLOATS, np.arccosh
    ATANH = 1, FLOATS, np.arctanh
    ERF = 1, FLOATS, _special("erf")
    ERFC = 1, FLOATS, _special("erfc")
    ERFINV = 1, FLOATS, _special("erfinv")
    NORMCDFINV = 1, FLOATS, _special("ndtri")
    LGAMMA = 1, FLOATS, _unbounded("gammaln", np.abs)
    CYL_BESSEL_I0 = 1, FLOATS, _unbounded("i0", np.abs)
    CYL_BESSEL_I1 = 1, FLOATS, _unbounded("i1", np.positive)
    SIGMOID = 1, FLOATS, _special("expit")
    REAL = 1, COMPLEX, np.real
    IMAG = 1, COMPLEX, np.imag
    CONJ = 1, COMPLEX, np.conj
    ADD = 2, NUMBERS, np.add
    SUB = 2, NUMBERS, np.subtract
    MUL = 2, NUMBERS, np.multiply
    DIV = 2, NUMBERS, _divide
    REM = 2, REALS, np.fmod
    POW = 2, FLOATS, _power
    ATAN2 = 2, FLOATS, np.arctan2
    LOG_ADD = 2, FLOATS, np.logaddexp
    NEXTAFTER = 2, frozenset({F32, F64}), np.nextafter
    MAX = 2, REALS, np.maximum
    MIN = 2, REALS, np.minimum
    AND = 2, INTEGERS | BOOLS, np.bitwise_and
    OR = 2, INTEGERS | BOOLS, np.bitwise_or
    XOR = 2, INTEGERS | BOOLS, np.bitwise_xor
    SHIFT_LEFT = 2, INTEGERS, _shift(np.left_shift)
    SHIFT_RIGHT = 2, INTEGERS, _shift(np.right_shift)
    COMPLEX = 2, frozenset({F32, F64}), _complex
    EQ = 2, DTYPES, np.equal
    NE = 2, DTYPES, np.not_equal
    LT = 2, REALS, np.less
    LE = 2, REALS, np.less_equal
    GT = 2, REALS, np.greater
    GE = 2, REALS, np.greater_equal
    SELECT = 3, DTYPES | FLOAT8S, np.where

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """By name, since its value holds a function."""
        return getattr, (type(self), self.name)

    def __init__(self, arity: int, dtypes: frozenset[DType], meaning: Callable[..., Any]) -> None:
        self.arity, self.dtypes, self.meaning = arity, dtypes, meaning

    def result(self, dtype: DType) -> DType:
        """The result's dtype, from the last operand's."""
        if self in COMPARISONS:
            return BOOL
        if self is Fn.COMPLEX:
            return C64 if dtype == F32 else C128
        return component(dtype) if self in (Fn.REAL, Fn.IMAG) else dtype

    def __repr__(self) -> str:
        return self.name.lower()


COMPARISONS = frozenset({Fn.EQ, Fn.NE, Fn.LT, Fn.LE, Fn.GT, Fn.GE})


class Pointwise(Op):
    """An op that commutes with every view."""


@dataclass(frozen=True)
class Elementwise(Pointwise):
    fn: Fn

    def infer(self, *operands: TensorType) -> TensorType:
        last = operands[-1]
        expected = [last] * self.fn.arity
        if self.fn is Fn.SELECT:
            expected[0] = TensorType(BOOL, last.shape)
        valid = list(operands) == expected and last.dtype in self.fn.dtypes
        require(valid, "operands must suit the function and each other", self.fn.name, *operands)
        return TensorType(self.fn.result(last.dtype), last.shape)

    def evaluate(self, *operands: Array) -> Array:
        result = self.fn.meaning(*(x.astype(accumulator(x.dtype), copy=False) for x in operands))
        return np.asarray(result).astype(self.fn.result(operands[-1].dtype), copy=False)


@dataclass(frozen=True)
class Cast(Pointwise):
    """Floats truncate to integers (unspecified out of range); complex numbers lose their imaginary part."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        if x.dtype in COMPLEX and self.dtype not in COMPLEX:
            x = x.real
        if x.dtype in HALVES or self.dtype in HALVES:
            x = x.astype(F32)
        return x.astype(self.dtype)


@dataclass(frozen=True)
class Bitcast(Pointwise):
    """The same bits as another real type of the same width."""

    dtype: DType

    def infer(self, x: TensorType) -> TensorType:
        valid = {x.dtype, self.dtype} <= REALS and x.dtype.itemsize == self.dtype.itemsize
        require(valid, "Bitcast keeps the width of a real type", x, self.dtype)
        return TensorType(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.dtype)
