"""Sorts rows of any length: each tile by itself, and then pairs of runs merged until one is left."""

import numpy as np

from tfbridge.ir import Array, Builder, Combine, Fn, Gather, SortTile, Value
from tfbridge.ir.types import I32

LONGEST_TILE = 8192
LEAST_TILE = 2048
"""Of a row that is cut into tiles to find its largest. Smaller ones would need more launches."""
MERGED_TILE = 2048
PROBES = 16
"""How many places each step of a search looks at."""


def sorted_rows(b: Builder, x: Value) -> Value:
    """Each row of integers, largest first."""
    rows, length = x.shape
    if length == 1:
        return x
    tile = 1 << (length - 1).bit_length() if length <= LONGEST_TILE else LONGEST_TILE // 2
    padded = b.pad(x, (0, 0), (0, -length % tile), Combine.MAX.identity(x.dtype))
    runs = b.reshape(
        b.emit(SortTile(), b.reshape(padded, (rows, padded.shape[1] // tile, tile))), padded.shape
    )
    while tile < length:
        runs, tile = _merged(b, runs, tile), 2 * tile
    return b.slice_axis(runs, 1, range(length))


def largest_of_rows(b: Builder, x: Value, count: int) -> Value:
    """The `count` largest of each row, in order. Of two sorted tiles, only the better half goes on."""
    (rows, length), lowest = x.shape, Combine.MAX.identity(x.dtype)
    tile = max(1 << (count - 1).bit_length(), LEAST_TILE)
    if tile > LONGEST_TILE or length <= tile:
        return b.slice_axis(sorted_rows(b, x), 1, range(count))
    padded = b.pad(x, (0, 0), (0, -length % tile), lowest)
    tiles = b.emit(SortTile(), b.reshape(padded, (rows, -(-length // tile), tile)))
    while (number := tiles.shape[1]) > 1:
        first, second = (b.slice_axis(tiles, 1, range(start, number, 2)) for start in (0, 1))
        backwards = b.pad(b.slice_axis(second, 2, range(tile)[::-1]), (0, 0, 0), (0, number % 2, 0), lowest)
        tiles = b.emit(SortTile(bitonic=True), b.apply(Fn.MAX, first, backwards))
    return b.slice_axis(b.reshape(tiles, (rows, tile)), 1, range(count))


def _at(b: Builder, x: Value, positions: Value) -> Value:
    """Each row's elements at positions of any shape."""
    flat = b.reshape(positions, (x.shape[0], positions.size // x.shape[0]))
    return b.reshape(b.emit(Gather(1), x, flat), positions.shape)


def _merged(b: Builder, x: Value, run: int) -> Value:
    """Each tile of the result is a stretch of one run and a stretch of the next, the second reversed."""
    (rows, length), tile = x.shape, min(MERGED_TILE, run)
    begins = np.arange(0, length, tile).reshape(-1, 1, 1)
    first = begins // (2 * run) * (2 * run)
    second, end = np.minimum(first + run, length), np.minimum(first + 2 * run, length)
    edges = begins + np.array([[0], [tile]])
    # Before an edge come the first run's elements up to some place p, and the second's up to `sums` - p.
    sums = edges + second
    places = _crossing(b, x, sums, np.maximum(first, sums - end), np.minimum(edges, second))

    start, stop = (
        b.reshape(b.slice_axis(places, 2, range(i, i + 1)), (rows, -(-length // tile), 1)) for i in (0, 1)
    )
    forwards = b.add(start, b.iota([tile], 0))
    backwards = b.sub(b.constant(sums[:, 1] - 1, I32), forwards)
    taken = _at(b, x, b.select(b.apply(Fn.LT, forwards, stop), forwards, backwards))
    return b.reshape(b.emit(SortTile(bitonic=True), taken), x.shape)


def _crossing(b: Builder, x: Value, sums: Array, least: Array, most: Array) -> Value:
    """The last place p from `least` to `most` at which x[p - 1] still comes before x[sums - p]."""
    place = b.broadcast(b.constant(least, I32), (x.shape[0], *sums.shape))
    steps = [1]
    while steps[-1] * PROBES < (most - least).max():
        steps.append(steps[-1] * PROBES)
    for step in reversed(steps):
        probes = b.add(place, b.mul(b.add(b.iota([PROBES], 0), 1), step))
        ahead = b.apply(Fn.GT, _at(b, x, b.sub(probes, 1)), _at(b, x, b.sub(b.constant(sums, I32), probes)))
        passed = b.apply(Fn.AND, b.apply(Fn.LE, probes, b.constant(most, I32)), ahead)
        place = b.reduce(Combine.MAX, b.select(passed, probes, place), [-1])
    return place
