"""The GPU backend, over either kind of device."""

import collections
import time
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tfbridge.backends import background
from tfbridge.backends.base import Program, Settings, Store
from tfbridge.backends.gpu.candidates.offers import default_launch
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.devices import dlpack
from tfbridge.backends.gpu.devices.base import Device, Launcher, Loan
from tfbridge.backends.gpu.execution.arrays import DeviceArray
from tfbridge.backends.gpu.execution.outlined import OutlinedProgram
from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.execution.streaming import StreamedProgram, paying_part
from tfbridge.backends.gpu.execution.strided_inputs import packing_kernel
from tfbridge.backends.gpu.fusion.schedule import Schedule
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT, Call, is_slow_to_load
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.outline.cutting import has_control, outline_of
from tfbridge.backends.gpu.outline.tasks import Outline
from tfbridge.backends.gpu.tuning.launches import calls_of
from tfbridge.backends.gpu.tuning.planner import Planner
from tfbridge.backends.gpu.tuning.plans import StraightPlan, overwritable, summarized
from tfbridge.backends.gpu.tuning.sites import Site
from tfbridge.backends.gpu.tuning.tuner import Tuner
from tfbridge.errors import InputError
from tfbridge.ir import Array, Constant, Graph, TensorType

LOADING_TURN_SECONDS = 0.003


@dataclass(frozen=True)
class GpuPlan:
    sections: list[StraightPlan]
    """One, unless there is an outline."""
    is_final: bool = True
    outline: Outline | None = None
    """Without its graphs."""
    parts: tuple[int, Sequence[bool]] | None = None
    """If it is streamed: in how many parts, and which inputs are cut."""

    @property
    def calls(self) -> Iterator[Call]:
        return calls_of(launches for section in self.sections for _, launches in section.kernels)

    @property
    def loads_slowly(self) -> bool:
        return any(map(is_slow_to_load, self.calls))


class _Drafted(NamedTuple):
    graph: Graph
    schedule: Schedule
    planner: Planner
    ends_in_verdict: bool


class GpuBackend:
    def __init__(self, name: str, device: Device, tuner: Tuner | None, store: Store | None = None) -> None:
        self.name, self.device, self.store, self._tuner = name, device, store, tuner
        self._constants: weakref.WeakValueDictionary[object, DeviceArray] = weakref.WeakValueDictionary()

    def compile(self, graph: Graph, settings: Settings, history: dict[Any, Any]) -> Program:
        return self.load(self.plan(graph, settings, history, tuned=True), settings)

    def expect_plans(self) -> None:
        self.device.expect_compiles()

    def plan(self, graph: Graph, settings: Settings, history: dict[Any, Any], tuned: bool) -> GpuPlan:
        self.device.require_usable()
        cluster, outline, part = history.setdefault(self.name, Site()), None, None
        if has_control(graph):
            outline = outline_of(graph)
            (*inner, ending), repeated = outline.graphs, outline.repeated
            own = [
                replace(settings, ends_in_verdict=False, repeated=at in repeated) for at in range(len(inner))
            ]
            sites = map(cluster.part, range(len(outline.graphs)))
            drafts = list(map(self._drafted, [*inner, ending], [*own, settings], sites))
        else:
            part = paying_part(graph, self.device.target) if settings.streamed and not graph.updates else None
            drafts = [self._drafted(part.graph if part else graph, settings, cluster)]
        is_final = tuned or not any(each.planner.is_slow_to_tune() for each in drafts)
        for each in () if is_final else drafts:
            each.planner.hasten()
        sections = _planned(drafts)
        if part:
            sections = [replace(sections[0], output_types=[x.type for x in graph.outputs])]
        parts = (part.count, part.cut_inputs) if part else None
        return GpuPlan(sections, is_final, outline and replace(outline, graphs=[]), parts)

    def plan_together(self, graphs: Sequence[Graph], settings: Settings) -> list[GpuPlan]:
        self.device.require_usable()
        return [GpuPlan([x]) for x in _planned([self._drafted(graph, settings, Site()) for graph in graphs])]

    def load(self, plan: GpuPlan, settings: Settings) -> Program:
        self.device.require_usable()
        self.device.prepare(plan.calls)
        _kept_loaded = self._loaded_in_turns(plan.calls) if background.is_unhurried() else []
        programs = [
            GpuProgram(
                self.device, x, {at: self._constant(op, settings) for at, op in x.constants.items()}, settings
            )
            for x in plan.sections
        ]
        if plan.outline:
            return OutlinedProgram(plan.outline, programs)
        return StreamedProgram(programs[0], *plan.parts) if plan.parts else programs[0]

    def _loaded_in_turns(self, calls: Iterable[Call]) -> list[Launcher]:
        """The libraries take tens of milliseconds over a model's plans, and no call should wait for all."""
        waiting, launchers = collections.deque(dict.fromkeys(calls)), []
        while waiting:
            with self.device:
                end = time.monotonic() + LOADING_TURN_SECONDS
                while waiting:
                    launchers.append(self.device.launcher(waiting.popleft()))
                    if time.monotonic() >= end:
                        break
            # Else this thread has the lock again before a caller wakes.
            time.sleep(background.SWITCH_SECONDS)
        return launchers

    def _drafted(self, graph: Graph, settings: Settings, site: Site) -> _Drafted:
        schedule = lower(graph, self.device.target, settings.ends_in_verdict)
        planner = Planner(self.device, None if settings.seldom_run else self._tuner, settings, schedule, site)
        return _Drafted(graph, schedule, planner, settings.ends_in_verdict)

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


def _planned(drafts: Sequence[_Drafted]) -> list[StraightPlan]:
    """The kernels of all compile at once."""
    for each in drafts:
        each.planner.begin()
    plans = []
    for graph, schedule, planner, ends_in_verdict in drafts:
        kernels = planner.plan()
        plans.append(
            StraightPlan(
                kernels=list(map(summarized, kernels)),
                overwritable=overwritable(kernels),
                inputs=schedule.inputs,
                weights=schedule.weights,
                outputs=schedule.outputs,
                constants=schedule.constants,
                output_types=[x.type for at, x in enumerate(graph.outputs) if at not in graph.updates],
                updates=sorted(graph.updates),
                ends_in_verdict=ends_in_verdict,
            )
        )
    return plans
