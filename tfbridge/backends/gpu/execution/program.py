"""A compiled graph: its launches, where their buffers lie, and the replay of both."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.gpu.devices.base import Device, rounded
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.gpu.execution.memory_plan import overwritable, plan_memory
from tfbridge.backends.gpu.execution.replays import Replayer, Start, launch_each
from tfbridge.backends.gpu.execution.resident import resident_buffers
from tfbridge.backends.gpu.fusion.schedule import Schedule
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.tuning.launches import Planned
from tfbridge.ir import TensorType


class GpuProgram:
    def __init__(
        self,
        device: Device,
        schedule: Schedule,
        plan: Sequence[Planned],
        constants: Mapping[Buffer, DeviceArray],
        output_types: Sequence[TensorType],
        settings: Settings,
    ) -> None:
        self.device, self.limit = device, settings.memory_limit
        self.output_types = output_types
        self._ends_in_verdict = settings.ends_in_verdict
        self._result_types = output_types[: len(output_types) - self._ends_in_verdict]
        self.launches = [launch for _, launches in plan for launch in launches.each_call]
        self.kernel_of_launch = [kernel for kernel, launches in plan for _ in launches.each_call]

        reads, fixed = resident_buffers(device, schedule.weights, constants, [x for _, x in plan], settings)
        self.reads, self._constants = list(reads.values()), list(fixed.values())

        # Each buffer lies in one of these, or in the scratch memory, which comes last.
        ports = [*schedule.inputs, *schedule.outputs]
        bases = [*reads, *fixed, *ports]
        places = {buffer: (number, 0) for number, buffer in enumerate(bases)}
        with device:
            launches = list(map(device.with_workspace, self.launches))
        offsets, self.scratch_bytes = plan_memory(launches, places, overwritable(plan))
        places |= {buffer: (len(bases), offset) for buffer, offset in offsets.items()}
        self._port_bytes = [rounded(buffer.type.nbytes) for buffer in ports]

        self._starts = []
        with device:
            for launch, kernel in zip(launches, self.kernel_of_launch):
                spots = [(places[p.buffer][0], places[p.buffer][1] + p.byte_offset) for p in launch.pointers]
                name = partial(", ".join, kernel.origins or [kernel.kind])
                self._starts.append(Start(device.annotated(device.launcher(launch.call), name), spots))
        self._bound: tuple[Callable[[], WeightSet | None], tuple[int, ...]] = lambda: None, ()
        self.launch = Replayer(device, self._starts, range(len(bases) - len(ports), len(bases))).launch
        """Takes the addresses of what is resident, of the inputs and outputs, and of the scratch memory."""

    def run(self, inputs: Sequence[Any], weights: WeightSet, to_host: bool) -> list[Any]:
        device = self.device
        with device:
            device.limit = self.limit
            bases, outputs = self._place(inputs, weights, to_host)
            if self._ends_in_verdict and not to_host:
                verdict = device.await_flag(lambda flag: self.launch((*bases[:-2], flag, bases[-1])))
                return [*outputs[:-1], np.asarray(verdict)]
            self.launch(bases)
            if to_host:
                addresses = bases[len(bases) - 1 - len(self.output_types) : -1]
                return device.read(list(zip(addresses, self.output_types)))
            return outputs

    def time_launches(self, inputs: Sequence[Any], weights: WeightSet) -> list[float]:
        """Microseconds for each launch, on the data that it has in a real call."""
        with self.device:
            bases, _ = self._place(inputs, weights, to_host=True)
            return self.device.time_each([partial(launch_each, [start], bases) for start in self._starts])

    def _place(
        self, inputs: Sequence[Any], weights: WeightSet, to_host: bool
    ) -> tuple[tuple[int, ...], list[Any]]:
        """The address of each base. Arrays from or for the host lie after the temporary buffers."""
        device, resident = self.device, self.resident_addresses(weights)
        outputs = [None if to_host else DeviceArray.empty(device, each) for each in self._result_types]
        outputs += [None] * self._ends_in_verdict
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
