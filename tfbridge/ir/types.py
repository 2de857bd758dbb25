"""Element types and tensor types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = tuple[int, ...]

BOOL: DType = np.dtype(bool)
I8, I16, I32, I64 = (np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32, F64 = (np.dtype(f"float{bits}") for bits in (16, 32, 64))
BF16: DType = np.dtype(ml_dtypes.bfloat16)
E4M3: DType = np.dtype(ml_dtypes.float8_e4m3fn)
E5M2: DType = np.dtype(ml_dtypes.float8_e5m2)
C64, C128 = (np.dtype(f"complex{bits}") for bits in (64, 128))

BOOLS = frozenset({BOOL})
SIGNED = frozenset({I8, I16, I32, I64})
UNSIGNED = frozenset({U8, U16, U32, U64})
INTEGERS = SIGNED | UNSIGNED
HALVES = frozenset({F16, BF16})
FLOATS = HALVES | {F32, F64}
COMPLEX = frozenset({C64, C128})
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEX
DTYPES = NUMBERS | BOOLS
FLOAT8S = frozenset({E4M3, E5M2})
"""They have no arithmetic of their own: they are moved, cast, and multiplied into float32."""
EIGHT_BITS = FLOAT8S | {I8}
"""What products and convolutions sum in a wider type."""

DTYPE_BY_NAME = {dtype.name: dtype for dtype in DTYPES | FLOAT8S}


def accumulator(dtype: DType) -> DType:
    """The type in which sums, products and functions of `dtype` are computed."""
    return F32 if dtype in HALVES else dtype


def product_dtype(operand: DType) -> DType:
    """The type of a product's or a convolution's result."""
    return I32 if operand == I8 else F32 if operand in FLOAT8S else operand


def summable(x: Array, depth: int) -> Array:
    """`x` in a type in which NumPy sums `depth` products fast, and those of int8 exactly."""
    if x.dtype == I8:
        return x.astype(F32 if depth <= 2**24 // 128**2 else F64)
    return x.astype(accumulator(product_dtype(x.dtype)), copy=False)


def summed(total: Array, operand: DType) -> Array:
    """Sums of `summable` operands in their product's type. Integers wrap."""
    return (total.astype(I64) if operand == I8 else total).astype(product_dtype(operand), copy=False)


def component(dtype: DType) -> DType:
    """The type of a complex number's two parts; any other type is its own."""
    return {C64: F32, C128: F64}.get(dtype, dtype)


def unsigned(dtype: DType) -> DType:
    """The unsigned integer of the same width."""
    return np.dtype(f"uint{8 * dtype.itemsize}")


def format_shape(shape: Sequence[int | None]) -> str:
    return "[" + ",".join("?" if size is None else str(size) for size in shape) + "]"


def row_major_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True, slots=True)
class TensorType:
    dtype: DType
    shape: Shape

    @classmethod
    def of(cls, array: Any) -> "TensorType":
        return cls(array.dtype, tuple(array.shape))

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __str__(self) -> str:
        return self.dtype.name + format_shape(self.shape)
