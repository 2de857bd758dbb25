"""Ops that count how often each integer occurs."""

import math

from tfbridge.ir import Array, Builder, Combine, Fn, Value
from tfbridge.ir.types import NUMBERS
from tfbridge.translate.driver import Translation
from tfbridge.translate.ops import _counting as c
from tfbridge.translate.ops._indices import as_indices
from tfbridge.translate.ops._shared import require_rank, require_same_shape
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import bound, bounds


def _bins(b: Translation, name: str, x: Value, size: int) -> Value:
    """Each element's bin, or -1 if it has none."""
    lowest = c.total(b, Combine.MIN, b.filled(x, 0))
    b.require(b.apply(Fn.GE, lowest, 0), f"{name} cannot be negative, but holds ", lowest)
    bins = b.filled(x, -1)
    return b.select(b.apply(Fn.LT, bins, b.constant(size, x.dtype)), bins, -1)


def _binned(b: Builder, bins: Value, weights: Value, length: int) -> Value:
    """One weight for each element, or an empty tensor to count them."""
    if not weights.size:
        return b.cast(c.tally(b, bins, length), weights.dtype)
    return c.scattered(b, Combine.SUM, b.full([length], 0, weights.dtype), bins, weights)


def _weights(b: Translation, weights: Value, name: str, x: Value) -> Value:
    if c.room(weights):
        require_same_shape("weights, unless it is empty,", weights.shape, name, x.shape)
        return c.fitted(b, b.plain(weights), bounds(x.shape))
    return b.plain(weights)


@translates("Bincount", dtypes=NUMBERS, host_inputs=("size",))
def bincount(b: Translation, arr: Value, size: Array, weights: Value) -> Value:
    count = c.size_in("size", size)
    # This op asks only for as many weights, in any shape.
    if weights.rank != arr.rank and c.room(weights) and weights.size == arr.size:
        weights = b.reshape(weights, arr.shape)
    bins, weights = _bins(b, "arr", arr, count), _weights(b, weights, "arr", arr)
    return b.padded(
        _binned(b, b.reshape(bins, [bins.size]), b.reshape(weights, [weights.size]), bound(count)), [count]
    )


@translates("DenseBincount", dtypes=NUMBERS, host_inputs=("size",))
def dense_bincount(
    b: Translation, input: Value, size: Array, weights: Value, *, binary_output: bool
) -> Value:
    require_rank("input", input, 0, 1, 2)
    count, weights = c.size_in("size", size), _weights(b, weights, "input", input)
    shape = (*c.shape_of(b, input)[:-1], count)
    bins, length = _bins(b, "input", input, count), math.prod(bounds(shape))
    if input.rank == 2:
        bins = as_indices(b, bins, length)
        starts = b.mul(b.iota(bins.shape, 0, bins.dtype), bound(count))
        bins = b.select(b.apply(Fn.LT, bins, 0), bins, b.add(bins, starts))
    bins = b.reshape(bins, [bins.size])
    if binary_output:
        result = b.cast(b.apply(Fn.MIN, c.tally(b, bins, length), 1), weights.dtype)
    else:
        result = _binned(b, bins, b.reshape(weights, [weights.size]), length)
    return b.padded(b.reshape(result, bounds(shape)), shape)
