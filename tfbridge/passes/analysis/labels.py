"""Splits, merges and renumbers the labels of a product."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfbridge.ir import BatchMatMulTranspose, Builder, Dot, Layout, Shape, Value
from tfbridge.passes.analysis.rearrangement import Rearrangement

Product = BatchMatMulTranspose
Labels = tuple[int, ...]


def split_labels(op: Product, parts: Mapping[int, Sequence[int]]) -> Product:
    """The same product with each label of `parts` cut into new ones of those extents, outermost first."""
    pieces = [parts.get(label, [extent]) for label, extent in enumerate(op.extents)]
    starts = [0, *itertools.accumulate(map(len, pieces))]

    def split(layout: Layout) -> Layout:
        labels = (new for old in layout.labels for new in range(starts[old], starts[old + 1]))
        return Layout(tuple(labels), layout.conjugate)

    return Product(tuple(itertools.chain(*pieces)), split(op.x), split(op.y), split(op.out), op.shape)


@functools.lru_cache(maxsize=512)
def read_through(op: Product, view: Rearrangement) -> Product | None:
    """The product that reads the source of `view` as x. It may have labels that only one layout holds."""
    groups = view.split(op.sizes(op.x.labels))
    if groups is None:
        return None
    op = split_labels(op, {label: [dim.extent for dim in dims] for label, dims in zip(op.x.labels, groups)})
    strides = {label: dim.stride for label, dim in zip(op.x.labels, itertools.chain(*groups)) if dim.stride}
    return replace(op, x=Layout(tuple(sorted(strides, key=lambda label: -strides[label])), op.x.conjugate))


def swapped(op: Product) -> Product:
    return Product(op.extents, op.y, op.x, op.out, op.shape)


@functools.lru_cache(maxsize=512)
def normalized(op: Product, x: Shape, y: Shape) -> Product:
    """The fewest labels, numbered as they appear; a Dot just when the tensors are the matrices themselves."""
    layouts = [[i for i in layout.labels if op.extents[i] != 1] for layout in (op.x, op.y, op.out)]
    neighbours = [dict(zip(labels, [*labels[1:], None])) for labels in layouts]
    extents = {label: op.extents[label] for label in itertools.chain(*layouts)}
    for label in reversed(list(extents)):
        holders = [label in following for following in neighbours]
        successors = {following[label] for following in neighbours if label in following}
        inner = successors.pop()
        if (
            not successors
            and inner is not None
            and holders == [inner in following for following in neighbours]
        ):
            extents[label] *= extents.pop(inner)
    number = {label: i for i, label in enumerate(extents)}
    sizes = tuple(extents.values())
    left, right, out = (tuple(number[i] for i in labels if i in number) for labels in layouts)
    matrices = all(
        len(shape) == 2 and [n for n in shape if n != 1] == [sizes[i] for i in labels]
        for shape, labels in ((x, left), (y, right), (op.shape, out))
    )
    kind = Dot if matrices and len(sizes) <= 3 and not {*left} & {*right} & {*out} else Product
    return kind(sizes, Layout(left, op.x.conjugate), Layout(right, op.y.conjugate), Layout(out), op.shape)


def emit_product(b: Builder, op: Product, x: Value, y: Value) -> Value:
    """A label that only the result has becomes a broadcast of it."""
    held = {*op.x.labels, *op.y.labels}
    if held.issuperset(op.out.labels):
        return b.emit(normalized(op, x.shape, y.shape), x, y)
    narrow = tuple(op.extents[i] if i in held else 1 for i in op.out.labels)
    smaller = Product(op.extents, op.x, op.y, Layout(tuple(i for i in op.out.labels if i in held)), narrow)
    result = b.emit(normalized(smaller, x.shape, y.shape), x, y)
    return b.reshape(b.broadcast(result, op.sizes(op.out.labels)), op.shape)
