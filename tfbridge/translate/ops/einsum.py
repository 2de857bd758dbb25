"""Einsum, as a product between views and sums."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from tfbridge.ir import Builder, Combine, Fn, Value
from tfbridge.ir.types import COMPLEX, FLOATS, I32, I64
from tfbridge.translate.equation import Label, label_dimensions
from tfbridge.translate.registry import translates


class _Term(NamedTuple):
    value: Value
    labels: Sequence[Label]


def _distinct(labels: Sequence[Label]) -> list[Label]:
    return list(dict.fromkeys(labels))


def _without_broadcast_axes(b: Builder, term: _Term, sizes: Mapping[Label, int]) -> _Term:
    labels = [label for label, size in zip(term.labels, term.value.shape) if size == sizes[label]]
    return _Term(b.reshape(term.value, (sizes[label] for label in labels)), labels)


def _diagonal(b: Builder, term: _Term, sizes: Mapping[Label, int]) -> _Term:
    """Joins the axes of each repeated label, along which the diagonal's elements lie evenly spaced."""
    labels = _distinct(term.labels)
    if len(labels) == len(term.labels):
        return term
    order = sorted(range(term.value.rank), key=lambda axis: labels.index(term.labels[axis]))
    groups = [(sizes[label], term.labels.count(label)) for label in labels]
    joined = b.reshape(b.transpose(term.value, order), (math.prod([size] * count) for size, count in groups))
    for axis, (size, count) in enumerate(groups):
        joined = b.part(joined, axis, 0, size, sum(math.prod([size] * power) for power in range(count)))
    return _Term(joined, labels)


def _summed(b: Builder, term: _Term, kept: Collection[Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    value = b.reduce(Combine.SUM, term.value, axes, keep_dims=False)
    return _Term(value, [label for label in term.labels if label in kept])


def _arranged(b: Builder, term: _Term, labels: Sequence[Label]) -> Value:
    """An axis for each of `labels`, of size 1 where the term lacks the label or it comes a second time."""
    sizes = dict(zip(term.labels, term.value.shape))
    moved = b.transpose(
        term.value, (term.labels.index(label) for label in _distinct(labels) if label in sizes)
    )
    return b.reshape(moved, [sizes.pop(label, 1) for label in labels])


def _product(b: Builder, x: _Term, y: _Term, output: Sequence[Label]) -> _Term:
    x, y = _summed(b, x, {*y.labels, *output}), _summed(b, y, {*x.labels, *output})
    if set(x.labels) <= set(output):
        return _Term(b.mul(_arranged(b, x, output), _arranged(b, y, output)), output)
    return _Term(b.product(x.value, x.labels, y.value, y.labels, output), output)


def _inflated(b: Builder, term: _Term, output: Sequence[Label], sizes: Mapping[Label, int]) -> Value:
    """A label that the output repeats puts the elements on a diagonal, among zeros."""
    result, shape = _arranged(b, term, output), [sizes[label] for label in output]
    for axis, label in enumerate(output):
        if (first := output.index(label)) != axis:
            result = b.select(b.apply(Fn.EQ, b.iota(shape, first), b.iota(shape, axis)), result, 0)
    return result


def _refuses(attrs: Mapping[str, Any]) -> str | None:
    # TensorFlow takes each byte for a label, and the bytes are gone once the attribute is text.
    return None if attrs["equation"].isascii() else "the equation has labels that are not ASCII"


@translates("Einsum", dtypes=FLOATS | COMPLEX | {I32, I64}, variadic="inputs", refuses=_refuses)
def einsum(b: Builder, inputs: list[Value], *, equation: str) -> Value:
    labelling = label_dimensions(equation, [x.shape for x in inputs])
    sizes, output = labelling.sizes, _distinct(labelling.output)
    terms = [
        _diagonal(b, _without_broadcast_axes(b, _Term(x, labels), sizes), sizes)
        for x, labels in zip(inputs, labelling.inputs)
    ]
    result = _product(b, terms[0], terms[1], output) if len(terms) == 2 else _summed(b, terms[0], output)
    return _inflated(b, result, labelling.output, sizes)
