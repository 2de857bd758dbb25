"""Follows the values that translators need on the host back to where they come from."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping

from tensorflow.core.framework import types_pb2

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.bridge.graph.nodes import to_shape
from tfbridge.translate import Ref, TFNode
from tfbridge.translate.host_values import needed_inputs

MAX_HOST_ELEMENTS = 16
"""An integer input with no more elements than this is taken for a shape or a permutation."""

_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "VariableShape"})

# No input of these is larger than the result, so a small result shows that the inputs are small.
_NEVER_SHRINK = frozenset(
    """Abs Add AddN AddV2 Cast Ceil ConcatV2 Div Equal ExpandDims Fill Floor FloorDiv FloorMod Greater
    GreaterEqual Identity InvertPermutation Less LessEqual LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod
    Mul Neg NotEqual Pack Range RealDiv Reshape ReverseV2 Round Select SelectV2 Squeeze StopGradient
    Sub""".split()  # noqa: SIM905
)


def _closure(
    graph: ProtoGraph, translated: Mapping[str, TFNode], is_seed: Callable[[ProtoNode], bool]
) -> set[Ref]:
    """The outputs of seeds, and every value that follows from those and from shapes."""
    found: set[Ref] = set()
    for node in graph.ordered():
        plain = translated.get(node.name)
        if node.op in _SHAPE_OPS or is_seed(node):
            found.update(Ref(node.name, i) for i in range(max(1, len(node.output_types()))))
        elif plain and node.bodies:
            for number in range(len(node.output_types())):
                if all(plain.inputs[i] in found for i in needed_inputs(plain, [number])):
                    found.add(Ref(node.name, number))
        elif (plain and all(plain.inputs[i] in found for i in needed_inputs(plain, [0]))) or (
            node.op in kinds.FORWARDS and node.inputs[0] in found
        ):
            found.update(Ref(node.name, i) for i in range(len(node.output_types())))
    return found


def _is_small(node: ProtoNode) -> bool:
    if node.op not in kinds.INPUTS:
        return kinds.is_small_constant(node)
    declared = [node.attr["shape"].shape] if "shape" in node.attr else node.get("_output_shapes").list.shape
    shape = to_shape(declared[0]) if len(declared) == 1 else None
    is_integer = node.output_types()[:1] in ([types_pb2.DT_INT32], [types_pb2.DT_INT64])
    return (
        is_integer
        and shape is not None
        and math.prod(size or math.inf for size in shape) <= MAX_HOST_ELEMENTS
    )


def cuts(graph: ProtoGraph, translated: Mapping[str, TFNode]) -> list[tuple[str, str]]:
    """The edges that must cross from one cluster to the next, as pairs of nodes.

    A program is compiled for the values of all the inputs that a host value depends on. Where those hold
    real data, one cluster computes the value and the next is compiled for it alone.
    """
    small = _closure(graph, translated, _is_small)
    needed: dict[str, set[int]] = defaultdict(set)
    found = []
    for node in reversed(graph.ordered()):
        if not (plain := translated.get(node.name)):
            continue
        for position in sorted(needed_inputs(plain, needed.get(node.name, ()))):
            ref = plain.inputs[position]
            if ref in small or ref.node not in translated:
                continue
            if translated[ref.node].op in _NEVER_SHRINK:
                needed[ref.node].add(ref.output)
            else:
                found.append((ref.node, node.name))
    return found
