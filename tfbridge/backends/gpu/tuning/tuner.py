"""Chooses among a kernel's candidates by timing them, and remembers the timings on disk."""

import json
from collections.abc import Container, Iterable, Mapping, Sequence

from absl import logging

from tfbridge.backends.background import give_way
from tfbridge.backends.gpu.devices.base import Device, IndexLimits
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Load, Lookup, postorder
from tfbridge.backends.gpu.recent import Recent
from tfbridge.errors import BackendError
from tfbridge.ir.types import I32, I64

LEAST_BYTES = 4 << 20
LEAST_OPERATIONS = 20e6
"""Below both, any candidate takes little more than its launch."""
FINALISTS = 3
MOST_WINNERS = 8192
"""In memory. The others are found on disk."""
EXTRA_LAUNCH_PENALTY = 1.02
"""A candidate with copies needs memory that the others do not, so it must win clearly."""

Timings = dict[str, float]
"""Microseconds by candidate."""


def worth_timing(kernel: Kernel, repeated: bool) -> bool:
    """In a loop, even a small product adds up."""
    is_large = kernel.bytes_moved >= LEAST_BYTES or kernel.operations >= LEAST_OPERATIONS
    return is_large or (repeated and kernel.kind in (Kind.PRODUCT, Kind.ATTENTION))


def index_limits(kernel: Kernel) -> IndexLimits:
    """The buffers that hold indices, with the extents of what they index."""
    lookups = {atom for index in kernel.indices for atom in index.atoms if isinstance(atom, Lookup)}
    limits: dict[Buffer, int] = {}
    for lookup in sorted(lookups, key=lambda lookup: lookup.extent):
        loads = [x for x in postorder([lookup.value]) if isinstance(x, Load) and x.dtype in (I32, I64)]
        limits |= {x.buffer: max(round(lookup.extent ** (1 / len(loads))), 1) for x in loads}
    return limits


class Tuner:
    def __init__(self, device: Device, cache: DiskCache) -> None:
        self._device, self._cache = device, cache
        self._winners = Recent[str, str](MOST_WINNERS)
        self.declined = 0
        """How many candidates could not be timed."""

    def winner(self, key: str) -> str | None:
        winner = self._winners.get(key)
        if winner is None and (stored := self._cache.get("timings", self._device.identity, key)):
            return self._winners.put(key, json.loads(stored)["winner"])
        return winner

    def prepare(self, launches: Iterable[Launch]) -> None:
        """Compile what will be timed, all in parallel."""
        self._device.prepare(launch.call for launch in launches)

    def tune(
        self,
        contests: Mapping[str, Mapping[str, Sequence[Launch]]],
        memory_limit: int | None,
        limits: IndexLimits,
    ) -> None:
        """Time the named candidates of each key."""
        self._device.anticipate(x.call for each in contests.values() for way in each.values() for x in way)
        for key, contest in contests.items():
            if self.winner(key):  # Another thread or process has timed it meanwhile.
                continue
            self.prepare(launch for launches in contest.values() for launch in launches)
            if len(contest) < 2:
                timings = finals = dict.fromkeys(contest, 0.0)
            else:
                timings = self._time(contest, contest.keys(), 300, limits, memory_limit)
                best = sorted(timings, key=timings.__getitem__)[:FINALISTS]
                finals = self._time(contest, best, 3000, limits, memory_limit) if len(best) > 1 else timings
            if finals:
                scores = {
                    name: us * EXTRA_LAUNCH_PENALTY ** len(contest[name]) for name, us in finals.items()
                }
                winner = self._winners.put(key, min(scores, key=scores.__getitem__))
                record = json.dumps({"winner": winner, "microseconds": timings | finals})
                logging.vlog(1, "tfbridge timed %s: %s", key, record)
                self._cache.put("timings", self._device.identity, key, data=record.encode())

    def _time(
        self,
        contest: Mapping[str, Sequence[Launch]],
        names: Iterable[str],
        budget: float,
        limits: IndexLimits,
        memory_limit: int | None,
    ) -> Timings:
        """Each has a turn of its own, and has given its memory back before a call can get the next."""
        timings = {}
        for name in names:
            try:
                with self._device:
                    self._device.limit = memory_limit
                    timings[name] = round(self._device.time(contest[name], budget, limits), 2)
            except BackendError as error:
                self._device.require_usable()
                self.declined += 1
                logging.vlog(1, "tfbridge skips the candidate %s: %s", name, error)
            give_way(held_device=True)
        return timings


def is_setup(kernel: Kernel, stable: Container[Buffer]) -> bool:
    """Whether a candidate's step only rearranges one weight, and so runs once."""
    copies = kernel.kind is Kind.POINTWISE and len(kernel.reads) == len(kernel.stores) == 1
    return copies and kernel.reads[0] in stable
