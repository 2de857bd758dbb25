"""Runs the work on weights alone once for each change, and shares its results among a cluster's programs."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tfbridge.backends.base import Arrangement, Backend, Plan, Program, Read, Settings, WeightSet, arranged
from tfbridge.ir import Graph
from tfbridge.passes import independent_pieces, structural_keys, weight_sources
from tfbridge.runtime.weights import Copies, Weight, add_copies, release_copy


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


class Derived(NamedTuple):
    """What a graph of work on weights gives, by output."""

    keys: tuple[bytes, ...]
    sources: tuple[tuple[int, ...], ...]

    @classmethod
    def by(cls, graph: Graph) -> "Derived":
        return cls(tuple(structural_keys(graph)), tuple(weight_sources(graph)))


class PiecePlan(NamedTuple):
    weights: Sequence[int]
    outputs: Sequence[int]
    plan: Plan


def plan_pieces(graph: Graph, backend: Backend, settings: Settings) -> list[PiecePlan]:
    """The largest come first. Repeated layers share one plan."""
    pieces = independent_pieces(graph)
    pieces.sort(key=lambda piece: -sum(weight.type.nbytes for weight in piece.graph.weights))
    keys = [tuple(structural_keys(piece.graph)) for piece in pieces]
    graphs = {key: piece.graph for key, piece in zip(keys, pieces)}
    plans = dict(
        zip(graphs, backend.plan_together(list(graphs.values()), replace(settings, seldom_run=True)))
    )
    return [PiecePlan(piece.weights, piece.outputs, plans[key]) for piece, key in zip(pieces, keys)]


class WeightWork:
    """Only what a program reads stays on the backend.

    The work is done a piece at a time, the largest first, so its sources pass through room that later weights
    will fill.
    """

    def __init__(
        self,
        derived: Derived,
        pieces: Callable[[], Sequence[PiecePlan]],
        backend: Backend,
        settings: Settings,
        recipes: Recipes,
    ) -> None:
        self._pieces, self._backend, self._settings = pieces, backend, replace(settings, seldom_run=True)
        self._recipes = [recipes.setdefault(key, Recipe(sources)) for key, sources in zip(*derived)]
        self._loaded: list[tuple[PiecePlan, Program]] | None = None

    def bind(self, weights: Sequence[Weight], reads: Sequence[Read]) -> WeightSet:
        """What a program reads. Its positions count the weights, and then what is computed from them."""
        arrangements: defaultdict[int, list[Arrangement | None]] = defaultdict(list)
        for position, arrangement in reads:
            arrangements[position].append(arrangement)
        shared = {len(weights) + i: recipe.results(weights) for i, recipe in enumerate(self._recipes)}
        found = {at: copies.copy() for at, copies in shared.items()}  # Another thread may release some.
        for at, copies in found.items():
            if None in copies:
                add_copies(copies, copies[None], arrangements[at], self._settings)
        lacking = {at for at, copies in found.items() if any(each not in copies for each in arrangements[at])}
        for piece, program in self._programs() if lacking else ():
            if any(len(weights) + output in lacking for output in piece.outputs):
                self._compute(piece, program, weights, arrangements, found)
        for at, copies in shared.items():
            copies.update(found[at])
        for at in sorted(
            range(len(weights)), key=lambda at: (None in arrangements[at], -weights[at].stored.nbytes)
        ):
            found[at] = weights[at].copies(self._backend, self._settings, arrangements[at])
        return WeightSet(found[position][arrangement] for position, arrangement in reads)

    def release(self, weights: Sequence[Weight], reads: Iterable[Read]) -> None:
        """Free these copies, unless some program is still bound to them."""
        for position, arrangement in reads:
            if position < len(weights):
                weights[position].release(self._backend, arrangement)
            else:
                release_copy(self._recipes[position - len(weights)].results(weights), arrangement)

    def _programs(self) -> list[tuple[PiecePlan, Program]]:
        if self._loaded is None:
            pieces = self._pieces()
            plans = {id(piece.plan): piece.plan for piece in pieces}
            programs = {key: self._backend.load(plan, self._settings) for key, plan in plans.items()}
            self._loaded = [(piece, programs[id(piece.plan)]) for piece in pieces]
        return self._loaded

    def _compute(
        self,
        piece: PiecePlan,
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
