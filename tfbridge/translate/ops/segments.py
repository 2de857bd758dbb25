"""Ops that combine the rows which have the same segment id."""

from tfbridge.ir import Array, Builder, Combine, Fn, Value
from tfbridge.ir.types import FLOATS, I32, NUMBERS, REALS
from tfbridge.translate.driver import Translation
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops import _counting as c
from tfbridge.translate.ops._indices import as_indices
from tfbridge.translate.ops._numerics import finite_range, widen
from tfbridge.translate.ops._shared import require_min_rank, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound


def _combine_of(node: TFNode) -> Combine:
    return next((each for each in Combine if each.name.title() in node.op), Combine.SUM)


def _products(b: Builder, rows: Value, ids: Value, length: int) -> Value:
    """No GPU multiplies atomically. So each row takes in those before it in its segment, by doubling."""
    order = c.rising_order(b, ids)
    ids, running = c.rows_at(b, ids, order), widen(b, c.rows_at(b, rows, order))
    for step in range((ids.size - 1).bit_length()):
        earlier = b.sub(b.iota(ids.shape, 0), 1 << step)
        joins = c.both(b, b.apply(Fn.GE, earlier, 0), b.apply(Fn.EQ, c.rows_at(b, ids, earlier), ids))
        running = b.select(
            c.for_rows(b, joins, rows), b.mul(c.rows_at(b, running, earlier), running), running
        )
    lasts = c.last_naming(b, ids, length)
    products = b.cast(c.rows_at(b, running, lasts), rows.dtype)
    return b.select(c.for_rows(b, b.apply(Fn.GE, lasts, 0), rows), products, 1)


def _combined(b: Builder, combine: Combine, rows: Value, ids: Value, length: int, start: float = 0) -> Value:
    """Each segment's rows combined into `start`. Those whose id is out of range are dropped."""
    if combine is Combine.PROD:
        return _products(b, rows, ids, length)
    return c.scattered(b, combine, b.full((length, *rows.shape[1:]), start, rows.dtype), ids, rows)


def _unsorted(
    b: Translation, combine: Combine, data: Value, segment_ids: Value, num_segments: Array, checks: bool
) -> Value:
    count, leading = c.size_in("num_segments", num_segments), c.shape_of(b, segment_ids)
    rows = c.as_rows(b, c.matched(b, "data", data, "segment_ids", leading), segment_ids.rank)
    # A negative id is no error: its row is dropped.
    ids = b.reshape(as_indices(b, b.filled(segment_ids, -1), bound(count)), [c.room(segment_ids)])
    if checks and rows.size:
        c.require_below(b, "segment id", ids, count)
    start = 0 if combine in (Combine.SUM, Combine.PROD) else finite_range(data.dtype)[combine is Combine.MIN]
    result = _combined(b, combine, rows, ids, bound(count), start)
    return b.padded(result, (count, *c.shape_of(b, data)[segment_ids.rank :]))


@translates("UnsortedSegmentSum", "UnsortedSegmentProd", dtypes=NUMBERS, host_inputs=("num_segments",))
@translates("UnsortedSegmentMax", "UnsortedSegmentMin", dtypes=REALS, host_inputs=("num_segments",))
def unsorted_segment(
    b: Translation, data: Value, segment_ids: Value, num_segments: Array, *, node: TFNode
) -> Value:
    return _unsorted(b, _combine_of(node), data, segment_ids, num_segments, checks=True)


@translates("SegmentSumV2", "SegmentProdV2", dtypes=NUMBERS, host_inputs=("num_segments",))
@translates("SegmentMaxV2", "SegmentMinV2", dtypes=REALS, host_inputs=("num_segments",))
def segment_v2(
    b: Translation, data: Value, segment_ids: Value, num_segments: Array, *, node: TFNode
) -> Value:
    """TensorFlow's CPU has these only in XLA, which takes ids in any order and drops those out of range."""
    require_rank("segment_ids", segment_ids, 1)
    return _unsorted(b, _combine_of(node), data, segment_ids, num_segments, checks=False)


def _sorted_ids(b: Translation, segment_ids: Value, count: int | None) -> tuple[Value, int]:
    """The ids with -1 for padding, and the number of segments, which they decide unless it is given."""
    require_rank("segment_ids", segment_ids, 1)
    real, ids = c.within(b, b.size_of(segment_ids, 0)), as_indices(b, b.filled(segment_ids, -1), 0)
    c.require_none(
        b, c.both(b, real, b.apply(Fn.LT, ids, 0)), "a segment id cannot be negative, but one is ", ids
    )
    falls = c.both(b, real, b.apply(Fn.LT, ids, c.previous(b, ids, 0)))
    c.require_none(b, falls, "segment_ids must be sorted, but ", ids, " follows a larger id")
    if count is not None:
        c.require_below(b, "segment id", ids, count)
        return ids, count
    # Faulty ids must not ask for room.
    is_faulty = c.total(b, Combine.MAX, falls)
    return ids, c.counted_rows(b, b.select(is_faulty, -1, ids), likely=ids.size)


def _divisors(b: Builder, node: TFNode, ids: Value, length: int, like: Value) -> Value:
    """What each segment's sum is divided by."""
    counts = b.cast(b.apply(Fn.MAX, c.tally(b, ids, length), 1), like.dtype)
    return c.for_rows(b, b.apply(Fn.SQRT, counts) if "SqrtN" in node.op else counts, like)


def _is_averaged(node: TFNode) -> bool:
    return "Mean" in node.op or "SqrtN" in node.op


def _sorted(b: Builder, node: TFNode, rows: Value, ids: Value, length: int) -> Value:
    combine = _combine_of(node)
    if _is_averaged(node):
        sums = _combined(b, combine, widen(b, rows), ids, length)
        return b.cast(b.div(sums, _divisors(b, node, ids, length, sums)), rows.dtype)
    result = _combined(b, combine, rows, ids, length, combine.identity(rows.dtype))
    if combine in (Combine.SUM, Combine.PROD):
        return result
    return b.select(c.for_rows(b, b.apply(Fn.GT, c.tally(b, ids, length), 0), rows), result, 0)


@translates("SegmentSum", "SegmentMean", "SegmentProd", dtypes=NUMBERS)
@translates("SegmentMax", "SegmentMin", dtypes=REALS)
def segment(b: Translation, data: Value, segment_ids: Value, *, node: TFNode) -> Value:
    require_rank("segment_ids", segment_ids, 1)
    rows = c.matched(b, "data", data, "segment_ids", c.shape_of(b, segment_ids))
    ids, count = _sorted_ids(b, segment_ids, None)
    return b.padded(_sorted(b, node, rows, ids, bound(count)), (count, *c.shape_of(b, data)[1:]))


def _picks(b: Translation, indices: Value, segment_ids: Value, size: int, where: str) -> Value:
    """The indices, one for each segment id, with -1 for padding."""
    require_rank("indices", indices, 1)
    require_rank("segment_ids", segment_ids, 1)
    leading = c.shape_of(b, segment_ids)
    picks = c.matched(b, "indices", indices, "segment_ids", leading)
    return c.checked_indices(b, "index", picks, c.within(b, leading[0]), size, where)


def _sparse_segment(
    b: Translation, node: TFNode, data: Value, indices: Value, segment_ids: Value, count: int | None
) -> Value:
    require_min_rank("data", data, 1)
    picks = _picks(b, indices, segment_ids, b.size_of(data, 0), "dimension 0 of data")
    ids, count = _sorted_ids(b, segment_ids, count)
    result = _sorted(b, node, c.rows_at(b, b.plain(data), picks), ids, bound(count))
    return b.padded(result, (count, *c.shape_of(b, data)[1:]))


@translates("SparseSegmentSum", dtypes=REALS)
@translates("SparseSegmentMean", "SparseSegmentSqrtN", dtypes=FLOATS)
def sparse_segment(b: Translation, data: Value, indices: Value, segment_ids: Value, *, node: TFNode) -> Value:
    return _sparse_segment(b, node, data, indices, segment_ids, None)


@translates("SparseSegmentSumWithNumSegments", dtypes=REALS, host_inputs=("num_segments",))
@translates(
    "SparseSegmentMeanWithNumSegments",
    "SparseSegmentSqrtNWithNumSegments",
    dtypes=FLOATS,
    host_inputs=("num_segments",),
)
def sparse_segment_with_count(
    b: Translation, data: Value, indices: Value, segment_ids: Value, num_segments: Array, *, node: TFNode
) -> Value:
    return _sparse_segment(b, node, data, indices, segment_ids, c.size_in("num_segments", num_segments))


def _shares(b: Translation, node: TFNode, grad: Value, segment_ids: Value) -> Value:
    """What each picked row gets of its segment's gradient. The ids need not be sorted."""
    require_min_rank("grad", grad, 1)
    real, where = c.within(b, b.size_of(segment_ids, 0)), "dimension 0 of grad"
    ids = c.checked_indices(b, "segment id", b.plain(segment_ids), real, b.size_of(grad, 0), where)
    shares = widen(b, b.plain(grad))
    if _is_averaged(node):
        shares = b.div(shares, _divisors(b, node, ids, shares.shape[0], shares))
    return c.rows_at(b, shares, ids)


_SPARSE = "SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"


@translates(*(f"{op}Grad" for op in _SPARSE), dtypes=FLOATS, host_inputs=("output_dim0",))
def sparse_segment_grad(
    b: Translation, grad: Value, indices: Value, segment_ids: Value, output_dim0: Array, *, node: TFNode
) -> Value:
    count = c.size_in("output_dim0", output_dim0)
    picks = _picks(b, indices, segment_ids, count, "output_dim0")
    sums = _combined(b, Combine.SUM, _shares(b, node, grad, segment_ids), picks, bound(count))
    return b.padded(b.cast(sums, grad.dtype), (count, *c.shape_of(b, grad)[1:]))


@translates(*(f"{op}GradV2" for op in _SPARSE), dtypes=FLOATS, host_inputs=("dense_output_dim0",))
def sparse_segment_grad_v2(
    b: Translation, grad: Value, indices: Value, segment_ids: Value, dense_output_dim0: Array, *, node: TFNode
) -> list[Value]:
    """Only the rows that were picked, with their indices in rising order."""
    count = c.size_in("dense_output_dim0", dense_output_dim0)
    picks = _picks(b, indices, segment_ids, count, "dense_output_dim0")
    shares, order = _shares(b, node, grad, segment_ids), c.rising_order(b, picks)
    picks = c.rows_at(b, picks, order)
    is_new = b.apply(Fn.NE, picks, c.previous(b, picks, -1))
    firsts, size = c.chosen_positions(b, is_new)
    places = b.sub(c.running_sum(b, b.cast(is_new, I32)), 1)
    sums = _combined(b, Combine.SUM, c.rows_at(b, shares, order), places, bound(size))
    return [
        b.padded(b.cast(sums, grad.dtype), (size, *c.shape_of(b, grad)[1:])),
        b.padded(b.cast(c.rows_at(b, picks, firsts), indices.dtype), [size]),
    ]
