"""Finds the common dimensions of two kernels, from the offsets at which both reach the same memory."""

import itertools
from collections.abc import Iterable

from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, position, split_axis, volume
from tfbridge.backends.gpu.kernel_ir.scalars import axes_of
from tfbridge.ir.index import Axis, Index


class Alignment:
    """Splits the axes of both kernels, and renames the second's to the first's where they coincide."""

    def __init__(self, first: Kernel, second: Kernel) -> None:
        self.mapping = {axis: axis.index for axis in first.axes + second.axes}
        self._free_first, self._free_second = list(first.axes), list(second.axes)

    def current(self, index: Index) -> Index:
        return index.substitute(lambda atom: self.mapping.get(atom) if isinstance(atom, Axis) else None)

    def axes(self, original: Iterable[Axis]) -> frozenset[Axis]:
        return axes_of(self.mapping[axis] for axis in original)

    def match(self, first: Index, second: Index) -> None:
        """Pair the free axes that step through the two offsets alike."""
        while self._step(self.current(first), self.current(second)):
            pass

    def match_the_rest(self) -> None:
        """Pair what is still free, in order, if it has the same size on both sides."""
        if volume(self._free_first) == volume(self._free_second):
            first, second = position(self._free_first), position(self._free_second)
            self.mapping |= {axis: axis.index for axis in self._free_first + self._free_second}
            self.match(first, second)

    def _step(self, first: Index, second: Index) -> bool:
        for a, b in itertools.product(self._free_first, self._free_second):
            a_stride, b_stride = first.stride(a), second.stride(b)
            if a_stride * b_stride <= 0:
                continue
            if (a_stride, a.extent) == (b_stride, b.extent):
                self._free_first.remove(a)
                self._free_second.remove(b)
                self._replace(b, a.index)
                return True
            a_edges, b_edges = (a_stride, a_stride * a.extent), (b_stride, b_stride * b.extent)
            if self._split(self._free_first, a, a_stride, b_edges):
                return True
            if self._split(self._free_second, b, b_stride, a_edges):
                return True
        return False

    def _split(self, free: list[Axis], axis: Axis, stride: int, edges: tuple[int, int]) -> bool:
        """Split the axis where one of the other side's begins or ends, if that is inside it."""
        for edge in edges:
            inner, rest = divmod(edge, stride)
            if not rest and 1 < inner < axis.extent and not axis.extent % inner:
                parts = split_axis(axis, inner)
                at = free.index(axis)
                free[at : at + 1] = [atom for atom in parts.terms if isinstance(atom, Axis)]
                self._replace(axis, parts)
                return True
        return False

    def _replace(self, axis: Axis, new: Index) -> None:
        for original, index in self.mapping.items():
            if axis in index.terms:
                self.mapping[original] = index.substitute(lambda atom: new if atom is axis else None)
