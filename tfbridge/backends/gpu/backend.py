"""The GPU backend, over either kind of device."""

import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tfbridge.backends.base import Program, Settings
from tfbridge.backends.gpu.candidates.offers import default_launch
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.devices import dlpack
from tfbridge.backends.gpu.devices.base import Device, Loan
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.gpu.execution.outlined import OutlinedProgram
from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.execution.streaming import StreamedProgram, paying_part
from tfbridge.backends.gpu.execution.strided_inputs import packing_kernel
from tfbridge.backends.gpu.fusion.schedule import Schedule
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.outline.cutting import has_control, outline_of
from tfbridge.backends.gpu.outline.tasks import Outline
from tfbridge.backends.gpu.tuning.launches import Planned, calls_of
from tfbridge.backends.gpu.tuning.planner import Planner
from tfbridge.backends.gpu.tuning.sites import Site
from tfbridge.backends.gpu.tuning.tuner import Tuner
from tfbridge.errors import InputError
from tfbridge.ir import Array, Constant, Graph, TensorType


class GpuBackend:
    def __init__(self, name: str, device: Device, tuner: Tuner | None) -> None:
        self.name, self.device, self._tuner = name, device, tuner
        self._constants: weakref.WeakValueDictionary[object, DeviceArray] = weakref.WeakValueDictionary()

    def compile(self, graph: Graph, settings: Settings, history: dict[Any, Any]) -> Program:
        self.device.require_usable()
        if has_control(graph):
            return self._compile_outline(outline_of(graph), settings, history.setdefault(self, Site()))
        part = paying_part(graph, self.device.target) if settings.streamed and not graph.updates else None
        schedule = lower(part.graph if part else graph, self.device.target, settings.ends_in_verdict)
        tuner = None if settings.seldom_run else self._tuner
        planner = Planner(self.device, tuner, settings, schedule, history.setdefault(self, Site()))
        program = self._program(graph, schedule, planner.plan(), settings)
        return StreamedProgram(program, part.count, part.cut_inputs) if part else program

    def compile_together(self, graphs: Sequence[Graph], settings: Settings) -> list[GpuProgram]:
        self.device.require_usable()
        schedules = [lower(graph, self.device.target) for graph in graphs]
        planners = [Planner(self.device, None, settings, schedule, Site()) for schedule in schedules]
        self.device.prepare(call for planner in planners for call in calls_of(planner.draft()))
        return [
            self._program(graph, schedule, planner.plan(), settings)
            for graph, schedule, planner in zip(graphs, schedules, planners)
        ]

    def _compile_outline(self, outline: Outline, settings: Settings, cluster: Site) -> OutlinedProgram:
        tuner, repeated = None if settings.seldom_run else self._tuner, outline.repeated
        *inner, ending = range(len(outline.graphs))
        own = [replace(settings, ends_in_verdict=False, repeated=at in repeated) for at in inner] + [settings]
        schedules = [lower(x, self.device.target, s.ends_in_verdict) for x, s in zip(outline.graphs, own)]
        sites = [cluster.part(at) for at in (*inner, ending)]
        planners = [Planner(self.device, tuner, *each) for each in zip(own, schedules, sites)]
        self.device.prepare(call for planner in planners for call in calls_of(planner.draft()))
        plans = [planner.plan() for planner in planners]
        return OutlinedProgram(outline, list(map(self._program, outline.graphs, schedules, plans, own)))

    def upload(self, array: Array, settings: Settings) -> DeviceArray:
        with self.device:
            self.device.limit = settings.memory_limit
            resident = DeviceArray.empty(self.device, TensorType.of(array))
            if array.size:
                self.device.write(resident.address, array)
        return resident

    def download(self, array: DeviceArray) -> Array:
        return array.__array__()

    def overwrite(self, target: DeviceArray, array: Array) -> None:
        with self.device:
            if array.size:
                self.device.write(target.address, array)

    def copy(self, array: DeviceArray) -> DeviceArray:
        if 0 in array.shape:
            return array
        where = self.device.dlpack_device
        return self._packed(dlpack.Borrowed(array.address, TensorType.of(array), None, where, array))

    def view(self, address: int, type: TensorType, owner: object) -> DeviceArray:
        if type.size and address % ALIGNMENT:
            raise ValueError(
                f"An array on the GPU must start at a multiple of {ALIGNMENT}, not {address:#x}."
            )
        loan = None if owner is None else Loan(self.device, owner)
        return DeviceArray(self.device, address, type.dtype, type.shape, loan)

    def address_of(self, array: DeviceArray) -> int:
        return array.address

    def adopt(self, array: Any) -> DeviceArray:
        if isinstance(array, DeviceArray) and array.lies_on(self.device):
            return array
        kind, index = map(int, array.__dlpack_device__())
        if (kind, index) != self.device.dlpack_device:
            where = f"GPU {index}" if kind == dlpack.CUDA else f"DLPack's device type {kind}"
            raise InputError(f"An input lies on {where}, where this {self.name} backend does not run.")
        tensor = dlpack.borrow(array, self.device)
        if tensor.type.size and (tensor.strides or tensor.address % 16):
            return self._packed(tensor)
        loan = Loan(self.device, tensor.capsule)
        return DeviceArray(self.device, tensor.address, tensor.type.dtype, tensor.type.shape, loan)

    def _program(
        self, graph: Graph, schedule: Schedule, plan: list[Planned], settings: Settings
    ) -> GpuProgram:
        constants = {buffer: self._constant(op, settings) for buffer, op in schedule.constants.items()}
        types = [x.type for at, x in enumerate(graph.outputs) if at not in graph.updates]
        return GpuProgram(self.device, schedule, plan, constants, types, settings, sorted(graph.updates))

    def _packed(self, tensor: dlpack.Borrowed) -> DeviceArray:
        """A contiguous, aligned copy."""
        kernel, start = packing_kernel(tensor)
        launch = default_launch(kernel, self.device.target, Numbers())
        self.device.prepare([launch.call])
        with self.device:
            packed = DeviceArray.empty(self.device, tensor.type)
            starts = {kernel.reads[0]: start, kernel.stores[0].buffer: packed.address}
            self.device.launcher(launch.call)([starts[p.buffer] + p.byte_offset for p in launch.pointers])
            self.device.keep_until_done(tensor.capsule)
        return packed

    def _constant(self, constant: Constant, settings: Settings) -> DeviceArray:
        """Equal constants are one array, whichever programs have them."""
        resident = self._constants.get(constant.fingerprint)
        if resident is None:
            resident = self._constants[constant.fingerprint] = self.upload(constant.array, settings)
        return resident
