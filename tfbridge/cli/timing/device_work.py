"""Times each kernel and copy of the calls that a model makes to the GPU backend."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfbridge.backends.gpu.execution.profiling import TimedLaunches, profile
from tfbridge.backends.gpu.kernel_ir.calls import Algebra, Convolve, Gemm, Transform
from tfbridge.backends.gpu.tuning.plans import KernelSummary
from tfbridge.cli import names
from tfbridge.cli.calls import Call
from tfbridge.cli.timing.floor import Floor
from tfbridge.cli.timing.latency import timed
from tfbridge.errors import BridgeError
from tfbridge.runtime.state import Variable

COPY_REPEATS = 5
_LIBRARIES = {Gemm: "cuBLASLt", Convolve: "cuDNN", Transform: "cuFFT", Algebra: "cuSOLVER"}


@dataclass
class KernelTime:
    kind: str
    run_by: str
    tf_nodes: list[str]
    microseconds: float
    floor_us: float | None
    bytes_moved: int
    operations: int
    runs: int = 1
    """In one call of its cluster. Its time is that of one run."""


@dataclass
class LoopTime:
    tf_node: str
    turns: int
    turn_us: float


@dataclass
class ClusterTime:
    """The times of one call. The model makes `calls` of them."""

    calls: int
    bytes_to_device: int
    bytes_to_host: int
    to_device_us: float
    to_host_us: float
    kernels: list[KernelTime]
    loops: list[LoopTime]


def time_clusters(calls: Sequence[Call]) -> list[ClusterTime]:
    floor = Floor(calls[0].executable)
    clusters = []
    for call in calls:
        try:
            compiled = call.executable.compiled(call.inputs, call.weights)
        except BridgeError:
            continue  # TensorFlow ran it.
        program: Any = compiled.program
        found = profile(program, _operands(call), compiled.bind(call.weights))
        kernels = [kernel for launches in found.launches for kernel in _kernel_times(launches, floor)]
        loops = [
            LoopTime(names.short("".join(loop.origins[:1])), loop.turns, loop.microseconds / loop.turns)
            for loop in found.loops
            if loop.turns
        ]
        sizes = sum(compiled.input_bytes), compiled.output_bytes
        clusters.append(ClusterTime(call.count, *sizes, *_time_copies(call), kernels, loops))
    return clusters


def _operands(call: Call) -> list[Any]:
    return [x.memory if isinstance(x, Variable) else x for x in call.inputs]


def _kernel_times(timed: TimedLaunches, floor: Floor) -> list[KernelTime]:
    launches: dict[KernelSummary, list[tuple[str, float]]] = {}
    program, times, runs = timed
    for kernel, launch, time in zip(program.kernel_of_launch, program.launches, times):
        launches.setdefault(kernel, []).append((_LIBRARIES.get(type(launch.call), "Triton"), time))
    return [
        KernelTime(
            kind=str(kernel.kind),
            run_by="+".join(dict.fromkeys(library for library, _ in each)),
            tf_nodes=[names.short(name) for name in kernel.origins],
            microseconds=sum(time for _, time in each),
            floor_us=floor.microseconds(kernel),
            bytes_moved=kernel.bytes_moved,
            operations=kernel.operations,
            runs=runs,
        )
        for kernel, each in launches.items()
    ]


def _time_copies(call: Call) -> tuple[float, float]:
    """Microseconds for the inputs to reach the device, and for the outputs to reach the host."""
    backend: Any = call.executable.backend
    compiled = call.executable.compiled(call.inputs, call.weights)
    outputs = compiled.run(_operands(call), call.weights, to_host=False)

    def upload() -> None:
        sent = (x for x in call.inputs if not isinstance(x, Variable))
        resident = [backend.upload(array, call.executable.settings) for array in sent]
        with backend.device:
            backend.device.synchronize()
        resident.clear()

    def download() -> None:
        for array in outputs:
            if array is not None:
                backend.download(array)

    up, down = ([timed(work).duration_us for _ in range(COPY_REPEATS)] for work in (upload, download))
    return statistics.median(up), statistics.median(down)
