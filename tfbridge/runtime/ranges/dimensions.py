"""Splits a call's signature into the sizes that may range and the rest, which names its family."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace

import numpy as np

from tfbridge.ir import TensorType
from tfbridge.ir.types import INTEGERS
from tfbridge.runtime.compiler import Request
from tfbridge.runtime.ranges.bounds import Bounds, Point
from tfbridge.translate import Given, Sizing

MOST_RANGED_ELEMENTS = 16
"""A host-valued input with more is a table of some kind, and no shape."""


class Dimensions:
    """The axes of the inputs, and the elements of those that are short host-valued integers."""

    def __init__(self, sample: Request, input_count: int, state: Collection[int]) -> None:
        """The shapes of the inputs at `state` are fixed, as those of the weights are."""
        self.sample, self.places = sample, list[Given]()
        rest: list[Hashable] = []
        self._input_count = input_count
        for port, type in enumerate(sample.types[:input_count]):
            value, is_free = sample.values.get(port), port not in state
            if is_free and value is None:
                self.places += [Given(port, axis) for axis in range(type.rank)]
                rest.append((type.dtype, type.rank))
            elif is_free and type.dtype in INTEGERS and type.size <= MOST_RANGED_ELEMENTS:
                self.places += [Given(port, at, of_value=True) for at in range(type.size)]
                rest.append(type)
            else:
                rest.append((type, None if value is None else value.tobytes()))
        rest += [value.tobytes() for port, value in sample.values.items() if port >= input_count]
        self.family: Hashable = sample.in_place, *rest
        """With the weights' types, it names the family."""

    def point(self, request: Request) -> Point:
        types, values = request.types, request.values
        return tuple(
            [
                values[port].item(at) if of_value else types[port].shape[at]
                for port, at, of_value in self.places
            ]
        )

    def given(self, point: Point) -> Mapping[Given, int]:
        return dict(zip(self.places, point))

    def positions(self, causes: Collection[object]) -> set[int]:
        return {at for at, place in enumerate(self.places) if place in causes}

    def fits_the_dtypes(self, point: Point) -> bool:
        values = self.sample.values
        return all(n <= np.iinfo(values[x.port].dtype).max for x, n in zip(self.places, point) if x.of_value)

    def request(self, bounds: Bounds, sizing: Sizing, streamed: bool) -> Request:
        """`sizing` is for the counted sizes."""
        shapes = [list(type.shape) for type in self.sample.types[: self._input_count]]
        values = {port: value.copy() for port, value in self.sample.values.items()}
        for (port, at, of_value), size in zip(self.places, bounds.most):
            (values[port].reshape(-1) if of_value else shapes[port])[at] = size
        types = tuple(TensorType(type.dtype, tuple(shape)) for type, shape in zip(self.sample.types, shapes))
        sizing = replace(sizing, bounds={self.places[at]: bounds.most[at] for at in bounds.ranged})
        return Request(
            types + self.sample.types[self._input_count :], values, self.sample.in_place, streamed, sizing
        )
