import numpy as np
import pytest

from test.support.bridge import counted
from test.support.counted_rows import check_counted
from test.support.numbers import c64, f32
from test.support.oracle import check, check_error
from test.support.recordings import RUN
from test.translate.helpers import check_dtypes, raw, rounded_once
from tfbridge.translate.ops import _counting

ORDERED, SHUFFLED = np.int64([[0, 3], [2, 0], [2, 1], [3, 3]]), np.int64([[2, 1], [0, 3], [3, 3], [2, 1]])
SHAPE, ENTRIES = np.int64([5, 4]), [(0, 0), (1, 0)]


@pytest.mark.parametrize("indices", [ORDERED, SHUFFLED, ORDERED[:0]], ids=["ordered", "shuffled", "none"])
def test_empty_rows_are_filled(indices):
    def both(indices, values, shape, default):
        filled = raw.SparseFillEmptyRows(indices, values, shape, default)
        ragged = raw.RaggedFillEmptyRows(indices[:, 0], values, shape[0], default)
        return filled, ragged, raw.SparseFillEmptyRowsGrad(filled.reverse_index_map, filled.output_values)

    check_counted(both, indices, f32[len(indices)], SHAPE, f32[()], axes=ENTRIES)


@pytest.mark.parametrize(("indices", "compiles"), [(ORDERED, 1), (SHUFFLED, 2)])
def test_many_entries_are_sorted_only_once_they_come_out_of_order(indices, compiles, monkeypatch):
    monkeypatch.setattr(_counting, "QUICKLY_SORTED", 0)
    with counted(cluster_compiles=compiles * len(RUN.backends)):
        check(raw.SparseFillEmptyRows, indices, f32[4], SHAPE, f32[()])


@pytest.mark.parametrize("shape", [[2, -1, 5], [-1], [-1, 4], [10, 2]], ids=str)
def test_reshape(shape):
    check_counted(raw.SparseReshape, SHUFFLED, SHAPE, np.int64(shape), axes=ENTRIES[:1])


def test_to_dense():
    def fn(validates):
        return lambda indices, values, *x: raw.SparseToDense(indices, x[0], values, x[1], validates)

    check_counted(fn(True), ORDERED, f32[4], SHAPE, f32[()], axes=ENTRIES)
    check_counted(fn(False), SHUFFLED, f32[4], SHAPE, f32[()], axes=ENTRIES)
    check(fn(True), np.int32([1, 3]), np.True_, np.int32([5]), np.False_)
    check(fn(True), np.int32(1), f32[()], np.int32([2]), f32[()])


def test_products_with_adjoints():
    def each(indices, values, x, y):
        pairs = (False, False, x), (False, True, y[:, :4]), (True, True, y)
        return [raw.SparseTensorDenseMatMul(indices, values, SHAPE, z, *flags) for *flags, z in pairs]

    check_counted(each, SHUFFLED, c64[4], c64[4, 3], c64[2, 5])


def test_products_in_every_dtype():
    def fn(values, x):
        return raw.SparseTensorDenseMatMul(SHUFFLED, values, SHAPE, x)

    check_dtypes("SparseTensorDenseMatMul", fn, (4,), (4, 2), reference=rounded_once(fn))


FAULTS = {
    "row": (raw.SparseFillEmptyRows, [ORDERED, f32[4], [3, 4], f32[()]], "row 3 is not in [0, 3)"),
    "values": (raw.SparseFillEmptyRows, [ORDERED, f32[3], SHAPE, f32[()]], "3 vs 4"),
    "element_count": (raw.SparseReshape, [ORDERED, SHAPE, [3, -1]], "cannot hold 20"),
    "two_open_sizes": (raw.SparseReshape, [ORDERED, SHAPE, [-1, -1]], "only one size may be -1"),
    "order": (raw.SparseToDense, [SHUFFLED, SHAPE, f32[4], f32[()]], "out of order or repeated"),
    "outside": (raw.SparseToDense, [ORDERED, [5, 3], f32[4], f32[()]], "index 3 is not in [0, 3)"),
    "depth": (raw.SparseTensorDenseMatMul, [ORDERED, f32[4], SHAPE, f32[3, 2]], "4 vs 3"),
    "column": (raw.SparseTensorDenseMatMul, [ORDERED, f32[4], [5, 3], f32[3, 2]], "3 is not in [0, 3)"),
}


@pytest.mark.parametrize(("fn", "inputs", "text"), FAULTS.values(), ids=FAULTS)
def test_faults(fn, inputs, text):
    check_error(fn, *inputs, match=text)
