"""Expands a stored value only if no earlier one was computed in the same way, as in an earlier layer."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from tfbridge.backends.gpu.fusion.expand import Expansion
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.repeats import Repeat
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.ir import Node, Value, merge_origins


class _Expanded(NamedTuple):
    """Nodes are given by their places in the value's expression."""

    kernel: Kernel
    buffers: dict[Buffer, int]
    met: list[int]


class Layers:
    def __init__(self, buffers: Mapping[Value, Buffer]) -> None:
        self._buffers = buffers
        self._known: dict[Hashable, list[_Expanded]] = {}

    def kernels(self, root: Node) -> list[Kernel]:
        shape, places = self._expression(root)
        if (known := self._known.get(shape)) is None:
            return self._expand(root, shape, places)
        nodes = list(places)
        return [
            Repeat.of(
                kernel,
                {first: self._buffers[nodes[at]] for first, at in buffers.items()},
                merge_origins(*[nodes[at].origins for at in met]),
            )
            for kernel, buffers, met in known
        ]

    def _expression(self, root: Node) -> tuple[Hashable, dict[Node, int]]:
        """What it computes from the nearest stored values, and the place in that of each node."""
        places, nodes = {root: 0}, [root]
        shape: list[object] = [type(self._buffers[root])]
        for node in nodes:
            if node is not root and node in self._buffers:
                shape.append((type(self._buffers[node]), node.type))
                continue
            for value in node.inputs:
                if value not in places:
                    places[value] = len(nodes)
                    nodes.append(value)
            shape.append((node.op, node.type, *[places[value] for value in node.inputs]))
        return tuple(shape), places

    def _expand(self, root: Node, shape: Hashable, places: Mapping[Node, int]) -> list[Kernel]:
        expansion = Expansion(self._buffers)
        kernels = expansion.kernels(root)
        stored = {self._buffers[node]: at for node, at in places.items() if node in self._buffers}
        # A convolution reads through a reshape even if that is stored too.
        if any(access.buffer not in stored for kernel in kernels for access in kernel.accesses):
            return kernels
        known = self._known[shape] = [
            _Expanded(
                kernel,
                {access.buffer: stored[access.buffer] for access in kernel.accesses},
                [places[node] for node in expansion.met[kernel]],
            )
            for kernel in kernels
        ]
        return [Repeat.first(kernel, buffers, kernel.origins) for kernel, buffers, _ in known]
