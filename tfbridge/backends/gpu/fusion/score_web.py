"""Finds the kernels that work on one attention's scores, and writes them all over the scores' own axes.

In training these are the softmax and its gradient, the two products before them, and four products after.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tfbridge.backends.gpu.fusion.join import Refused, require
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph, Vertex
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Apply,
    Buffer,
    Change,
    Contraction,
    Literal,
    Load,
    Reduction,
    Scalar,
    apply,
    axes_of,
    cast,
    literal,
    load,
    postorder,
    replacing,
)
from tfbridge.ir import Cast, Elementwise, Fn, Philox, TensorType
from tfbridge.ir.index import Axis, Index, unflatten
from tfbridge.ir.types import BOOL, F32, HALVES

MOST_MEMBERS = 16
_WIDENED = {Elementwise(fn) for fn in (Fn.ADD, Fn.SUB, Fn.MUL, Fn.DIV, Fn.NEG, Fn.SELECT)}
_ADDING = {Elementwise(Fn.ADD), Elementwise(Fn.SUB)}


def has_product(x: Scalar) -> bool:
    return any(isinstance(scalar, Contraction) for scalar in postorder([x]))


def is_outer(x: Scalar) -> bool:
    """Whether it is a product of another product's result."""
    return isinstance(x, Contraction) and any(map(has_product, x.operands))


def _is_given(x: Scalar) -> bool:
    return not any(isinstance(scalar, Contraction | Reduction) for scalar in postorder([x]))


def _is_gradient(x: Scalar) -> bool:
    """A softmax has two reductions, and its gradient adds a third."""
    return sum(isinstance(scalar, Reduction) for scalar in postorder([x])) > 2


def _is_drawn(x: Scalar) -> bool:
    """Whether it compares random numbers, as a dropout mask does."""
    if x.dtype != BOOL or not _is_given(x):
        return False
    numbers = postorder(x.operands, lambda scalar: scalar.dtype == BOOL)
    return any(isinstance(scalar, Apply) and isinstance(scalar.op, Philox) for scalar in numbers)


def _inverse(offset: Index, place: Index) -> dict[Axis, Index]:
    """The axes of an offset that reaches each element once, at the element at `place`."""
    axes = sorted(axes_of([offset]), key=lambda axis: -offset.stride(axis))
    found = dict(zip(axes, unflatten(place, [axis.extent for axis in axes])))
    require(offset.is_affine and Change(found).index(offset) == place, "the scores are rearranged on the way")
    return found


def _wide(x: Scalar) -> Scalar:
    if isinstance(x, Literal) and x.dtype in HALVES:
        return literal(x.value, F32)
    if isinstance(x, Apply) and isinstance(x.op, Cast) and x.arguments[0].dtype == F32 and has_product(x):
        return x.arguments[0]
    return cast(x, F32) if x.dtype in HALVES else x


def _unrounded(x: Scalar) -> Scalar:
    """The same in float32. An added mask is still rounded, since that is how a large one hides a score."""
    if not isinstance(x, Apply) or not has_product(x):
        return x
    if x.op == Cast(F32):
        return _wide(x.arguments[0]) if x.arguments[0].dtype in HALVES else x
    if x.dtype in HALVES and x.op in _WIDENED and (x.op not in _ADDING or all(map(has_product, x.arguments))):
        return cast(apply(x.op, *map(_wide, x.arguments)), x.dtype)
    return x


class ScoreWeb:
    """Raises Refused if the scores, or anything of their size made from them, are needed in memory.

    With `spilling`, the logits' gradient may be: a learned bias sums it, outside of the web.
    """

    def __init__(self, kernels: KernelGraph, scores: Vertex, outputs: set[Buffer], spilling: bool) -> None:
        self._kernels, self._outputs, self._spilling = kernels, outputs, spilling
        self.axes = scores.kernel.rows
        self.inner: list[Vertex] = []
        """The kernels whose results are of the scores' size."""
        self.givens: list[Store] = []
        """What they store that does not come from the scores, such as a dropout mask."""
        self.products: dict[Vertex, Kernel] = {}
        """The products that read those results, computing them in place."""
        self._held: dict[Buffer, Store] = {}
        """What no longer reaches memory: the scores, the weights, and each query's statistics."""
        self._spillable: list[Buffer] = []
        self._swaps: dict[Scalar, Scalar] = {}

        self._take(scores, Change(swap=_unrounded))
        while waiting := self._readers():
            require(len(self.inner) < MOST_MEMBERS, "too many kernels work on the scores")
            loops = [vertex for vertex in waiting if vertex.kernel.kind in (Kind.POINTWISE, Kind.REDUCTION)]
            vertex = self._next(loops or waiting)
            change = self._change_for(vertex.kernel)
            if loops:
                require(volume(vertex.kernel.axes) == volume(self.axes), "only some of the scores are read")
                self._take(vertex, change)
            else:
                require(vertex.kernel.kind is Kind.PRODUCT, f"a {vertex.kernel.kind} reads the scores")
                self.products[vertex] = self._moved(vertex.kernel, change)
                outer = [x for x in self.products[vertex].every(Contraction) if is_outer(x)]
                require(len(outer) == 1, "the scores are combined with another product's result")
        self._keep_draws()

    def _readers(self) -> list[Vertex]:
        return [
            vertex
            for buffer in self._held
            for vertex in self._outsiders(buffer)
            if buffer not in self._spillable or vertex.kernel.kind is Kind.PRODUCT
        ]

    def _outsiders(self, buffer: Buffer) -> list[Vertex]:
        return [x for x in self._kernels.readers[buffer] if x not in self.inner and x not in self.products]

    @property
    def spills(self) -> list[Store]:
        """What must reach memory all the same."""
        return [self._held[x] for x in self._spillable if x in self._outputs or self._outsiders(x)]

    def _next(self, waiting: Sequence[Vertex]) -> Vertex:
        """One that needs nothing from the others."""
        ready = [x for x in waiting if not any(self._kernels.feeds(other, x) for other in waiting)]
        return min(ready, key=lambda vertex: vertex.serial)

    def _take(self, vertex: Vertex, change: Change) -> None:
        require(vertex not in self.products, "a product of the scores is combined with them")
        self.inner.append(vertex)
        for store in self._moved(vertex.kernel, change).stores:
            if _is_given(store.value):
                self._give(store)
                continue
            whole = store.buffer.type.size == volume(axes_of([store.offset])) and not store.guard
            if self._spilling and store.buffer.type.size == volume(self.axes) and _is_gradient(store.value):
                self._spillable.append(store.buffer)
            free = store.buffer not in self._outputs or store.buffer in self._spillable
            require(whole and free, "something made of the scores is needed too")
            self._held[store.buffer] = store

    def _give(self, store: Store) -> None:
        self.givens.append(store)
        if not store.guard and (store.value.axes == set(self.axes) or _is_drawn(store.value)):
            self._swaps[store.value] = load(store.buffer, store.offset)

    def _keep_draws(self) -> None:
        """Drawing a dropout mask costs more than the rest of a tile, so it is drawn once and stored."""
        values = [store.value for store in self._held.values()]
        values += [x for kernel in self.products.values() for x in kernel.every(Contraction)]
        for x in postorder(values, self._swaps.__contains__):
            if _is_drawn(x) and x.axes.issubset(self.axes):
                axes = [axis for axis in self.axes if axis in x.axes]
                self._give(Store(Buffer(TensorType(BOOL, (volume(axes),))), position(axes), x))

    def _moved(self, kernel: Kernel, change: Change) -> Kernel:
        """With the scores' axes, and what of its own it has besides."""
        stores = tuple(store.rebuilt(change) for store in kernel.stores)
        for scalar in kernel.scalars:
            if isinstance(scalar, Reduction | Contraction):
                kept = volume(change.axes(scalar.over)) == volume(scalar.over)
                require(kept, "a sum runs along part of an axis of the scores")
        return replace(kernel, stores=stores)

    def _change_for(self, kernel: Kernel) -> Change:
        full = [x for x in kernel.loads if x.buffer in self._held and x.buffer.type.size == volume(self.axes)]
        require(full, "something made of the scores is needed too")
        known = full[0]
        return Change(_inverse(known.offset, self._held[known.buffer].offset), self._in_place(kernel))

    def _in_place(self, kernel: Kernel) -> Callable[[Scalar], Scalar]:
        def swap(scalar: Scalar) -> Scalar:
            if not isinstance(scalar, Load):
                return _unrounded(scalar)
            if scalar.buffer not in self._held and kernel.kind is not Kind.PRODUCT:
                self._take_source(scalar)
            if store := self._held.get(scalar.buffer):
                if scalar.guard or scalar.offset != store.offset:
                    raise Refused("the scores are read at two places at once")
                return store.value
            return scalar

        return swap

    def _take_source(self, x: Load) -> None:
        """Another product of the scores' size, as the weights' gradient is."""
        writers = list(self._kernels.writers[x.buffer])
        if x.axes == set(self.axes) and len(writers) == 1 and writers[0].kernel.kind is Kind.PRODUCT:
            (store,) = (store for store in writers[0].kernel.stores if store.buffer is x.buffer)
            self._take(writers[0], Change(_inverse(store.offset, x.offset), _unrounded))

    def reloading(self, stores: Sequence[Store]) -> tuple[Store, ...]:
        """The stores with each given read from memory, not computed again."""
        change = replacing(self._swaps)
        stores = tuple(store.rebuilt(change) for store in stores)
        scalars = postorder(child for store in (*stores, *self.givens) for child in store.children)
        lost = any(isinstance(x, Load) and x.buffer in self._held for x in scalars)
        require(not lost, "something made of the scores is needed too")
        return stores
