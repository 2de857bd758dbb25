"""Any chain of reshapes, transposes and broadcasts, as one transformation."""

import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfbridge.ir import Axes, Broadcast, Op, Reshape, Shape, Transpose
from tfbridge.ir.types import row_major_strides


class StridedDim(NamedTuple):
    """A dimension of the result, and its stride in the source, which is 0 if it is broadcast."""

    extent: int
    stride: int


UNIT = StridedDim(1, 0)


def common_dimensions(first: Sequence[int], second: Sequence[int]) -> Shape | None:
    """The fewest dimensions of which both shapes are groupings: [6,4] and [2,12] give [2,3,4]."""
    cuts = sorted(
        {1, *itertools.accumulate(first, operator.mul), *itertools.accumulate(second, operator.mul)}
    )
    if any(high % low for low, high in itertools.pairwise(cuts)):
        return None
    return tuple(high // low for low, high in itertools.pairwise(cuts))


def group_dimensions(dimensions: Sequence[int], shape: Sequence[int]) -> list[range]:
    """For each axis of `shape`, the positions of the common dimensions that make it up."""
    groups, stop = [], 0
    for size in shape:
        start = stop
        while size > 1:
            size //= dimensions[stop]
            stop += 1
        groups.append(range(start, stop))
    return groups


@dataclass(frozen=True)
class Rearrangement:
    """Counting through `dims` visits the result's elements in row-major order.

    Neighbours that can be merged are, so equal transformations are equal objects. No tensor is empty.
    """

    source: Shape
    dims: tuple[StridedDim, ...]
    shape: Shape

    @classmethod
    def of(cls, source: Shape, ops: Iterable[Op]) -> "Rearrangement | None":
        """None if a step cuts across dimensions that an earlier one has interleaved."""
        whole: Rearrangement | None = cls(source, _merged([StridedDim(math.prod(source), 1)]), source)
        for op in ops:
            whole = whole and whole._then(op)
        return whole

    @property
    def broadcasts(self) -> bool:
        return any(not dim.stride for dim in self.dims)

    def split(self, shape: Sequence[int]) -> list[list[StridedDim]] | None:
        """Where each axis comes from, if the result is seen as `shape`."""
        extents = [dim.extent for dim in self.dims]
        common = common_dimensions(extents, shape)
        if common is None:
            return None
        pieces = [
            StridedDim(common[i], dim.stride * math.prod(common[i + 1 : group.stop]))
            for dim, group in zip(self.dims, group_dimensions(common, extents))
            for i in group
        ]
        return [pieces[group.start : group.stop] for group in group_dimensions(common, shape)]

    def without_repeats(self, shape: Shape) -> "Rearrangement | None":
        """The result seen as `shape`, with the axes along which nothing changes cut to size 1."""
        groups = self.split(shape)
        if groups is None:
            return None
        groups = [group if any(dim.stride for dim in group) else [] for group in groups]
        narrow = tuple(size if group else 1 for size, group in zip(shape, groups))
        return Rearrangement(self.source, _merged(itertools.chain(*groups)), narrow)

    def shortest_chain(self) -> tuple[Op, ...]:
        """At most a reshape, a transpose, a broadcast and a reshape."""
        if len(self.dims) <= 1 and not self.broadcasts:
            return () if self.shape == self.source else (Reshape(self.shape),)
        plans = [self._by_result_axes(), self._by_source_axes(), (self.dims, _sorting_perm(self.dims))]
        return min((self._chain(*plan) for plan in plans if plan), key=chain_cost)

    def _then(self, op: Op) -> "Rearrangement | None":
        match op:
            case Reshape(shape):
                return Rearrangement(self.source, self.dims, shape)
            case Transpose(perm):
                return self._transposed(perm)
            case Broadcast(shape):
                return self._broadcast(shape)
        raise TypeError(f"{op} is not a reshape, transpose or broadcast")

    def _transposed(self, perm: Axes) -> "Rearrangement | None":
        # Axes that move together need no cut between them.
        strides = row_major_strides(self.shape)
        blocks = _merged(StridedDim(self.shape[axis], strides[axis]) for axis in perm)
        before = sorted(blocks, key=lambda block: -block.stride)
        groups = self.split([block.extent for block in before])
        if groups is None:
            return None
        dims = _merged(dim for block in blocks for dim in groups[before.index(block)])
        return Rearrangement(self.source, dims, tuple(self.shape[axis] for axis in perm))

    def _broadcast(self, shape: Shape) -> "Rearrangement | None":
        stretched = [axis for axis, size in enumerate(shape) if size != self.shape[axis]]
        bounds = itertools.pairwise([0, *stretched, len(shape)])
        groups = self.split([math.prod(self.shape[start:stop]) for start, stop in bounds])
        if groups is None:
            return None
        dims = groups[0]
        for axis, group in zip(stretched, groups[1:]):
            dims += [StridedDim(shape[axis], 0), *group]
        return Rearrangement(self.source, _merged(dims), shape)

    def _by_result_axes(self) -> tuple[Sequence[StridedDim], Axes] | None:
        """A plan that needs no reshape at the end."""
        groups = self.split(self.shape)
        if groups is None or any(len(group) > 1 for group in groups):
            return None
        dims = [group[0] if group else UNIT for group in groups]
        perm = _sorting_perm(dims)
        moved = [dims[i].extent for i in _inverse(perm) if dims[i].stride]
        if len(dims) == len(self.source) and moved == [size for size in self.source if size > 1]:
            axes = {
                stride: axis
                for axis, stride in enumerate(row_major_strides(self.source))
                if self.source[axis] > 1
            }
            units = (axis for axis, size in enumerate(self.source) if size == 1)
            direct = tuple(axes[dim.stride] if dim.stride else next(units) for dim in dims)
            return min((dims, direct), (dims, perm), key=lambda plan: chain_cost(self._chain(*plan)))
        return dims, perm

    def _by_source_axes(self) -> tuple[Sequence[StridedDim], Axes] | None:
        """A plan that needs no reshape at the start."""
        axes = [StridedDim(*axis) for axis in zip(self.source, row_major_strides(self.source))]
        units = [i for i, axis in enumerate(axes) if axis.extent == 1]
        placed: list[tuple[int, StridedDim]] = []
        for extent, stride in self.dims:
            if stride:
                inside = [
                    (i, a)
                    for i, a in enumerate(axes)
                    if a.extent > 1 and stride <= a.stride < stride * extent
                ]
                if math.prod(axis.extent for _, axis in inside) != extent or inside[-1][1].stride != stride:
                    return None
                placed += inside
            elif units:
                unit = next((i for i in units if placed and i > placed[-1][0]), units[0])
                units.remove(unit)
                placed.append((unit, StridedDim(extent, 0)))
            else:
                return None
        for unit in units:
            placed.insert(sum(axis < unit for axis, _ in placed), (unit, UNIT))
        return [dim for _, dim in placed], tuple(axis for axis, _ in placed)

    def _chain(self, dims: Sequence[StridedDim], perm: Axes) -> tuple[Op, ...]:
        narrow = tuple(dim.extent if dim.stride else 1 for dim in dims)
        start, wide = tuple(narrow[i] for i in _inverse(perm)), tuple(dim.extent for dim in dims)
        steps = [
            (Reshape(start), start != self.source),
            (Transpose(perm), perm != tuple(range(len(perm)))),
            (Broadcast(wide), wide != narrow),
            (Reshape(self.shape), wide != self.shape),
        ]
        return tuple(op for op, needed in steps if needed)


def chain_cost(ops: Sequence[Op]) -> tuple[int, int, int]:
    """Lower is better: few steps, few of them transposes, and broadcasts late."""
    after_broadcasts = sum(len(ops) - i for i, op in enumerate(ops) if isinstance(op, Broadcast))
    return len(ops), sum(isinstance(op, Transpose) for op in ops), after_broadcasts


def _merged(dims: Iterable[StridedDim]) -> tuple[StridedDim, ...]:
    merged: list[StridedDim] = []
    for dim in dims:
        if dim.extent == 1:
            continue
        if merged and merged[-1].stride == dim.extent * dim.stride:
            dim = StridedDim(merged.pop().extent * dim.extent, dim.stride)
        merged.append(dim)
    return tuple(merged)


def _sorting_perm(dims: Sequence[StridedDim]) -> Axes:
    """The transpose that takes the source's dimensions to the order of `dims`. Broadcast ones stay put."""
    moving = [i for i, dim in enumerate(dims) if dim.stride]
    place = dict(zip(sorted(moving, key=lambda i: -dims[i].stride), moving))
    return tuple(place.get(i, i) for i in range(len(dims)))


def _inverse(perm: Axes) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)
