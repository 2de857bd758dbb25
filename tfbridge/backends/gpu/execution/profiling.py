"""Times the launches of a program, and the turns of its loops."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from tfbridge.backends.base import WeightSet
from tfbridge.backends.gpu.execution.outlined import OutlinedProgram, Walk
from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.execution.replays import launch_each
from tfbridge.backends.gpu.outline.tasks import Loop, Section, every_task


class TimedLaunches(NamedTuple):
    program: GpuProgram
    microseconds: list[float]
    """For each launch, timed alone."""
    runs: int
    """How often one call runs them."""


@dataclass
class TimedLoop:
    """What one call spends in a loop, over all the times that it enters it."""

    origins: tuple[str, ...]
    turns: int = 0
    microseconds: float = 0.0


@dataclass
class Profile:
    launches: list[TimedLaunches] = field(default_factory=list)
    loops: list[TimedLoop] = field(default_factory=list)


class _TimedWalk(Walk):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.runs = Counter[Section]()
        self.loops: dict[Loop, TimedLoop] = {}

    def _launch(self, section: Section) -> None:
        self.runs[section] += 1
        super()._launch(section)

    def _loop(self, loop: Loop) -> Iterator[None]:
        timed = self.loops.setdefault(loop, TimedLoop(loop.origins))
        self._device.synchronize()
        start = time.perf_counter()
        yield from super()._loop(loop)
        self._device.synchronize()
        timed.microseconds += 1e6 * (time.perf_counter() - start)

    def _after_turns(self, loop: Loop, count: int) -> None:
        self.loops[loop].turns += count
        self.runs[loop.last] = self.loops[loop].turns
        super()._after_turns(loop, count)


def profile(program: GpuProgram | OutlinedProgram, inputs: Sequence[Any], weights: WeightSet) -> Profile:
    """State must be given as copies that may be spoiled. A branch that the call does not take is left out."""
    if isinstance(program, GpuProgram):
        times = program.time_launches(inputs, weights) if program.launches else []
        return Profile([TimedLaunches(program, times, 1)])
    tasks, ending, found = program.outline.tasks, program.outline.ending, Profile()
    # Timing a launch spoils its data, so the walk begins again for each task.
    for number, task in enumerate(tasks, 1):
        walk = _TimedWalk(program, inputs, weights)
        walk.take(tasks[:number])
        for section in (x for x in every_task([task]) if isinstance(x, Section) and walk.runs[x]):
            own, bases = program.programs[section.number], walk.bases(section)
            with program.device:
                times = program.device.time_each([partial(launch_each, [x], bases) for x in own.starts])
            found.launches.append(TimedLaunches(own, times, walk.runs[section]))
        program.device.take_back(walk.block)
    walk = _TimedWalk(program, inputs, weights)
    walk.take(tasks)
    operands = [walk.array(slot) for slot in ending.inputs]
    found.launches += profile(program.programs[-1], operands, program.weights_of(ending, weights)).launches
    return Profile(found.launches, list(walk.loops.values()))
