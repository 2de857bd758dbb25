"""The programs of one signature, which differ in what they assume of the weights."""

import weakref
from collections.abc import Callable
from typing import Generic, TypeVar

from tfbridge.passes import Assumption, Judge
from tfbridge.runtime.weight_work import Recipe, Recipes
from tfbridge.runtime.weights import Weights

T = TypeVar("T")

MOST_VARIANTS = 3
"""Weights that suit none of these get the plain form throughout, so that training cannot compile for ever."""

_by_key: weakref.WeakValueDictionary[bytes, Assumption] = weakref.WeakValueDictionary()
"""Each holds a graph, and a range's hundreds of programs assume the same."""


class Variants(Generic[T]):
    """A rewrite is left out of a variant just where the weights break its assumption.

    An assumption is evaluated on the host, once for each change of the weights that it is about.
    None is granted of a Variable, which would have to come to the host after every write.
    """

    def __init__(self, recipes: Recipes) -> None:
        self._recipes = recipes
        self._assumptions: dict[Recipe, Assumption] = {}
        self._by_broken: dict[frozenset[bytes], T] = {}
        self._for_any_weights: T | None = None

    def known_to_suit(self, weights: Weights) -> T | None:
        """What `choose` gave for these weights. Safe to call from any thread, and looks at no weight."""
        return self._for_any_weights or weights.variants.get(self)

    def choose(self, weights: Weights, build: Callable[[Judge], T]) -> T:
        """For one thread at a time."""
        if not self._by_broken:
            first = build(lambda assumption: self._holds(self._noted(assumption), weights))
            self._by_broken[self._broken(weights)] = first
        broken = self._broken(weights)
        if broken and broken not in self._by_broken and len(self._by_broken) >= MOST_VARIANTS:
            broken = frozenset(assumption.key for assumption in self._assumptions.values())
        if broken not in self._by_broken:
            # Which assumptions come up may depend on the answers, and a new one has not been evaluated.
            granted = {assumption.key for assumption in self._assumptions.values()} - broken
            self._by_broken[broken] = build(lambda assumption: assumption.key in granted)
        variant = self._by_broken[broken]
        if self._assumptions:
            weights.variants[self] = variant
        else:
            self._for_any_weights = variant
        return variant

    def granted(self, weights: Weights) -> set[bytes]:
        return {assumption.key for assumption in self._assumptions.values()} - self._broken(weights)

    def _noted(self, assumption: Assumption) -> Recipe:
        recipe = self._recipes.setdefault(assumption.key, Recipe(assumption.sources))
        self._assumptions[recipe] = _by_key.setdefault(assumption.key, assumption)
        return recipe

    def _broken(self, weights: Weights) -> frozenset[bytes]:
        assumptions = self._assumptions.items()
        return frozenset(each.key for recipe, each in assumptions if not self._holds(recipe, weights))

    def _holds(self, recipe: Recipe, weights: Weights) -> bool:
        if any(weights.each[i].follows_variable for i in recipe.sources):
            return False
        results = recipe.results(weights.each)
        if None not in results:
            results[None] = self._assumptions[recipe].holds([weights.each[i].array for i in recipe.sources])
        return results[None]
