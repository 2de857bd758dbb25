"""Runs a call with large host arrays in parts, so that one is copied while another is computed."""

import itertools
from collections.abc import Sequence
from functools import partial

from tfbridge.backends.base import WeightSet
from tfbridge.backends.gpu.devices.base import Part, rounded
from tfbridge.backends.gpu.execution.program import GpuProgram
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.target import Target
from tfbridge.backends.padding import Trim
from tfbridge.ir import Array, BatchMatMulTranspose, Convolving, Graph, Reduce
from tfbridge.passes import BatchPart, batch_part

PART_COUNTS = 4, 3, 2
STAGED_BYTES_PER_MICROSECOND = 12_000
KERNEL_MICROSECONDS = 4
"""What one more launch of a kernel costs, with its half-empty last wave."""


def paying_part(graph: Graph, target: Target) -> BatchPart | None:
    """Each further part hides one part's copy, and pays for launching and for reading the weights again."""
    kernels = sum(isinstance(node.op, BatchMatMulTranspose | Convolving | Reduce) for node in graph.nodes)
    read = {value for node in graph.nodes for value in node.inputs}.intersection(graph.weights)
    cost = kernels * KERNEL_MICROSECONDS + sum(x.type.nbytes for x in read) / target.bytes_per_microsecond
    sent = sum(x.type.nbytes for x in graph.inputs)
    crossing = (sent + sum(x.type.nbytes for x in graph.outputs)) / STAGED_BYTES_PER_MICROSECOND
    for count in sorted(PART_COUNTS, key=lambda count: crossing / count + count * cost):
        if sent / count / STAGED_BYTES_PER_MICROSECOND >= cost and (part := batch_part(graph, count)):
            cut = [x for x, is_cut in zip(part.graph.inputs, part.cut_inputs) if is_cut]
            mostly_cut = 2 * count * sum(x.type.nbytes for x in cut) > sent
            if mostly_cut and all(x.type.nbytes % ALIGNMENT == 0 for x in [*cut, *part.graph.outputs]):
                return part
    return None


class StreamedProgram:
    """Host arrays lie whole after the temporary buffers, and the program of one part steps through them."""

    def __init__(self, program: GpuProgram, count: int, cut_inputs: Sequence[bool]) -> None:
        self._program, self._count, self._cut_inputs = program, count, cut_inputs
        self.reads = program.reads
        operations = sum(kernel.operations for kernel in set(program.kernel_of_launch))
        microseconds = operations / program.device.target.operations_per_microsecond
        self._hidden_bytes = microseconds * STAGED_BYTES_PER_MICROSECOND

    def run(
        self, inputs: Sequence[Array], weights: WeightSet, to_host: bool, trim: Trim | None = None
    ) -> list[Array]:
        assert to_host and not trim
        program, device, count = self._program, self._program.device, self._count
        sizes = [x.nbytes for x in inputs] + [type.nbytes for type in program.output_types]
        cuts = [*self._cut_inputs, *[True] * len(program.output_types)]
        *starts, end = itertools.accumulate(map(rounded, sizes), initial=program.scratch_bytes)
        with device:
            device.limit = program.limit
            resident, scratch = program.resident_addresses(weights), device.scratch(end)
            parts = []
            for number in range(count):
                ports = [
                    scratch + at + cut * number * size // count for at, cut, size in zip(starts, cuts, sizes)
                ]
                uploads = [
                    (address, x[number * len(x) // count : (number + 1) * len(x) // count] if cut else x)
                    for address, x, cut in zip(ports, inputs, cuts)
                    if x.size and (cut or not number)
                ]
                hidden = number > 0 and sum(x.nbytes for _, x in uploads) <= self._hidden_bytes
                parts.append(Part(uploads, partial(program.launch, (*resident, *ports, scratch)), hidden))
            results = [(scratch + at, type) for at, type in zip(starts[len(inputs) :], program.output_types)]
            return device.stream(parts, results)
