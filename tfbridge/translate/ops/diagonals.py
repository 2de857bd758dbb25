"""Ops on the diagonals of matrices. Diagonal d holds the elements whose column minus row is d."""

import math
from dataclasses import dataclass

from tfbridge.ir import Array, Builder, Fn, Shape, Value
from tfbridge.ir.types import COMPLEX, F16, F32, F64, I32, I64, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import take
from tfbridge.translate.ops._matrices import diagonal_of, where_row
from tfbridge.translate.ops._shared import (
    host_int,
    host_ints,
    index_dtype,
    require_min_rank,
    require_rank,
    require_single,
)
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import smaller


def _between(b: Builder, x: Value, low: int | Value, high: int | Value) -> Value:
    return b.apply(Fn.AND, b.apply(Fn.GE, x, low), b.apply(Fn.LE, x, high))


@translates("MatrixBandPart", host_inputs=("num_lower", "num_upper"))
def matrix_band_part(b: Builder, input: Value, num_lower: Array, num_upper: Array) -> Value:
    require_min_rank("input", input, 2)
    reach = []
    for name, given, axis in (
        ("num_lower", num_lower, input.rank - 2),
        ("num_upper", num_upper, input.rank - 1),
    ):
        count, size = host_int(name, given), input.shape[axis]
        if count > size:
            raise Mismatch(f"{name} may be at most dimension {axis}, which is {size}, but is {count}")
        reach.append(size if count < 0 else count)
    matrix = input.shape[-2:]
    return b.select(_between(b, b.sub(b.iota(matrix, 1), b.iota(matrix, 0)), -reach[0], reach[1]), input, 0)


@dataclass(frozen=True)
class _Band:
    """Diagonals `upper` down to `lower` of a matrix, packed into rows as long as the longest of them."""

    lower: int
    upper: int
    rows: int
    columns: int
    align: str

    @property
    def count(self) -> int:
        return self.upper - self.lower + 1

    @property
    def longest(self) -> int:
        return smaller(self.rows + min(self.upper, 0), self.columns - max(self.lower, 0))

    def packed_shape(self, batch: Shape) -> Shape:
        return (*batch, self.count, self.longest) if self.count > 1 else (*batch, self.longest)

    def start(self, b: Builder, diagonal: Value) -> Value:
        """Where each diagonal starts in its packed row. Only one aligned to the right starts late."""
        by_rows = b.add(b.apply(Fn.MIN, diagonal, 0), self.rows)
        by_columns = b.sub(self.columns, b.apply(Fn.MAX, diagonal, 0))
        slack = b.sub(self.longest, b.apply(Fn.MIN, by_rows, by_columns))
        above, below = (
            slack if side == "RIGHT" else b.constant(0, slack.dtype) for side in self.align.split("_")
        )
        return b.select(b.apply(Fn.GT, diagonal, 0), above, below)


def _diagonal_range(k: Array) -> tuple[int, int]:
    bounds = host_ints("k", k, scalar_too=True)
    if len(bounds) not in (1, 2):
        raise Mismatch(f"k must hold 1 or 2 values, but holds {len(bounds)}")
    if bounds[0] > bounds[-1]:
        raise Mismatch(f"k must name the lower diagonal first, but has {bounds[0]} before {bounds[-1]}")
    return bounds[0], bounds[-1]


def _band_of(input: Value, k: Array, align: str) -> _Band:
    require_min_rank("input", input, 2)
    rows, columns = input.shape[-2:]
    band = _Band(*_diagonal_range(k), rows, columns, align)
    for bound in band.lower, band.upper:
        if bound and not -rows < bound < columns:
            raise Mismatch(f"diagonal {bound} is outside a matrix of {rows} rows and {columns} columns")
    return band


@translates("MatrixDiagPartV3", host_inputs=("k",))
def matrix_diag_part(b: Builder, input: Value, k: Array, padding_value: Value, *, align: str) -> Value:
    band = _band_of(input, k, align)
    require_single("padding_value", padding_value)
    padding_value = b.reshape(padding_value, ())
    *batch, rows, columns = input.shape
    packed = band.count, band.longest
    if input.size == 0:
        return b.broadcast(padding_value, band.packed_shape(input.shape[:-2]))
    flat = b.reshape(input, (*batch, rows * columns))
    if band.count == 1:
        first = max(-band.upper, 0) * columns + max(band.upper, 0)
        return b.part(flat, -1, first, band.longest, columns + 1)
    dtype = index_dtype(rows * columns)
    diagonal = b.sub(band.upper, b.iota(packed, 0, dtype))
    along = b.sub(b.iota(packed, 1, dtype), band.start(b, diagonal))
    row = b.sub(along, b.apply(Fn.MIN, diagonal, 0))
    column = b.add(row, diagonal)
    inside = b.apply(Fn.AND, _between(b, row, 0, rows - 1), _between(b, column, 0, columns - 1))
    return b.select(inside, take(b, flat, b.add(b.mul(row, columns), column), len(batch)), padding_value)


def _matrix_shape(rows: int, columns: int, least_rows: int, least_columns: int) -> tuple[int, int]:
    if rows == columns == -1:
        rows = columns = max(least_rows, least_columns)
    rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    if min(rows - least_rows, columns - least_columns) != 0:
        raise Mismatch(
            f"the diagonals need {least_rows} rows and {least_columns} columns, and only one of the two may "
            f"be larger, but num_rows is {rows} and num_cols is {columns}"
        )
    return rows, columns


@translates("MatrixDiagV3", host_inputs=("k", "num_rows", "num_cols"))
def matrix_diag(
    b: Builder,
    diagonal: Value,
    k: Array,
    num_rows: Array,
    num_cols: Array,
    padding_value: Value,
    *,
    align: str,
) -> Value:
    lower, upper = _diagonal_range(k)
    packed_rank = 1 if lower == upper else 2
    require_min_rank("diagonal", diagonal, packed_rank)
    require_rank("padding_value", padding_value, 0)
    batch, longest = diagonal.shape[:-packed_rank], diagonal.shape[-1]
    if lower != upper and diagonal.shape[-2] != upper - lower + 1:
        raise Mismatch(
            f"k names {upper - lower + 1} diagonals, but dimension {len(batch)} is {diagonal.shape[-2]}"
        )
    asked = host_int("num_rows", num_rows), host_int("num_cols", num_cols)
    matrix = _matrix_shape(*asked, longest - min(upper, 0), longest + max(lower, 0))
    if diagonal.size == 0:
        return b.broadcast(padding_value, batch + matrix)
    return _with_diagonals(b, _Band(lower, upper, *matrix, align), diagonal, batch, padding_value)


def _with_diagonals(b: Builder, band: _Band, diagonal: Value, batch: Shape, elsewhere: Value) -> Value:
    lower, upper, longest, matrix = band.lower, band.upper, band.longest, (band.rows, band.columns)
    row, column = (b.iota(matrix, axis, index_dtype(band.count * longest)) for axis in (0, 1))
    which = b.sub(column, row)
    along = b.add(b.apply(Fn.MIN, row, column), band.start(b, which))
    flat = b.reshape(diagonal, (*batch, band.count * longest))
    elements = take(b, flat, b.add(b.mul(b.sub(upper, which), longest), along), len(batch))
    return b.select(_between(b, which, lower, upper), elements, elsewhere)


@translates("MatrixSetDiagV3", host_inputs=("k",))
def matrix_set_diag(b: Builder, input: Value, diagonal: Value, k: Array, *, align: str) -> Value:
    band = _band_of(input, k, align)
    if diagonal.shape != (wanted := band.packed_shape(input.shape[:-2])):
        raise Mismatch(
            f"diagonal must have the shape {format_shape(wanted)}, but has {format_shape(diagonal.shape)}"
        )
    return _with_diagonals(b, band, diagonal, input.shape[:-2], input) if diagonal.size else input


_DIAG_DTYPES = COMPLEX | {F16, F32, F64, I32, I64}


@translates("Diag", dtypes=_DIAG_DTYPES)
def diag(b: Builder, diagonal: Value) -> Value:
    require_min_rank("diagonal", diagonal, 1)
    size = diagonal.size
    matrix = b.select(where_row(b, Fn.EQ, size, size), b.reshape(diagonal, [size, 1]), 0)
    return b.reshape(matrix, diagonal.shape * 2)


@translates("DiagPart", dtypes=_DIAG_DTYPES)
def diag_part(b: Builder, input: Value) -> Value:
    half = input.shape[: input.rank // 2]
    if input.rank % 2:
        raise Mismatch(f"input must have an even rank, but has rank {input.rank}")
    for axis, (size, other) in enumerate(zip(half, input.shape[len(half) :])):
        if size != other:
            raise Mismatch(
                f"dimensions {axis} and {axis + len(half)} must be equal, but are {size} vs {other}"
            )
    size = math.prod(half)
    return b.reshape(diagonal_of(b, b.reshape(input, (1, size, size))), half)
