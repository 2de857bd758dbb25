"""Turns scheduled kernels into launches."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from absl import logging

from tfbridge.backends.background import give_way
from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.candidates.offers import LAST_RESORT, candidates, default_launch
from tfbridge.backends.gpu.candidates.steps import COMPILED, Offer, Step
from tfbridge.backends.gpu.codegen.fence import loads_first
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.devices.base import Device
from tfbridge.backends.gpu.fusion.in_place import writes_state
from tfbridge.backends.gpu.fusion.schedule import Schedule
from tfbridge.backends.gpu.kernel_ir.calls import Call, Generated, Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.tuning.fingerprint import Fingerprints
from tfbridge.backends.gpu.tuning.first_choices import LITERALS, first_choice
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


class _Draft(NamedTuple):
    launches: Launches
    choices: list[_Choice]


class _Contest(NamedTuple):
    """The candidates of a kernel that is to be timed."""

    kernel: Kernel
    site: Site
    steps: dict[str, list[Step]]


def _overwrites_what_it_loads(kernel: Kernel) -> bool:
    """With one store, each element is loaded by the thread that stores it."""
    loaded = {load.buffer for load in kernel.loads}
    in_place = kernel.kind is Kind.POINTWISE and writes_state(kernel)
    return in_place and len(kernel.stores) > 1 and any(x.buffer in loaded for x in kernel.stores)


class Planner:
    def __init__(
        self, device: Device, tuner: Tuner | None, settings: Settings, schedule: Schedule, cluster: Site
    ) -> None:
        self._device, self._tuner, self._settings, self._kernels = device, tuner, settings, schedule.kernels
        self._in_haste = False
        self._stable = {*schedule.weights, *schedule.constants}
        self._fingerprint = Fingerprints(self._stable)
        self._candidates = cache(partial(candidates, tf32=settings.tf32, target=device.target))
        self._declined: set[tuple[str, str]] = set()
        self._choices: list[_Choice] = []
        self._levels: list[dict[str, _Contest]] = []
        self._drafts: dict[int, _Draft] = {}

        self._firsts: dict[Hashable, _Placed] = {}
        """A kernel that repeats an earlier one, as in a later layer, takes that one's launches."""
        seen: Counter[Hashable] = Counter()
        for kernel in self._kernels:
            give_way()
            name = kernel.kind, kernel.origins[-1:]
            seen[name] += 1
            site = cluster.part((name, seen[name]))
            self._firsts.setdefault(self._fingerprint(kernel)[:2], _Placed(kernel, site))

    def is_slow_to_tune(self) -> bool:
        """Whether the tuned plan must wait for a timing, or for a library that compiles."""
        firsts = self._firsts.values()
        return any(
            self._is_unsettled(*x) or (self._winner(x.kernel) or "").endswith(COMPILED) for x in firsts
        )

    def hasten(self) -> None:
        """Time nothing, and have as little as possible to compile. Later signatures learn nothing from it."""
        self._in_haste = True

    def begin(self) -> None:
        """Set going the first compiles that `tune` or `plan` will wait for."""
        if self._tuner and not self._in_haste:
            self._levels = list(self._each_level())
        for contest in (contest for level in self._levels for contest in level.values()):
            self._device.anticipate(x.call for each in self._entrants(contest).values() for x in each)
        if not self._levels:
            self._draft()

    def plan(self) -> list[Planned]:
        """After `begin`, the launches of each kernel, all compiled and known to run on the device."""
        self._tune()
        drafted = self._draft()
        while self._decline_what_cannot_run(drafted):
            drafted = self._draft()
        for (kernel, site), name, _, numbers in () if self._in_haste else self._choices:
            winner = name if self._worth_timing(kernel) else None
            site.remember(self._key(kernel), volume(kernel.axes), winner, numbers)

        by_first = dict(zip(self._firsts, drafted))
        plan = []
        for kernel in self._kernels:
            found = self._fingerprint(kernel)
            first = self._fingerprint(self._firsts[found[:2]].kernel)
            plan.append(Planned(kernel, by_first[found[:2]].moved(dict(zip(first.buffers, found.buffers)))))
        return (
            plan
            if self._settings.seldom_run or self._in_haste
            else teamed(self._device, plan, self._settings.repeated)
        )

    def _draft(self) -> list[Launches]:
        """The launches of each distinct kernel, by what is known so far. Each starts to compile at once."""
        for at, placed in enumerate(self._firsts.values()):
            if at not in self._drafts or any(map(self._is_declined, self._drafts[at].choices)):
                self._choices = []
                self._drafts[at] = _Draft(launches := self._launches(placed), self._choices)
                self._device.anticipate(calls_of([launches]))
        self._choices = [choice for draft in self._drafts.values() for choice in draft.choices]
        return [draft.launches for draft in self._drafts.values()]

    def _is_declined(self, choice: _Choice) -> bool:
        return (self._key(choice.placed.kernel), choice.name) in self._declined

    def choose(self, kernel: Kernel, site: Site, options: Offer) -> str:
        borrowed = site.borrowed(volume(kernel.axes), however_far=self._settings.only_borrows)
        if borrowed and borrowed.endswith(COMPILED):
            borrowed = None
        winner, guessed = self._winner(kernel), None
        if self._in_haste and self._worth_timing(kernel):
            guessed = first_choice(kernel, options, self._settings.tf32, self._device.target)
            winner = None if winner and winner.endswith(COMPILED) else winner
        return next(name for name in (winner, borrowed, guessed, *options) if name in options)

    def _worth_timing(self, kernel: Kernel) -> bool:
        return worth_timing(kernel, self._settings.repeated)

    def _winner(self, kernel: Kernel) -> str | None:
        return self._tuner.winner(self._key(kernel)) if self._tuner and self._worth_timing(kernel) else None

    def _is_unsettled(self, kernel: Kernel, site: Site) -> bool:
        """Whether its candidates are still to be timed."""
        is_timed = self._tuner is not None and not self._settings.only_borrows and self._worth_timing(kernel)
        return is_timed and not site.borrowed(volume(kernel.axes)) and not self._winner(kernel)

    def _numbers(self, kernel: Kernel, site: Site) -> Numbers:
        if self._settings.seldom_run:
            return Numbers(frozenset())
        is_guess = self._in_haste and (site.fixed is None or self._is_unsettled(kernel, site))
        return Numbers(LITERALS if is_guess else site.fixed)

    def decline(self, kernel: Kernel, name: str, error: BackendError) -> None:
        if name == LAST_RESORT:
            raise error
        logging.vlog(1, "tfbridge cannot run the candidate %s of a %s: %s", name, kernel, error)
        self._declined.add((self._key(kernel), name))

    def _decline_what_cannot_run(self, drafted: Sequence[Launches]) -> bool:
        """A tile may not fit the chip, and a library may be missing or refuse a size."""
        before = len(self._declined)
        # The libraries make their plans while Triton compiles.
        for generated in False, True:
            for (kernel, _), name, calls, _ in self._choices:
                for call in (call for call in calls if isinstance(call, Generated) is generated):
                    self._try(kernel, name, call)
            if len(self._declined) > before:
                return True
        self._device.prepare(calls_of(drafted))
        return False

    def _try(self, kernel: Kernel, name: str, call: Call) -> None:
        give_way()
        self._device.prepare([call])
        try:
            with self._device:
                self._device.launcher(call)
        except OutOfMemoryError:
            raise
        except BackendError as error:
            self._device.require_usable()
            self.decline(kernel, name, error)

    def _key(self, kernel: Kernel) -> str:
        return f"{self._fingerprint(kernel).name} tf32={self._settings.tf32}"

    def _tune(self) -> None:
        """Time the kernels that have a choice and no answer yet.

        A candidate's copies and epilogue have candidates of their own, so those are timed before it.
        """
        for level in reversed(self._levels):
            assert self._tuner
            entrants = {key: self._entrants(contest) for key, contest in level.items()}
            limits = {x: n for contest in level.values() for x, n in index_limits(contest.kernel).items()}
            self._tuner.tune(entrants, self._settings.memory_limit, limits)

    def _each_level(self) -> Iterator[dict[str, _Contest]]:
        """The contests of the scheduled kernels, then those of their candidates' steps, and so on."""
        placed = list(self._firsts.values())
        while level := self._contests(placed):
            yield level
            placed = [
                _Placed(step, contest.site.part(number))
                for contest in level.values()
                for steps in contest.steps.values()
                for number, step in enumerate(steps)
                if isinstance(step, Kernel) and not is_setup(step, self._stable)
            ]

    def _contests(self, placed: Sequence[_Placed]) -> dict[str, _Contest]:
        contests = {}
        for kernel, site in placed:
            if self._is_unsettled(kernel, site) and (key := self._key(kernel)) not in contests:
                contest = contests[key] = _Contest(kernel, site, {})
                for name, build in self._candidates(kernel).items():
                    give_way()
                    if name != LAST_RESORT:
                        contest.steps[name] = build(Numbers(site.fixed))
        return contests

    def _entrants(self, contest: _Contest) -> dict[str, list[Launch]]:
        """The candidates' launches, without those that come to the same thing as an earlier one."""
        distinct: dict[Hashable, tuple[str, list[Launch]]] = {}
        for name, steps in contest.steps.items():
            launches = self._resolved(steps, contest.site).each_call
            distinct.setdefault(tuple(launch.call for launch in launches), (name, launches))
        return dict(distinct.values())

    def _launches(self, placed: _Placed) -> Launches:
        give_way()
        (kernel, site), key = placed, self._key(placed.kernel)
        options = {
            name: build
            for name, build in self._candidates(kernel).items()
            if (key, name) not in self._declined
        }
        name = self.choose(kernel, site, options)
        numbers = self._numbers(kernel, site)
        steps = options[name](numbers)
        if _overwrites_what_it_loads(kernel):
            steps = [loads_first(step) if isinstance(step, Launch) else step for step in steps]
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
