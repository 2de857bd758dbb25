"""Ops with sizes from data, and the others on segments, ragged and sparse tensors."""

import math

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import F32, FLOATS, I32, I64


def _index_dtype(g):
    return g.pick([I32, I64])


def _sorted_ids(g, length, count, dtype=None):
    return g.leaf(np.sort(g.arrays.integers(0, max(count, 1), length)).astype(dtype or _index_dtype(g)))


@generates("Where", weight=2)
def where(g, op):
    g.emit(op, g.operand(least_rank=1))


@generates("Unique UniqueWithCounts")
def unique(g, op):
    g.emit(op, g.operand(rank=1), out_idx=_index_dtype(g))


@generates("UniqueV2 UniqueWithCountsV2", weight=0.5)
def unique_along(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, g.ints([g.axis(x.rank)]), out_idx=_index_dtype(g))


@generates("DynamicPartition")
def partition(g, op):
    x, count = g.operand(least_rank=1), g.between(1, 4)
    g.emit(op, x, g.indices(x.shape[: g.between(0, min(x.rank, 2))], count, I32), num_partitions=count)


@generates("ParallelDynamicStitch", weight=0.5)
def stitch(g, op):
    x = g.operand(least_rank=1)
    other = g.like(x.dtype, (g.size(), *x.shape[1:]))
    places = np.split(g.arrays.permutation(x.shape[0] + other.shape[0]).astype(I32), [x.shape[0]])
    g.emit(op, list(map(g.leaf, places)), [x, other])


@generates("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd", weight=0.4)
def segment(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, _sorted_ids(g, x.shape[0], g.size()))


@generates("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd", weight=0.4)
@generates("SegmentSumV2 SegmentMaxV2 SegmentMinV2 SegmentProdV2", weight=0.1)
def segment_with_count(g, op):
    x, count = g.operand(least_rank=1), g.size() or 1
    if not op.endswith("V2"):
        g.emit(op, x, g.indices(x.shape[: g.between(1, x.rank)], count), g.ints(count))
    elif g.exportable and g.spoils != op:  # TensorFlow can neither place it nor say what it refuses.
        g.emit(op, x, _sorted_ids(g, x.shape[0], count), g.ints(count))


def _sparse_segment_ops(*endings):
    return " ".join(f"SparseSegment{name}{end}" for name in ("Sum", "Mean", "SqrtN") for end in endings)


@generates(_sparse_segment_ops("", "WithNumSegments"), weight=0.3)
def sparse_segment(g, op):
    x, length, count = g.operand(least_rank=1), g.size(), g.size() or 1
    operands = x, g.indices([length], x.shape[0]), _sorted_ids(g, length, count)
    g.emit(op, *operands, *([g.ints(count)] if "With" in op else []))


@generates(_sparse_segment_ops("Grad", "GradV2"), weight=0.2)
def sparse_segment_gradient(g, op):
    x, length, count = g.operand(least_rank=1), g.size() or 1, g.size() or 1
    g.emit(op, x, g.indices([length], count), _sorted_ids(g, length, x.shape[0]), g.ints(count, I32))


@generates("Bincount DenseBincount", weight=0.5)
def bincount(g, op):
    x, is_dense = g.operand(rank=g.between(1, 2)), op == "DenseBincount"
    size, dtype = g.size(), _index_dtype(g) if is_dense else I32
    weights = x if g.chance(0.6) else g.constant(np.zeros(0, x.dtype))
    flags = g.flags("binary_output") if is_dense and weights is not x else {}
    g.emit(op, g.indices(x.shape, size + 2, dtype), g.ints(size, dtype), weights, **flags)


@generates("RaggedRange", weight=0.5)
def ragged_range(g, op):
    dtype, length = g.dtype(), g.size()

    def numbers(choices):
        return g.leaf(np.asarray(g.arrays.choice(choices, length if g.chance(0.7) else ()), dtype))

    g.emit(
        op,
        numbers(range(-4, 5)),
        numbers(range(-4, 9)),
        numbers([1, 1, 2, 3, -1, -2]),
        Tsplits=_index_dtype(g),
    )


def _nested_splits(g, items):
    """Arrays for one or two ragged axes, the outermost first."""
    dtype, levels = _index_dtype(g), []
    for _ in range(g.between(1, 2)):
        inner = np.sort(g.arrays.integers(0, items + 1, g.between(0, 4)))
        levels.insert(0, np.array([0, *inner, items], dtype))
        items = len(inner) + 1
    return levels


@generates("RaggedGather", weight=0.5)
def ragged_gather(g, op):
    x = g.operand(least_rank=1)
    splits = _nested_splits(g, x.shape[0])
    picks = g.indices([g.between(0, 3) for _ in range(g.between(1, 2))], len(splits[0]) - 1)
    g.emit(op, list(map(g.leaf, splits)), x, picks, OUTPUT_RAGGED_RANK=len(splits) + picks.rank - 1)


@generates("RaggedTensorToSparse", weight=0.5)
def ragged_to_sparse(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, list(map(g.leaf, _nested_splits(g, x.shape[0]))), x)


@generates("RaggedTensorToTensor", weight=0.5)
def ragged_to_tensor(g, op):
    x = g.operand(least_rank=1)
    splits = _nested_splits(g, x.shape[0])
    sizes = [g.pick([-1, -1, g.size()]) for _ in range(len(splits) + 1)]
    shape = g.constant([*sizes, *x.shape[1:]] if g.chance(0.6) else -1, splits[0].dtype)
    kinds, tensors = ["ROW_SPLITS"] * len(splits), list(map(g.leaf, splits))
    if g.chance(0.3):
        ids = (np.repeat(np.arange(len(each) - 1, dtype=each.dtype), np.diff(each)) for each in splits)
        kinds = ["FIRST_DIM_SIZE", *["VALUE_ROWIDS"] * len(splits)]
        tensors = [g.ints(len(splits[0]) - 1, splits[0].dtype), *map(g.leaf, ids)]
    default = g.like(x.dtype, x.shape[g.between(1, x.rank) :])
    g.emit(op, shape, x, default, tensors, row_partition_types=kinds)


def _entries(g, length, rank, ordered=False):
    """The indices of a sparse tensor, and its shape."""
    shape = [g.between(1, 5) for _ in range(rank)]
    shape[-1] = max(shape[-1], -(-length // math.prod(shape[:-1])))
    places = g.arrays.choice(math.prod(shape), length, replace=not ordered)
    return np.stack(np.unravel_index(np.sort(places) if ordered else places, shape), -1).astype(I64), shape


@generates("SparseFillEmptyRows RaggedFillEmptyRows", weight=0.4)
def fill_empty_rows(g, op):
    x = g.operand(rank=1)
    indices, shape = _entries(g, x.size, 2, g.chance(0.5))
    indices, shape = (indices, shape) if op.startswith("Sparse") else (indices[:, 0].copy(), shape[0])
    g.emit(op, g.leaf(indices), x, g.ints(shape, I64), g.like(x.dtype, ()))


@generates("SparseFillEmptyRowsGrad RaggedFillEmptyRowsGrad", weight=0.2)
def fill_empty_rows_gradient(g, op):
    x = g.operand(rank=1)
    g.emit(op, g.leaf(g.arrays.permutation(x.size)[: g.between(0, x.size)]), x)


@generates("SparseReshape", weight=0.4)
def sparse_reshape(g, op):
    indices, shape = _entries(g, g.size(), g.between(1, 3))
    new = list(g.factors(math.prod(shape), g.between(1, 3)))
    if g.chance(0.5):
        new[g.axis(len(new))] = -1
    g.emit(op, g.leaf(indices), g.ints(shape, I64), g.ints(new, I64))


@generates("SparseToDense", weight=0.5)
def sparse_to_dense(g, op):
    x, ordered, dtype = g.operand(rank=1), g.chance(0.5), _index_dtype(g)
    indices, shape = _entries(g, x.size, g.between(1, 3), ordered)
    operands = g.leaf(indices.astype(dtype)), g.ints(shape, dtype), x, g.like(x.dtype, ())
    g.emit(op, *operands, validate_indices=ordered)


@generates("SparseTensorDenseMatMul", weight=0.5)
def sparse_product(g, op):
    x, flags = g.operand(rank=1), g.flags("adjoint_a", "adjoint_b")
    indices, shape = _entries(g, x.size, 2)
    dense = g.like(x.dtype, (shape[not flags["adjoint_a"]], g.size())[:: -1 if flags["adjoint_b"] else 1])
    g.emit(op, g.leaf(indices), x, g.ints(shape, I64), dense, **flags)


def _boxes(g, shape, dtype):
    return g.leaf((g.arrays.integers(-1, 6, (*shape, 4)) / 4).astype(dtype))


@generates("NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", weight=0.3)
def suppress(g, op):
    scores, version = g.operand(rank=1, dtypes=g.dtypes & FLOATS), int(op[-1])
    sigma = g.pick([0, 0.5]) if scores.dtype == F32 else 0
    settings = [g.pick([0, 0.23, 0.57, 1]), g.pick([-np.inf, -0.3, 0.1]), sigma][: [1, 2, 2, 3][version - 2]]
    flags = g.flags("pad_to_max_output_size") if version > 3 else {}
    numbers = (g.leaf(np.asarray(number, scores.dtype)) for number in settings)
    g.emit(op, _boxes(g, scores.shape, scores.dtype), scores, g.ints(g.size(), I32), *numbers, **flags)


@generates("CombinedNonMaxSuppression", weight=0.4)
def suppress_by_class(g, op):
    shape = g.between(1, 2), g.size(), g.between(1, 3)
    # TensorFlow's order among equal scores is not specified.
    scores = g.leaf(((1 + g.arrays.permutation(math.prod(shape))) / 16).astype(F32).reshape(shape))
    limits = (g.ints(g.between(1, 6), I32) for _ in range(2))
    numbers = (g.leaf(np.asarray(number, F32)) for number in (g.pick([0.23, 0.57]), g.pick([0, 0.3])))
    boxes = _boxes(g, (*shape[:2], g.pick([1, shape[2]])), F32)
    g.emit(op, boxes, scores, *limits, *numbers, **g.flags("pad_per_class", "clip_boxes"))
