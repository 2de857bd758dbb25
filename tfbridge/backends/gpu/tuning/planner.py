"""Turns scheduled kernels into launches."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from absl import logging

from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.candidates.offers import LAST_RESORT, candidates, default_launch
from tfbridge.backends.gpu.candidates.steps import COMPILED, Offer, Step
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.devices.base import Device
from tfbridge.backends.gpu.fusion.schedule import Schedule
from tfbridge.backends.gpu.kernel_ir.calls import Call, Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, volume
from tfbridge.backends.gpu.tuning.fingerprint import fingerprint
from tfbridge.backends.gpu.tuning.launches import Launches, Planned, Setup, calls_of
from tfbridge.backends.gpu.tuning.sites import Site
from tfbridge.backends.gpu.tuning.teaming import teamed
from tfbridge.backends.gpu.tuning.tuner import Tuner, index_limits, is_setup, worth_timing
from tfbridge.errors import BackendError, OutOfMemoryError


class _Placed(NamedTuple):
    kernel: Kernel
    site: Site


class _Choice(NamedTuple):
    """A candidate in the plan, with the calls that it makes itself and the numbers in their text."""

    placed: _Placed
    name: str
    calls: list[Call]
    numbers: set[int]


class _Contest(NamedTuple):
    """The candidates of a kernel that is to be timed."""

    kernel: Kernel
    site: Site
    steps: dict[str, list[Step]]


class Planner:
    def __init__(
        self, device: Device, tuner: Tuner | None, settings: Settings, schedule: Schedule, cluster: Site
    ) -> None:
        self._device, self._tuner, self._settings, self._kernels = device, tuner, settings, schedule.kernels
        self._stable = {*schedule.weights, *schedule.constants}
        self._fingerprint = cache(partial(fingerprint, stable=self._stable))
        self._candidates = cache(partial(candidates, tf32=settings.tf32, target=device.target))
        self._declined: set[tuple[str, str]] = set()
        self._choices: list[_Choice] = []

        self._firsts: dict[Hashable, _Placed] = {}
        """A kernel that repeats an earlier one, as in a later layer, takes that one's launches."""
        seen: Counter[Hashable] = Counter()
        for kernel in self._kernels:
            name = kernel.kind, kernel.origins[-1:]
            seen[name] += 1
            site = cluster.part((name, seen[name]))
            self._firsts.setdefault(self._fingerprint(kernel)[:2], _Placed(kernel, site))

    def plan(self) -> list[Planned]:
        """The launches of each kernel, all compiled and known to run on the device."""
        self._tune()
        drafted = self.draft()
        while self._decline_what_cannot_run(drafted):
            drafted = self.draft()
        for (kernel, site), name, _, numbers in self._choices:
            site.remember(volume(kernel.axes), name, numbers)

        by_first = dict(zip(self._firsts, drafted))
        plan = []
        for kernel in self._kernels:
            found = self._fingerprint(kernel)
            first = self._fingerprint(self._firsts[found[:2]].kernel)
            plan.append(Planned(kernel, by_first[found[:2]].moved(dict(zip(first.buffers, found.buffers)))))
        return plan if self._settings.seldom_run else teamed(self._device, plan)

    def draft(self) -> list[Launches]:
        """The launches of each distinct kernel, by what is known so far."""
        self._choices = []
        return [self._launches(placed) for placed in self._firsts.values()]

    def choose(self, kernel: Kernel, site: Site, options: Offer) -> str:
        borrowed = site.borrowed(volume(kernel.axes))
        if borrowed and borrowed.endswith(COMPILED):
            borrowed = None
        timed = self._tuner.winner(self._key(kernel)) if self._tuner and worth_timing(kernel) else None
        return next(name for name in (timed, borrowed, *options) if name in options)

    def decline(self, kernel: Kernel, name: str, error: BackendError) -> None:
        if name == LAST_RESORT:
            raise error
        logging.vlog(1, "tfbridge cannot run the candidate %s of a %s: %s", name, kernel, error)
        self._declined.add((self._key(kernel), name))

    def _decline_what_cannot_run(self, drafted: Sequence[Launches]) -> bool:
        """A tile may not fit the chip, and a library may be missing or refuse a size."""
        before = len(self._declined)
        self._device.prepare(calls_of(drafted))
        for (kernel, _), name, calls, _ in self._choices:
            try:
                with self._device:
                    for call in calls:
                        self._device.launcher(call)
            except OutOfMemoryError:
                raise
            except BackendError as error:
                self._device.require_usable()
                self.decline(kernel, name, error)
        return len(self._declined) > before

    def _key(self, kernel: Kernel) -> str:
        return f"{self._fingerprint(kernel).name} tf32={self._settings.tf32}"

    def _tune(self) -> None:
        """Time the kernels that have a choice and no answer yet.

        A candidate's copies and epilogue have candidates of their own, so those are timed before it.
        """
        if not self._tuner:
            return
        levels = list(self._levels(self._tuner))
        contests = [contest for level in levels for contest in level.values()]
        self._tuner.prepare(
            x for each in contests for launches in self._entrants(each).values() for x in launches
        )
        for level in reversed(levels):
            entrants = {key: self._entrants(contest) for key, contest in level.items()}
            limits = {x: n for contest in level.values() for x, n in index_limits(contest.kernel).items()}
            self._tuner.tune(entrants, self._settings.memory_limit, limits)

    def _levels(self, tuner: Tuner) -> Iterator[dict[str, _Contest]]:
        """The contests of the scheduled kernels, then those of their candidates' steps, and so on."""
        placed = list(self._firsts.values())
        while level := self._contests(placed, tuner):
            yield level
            placed = [
                _Placed(step, contest.site.part(number))
                for contest in level.values()
                for steps in contest.steps.values()
                for number, step in enumerate(steps)
                if isinstance(step, Kernel) and not is_setup(step, self._stable)
            ]

    def _contests(self, placed: Sequence[_Placed], tuner: Tuner) -> dict[str, _Contest]:
        contests = {}
        for kernel, site in placed:
            if not worth_timing(kernel) or site.borrowed(volume(kernel.axes)):
                continue
            key = self._key(kernel)
            options = {name: build for name, build in self._candidates(kernel).items() if name != LAST_RESORT}
            if key not in contests and not tuner.winner(key):
                contests[key] = _Contest(
                    kernel, site, {name: build(Numbers(site.fixed)) for name, build in options.items()}
                )
        return contests

    def _entrants(self, contest: _Contest) -> dict[str, list[Launch]]:
        """The candidates' launches, without those that come to the same thing as an earlier one."""
        distinct: dict[Hashable, tuple[str, list[Launch]]] = {}
        for name, steps in contest.steps.items():
            launches = self._resolved(steps, contest.site).each_call
            distinct.setdefault(tuple(launch.call for launch in launches), (name, launches))
        return dict(distinct.values())

    def _launches(self, placed: _Placed) -> Launches:
        (kernel, site), key = placed, self._key(placed.kernel)
        options = {
            name: build
            for name, build in self._candidates(kernel).items()
            if (key, name) not in self._declined
        }
        name = self.choose(kernel, site, options)
        numbers = Numbers(frozenset() if self._settings.seldom_run else site.fixed)
        steps = options[name](numbers)
        calls = [step.call for step in steps if isinstance(step, Launch)]
        self._choices.append(_Choice(placed, name, calls, numbers.seen))
        return self._resolved(steps, site)

    def _resolved(self, steps: Sequence[Step], site: Site) -> Launches:
        result = Launches()
        for number, step in enumerate(steps):
            if isinstance(step, Launch):
                result.each_call.append(step)
            elif is_setup(step, self._stable) and step is not steps[-1]:
                launch = default_launch(step, self._device.target, Numbers(frozenset()))
                result.setups.append(Setup(step.reads[0], step.stores[0].buffer, launch))
            else:
                inner = self._launches(_Placed(step, site.part(number)))
                result.each_call += inner.each_call
                result.setups += inner.setups
        return result
