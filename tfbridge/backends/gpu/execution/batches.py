"""Launches many turns of a loop at once, where the host runs its counters."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.execution.replays import Replayer, Start
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.outline.tasks import Counting, Loop
from tfbridge.ir import Array

LAUNCH_MICROSECONDS = 2
MOST_LAUNCHES = 128
MOST_MICROSECONDS = 2000
"""Of one batch. Ctrl-C and other threads wait for two."""
TURNS_AHEAD = 1024
"""The host works out the counters for so many at once."""
REMEMBERED = 16


class Batches:
    """Each turn of a batch reads the counters from its own row of a table, so no kernel has to count."""

    def __init__(self, loop: Loop, counting: Counting, programs: Sequence[GpuProgram]) -> None:
        self._loop, self._counting = loop, counting
        self._row_bytes = ALIGNMENT * len(counting.current)
        self._program = programs[loop.last.number]
        self.longest = 1 if len(loop.body) > 1 else _longest_batch(self._program)
        self.table_bytes = self.longest * self._row_bytes
        self._replayers: dict[int, Replayer] = {}
        self._next_turns = functools.lru_cache(REMEMBERED)(self._work_out)

    def tables(self, given: Sequence[Array]) -> Iterator[tuple[Array, list[Array]]]:
        """For each batch, its table and the counters after it. Lengths are powers of two, and so few."""
        numbers, left = tuple(x.item() for x in given), self._counting.counters.turns
        goes_on = left != 0
        while goes_on:
            table, after, goes_on = self._next_turns(numbers, min(left or TURNS_AHEAD, TURNS_AHEAD))
            numbers = (*(x.item() for x in after), *numbers[len(after) :])
            if left:
                goes_on = bool(left := left - len(table))
            while len(table):
                length = min(self.longest, 1 << len(table).bit_length() - 1)
                yield table[:length], after
                table = table[length:]

    def replayer(self, length: int) -> Replayer:
        """It takes the bases of the first turn."""
        if length not in self._replayers:
            first = len(self._program.reads) + len(self._program.constants)
            bases = {
                slot: first + at
                for at, slot in enumerate([*self._loop.last.inputs, *self._loop.last.outputs])
            }
            counters = {bases[slot] for slot in self._counting.current if slot in bases}
            swapped = {bases[x]: bases[y] for pair in self._loop.twins for x, y in (pair, pair[::-1])}

            def spot(turn: int, base: int, offset: int) -> tuple[int, int]:
                row = turn * self._row_bytes * (base in counters)
                return swapped.get(base, base) if turn % 2 else base, offset + row

            starts = [
                Start(launcher, [spot(turn, *each) for each in spots])
                for turn in range(length)
                for launcher, spots in self._program.starts
            ]
            self._replayers[length] = Replayer(self._program.device, starts, ())
        return self._replayers[length]

    def _work_out(self, numbers: tuple[int, ...], most: int) -> tuple[Array, list[Array], bool]:
        counters = self._counting.counters
        given = [np.array([number], port.dtype) for number, port in zip(numbers, counters.graph.inputs)]
        length, values, goes_on = counters.next_turns(given, most)
        table = np.zeros((length, len(values), ALIGNMENT), np.uint8)
        for at, each in enumerate(values):
            table[:, at].view(each.dtype)[:, 0] = each[:-1]
        return table, [each[-1:] for each in values], goes_on


def _microseconds_of(program: GpuProgram) -> float:
    """Roughly, as far as its kernels' sizes tell."""
    target, kernels = program.device.target, set(program.kernel_of_launch)
    moving = sum(kernel.bytes_moved for kernel in kernels) / target.bytes_per_microsecond
    multiplying = sum(kernel.operations for kernel in kernels) / target.operations_per_microsecond
    return moving + multiplying + LAUNCH_MICROSECONDS * max(len(program.launches), 1)


def _longest_batch(program: GpuProgram) -> int:
    most = min(
        MOST_LAUNCHES // max(len(program.launches), 1), int(MOST_MICROSECONDS / _microseconds_of(program))
    )
    return 1 << max(most, 1).bit_length() - 1
