"""Follows the values that translators need on the host back to where they come from."""

import re
from collections.abc import Mapping

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph
from tfbridge.translate import Ref, TFNode
from tfbridge.translate.host_values import needed_inputs

_SHAPE_OPS = frozenset({"Shape", "ShapeN", "Size", "Rank", "VariableShape"})
_COUNTING_OPS = re.compile(r"Where|DynamicPartition|(Unique|Ragged|Sparse|Segment).*|.*Bincount")


def _static_values(graph: ProtoGraph, translated: Mapping[str, TFNode]) -> set[Ref]:
    """The values that follow from shapes and constants alone."""
    found: set[Ref] = set()
    for node in graph.ordered():
        plain = translated.get(node.name)
        if node.op in _SHAPE_OPS or kinds.is_small_constant(node):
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


def sizing_nodes(graph: ProtoGraph, translated: Mapping[str, TFNode]) -> set[str]:
    """The translated nodes whose result has a size from data, or is one."""
    static = _static_values(graph, translated)
    sizes = (plain.inputs[position] for plain in translated.values() for position in needed_inputs(plain))
    found = {ref.node for ref in sizes if ref not in static and ref.node in translated}
    return found | {name for name, plain in translated.items() if _COUNTING_OPS.fullmatch(plain.op)}
