"""Leaves it to the device to repeat a loop that ends when its data says so, once that repays a recording."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tfbridge.backends.gpu.devices.base import Repetition
from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.execution.replays import MOST_REPLAYS, Bases, launch_each
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.recent import Recent
from tfbridge.ir import TensorType
from tfbridge.ir.types import BOOL, I64

TURNS_FOR_EACH_LAUNCH = 2
"""To record a launch costs about what so many turns save."""
REPLAY_SECONDS = 0.02
"""About the longest that Ctrl-C and other threads have to wait."""


@dataclass
class _Seen:
    turns: int = 0
    replay: Callable[[], None] | None = None


class Watch:
    """For a loop whose body is one section."""

    def __init__(self, program: GpuProgram) -> None:
        self._program = program
        self._patience = TURNS_FOR_EACH_LAUNCH * len(program.starts)
        self._allowed = 2
        """The turns of one replay. It is even, and follows their time."""
        self._seen = Recent[Bases, _Seen](MOST_REPLAYS)

    def repeat(self, turns: Sequence[Bases], flag: int) -> tuple[int, bool] | None:
        """Run turns at these bases in rotation. Returns how many, and whether more are due.

        None leaves the next turn to the caller.
        """
        device, seen = self._program.device, self._seen.get_or_make(turns[0], lambda _: _Seen())
        counter = flag + ALIGNMENT  # Every slot has room for it.
        if seen.turns <= self._patience < seen.turns + len(turns):
            works = [partial(launch_each, self._program.starts, bases) for bases in turns]
            seen.replay = device.record_loop(Repetition(works, flag, counter))
        seen.turns += len(turns)
        if not seen.replay:
            return None
        allowed, start = self._allowed, time.monotonic()
        device.write(counter, np.array(allowed, I64))
        seen.replay()
        left, goes_on = device.read([(counter, TensorType(I64, ())), (flag, TensorType(BOOL, ()))])
        count = allowed - int(left)
        self._allowed = 2 * max(int(count * REPLAY_SECONDS / (time.monotonic() - start) / 2), 1)
        return count, bool(goes_on)
