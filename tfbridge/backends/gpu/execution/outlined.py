"""A compiled graph with loops or branches: the programs of its sections, and the walk through them."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfbridge.backends.base import Read, WeightSet
from tfbridge.backends.gpu.devices.base import rounded
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.gpu.execution.batches import Batches
from tfbridge.backends.gpu.execution.padding import fill_start
from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.execution.replays import Bases, Replayer
from tfbridge.backends.gpu.execution.slots import plan_slots
from tfbridge.backends.gpu.execution.watching import Watch
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.outline.tasks import (
    Branching,
    Counting,
    Known,
    Loop,
    Outline,
    Section,
    Slot,
    Task,
    every_task,
)
from tfbridge.backends.padding import Trim
from tfbridge.interruption import interruptible
from tfbridge.ir import Array

HOLDING_SECONDS = 0.05
PAUSE_SECONDS = 0.0002
"""A long loop holds the device for the first, and then leaves it to other threads for the second."""


class OutlinedProgram:
    def __init__(self, outline: Outline, programs: Sequence[GpuProgram]) -> None:
        """`programs` are those of the outline's graphs."""
        self.outline, self.programs, self.device = outline, programs, programs[-1].device
        tasks = list(every_task(outline.tasks))
        sections = [task for task in tasks if isinstance(task, Section)]
        numbers: dict[Read, int] = {}
        self._read_numbers = {
            section: [
                numbers.setdefault(Read(section.weights[position], arrangement), len(numbers))
                for position, arrangement in programs[section.number].reads
            ]
            for section in [*sections, outline.ending]
        }
        self.reads = list(numbers)
        self.replayers = {x: Replayer(self.device, programs[x.number].starts, ()) for x in sections}
        self.batches: dict[Loop, Batches] = {}
        self.watches = {
            loop: Watch(programs[loop.last.number])
            for loop in tasks
            if isinstance(loop, Loop) and isinstance(loop.goes_on, Slot) and len(loop.body) == 1
        }

        # The block holds the sections' temporary buffers, the counters' tables, the slots, and last inputs.
        self.nbytes = max((programs[section.number].scratch_bytes for section in sections), default=0)
        self.offsets: dict[Slot, int] = {}
        for loop in tasks:
            if isinstance(loop, Loop) and isinstance(counting := loop.goes_on, Counting):
                batches = self.batches[loop] = Batches(loop, counting, programs)
                self.offsets |= {x: self.nbytes + at * ALIGNMENT for at, x in enumerate(counting.current)}
                self.nbytes += rounded(batches.table_bytes)
        offsets, nbytes = plan_slots(outline, self.offsets)
        self.offsets |= {slot: self.nbytes + offset for slot, offset in offsets.items()}
        self.nbytes += nbytes

    def run(
        self, inputs: Sequence[Any], weights: WeightSet, to_host: bool, trim: Trim | None = None
    ) -> list[Any]:
        walk = Walk(self, inputs, weights)
        walk.take(self.outline.tasks)
        ending = self.outline.ending
        operands = [walk.array(slot) for slot in ending.inputs]
        results = self.programs[-1].run(operands, self.weights_of(ending, weights), to_host, trim)
        self.device.take_back(walk.block)
        return results

    def weights_of(self, section: Section, weights: WeightSet) -> WeightSet:
        return WeightSet([weights[number] for number in self._read_numbers[section]])


class Walk:
    """One call's way through the tasks. Its block is its own, since other calls may run in between."""

    def __init__(self, program: OutlinedProgram, inputs: Sequence[Any], weights: WeightSet) -> None:
        self._program, self._device, self._weights = program, program.device, weights
        self._resident: dict[Section, Bases] = {}
        given = dict(zip(program.outline.inputs, inputs, strict=True))
        staged = [s for s, x in given.items() if type(x) is not DeviceArray or x.nbytes < s.type.nbytes]
        with self._device:
            self._device.limit = program.programs[-1].limit
            self.block = self._device.lend(program.nbytes + sum(rounded(s.type.nbytes) for s in staged))
            self._addresses = {slot: self.block.address + offset for slot, offset in program.offsets.items()}
            free = self.block.address + program.nbytes
            for slot in staged:
                fill_start(self._device, free, slot.type.nbytes, given.pop(slot))
                self._addresses[slot], free = free, free + rounded(slot.type.nbytes)
        self._addresses |= {slot: x.address for slot, x in given.items()}

    def array(self, slot: Slot) -> DeviceArray:
        return DeviceArray(self._device, self._addresses[slot], slot.type.dtype, slot.type.shape, self.block)

    def bases(self, section: Section) -> Bases:
        if section not in self._resident:
            weights = self._program.weights_of(section, self._weights)
            self._resident[section] = self._program.programs[section.number].resident_addresses(weights)
        ports = map(self._addresses.__getitem__, [*section.inputs, *section.outputs])
        return (*self._resident[section], *ports, self.block.address)

    def take(self, tasks: Sequence[Task]) -> None:
        pauses = self._tasks(tasks)
        with interruptible() as raise_if_interrupted:
            while True:
                with self._device:
                    deadline = time.monotonic() + HOLDING_SECONDS
                    if not any(time.monotonic() > deadline for _ in pauses):
                        return
                raise_if_interrupted()
                time.sleep(PAUSE_SECONDS)

    def _tasks(self, tasks: Sequence[Task]) -> Iterator[None]:
        """Yields wherever the device may be left to others."""
        for task in tasks:
            match task:
                case Section():
                    self._launch(task)
                case Branching(index, branches):
                    chosen = self._values([index])[0].item()
                    yield from self._tasks(branches[chosen if 0 <= chosen < len(branches) else -1])
                case Loop():
                    yield from self._loop(task)

    def _launch(self, section: Section) -> None:
        self._program.replayers[section].launch(self.bases(section))

    def _loop(self, loop: Loop) -> Iterator[None]:
        homes = [self._addresses[current] for current, _ in loop.twins]
        if isinstance(loop.goes_on, Counting):
            yield from self._counted(loop, loop.goes_on)
        else:
            yield from self._watched(loop, loop.goes_on)
        if homes and homes[0] != self._addresses[loop.twins[0][0]]:
            for home, (current, _) in zip(homes, loop.twins):
                self._device.copy(home, self._addresses[current], current.type.nbytes)
            self._swap(loop)

    def _watched(self, loop: Loop, flag: Slot) -> Iterator[None]:
        """Until the device can repeat the turns by itself, the host hears from each whether to go on."""

        def finish_turn(address: int) -> None:
            self._addresses[flag] = address
            self._launch(loop.last)
            self._addresses[flag] = home

        home, watch, rotation = self._addresses[flag], self._program.watches.get(loop), []
        for _ in range(2 if loop.twins else 1):
            rotation.append(self.bases(loop.last))
            self._swap(loop)
        goes_on = bool(self._values([loop.starts])[0])
        taken = 0
        while goes_on:
            yield from self._tasks(loop.body[:-1])
            repeated = watch.repeat(rotation, home) if watch and taken % len(rotation) == 0 else None
            count, goes_on = repeated or (1, self._device.await_flag(finish_turn))
            self._after_turns(loop, count)
            taken += count
            yield

    def _counted(self, loop: Loop, counting: Counting) -> Iterator[None]:
        batches, device = self._program.batches[loop], self._device
        starts, *values = self._values([loop.starts, *counting.given])
        for table, after in batches.tables(values) if starts else ():
            values = after
            if table.size:
                device.write(self._addresses[counting.current[0]], table)
            if len(table) > 1:
                batches.replayer(len(table)).launch(self.bases(loop.last))
            else:
                yield from self._tasks(loop.body)
            self._after_turns(loop, len(table))
            device.keep_pace()
            yield
        for slot, value in zip(counting.results, values):
            if slot:
                device.write(self._addresses[slot], value)

    def _after_turns(self, loop: Loop, count: int) -> None:
        if count % 2:
            self._swap(loop)

    def _swap(self, loop: Loop) -> None:
        addresses = self._addresses
        for first, second in loop.twins:
            addresses[first], addresses[second] = addresses[second], addresses[first]

    def _values(self, scalars: Sequence[Known]) -> list[Array]:
        slots = [x for x in scalars if isinstance(x, Slot)]
        read = iter(self._device.read([(self._addresses[x], x.type) for x in slots]) if slots else ())
        return [np.reshape(next(read) if isinstance(x, Slot) else x.array, 1) for x in scalars]
