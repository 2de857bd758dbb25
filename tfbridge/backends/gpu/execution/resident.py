"""Which weights and constants a program reads, and in which arrangements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfbridge.backends.base import Arrangement, Read, Settings, arranged
from tfbridge.backends.gpu.devices.base import Device
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.gpu.kernel_ir.calls import Call
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.tuning.launches import Launches, Setup
from tfbridge.ir import TensorType


@dataclass(frozen=True)
class SetupCopy:
    """Equal for setups that make the same copy, whichever programs have them."""

    device: Device
    call: Call
    type: TensorType
    pointers: tuple[tuple[bool, int], ...]
    """Whether each points into the copy, and at which byte."""

    @classmethod
    def of(cls, setup: Setup, device: Device) -> "SetupCopy":
        pointers = tuple((p.buffer is setup.target, p.byte_offset) for p in setup.launch.pointers)
        return cls(device, setup.launch.call, setup.target.type, pointers)

    def __call__(self, weight: DeviceArray, settings: Settings) -> DeviceArray:
        with self.device:
            self.device.limit = settings.memory_limit
            copy = DeviceArray.empty(self.device, self.type)
            start = self.device.launcher(self.call)
            start([(copy if in_copy else weight).address + offset for in_copy, offset in self.pointers])
        return copy


def resident_buffers(
    device: Device,
    weights: Sequence[Buffer],
    constants: Mapping[Buffer, DeviceArray],
    plan: Sequence[Launches],
    settings: Settings,
) -> tuple[dict[Buffer, Read], dict[Buffer, DeviceArray]]:
    """Of the buffers that each call reads: those that hold a weight, and those that hold a constant."""
    origins: dict[Buffer, tuple[Buffer, Arrangement | None]] = {x: (x, None) for x in [*weights, *constants]}
    for setup in (setup for launches in plan for setup in launches.setups):
        origins[setup.target] = setup.source, SetupCopy.of(setup, device)
    used = {p.buffer for launches in plan for launch in launches.each_call for p in launch.pointers}
    positions = {buffer: position for position, buffer in enumerate(weights)}
    reads, fixed = {}, {}
    for buffer, (source, arrangement) in origins.items():
        if buffer in used and source in positions:
            reads[buffer] = Read(positions[source], arrangement)
        elif buffer in used:
            fixed[buffer] = arranged(constants[source], arrangement, settings)
    return reads, fixed
