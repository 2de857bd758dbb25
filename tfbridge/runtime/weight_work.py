"""Runs the work on weights alone once for each change, and shares its results among a cluster's programs."""

import weakref
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfbridge.backends.base import Arrangement, Backend, Program, Read, Settings, WeightSet, arranged
from tfbridge.ir import Graph
from tfbridge.passes import Piece, independent_pieces, structural_keys, weight_sources
from tfbridge.runtime.weights import Copies, Weight, add_copies


@dataclass(frozen=True, eq=False)
class Recipe:
    """One thing that is computed from the weights at these positions. Its results die with it.

    A result is kept on the first of its sources, with weak references to all of them.
    """

    sources: tuple[int, ...]
    _of_constants: Copies = field(default_factory=dict)

    def results(self, weights: Sequence[Weight]) -> Copies:
        """What has been made of these weights so far. Results from earlier weights are dropped."""
        if not self.sources:
            return self._of_constants
        store = weights[self.sources[0]].derived
        sources, copies = store.get(self, ((), None))
        if copies is None or any(source() is not weights[i] for source, i in zip(sources, self.sources)):
            copies = {}
            store[self] = [weakref.ref(weights[i]) for i in self.sources], copies
        return copies


Recipes = weakref.WeakValueDictionary[bytes, Recipe]
_Arrangements = Mapping[int, Sequence[Arrangement | None]]
"""What a program reads, by position."""


class WeightWork:
    """Only what a program reads stays on the backend.

    The work is done a piece at a time, the largest first, so its sources pass through room that later weights
    will fill.
    """

    def __init__(self, graph: Graph, backend: Backend, settings: Settings, recipes: Recipes) -> None:
        self._graph, self._backend, self._settings = graph, backend, replace(settings, seldom_run=True)
        keys = structural_keys(graph)
        self._recipes = [recipes.setdefault(key, Recipe(s)) for key, s in zip(keys, weight_sources(graph))]

    def bind(self, weights: Sequence[Weight], reads: Sequence[Read]) -> WeightSet:
        """What a program reads. Its positions count the weights, and then what is computed from them."""
        arrangements: defaultdict[int, list[Arrangement | None]] = defaultdict(list)
        for position, arrangement in reads:
            arrangements[position].append(arrangement)
        found = {len(weights) + i: recipe.results(weights) for i, recipe in enumerate(self._recipes)}
        lacking = {at for at, copies in found.items() if any(each not in copies for each in arrangements[at])}
        for piece, program in self._programs if lacking else ():
            if any(len(weights) + output in lacking for output in piece.outputs):
                self._compute(piece, program, weights, arrangements, found)
        for at in sorted(
            range(len(weights)), key=lambda at: (None in arrangements[at], -weights[at].stored.nbytes)
        ):
            found[at] = weights[at].copies(self._backend, self._settings, arrangements[at])
        return WeightSet(found[position][arrangement] for position, arrangement in reads)

    @cached_property
    def _programs(self) -> list[tuple[Piece, Program]]:
        """Repeated layers share one program."""
        pieces = independent_pieces(self._graph)
        pieces.sort(key=lambda piece: -sum(weight.type.nbytes for weight in piece.graph.weights))
        keys = [tuple(structural_keys(piece.graph)) for piece in pieces]
        graphs = {key: piece.graph for key, piece in zip(keys, pieces)}
        plans = self._backend.plan_together(list(graphs.values()), self._settings)
        programs = {key: self._backend.load(plan, self._settings) for key, plan in zip(graphs, plans)}
        return [(piece, programs[key]) for piece, key in zip(pieces, keys)]

    def _compute(
        self,
        piece: Piece,
        program: Program,
        weights: Sequence[Weight],
        arrangements: _Arrangements,
        found: dict[int, Copies],
    ) -> None:
        settings = self._settings
        sources = [weights[at].lend(self._backend, settings, arrangements[at]) for at in piece.weights]
        taken = WeightSet(arranged(sources[i], arrangement, settings) for i, arrangement in program.reads)
        results = program.run([], taken, to_host=False)
        del sources, taken
        for output, result in zip(piece.outputs, results):
            add_copies(found[len(weights) + output], result, arrangements[len(weights) + output], settings)
