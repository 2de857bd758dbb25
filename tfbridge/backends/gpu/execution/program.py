"""A compiled graph: its launches, where their buffers lie, and the replay of both."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.gpu.devices.base import Device, rounded
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.gpu.execution.memory_plan import overwritable, plan_memory
from tfbridge.backends.gpu.execution.resident import resident_buffers
from tfbridge.backends.gpu.fusion.schedule import Schedule
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.tuning.launches import Launches
from tfbridge.ir import TensorType

MOST_REPLAYS = 8
LEAST_RECORDED_LAUNCHES = 3


class GpuProgram:
    def __init__(
        self,
        device: Device,
        schedule: Schedule,
        plan: Sequence[Launches],
        constants: Mapping[Buffer, DeviceArray],
        output_types: Sequence[TensorType],
        settings: Settings,
    ) -> None:
        self.device, self.limit = device, settings.memory_limit
        self.output_types = output_types
        self.launches = [launch for launches in plan for launch in launches.each_call]
        self.kernel_of_launch = [k for k, launches in zip(schedule.kernels, plan) for _ in launches.each_call]

        reads, fixed = resident_buffers(device, schedule.weights, constants, plan, settings)
        self.reads, self._constants = list(reads.values()), list(fixed.values())

        # Each buffer lies in one of these, or in the scratch memory, which comes last.
        ports = [*schedule.inputs, *schedule.outputs]
        bases = [*reads, *fixed, *ports]
        places = {buffer: (number, 0) for number, buffer in enumerate(bases)}
        with device:
            launches = list(map(device.with_workspace, self.launches))
        offsets, self.scratch_bytes = plan_memory(launches, places, overwritable(schedule.kernels, plan))
        places |= {buffer: (len(bases), offset) for buffer, offset in offsets.items()}
        self._port_bytes = [rounded(buffer.type.nbytes) for buffer in ports]

        self._steps = []
        with device:
            for launch, kernel in zip(launches, self.kernel_of_launch):
                spots = [(places[p.buffer][0], places[p.buffer][1] + p.byte_offset) for p in launch.pointers]
                name = partial(", ".join, kernel.origins or [kernel.kind])
                self._steps.append((device.annotated(device.launcher(launch.call), name), spots))
        self._bound: tuple[Callable[[], WeightSet | None], tuple[int, ...]] = lambda: None, ()
        self._replays: dict[tuple[int, ...], Callable[[], None] | None] = {}

    def run(self, inputs: Sequence[Any], weights: WeightSet, to_host: bool) -> list[Any]:
        device = self.device
        with device:
            device.limit = self.limit
            bases, outputs = self._place(inputs, weights, to_host)
            self.launch(bases)
            if to_host:
                addresses = bases[len(bases) - 1 - len(self.output_types) : -1]
                return device.read(list(zip(addresses, self.output_types)))
            return outputs

    def time_launches(self, inputs: Sequence[Any], weights: WeightSet) -> list[float]:
        """Microseconds for each launch, on the data that it has in a real call."""
        with self.device:
            bases, _ = self._place(inputs, weights, to_host=True)
            works = [
                lambda start=start, spots=spots: start([bases[base] + offset for base, offset in spots])
                for start, spots in self._steps
            ]
            return self.device.time_each(works)

    def _place(
        self, inputs: Sequence[Any], weights: WeightSet, to_host: bool
    ) -> tuple[tuple[int, ...], list[Any]]:
        """The address of each base. Arrays from or for the host lie after the temporary buffers."""
        device, resident = self.device, self.resident_addresses(weights)
        outputs = [None if to_host else DeviceArray.empty(device, each) for each in self.output_types]
        ports = [*inputs, *outputs]
        staged = sum([size for port, size in zip(ports, self._port_bytes) if type(port) is not DeviceArray])
        scratch = device.scratch(self.scratch_bytes + staged)
        addresses, free = [], scratch + self.scratch_bytes
        for port, size in zip(ports, self._port_bytes):
            if isinstance(port, DeviceArray):
                addresses.append(port.address)
                continue
            if port is not None and size:
                device.write(free, port)
            addresses.append(free)
            free += size
        return (*resident, *addresses, scratch), outputs

    def resident_addresses(self, weights: WeightSet) -> tuple[int, ...]:
        if self._bound[0]() is not weights:
            assert len(weights) == len(self.reads)
            self._bound = weakref.ref(weights), tuple(x.address for x in [*weights, *self._constants])
        return self._bound[1]

    def launch(self, bases: tuple[int, ...]) -> None:
        """Takes the addresses of what is resident, of the inputs and outputs, and of the scratch memory.

        A recording holds addresses, so one is made for each set of them that comes a second time.
        """
        steps = self._steps

        def launch_each() -> None:
            for start, spots in steps:
                start([bases[base] + offset for base, offset in spots])

        if len(steps) < LEAST_RECORDED_LAUNCHES:
            launch_each()
            return
        replay = (
            (self._replays.pop(bases) or self.device.record(launch_each)) if bases in self._replays else None
        )
        self._replays[bases] = replay
        if len(self._replays) > MOST_REPLAYS:
            del self._replays[next(iter(self._replays))]
        (replay or launch_each)()
