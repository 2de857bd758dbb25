"""Launches a program's steps, through recordings wherever the addresses come again."""

import itertools
from collections.abc import Callable, Container, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from tfbridge.backends.gpu.devices.base import Device, Launcher

MOST_REPLAYS = 8
LEAST_RECORDED_LAUNCHES = 3
PATIENCE = 4
"""Calls in a row at new addresses, after which the ports are taken to keep moving."""

Bases: TypeAlias = tuple[int, ...]
"""The addresses within which every buffer lies."""


class Start(NamedTuple):
    launcher: Launcher
    spots: Sequence[tuple[int, int]]
    """For each pointer, the number of its base and its offset in bytes."""


def launch_each(starts: Sequence[Start], bases: Bases) -> None:
    for launcher, spots in starts:
        launcher([bases[base] + offset for base, offset in spots])


class _Stretch:
    """Steps in a row. A recording holds addresses, so one is made for each set that comes a second time."""

    def __init__(self, device: Device, starts: Sequence[Start]) -> None:
        self._device, self.starts = device, starts
        self._recordings: dict[Bases, Callable[[], None] | None] = {}

    def replayed(self, key: Bases, bases: Bases) -> bool:
        """`key` are those of the bases that the steps may use."""
        if len(self.starts) < LEAST_RECORDED_LAUNCHES:
            return False
        recording = None
        if key in self._recordings:
            recording = self._recordings.pop(key) or self._device.record(
                partial(launch_each, self.starts, bases)
            )
        self._recordings[key] = recording
        if len(self._recordings) > MOST_REPLAYS:
            del self._recordings[next(iter(self._recordings))]
        if recording:
            recording()
        return recording is not None


class Replayer:
    """When ports keep moving, the stretches between the steps that touch them are still replayed."""

    def __init__(self, device: Device, starts: Sequence[Start], ports: Container[int]) -> None:
        self._whole, self._ports = _Stretch(device, starts), ports
        runs = itertools.groupby(starts, partial(_touches, ports))
        self._stretches = [(moves, _Stretch(device, list(run))) for moves, run in runs]
        self._misses = 0

    def launch(self, bases: Bases) -> None:
        if self._whole.replayed(bases, bases):
            self._misses = 0
            return
        self._misses += 1
        if self._misses <= PATIENCE:
            launch_each(self._whole.starts, bases)
            return
        steady = tuple([base for at, base in enumerate(bases) if at not in self._ports])
        for moves, stretch in self._stretches:
            if moves or not stretch.replayed(steady, bases):
                launch_each(stretch.starts, bases)


def _touches(ports: Container[int], start: Start) -> bool:
    return any(base in ports for base, _ in start.spots)
