"""Which of a cluster's inputs are read on the host, so that its programs are made for their values.

Small integer inputs are, where a shape depends on them. A size that is computed from real data is left to
the device, and becomes a counted size.
"""

import math
from collections import defaultdict
from collections.abc import Collection

from tfbridge.ir.types import I32, I64
from tfbridge.translate.host_values import branches_of, needed_inputs
from tfbridge.translate.nodes import Port, Ref, Subgraph, TFNode

MAX_HOST_ELEMENTS = 16
"""An integer input with no more elements than this is taken for a shape or a permutation."""

# No input of these is larger than the result, so a small result shows that the inputs are small.
_NEVER_SHRINK = frozenset(
    """Abs Add AddN AddV2 Cast Ceil ConcatV2 Div Equal ExpandDims Fill Floor FloorDiv FloorMod Greater
    GreaterEqual Identity InvertPermutation Less LessEqual LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod
    Mul Neg NotEqual Pack Range RealDiv Reshape ReverseV2 Round Select SelectV2 Squeeze StopGradient
    Sub""".split()  # noqa: SIM905
)


def is_shape_sized(shape: tuple[int | None, ...] | None) -> bool:
    return shape is not None and math.prod(size or math.inf for size in shape) <= MAX_HOST_ELEMENTS


def _sources(node: TFNode, outputs: Collection[int]) -> set[int]:
    """The inputs from whose values these outputs follow."""
    if node.op == "SparseReshape" and set(outputs) == {1}:
        return {1, 2}
    return needed_inputs(node, outputs)


def _is_shape_like(port: Port) -> bool:
    return port.dtype in (I32, I64) and is_shape_sized(port.shape)


def host_ports(subgraph: Subgraph) -> frozenset[int]:
    """The positions, among inputs and then weights, of the tensors whose values translation needs."""
    ports = subgraph.inputs + subgraph.weights
    nodes = {node.name: node for node in subgraph.nodes}
    data = _from_data(subgraph, {Ref(port.name) for port in ports if not _is_shape_like(port)})
    needed: dict[str, set[int]] = defaultdict(set)
    for node in reversed(subgraph.nodes):
        is_structured = "body" in node.attrs or bool(branches_of(node))
        for position in _sources(node, needed.get(node.name, ())):
            ref = node.inputs[position]
            may_be_small = ref.node not in nodes or nodes[ref.node].op in _NEVER_SHRINK
            if ref not in data or (may_be_small and not is_structured):
                needed[ref.node].add(ref.output)
    return frozenset(at for at, port in enumerate(ports) if port.name in needed)


def _from_data(subgraph: Subgraph, seeds: set[Ref]) -> set[Ref]:
    """The seeds, and every value that depends on their elements."""
    read: dict[str, set[int]] = defaultdict(set)
    for node in subgraph.nodes:
        for ref in node.inputs:
            read[ref.node].add(ref.output)
    found = set(seeds)
    for node in subgraph.nodes:
        if not found.isdisjoint(node.inputs):
            for output in read[node.name]:
                if any(node.inputs[position] in found for position in _sources(node, [output])):
                    found.add(Ref(node.name, output))
    return found
