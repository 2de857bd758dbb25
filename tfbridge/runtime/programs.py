"""The programs that a cluster keeps."""

import itertools
import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import TypeAlias

from tfbridge.errors import BridgeError, OutOfMemoryError
from tfbridge.passes import Judge
from tfbridge.runtime.compiled import Compiled
from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.ranges.bounds import Bounds
from tfbridge.runtime.variants import Variants
from tfbridge.runtime.weights import Weights
from tfbridge.translate import Sizes

MOST_PROGRAMS = 64
"""Of those that calls have had to wait for."""
MOST_SPARE_PROGRAMS = 256

_Outcome: TypeAlias = Compiled | tuple[type[BridgeError], str]
"""A refusal is kept too, so that a call that TensorFlow must run is not translated each time."""

clock = itertools.count()


class Entry:
    """One request, with its program for each kind of weights that it has met."""

    def __init__(self, compiler: Compiler, request: Request, bounds: Bounds, is_spare: bool) -> None:
        self.request, self.bounds, self.last_use = request, bounds, next(clock)
        self.is_spare = is_spare
        """Whether it only saves time, since a wider one can serve its calls."""
        self.sizes: Sizes | None = None
        """Known once it is ready to run."""
        self.bulk = not bounds.is_exact, request.volume
        """Of two that cover a call, that with less is the tighter."""
        self.microseconds = 0.0
        self.is_refused = self.is_warmed = False
        self.compiler = compiler
        self._variants: Variants[_Outcome] = Variants(compiler.recipes)
        self._plain: Compiled | None = None
        self._compiling = threading.Lock()

    @property
    def asks(self) -> bool:
        """Whether it only finds a value, for which the rest of the cluster is then compiled."""
        return self.sizes is not None and self.sizes.asks is not None

    def has_room_for(self, counts: Mapping[str, int]) -> bool:
        return self.sizes is not None and all(counts.get(x.name, 0) <= x.most for x in self.sizes.counted)

    def compiled(self, weights: Weights) -> Compiled:
        """However many threads ask, it is compiled once."""
        outcome = self._variants.known_to_suit(weights)
        if outcome is None:
            with self._compiling:
                outcome = self._variants.choose(weights, self._compile)
        self.last_use = next(clock)
        if isinstance(outcome, tuple):
            kind, message = outcome
            raise kind(message)
        return outcome

    def assuming_nothing(self) -> Compiled:
        """For a call that breaks a premise."""
        with self._compiling:
            self._plain = self._plain or self.compiler.compile(self.request, lambda assumption: False)
        return self._plain

    def granted(self, weights: Weights) -> set[bytes]:
        """The keys of the assumptions that these weights meet."""
        with self._compiling:
            return self._variants.granted(weights)

    def make_ready(self, weights: Weights, binds: bool = False) -> Sizes:
        compiled = self.compiled(weights)
        if binds and not weights.follow_variables:
            compiled.bind(weights)
        self.microseconds, self.sizes = compiled.microseconds, compiled.sizes
        return self.sizes

    def _compile(self, judge: Judge) -> _Outcome:
        try:
            return self.compiler.compile(self.request, judge)
        except OutOfMemoryError:
            raise
        except BridgeError as error:
            self.is_refused = True
            return type(error), str(error)


class Programs:
    """Entries by their family and a key. The one that was used longest ago makes room for the next."""

    def __init__(self, dropped: Callable[[], None]) -> None:
        self._by_family: dict[Hashable, dict[Hashable, Entry]] = {}
        self._dropped = dropped
        self._lock = threading.Lock()

    def of(self, family: Hashable) -> list[Entry]:
        return list(self._by_family.get(family, {}).values())

    def entry(self, family: Hashable, key: Hashable, make: Callable[[], Entry]) -> Entry:
        with self._lock:
            entries = self._by_family.setdefault(family, {})
            if key not in entries:
                entries[key] = made = make()
                self._make_room(made.is_spare)
                return made
            return entries[key]

    def drop(self, family: Hashable, unwanted: Collection[Entry]) -> None:
        with self._lock:
            self._drop(family, unwanted)

    def _make_room(self, is_spare: bool) -> None:
        rivals = [
            (x, family) for family in self._by_family for x in self.of(family) if x.is_spare == is_spare
        ]
        if len(rivals) > (MOST_SPARE_PROGRAMS if is_spare else MOST_PROGRAMS):
            oldest, family = min(rivals, key=lambda rival: rival[0].last_use)
            self._drop(family, [oldest])

    def _drop(self, family: Hashable, unwanted: Collection[Entry]) -> None:
        if kept := {key: x for key, x in self._by_family.get(family, {}).items() if x not in unwanted}:
            self._by_family[family] = kept
        else:
            self._by_family.pop(family, None)
        self._dropped()
