"""Runs the work on weights alone once for each change, and shares its results among a cluster's programs."""

import weakref
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tfbridge.backends.base import Backend, Program, Resident, Settings, WeightSet
from tfbridge.ir import Graph, Value
from tfbridge.passes import structural_keys
from tfbridge.runtime.weights import Weight


@dataclass(frozen=True, eq=False)
class Recipe:
    """One thing that is computed from the weights at these positions. Its results die with it."""

    sources: tuple[int, ...]


Recipes = weakref.WeakValueDictionary[bytes, Recipe]


def _sources(graph: Graph) -> list[tuple[int, ...]]:
    found: dict[Value, frozenset[int]] = {weight: frozenset([i]) for i, weight in enumerate(graph.weights)}
    for node in graph.nodes:
        if node not in found:
            found[node] = frozenset().union(*(found[value] for value in node.inputs))
    return [tuple(sorted(found[output])) for output in graph.outputs]


class WeightWork:
    """A result is kept on the first of its sources, with weak references to all of them."""

    def __init__(self, graph: Graph, backend: Backend, settings: Settings, recipes: Recipes) -> None:
        self._graph, self._backend, self._settings = graph, backend, replace(settings, seldom_run=True)
        keys = structural_keys(graph)
        self._recipes = [recipes.setdefault(key, Recipe(s)) for key, s in zip(keys, _sources(graph))]
        self._program: Program | None = None
        self._of_constants: dict[Recipe, tuple[list[weakref.ref[Weight]], Resident]] = {}

    def bind(self, weights: Sequence[Weight]) -> WeightSet:
        """The weights on the backend, followed by what is computed from them."""
        resident = WeightSet(weight.resident(self._backend, self._settings) for weight in weights)
        results = [self._kept(recipe, weights) for recipe in self._recipes]
        if any(result is None for result in results):
            self._program = self._program or self._backend.compile(self._graph, self._settings, {})
            for i, fresh in enumerate(self._program.run([], resident, to_host=False)):
                if results[i] is None:
                    results[i] = self._keep(self._recipes[i], weights, fresh)
        return WeightSet([*resident, *results])

    def _kept(self, recipe: Recipe, weights: Sequence[Weight]) -> Resident | None:
        store = weights[recipe.sources[0]].derived if recipe.sources else self._of_constants
        sources, result = store.get(recipe, ((), None))
        return result if all(source() is weights[i] for source, i in zip(sources, recipe.sources)) else None

    def _keep(self, recipe: Recipe, weights: Sequence[Weight], result: Resident) -> Resident:
        store = weights[recipe.sources[0]].derived if recipe.sources else self._of_constants
        store[recipe] = [weakref.ref(weights[i]) for i in recipe.sources], result
        return result
