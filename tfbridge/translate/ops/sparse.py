"""Ops on sparse tensors, which are a row of indices for each value, and a dense shape."""

import math
from collections.abc import Sequence

from tfbridge.ir import Array, Combine, Fn, Value
from tfbridge.ir.types import COMPLEX, FLOATS, I32, I64, NUMBERS, row_major_strides
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops import _counting as c
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.ops._shared import host_ints, host_sizes, index_dtype, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound, bounds


def _index_matrix(b: Translation, name: str, indices: Value, shape_name: str, rank: int) -> Value:
    """Plain, with one column for each axis."""
    require_rank(name, indices, 2)
    c.require_equal(f"{name} must have a column for each entry of {shape_name}", b.size_of(indices, 1), rank)
    return c.fitted(b, b.plain(indices), (bound(indices.shape[0]), rank))


def _values(b: Translation, name: str, values: Value, indices_name: str, size: int) -> Value:
    require_rank(name, values, 1)
    return c.matched(b, name, values, indices_name, [size])


def _row_order(b: Translation, rows: Value) -> Value:
    """Entries are nearly always in order already."""
    if (shortcut := b.shortcut()) is None or rows.size <= c.QUICKLY_SORTED:
        return c.rising_order(b, rows)
    b.abandon_if(shortcut, c.total(b, Combine.MAX, b.apply(Fn.LT, rows, c.previous(b, rows, 0))))
    return b.iota(rows.shape, 0)


def _with_empty_rows_filled(
    b: Translation, indices: Value, size: int, values: Value, count: int, default_value: Value
) -> list[Value]:
    """The entries are put in the order of their rows, and otherwise keep theirs."""
    require_rank("default_value", default_value, 0)
    length, real = bound(count), c.within(b, size)
    rows = c.checked_indices(b, "row", c.column(b, indices, 0), real, count)
    counts = c.tally(b, rows, length)
    is_empty = c.both(b, c.within(b, count), b.apply(Fn.EQ, counts, 0))
    fills, most = b.cast(is_empty, I32), rows.size + length
    filled = b.counted(b.add(b.constant(size, I32), c.total(b, Combine.SUM, fills)), most=most)

    order, fills_before = _row_order(b, b.select(real, rows, length)), c.sum_before(b, fills)
    places = b.add(b.iota(rows.shape, 0), c.rows_at(b, fills_before, c.rows_at(b, rows, order)))
    fill_places = b.select(is_empty, b.add(c.sum_before(b, counts), fills_before), -1)
    # For each result, the entry that it comes from, or -1 - row for the filling of a row.
    sources = c.scattered(
        b,
        None,
        b.full([bound(filled)], 0, I32),
        b.concat([b.select(real, places, -1), fill_places], 0),
        b.concat([order, b.sub(-1, b.iota([length], 0))], 0),
    )
    is_entry, entries = b.apply(Fn.GE, sources, 0), c.rows_at(b, indices, sources)
    fill_rows = c.fitted(b, c.for_rows(b, b.cast(b.sub(-1, sources), I64), entries), entries.shape)
    return [
        b.padded(b.select(c.for_rows(b, is_entry, entries), entries, fill_rows), (filled, indices.shape[1])),
        b.padded(b.select(is_entry, c.rows_at(b, values, sources), b.plain(default_value)), [filled]),
        b.padded(is_empty, [count]),
        b.padded(b.cast(c.scattered(b, None, b.full(rows.shape, 0, I32), order, places), I64), [size]),
    ]


@translates("SparseFillEmptyRows", host_inputs=("dense_shape",))
def sparse_fill_empty_rows(
    b: Translation, indices: Value, values: Value, dense_shape: Array, default_value: Value
) -> list[Value]:
    if not (shape := host_ints("dense_shape", dense_shape)):
        raise Mismatch("dense_shape cannot be empty")
    matrix, size = _index_matrix(b, "indices", indices, "dense_shape", len(shape)), b.size_of(indices, 0)
    count = c.size_in("the number of rows", dense_shape[0, ...])
    return _with_empty_rows_filled(
        b, matrix, size, _values(b, "values", values, "indices", size), count, default_value
    )


@translates("RaggedFillEmptyRows", host_inputs=("nrows",))
def ragged_fill_empty_rows(
    b: Translation, value_rowids: Value, values: Value, nrows: Array, default_value: Value
) -> list[Value]:
    require_rank("value_rowids", value_rowids, 1)
    matrix, size = c.side_by_side(b, [b.plain(value_rowids)]), b.size_of(value_rowids, 0)
    values, count = _values(b, "values", values, "value_rowids", size), c.size_in("nrows", nrows)
    rows, *others = _with_empty_rows_filled(b, matrix, size, values, count, default_value)
    return [b.padded(c.column(b, b.plain(rows), 0), [b.size_of(rows, 0)]), *others]


@translates("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad", dtypes=NUMBERS)
def fill_empty_rows_grad(b: Translation, reverse_index_map: Value, grad_values: Value) -> list[Value]:
    require_rank("reverse_index_map", reverse_index_map, 1)
    require_rank("grad_values", grad_values, 1)
    size, grads = b.size_of(reverse_index_map, 0), b.filled(grad_values, 0)
    places = c.checked_indices(
        b, "index", b.plain(reverse_index_map), c.within(b, size), b.size_of(grad_values, 0), "grad_values"
    )
    of_default = b.select(b.apply(Fn.EQ, c.tally(b, places, grads.size), 0), grads, 0)
    return [b.padded(c.rows_at(b, grads, places), [size]), c.total(b, Combine.SUM, of_default)]


def _resolved_shape(b: Translation, old: Value, new: Value) -> Value:
    """`new` with its -1 worked out."""
    c.require_none(b, b.apply(Fn.LT, old, 0), "input_shape cannot be negative, but holds ", old)
    c.require_none(b, b.apply(Fn.LT, new, -1), "a size must be -1 or more, but new_shape holds ", new)
    is_open = b.apply(Fn.EQ, new, -1)
    open_count = c.total(b, Combine.SUM, b.cast(is_open, I32))
    b.require(b.apply(Fn.LE, open_count, 1), "only one size may be -1, but ", open_count, " are")
    elements, given = c.total(b, Combine.PROD, old), c.total(b, Combine.PROD, b.select(is_open, 1, new))
    can_infer = b.apply(Fn.OR, b.apply(Fn.EQ, open_count, 0), b.apply(Fn.GT, given, 0))
    b.require(can_infer, "a size of -1 cannot be inferred beside a size of 0")
    new = b.select(is_open, b.div(elements, given), new)
    rule = "the element count must stay the same, but new_shape cannot hold "
    b.require(b.apply(Fn.EQ, c.total(b, Combine.PROD, new), elements), rule, elements)
    return new


@translates("SparseReshape")
def sparse_reshape(b: Translation, input_indices: Value, input_shape: Value, new_shape: Value) -> list[Value]:
    require_rank("input_shape", input_shape, 1)
    require_rank("new_shape", new_shape, 1)
    old, new = (b.reshape(x, [int(x.size)]) for x in (input_shape, new_shape))
    indices, size = (
        _index_matrix(b, "input_indices", input_indices, "input_shape", old.size),
        b.size_of(input_indices, 0),
    )
    new = _resolved_shape(b, old, new)
    # TensorFlow does not look at the indices if the shape stays the same.
    stays = c.total(b, Combine.MIN, b.apply(Fn.EQ, old, new)) if old.size == new.size else b.constant(False)
    has_room = b.apply(
        Fn.OR, b.apply(Fn.GT, c.total(b, Combine.PROD, old), 0), b.apply(Fn.EQ, b.constant(size, I32), 0)
    )
    b.require(b.apply(Fn.OR, stays, has_room), "there are entries, but input_shape has no elements")
    flat = b.full(indices.shape[:1], 0, I64)
    for axis in range(old.size):
        flat = b.add(b.mul(flat, c.column(b, old, axis)), c.column(b, indices, axis))
    digits = c.coordinates(b, flat, [c.column(b, new, axis) for axis in range(new.size)])
    result = c.side_by_side(b, digits) if digits else b.full((flat.size, 0), 0, I64)
    if old.size == new.size:
        result = b.select(stays, indices, result)
    return [b.padded(result, (size, new.size)), new]


def _flat_places(b: Translation, indices: Value, real: Value, shape: Sequence[int]) -> Value:
    """Each entry's row-major position within the shape's bounds, and -1 for padding."""
    flat = b.full(real.shape, 0, index_dtype(math.prod(bounds(shape))))
    for axis, (size, stride) in enumerate(zip(shape, row_major_strides(bounds(shape)))):
        where = f"dimension {axis} of the result"
        index = c.checked_indices(b, "index", c.column(b, indices, axis), real, size, where)
        flat = b.add(flat, b.mul(b.cast(index, flat.dtype), stride))
    return b.select(real, flat, -1)


@translates("SparseToDense", host_inputs=("output_shape",))
def sparse_to_dense(
    b: Translation,
    sparse_indices: Value,
    output_shape: Array,
    sparse_values: Value,
    default_value: Value,
    *,
    validate_indices: bool,
) -> Value:
    require_rank("sparse_indices", sparse_indices, 0, 1, 2)
    require_rank("sparse_values", sparse_values, 0, 1)
    require_rank("default_value", default_value, 0)
    shape = host_sizes("output_shape", output_shape)
    size, columns = (*c.shape_of(b, sparse_indices), 1, 1)[:2]
    matrix = b.padded(b.reshape(b.plain(sparse_indices), bounds([size, columns])), (size, columns))
    indices, real = _index_matrix(b, "sparse_indices", matrix, "output_shape", len(shape)), c.within(b, size)
    if sparse_values.rank:
        values = _values(b, "sparse_values", sparse_values, "sparse_indices", size)
    else:
        values = b.broadcast(b.plain(sparse_values), real.shape)
    places, length = _flat_places(b, indices, real, shape), math.prod(bounds(shape))
    dense = b.broadcast(b.plain(default_value), [length])
    if validate_indices:
        falls = c.both(b, real, b.apply(Fn.LE, places, c.previous(b, places, -1)))
        rule = "sparse_indices must be sorted and distinct, but entry "
        c.require_none(b, falls, rule, b.iota(real.shape, 0), " is out of order or repeated")
        dense = c.scattered(b, None, dense, places, values)
    else:
        sources = c.last_naming(b, places, length)
        dense = b.select(b.apply(Fn.GE, sources, 0), c.rows_at(b, values, sources), dense)
    return b.padded(b.reshape(dense, bounds(shape)), shape)


@translates("SparseTensorDenseMatMul", dtypes=FLOATS | COMPLEX | {I32}, host_inputs=("a_shape",))
def sparse_dense_matmul(
    builder: Translation,
    a_indices: Value,
    a_values: Value,
    a_shape: Array,
    b: Value,
    *,
    adjoint_a: bool,
    adjoint_b: bool,
) -> Value:
    return _sparse_product(builder, a_indices, a_values, a_shape, b, adjoint_a, adjoint_b)


def _sparse_product(
    b: Translation,
    a_indices: Value,
    a_values: Value,
    a_shape: Array,
    dense: Value,
    adjoint_a: bool,
    adjoint_b: bool,
) -> Value:
    require_rank("b", dense, 2)
    if len(shape := host_sizes("a_shape", a_shape)) != 2:
        raise Mismatch(f"a_shape must have 2 entries, but has {len(shape)}")
    indices, size = _index_matrix(b, "a_indices", a_indices, "a_shape", 2), b.size_of(a_indices, 0)
    values, matrix = _values(b, "a_values", a_values, "a_indices", size), b.plain(dense)
    (height, depth), (dense_depth, width) = (
        shape[:: -1 if adjoint_a else 1],
        c.shape_of(b, dense)[:: -1 if adjoint_b else 1],
    )
    c.require_equal("the contracted dimensions differ", depth, dense_depth)
    zeros = widen(b, b.full(bounds([height, width]), 0, dense.dtype))
    if zeros.size and matrix.size:
        real = c.within(b, size)
        rows = c.checked_indices(
            b, "index", c.column(b, indices, adjoint_a), real, height, "the result's rows"
        )
        picks = c.checked_indices(
            b, "index", c.column(b, indices, not adjoint_a), real, depth, "the contracted dimension"
        )
        if dense.dtype in COMPLEX:
            values, matrix = (
                b.apply(Fn.CONJ, x) if flag else x for x, flag in ((values, adjoint_a), (matrix, adjoint_b))
            )
        picked = widen(b, c.rows_at(b, b.transpose(matrix, (1, 0)) if adjoint_b else matrix, picks))
        zeros = c.scattered(
            b, Combine.SUM, zeros, rows, b.mul(picked, c.for_rows(b, widen(b, values), picked))
        )
    return b.padded(b.cast(zeros, dense.dtype), (height, width))
