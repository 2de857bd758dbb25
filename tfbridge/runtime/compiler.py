"""Builds each of a cluster's programs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tfbridge.backends.base import Backend, Settings
from tfbridge.counters import count
from tfbridge.errors import UnsupportedError
from tfbridge.ir import Array, Graph, TensorType
from tfbridge.passes import Judge
from tfbridge.runtime.compiled import Compiled
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import prepare
from tfbridge.runtime.weight_work import Recipes
from tfbridge.translate import Sizes, Sizing, Subgraph, translate_sized


@dataclass(frozen=True, eq=False)
class Request:
    """With the cluster and what holds of its weights, all that decides a program."""

    types: tuple[TensorType, ...]
    """Of the inputs and then the weights. They hold the bounds, and so do `values`."""
    values: Mapping[int, Array]
    in_place: tuple[int, ...]
    """The outputs that are written into a Variable."""
    streamed: bool = False
    sizing: Sizing = field(default_factory=Sizing)

    @property
    def volume(self) -> int:
        """The elements of its inputs and weights, times its ranged values."""
        values = [bound for given, bound in self.sizing.bounds.items() if given.of_value]
        return max(sum(type.size for type in self.types), 1) * math.prod(values)


class Compiler:
    def __init__(self, subgraph: Subgraph, options: Options, backend: Backend, settings: Settings) -> None:
        self.subgraph, self.options, self.backend, self.settings = subgraph, options, backend, settings
        self.recipes = Recipes()
        self._history: dict[Any, Any] = {}

    def translate(self, request: Request) -> tuple[Graph, Sizes]:
        """The first and shortest step alone, to see what would come of a request."""
        return translate_sized(self._subgraph(request), request.types, request.values, request.sizing)

    def compile(self, request: Request, judge: Judge) -> Compiled:
        """Safe to call from several threads. Raises NeedsExact if the request's sizes cannot be padded."""
        subgraph = self._subgraph(request)
        prepared = prepare(
            subgraph, request.types, request.values, self.options, judge=judge, sizing=request.sizing
        )
        for output in () if prepared.sizes.asks else subgraph.updates.keys() - prepared.main.updates.keys():
            port = subgraph.updated_ports()[output]
            raise UnsupportedError(
                f"The variable '{subgraph.updates[output]}' is {request.types[port]}, "
                f"and so cannot take {prepared.main.outputs[output].type} in place."
            )
        streamed = request.streamed and prepared.sizes.is_exact and not prepared.sizes.asks
        settings = replace(self.settings, streamed=streamed)
        compiled = Compiled(prepared, self.backend, settings, self._history, self.recipes)
        count(cluster_compiles=1)
        return compiled

    def _subgraph(self, request: Request) -> Subgraph:
        return replace(self.subgraph, updates={at: self.subgraph.updates[at] for at in request.in_place})
