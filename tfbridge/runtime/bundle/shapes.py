"""Reads the shapes that a bundle is asked to warm."""

import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from tfbridge.errors import InputError, ShapeError
from tfbridge.ir import Array
from tfbridge.ir.types import format_shape
from tfbridge.runtime.warming.box import Box, Sizes, Span, span
from tfbridge.translate import Port


def box_of(
    names: Sequence[str],
    ports: Sequence[Port],
    needs_values: Collection[int],
    common: Any,
    named: Mapping[str, Any],
) -> tuple[Box, dict[int, Array]]:
    """The shapes, and by position the inputs that were given as arrays."""
    for name in named.keys() - set(names):
        raise TypeError(
            f"The input {name!r} is unknown. The bundle's inputs are {', '.join(names) or 'none'}."
        )
    shared = None if common is None else _sizes(common)
    if shared is not None and not any(_fits(shared, port) for port in ports):
        raise ShapeError(f"The shape {common} fits none of the bundle's inputs.")
    shapes, arrays = [], {}
    for position, (name, port) in enumerate(zip(names, ports)):
        given = named.get(name)
        if isinstance(given, np.ndarray | np.generic):
            arrays[position] = np.asarray(given)
            given = given.shape
        elif position in needs_values:
            raise InputError(
                f"The values of the input {name!r} decide shapes, so warm needs an array for it."
            )
        sizes: Any = _sizes(given) if given is not None else shared if _fits(shared, port) else port.shape
        if sizes is None or None in sizes:
            raise InputError(f"The input {name!r} has unknown sizes, so warm needs a shape for it.")
        if not _fits(sizes, port):
            raise ShapeError(
                f"The input {name!r} is {format_shape(port.shape or ())}, and cannot be {given}."
            )
        shapes.append(sizes)
    return Box(shapes), arrays


def _sizes(shape: Any) -> Sizes:
    try:
        sizes = [
            span(*map(operator.index, x)) if isinstance(x, list | tuple) else operator.index(x) for x in shape
        ]
    except TypeError:
        raise TypeError(
            f"A shape holds numbers, and pairs of the least and the most, unlike {shape!r}."
        ) from None
    if any(not isinstance(size, Span) and size < 0 for size in sizes):
        raise ValueError(f"No size may be negative, as in {shape!r}.")
    return sizes


def _fits(sizes: Sizes | None, port: Port) -> bool:
    if sizes is None or port.shape is None:
        return sizes is not None
    return len(sizes) == len(port.shape) and all(own in (None, size) for own, size in zip(port.shape, sizes))
