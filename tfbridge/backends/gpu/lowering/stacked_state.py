"""Writes in place into state that a model slices, patches and stacks again.

While kernels are formed and ordered, each part is state of its own. Then its accesses move into the whole.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfbridge.backends.gpu.fusion.schedule import Schedule
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Load, Scalar, load
from tfbridge.ir import Builder, Convolving, Graph, Node
from tfbridge.ir.types import COMPLEX
from tfbridge.passes.analysis.scatter_chains import lineage
from tfbridge.passes.analysis.stacks import StackedPart, read_stack
from tfbridge.passes.engine.dead_code import remove_dead_code


class Unstacked(NamedTuple):
    port: int
    """The position of the whole among the inputs."""
    part: StackedPart


def unstack_state(graph: Graph) -> tuple[Graph, list[Unstacked]]:
    """The graph with a further input for each part. The whole stays an input, which nothing changes."""
    found: list[Unstacked] = []
    for output in range(len(graph.outputs)):
        at = output + len(found)
        if at in graph.updates and (stack := read_stack(graph.outputs[at])):
            port = graph.updates[at]
            if stack.whole is graph.inputs[port] and (apart := _apart(graph, at, stack.parts)):
                graph = apart
                found += [Unstacked(port, part) for part in stack.parts]
    return graph, found


def _apart(graph: Graph, at: int, parts: Sequence[StackedPart]) -> Graph | None:
    """None if the whole is also read in another way, or if a part must be contiguous for cuDNN."""
    whole, olds = graph.inputs[graph.updates[at]], [part.old for part in parts]
    convolved = (x for node in graph.nodes if isinstance(node.op, Convolving) for x in node.inputs)
    if whole.dtype in COMPLEX or any(lineage(x)[-1] in olds for x in convolved):
        return None
    b = Builder()
    copies = {old: b.parameter("part", old.type) for old in olds}
    for node in graph.nodes:
        if node not in copies:
            b.nodes.append(Node(node.op, tuple(copies[x] for x in node.inputs), node.type, node.origins))
            copies[node] = b.nodes[-1]
    news = [b.reshape(copies[part.new], part.old.shape) for part in parts]
    inputs, outputs, weights = (
        [copies[x] for x in each] for each in (graph.inputs, graph.outputs, graph.weights)
    )
    others, outputs[at] = outputs[:at] + outputs[at + 1 :], copies[whole]
    # The new outputs come first, so that a verdict stays last.
    updates = {number: len(inputs) + number for number in range(len(parts))}
    updates |= {output + len(parts): port for output, port in graph.updates.items()}
    apart = remove_dead_code(
        Graph(b.nodes, [*inputs, *(copies[x] for x in olds)], [*news, *outputs], weights, updates)
    )
    is_read = copies[whole] in others or any(copies[whole] in node.inputs for node in apart.nodes)
    return None if is_read else apart


def restacked(schedule: Schedule, found: Sequence[Unstacked]) -> Schedule:
    count = len(schedule.inputs) - len(found)
    homes = {x: (schedule.inputs[port], part) for x, (port, part) in zip(schedule.inputs[count:], found)}
    kernels = [_moved(kernel, homes) for kernel in schedule.kernels]
    return replace(schedule, kernels=kernels, inputs=schedule.inputs[:count])


def _moved(kernel: Kernel, homes: Mapping[Buffer, tuple[Buffer, StackedPart]]) -> Kernel:
    def swap(scalar: Scalar) -> Scalar:
        if isinstance(scalar, Load) and scalar.buffer in homes:
            whole, part = homes[scalar.buffer]
            return load(whole, part.offset(scalar.offset), scalar.guard)
        return scalar

    if all(buffer not in homes for buffer in [*kernel.reads, *kernel.writes]):
        return kernel
    stores = (
        replace(s, buffer=homes[s.buffer][0], offset=homes[s.buffer][1].offset(s.offset))
        if s.buffer in homes
        else s
        for s in kernel.swapped(swap).stores
    )
    return replace(kernel, stores=tuple(stores)).simplified()
