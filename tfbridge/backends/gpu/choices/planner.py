"""Turns scheduled kernels into launches."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.calls import Launch
from tfbridge.backends.gpu.choices.candidates import Candidate, Step, candidates
from tfbridge.backends.gpu.choices.fingerprint import fingerprint
from tfbridge.backends.gpu.choices.tuning import Tuner, is_setup, worth_timing
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel import Kernel, volume
from tfbridge.backends.gpu.scalars import Buffer

ALWAYS_TIMED_SIGNATURES = 2
NEAR = math.log(8)
"""Later signatures borrow the choice made for a size within this factor, instead of timing again."""


@dataclass
class Site:
    """One place in a cluster, and what its kernel was like under earlier signatures."""

    fixed: frozenset[int] | None = None
    """The extents and strides that have never changed."""
    choices: dict[int, str] = field(default_factory=dict)
    """By the kernel's volume."""
    parts: dict[Hashable, "Site"] = field(default_factory=dict)

    def part(self, name: Hashable) -> "Site":
        return self.parts.setdefault(name, Site())

    def borrowed(self, size: int) -> str | None:
        distances = {name: abs(math.log(size / known)) for known, name in self.choices.items()}
        nearest = min(distances, key=distances.__getitem__, default=None)
        enough = len(self.choices) >= ALWAYS_TIMED_SIGNATURES
        return nearest if nearest and enough and distances[nearest] <= NEAR else None


@dataclass(frozen=True)
class Setup:
    """A launch that copies a weight into the layout that a library wants, once."""

    source: Buffer
    target: Buffer
    launch: Launch


@dataclass
class Launches:
    """What runs one kernel."""

    each_call: list[Launch] = field(default_factory=list)
    setups: list[Setup] = field(default_factory=list)


class Planner:
    def __init__(self, tuner: Tuner | None, settings: Settings, stable: Iterable[Buffer]) -> None:
        self._tuner, self._stable = tuner, set(stable)
        self._tf32, self._limit, self._seldom_run = settings.tf32, settings.memory_limit, settings.seldom_run

    def plan(self, kernels: Sequence[Kernel], cluster: Site) -> list[Launches]:
        seen: Counter[Hashable] = Counter()
        placed = []
        for kernel in kernels:
            name = kernel.kind, kernel.origins[-1:]
            seen[name] += 1
            placed.append((kernel, cluster.part((name, seen[name]))))
        self._tune(placed)
        return [self._launches(kernel, site, remember=True) for kernel, site in placed]

    def choose(self, kernel: Kernel, site: Site, options: dict[str, Candidate]) -> str:
        timed = self._tuner.winner(self._key(kernel)) if self._tuner and worth_timing(kernel) else None
        wanted = timed or site.borrowed(volume(kernel.axes))
        return wanted if wanted in options else next(iter(options))

    def _key(self, kernel: Kernel) -> str:
        return f"{kernel} tf32={self._tf32} {fingerprint(kernel, self._stable)}"

    def _tune(self, placed: Sequence[tuple[Kernel, Site]]) -> None:
        if not self._tuner:
            return
        untimed: dict[str, tuple[Kernel, Site]] = {}
        for kernel, site in placed:
            if worth_timing(kernel) and not site.borrowed(volume(kernel.axes)):
                untimed.setdefault(self._key(kernel), (kernel, site))
        entries = {
            key: (
                site,
                {name: build(Numbers(site.fixed)) for name, build in candidates(k, self._tf32).items()},
            )
            for key, (k, site) in untimed.items()
            if not self._tuner.winner(key)
        }
        if not entries:
            return
        self._tune(
            [
                (step, site.part(number))
                for site, options in entries.values()
                for steps in options.values()
                for number, step in enumerate(steps)
                if isinstance(step, Kernel) and not is_setup(step, self._stable)
            ]
        )
        contests = {key: self._contest(options, site) for key, (site, options) in entries.items()}
        self._tuner.tune(contests, self._limit)

    def _contest(self, options: dict[str, list[Step]], site: Site) -> dict[str, list[Launch]]:
        """The candidates' launches, without those that come to the same thing as an earlier one."""
        distinct: dict[Hashable, tuple[str, list[Launch]]] = {}
        for name, steps in options.items():
            launches = self._resolved(steps, site, remember=False).each_call
            distinct.setdefault(tuple(launch.call for launch in launches), (name, launches))
        return dict(distinct.values())

    def _launches(self, kernel: Kernel, site: Site, remember: bool) -> Launches:
        options = candidates(kernel, self._tf32)
        name, numbers = (
            self.choose(kernel, site, options),
            Numbers(frozenset() if self._seldom_run else site.fixed),
        )
        steps = options[name](numbers)
        if remember:
            site.choices[volume(kernel.axes)] = name
            if numbers.seen:
                site.fixed = frozenset(numbers.seen if site.fixed is None else site.fixed & numbers.seen)
        return self._resolved(steps, site, remember)

    def _resolved(self, steps: Sequence[Step], site: Site, remember: bool) -> Launches:
        result = Launches()
        for number, step in enumerate(steps):
            if isinstance(step, Launch):
                result.each_call.append(step)
            elif is_setup(step, self._stable):
                (launch,) = next(iter(candidates(step, self._tf32).values()))(Numbers(frozenset()))
                assert isinstance(launch, Launch)
                result.setups.append(Setup(step.reads[0], step.stores[0].buffer, launch))
            else:
                result.each_call += self._launches(step, site.part(number), remember).each_call
        return result
