"""A compiled graph: its launches, where their buffers lie, and the replay of both."""

import contextlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.gpu.devices.base import Device, rounded
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.gpu.execution.memory_plan import plan_memory
from tfbridge.backends.gpu.execution.padding import fill_start, trimmed
from tfbridge.backends.gpu.execution.replays import Bases, Replayer, Start, launch_each
from tfbridge.backends.gpu.execution.resident import resident_buffers
from tfbridge.backends.gpu.fusion.in_place import StateBuffer
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.tuning.plans import StraightPlan
from tfbridge.backends.padding import Trim
from tfbridge.backends.writing import after_writing_state, writing_state


class GpuProgram:
    def __init__(
        self,
        device: Device,
        plan: StraightPlan,
        constants: Mapping[Buffer, DeviceArray],
        settings: Settings,
    ) -> None:
        self._updates, output_types = plan.updates, plan.output_types
        self.device, self.limit = device, settings.memory_limit
        self.output_types = output_types
        self._ends_in_verdict = plan.ends_in_verdict
        self._result_types = output_types[: len(output_types) - self._ends_in_verdict]
        self.launches = [launch for _, launches in plan.kernels for launch in launches.each_call]
        self.kernel_of_launch = [kernel for kernel, launches in plan.kernels for _ in launches.each_call]

        each = [launches for _, launches in plan.kernels]
        reads, fixed = resident_buffers(device, plan.weights, constants, each, settings)
        self.reads, self.constants = list(reads.values()), list(fixed.values())

        # Each buffer lies in one of these, or in the scratch memory, which comes last.
        ports = [*plan.inputs, *plan.outputs]
        bases = [*reads, *fixed, *ports]
        places = {buffer: (number, 0) for number, buffer in enumerate(bases)}
        with device:
            launches = list(map(device.with_workspace, self.launches))
        offsets, self.scratch_bytes = plan_memory(launches, places, plan.overwritable)
        places |= {buffer: (len(bases), offset) for buffer, offset in offsets.items()}
        self._input_bytes = [buffer.type.nbytes for buffer in plan.inputs]
        self._port_bytes = [rounded(buffer.type.nbytes) for buffer in ports]

        self.starts = []
        with device:
            for launch, kernel in zip(launches, self.kernel_of_launch):
                spots = [(places[p.buffer][0], places[p.buffer][1] + p.byte_offset) for p in launch.pointers]
                name = partial(", ".join, kernel.origins or [kernel.kind])
                self.starts.append(Start(device.annotated(device.launcher(launch.call), name), spots))
        self._bound: tuple[Callable[[], WeightSet | None], tuple[int, ...]] = lambda: None, ()
        moving = {
            len(bases) - len(ports) + at for at, x in enumerate(ports) if not isinstance(x, StateBuffer)
        }
        writes = (at for at, kernel in enumerate(self.kernel_of_launch) if kernel.writes_state)
        first_write = next(writes, len(self.starts))
        self.launch = Replayer(device, self.starts[:first_write], moving).launch
        """Takes the addresses of what is resident, of the inputs and outputs, and of the scratch memory.

        It stops short of the first write of state.
        """
        self._launch_rest = Replayer(device, self.starts[first_write:], moving).launch

    def run(
        self, inputs: Sequence[Any], weights: WeightSet, to_host: bool, trim: Trim | None = None
    ) -> list[Any]:
        device = self.device
        with device:
            device.limit = self.limit
            if trim:
                return self._run_padded(self._place_padded(inputs, weights), trim, to_host)
            bases, outputs = self._place(inputs, weights, to_host)
            if self._updates:
                return self._run_and_write(bases, outputs, to_host)
            if self._ends_in_verdict and not to_host:
                return [*outputs[:-1], np.asarray(self._launch_for_verdict(bases))]
            self.launch(bases)
            if to_host:
                addresses = bases[len(bases) - 1 - len(self.output_types) : -1]
                return device.read(list(zip(addresses, self.output_types)))
            return outputs

    def _launch_for_verdict(self, bases: Bases) -> bool:
        return self.device.await_flag(lambda flag: self.launch((*bases[:-2], flag, bases[-1])))

    def _run_and_write(self, bases: Bases, outputs: list[Any], to_host: bool) -> list[Any]:
        results, holds = outputs[: len(self._result_types)], True
        if self._ends_in_verdict:
            holds = self._launch_for_verdict(bases)
        else:
            self.launch(bases)
        if holds:
            with writing_state():
                self._launch_rest(bases)
            if to_host and results:
                with after_writing_state():
                    addresses = bases[len(bases) - 1 - len(self.output_types) :]
                    results = self.device.read(list(zip(addresses, self._result_types)))
        for at in self._updates:
            results.insert(at, None)
        return results + [np.asarray(holds)] * self._ends_in_verdict

    def _run_padded(self, bases: Bases, trim: Trim, to_host: bool) -> list[Any]:
        holds = True
        if self._ends_in_verdict:
            holds = self._launch_for_verdict(bases)
        else:
            self.launch(bases)
        if writes := holds and self._updates:
            with writing_state():
                self._launch_rest(bases)
        ports = list(zip(bases[len(bases) - 1 - len(self.output_types) :], self._result_types))
        with after_writing_state() if writes else contextlib.nullcontext():
            results = trimmed(self.device, ports, trim, holds, to_host)
        for at in self._updates:
            results.insert(at, None)
        return results + [np.asarray(holds)] * self._ends_in_verdict

    def time_launches(self, inputs: Sequence[Any], weights: WeightSet) -> list[float]:
        """Microseconds for each launch, on the data that it has in a real call.

        Each runs many times, so state must be given as host arrays, or as copies that may be spoiled.
        """
        with self.device:
            bases, _ = self._place(inputs, weights, to_host=True)
            return self.device.time_each([partial(launch_each, [start], bases) for start in self.starts])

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

    def _place_padded(self, inputs: Sequence[Any], weights: WeightSet) -> Bases:
        """Results and short inputs lie after the temporary buffers, so their addresses come again."""
        whole = [
            x if type(x) is DeviceArray and x.nbytes == nbytes else None
            for x, nbytes in zip(inputs, self._input_bytes)
        ]
        bases, _ = self._place(whole, weights, to_host=True)
        addresses = bases[-1 - len(self._port_bytes) :]
        for x, in_place, address, nbytes in zip(inputs, whole, addresses, self._input_bytes):
            if in_place is None:
                fill_start(self.device, address, nbytes, x)
        return bases

    def resident_addresses(self, weights: WeightSet) -> tuple[int, ...]:
        if self._bound[0]() is not weights:
            assert len(weights) == len(self.reads)
            self._bound = weakref.ref(weights), tuple(x.address for x in [*weights, *self.constants])
        return self._bound[1]
