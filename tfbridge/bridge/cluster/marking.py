"""Decides which nodes a cluster may hold, and records why each of the others stays with TensorFlow."""

import functools
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

import tensorflow as tf

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import STRING, VARIANT, ProtoGraph, ProtoNode
from tfbridge.bridge.graph.nodes import to_dtype
from tfbridge.bridge.graph.subgraphs import is_untranslated, to_plain
from tfbridge.passes.analysis.components import components
from tfbridge.translate import REGISTRY, ForeignType, TFNode, refusal


@dataclass
class Marks:
    """Every node that can run is in one of the three."""

    translated: dict[str, TFNode] = field(default_factory=dict)
    carried: set[str] = field(default_factory=set)
    """Nodes that a cluster may hold and that cost nothing: constants, NoOp and the like."""
    reasons: dict[str, str] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.translated or name in self.carried

    def refuse(self, names: Iterable[str], reason: str) -> None:
        for name in names:
            if name in self:
                self.translated.pop(name, None)
                self.carried.discard(name)
                self.reasons[name] = reason


def mark(graph: ProtoGraph, disabled_ops: Collection[str] = (), any_device: bool = False) -> Marks:
    marks = Marks()
    live = graph.ancestors(
        [*graph.targets, *(ref.node for ref in graph.results)], lambda n: n.op == kinds.FED
    )
    for node in graph.nodes.values():
        if node.name not in live:
            continue
        if not any_device and not _is_on_host(node.device):
            marks.reasons[node.name] = f"TensorFlow placed it on {node.device}"
        elif kinds.is_weight(node):
            marks.reasons[node.name] = "it is a weight"
        elif kinds.is_small_constant(node) or is_untranslated(node):
            marks.carried.add(node.name)
        elif isinstance(verdict := _examine(node, graph, disabled_ops), str):
            marks.reasons[node.name] = verdict
        else:
            marks.translated[node.name] = verdict
    for web in list_webs(graph):
        if outside := next((name for name in web if name not in marks), None):
            marks.refuse(web, f"it shares a TensorList with '{outside}', which stays with TensorFlow")
    return marks


@functools.lru_cache(maxsize=64)
def _is_on_host(device: str) -> bool:
    return tf.DeviceSpec.from_string(device).device_type in (None, "CPU")


def _examine(node: ProtoNode, graph: ProtoGraph, disabled_ops: Collection[str]) -> TFNode | str:
    """The node as translators take it, or the reason why they cannot."""
    if node.op in disabled_ops:
        return f"{node.op} is disabled"
    if node.op in kinds.DATAFLOW:
        return "it is part of a loop or condition that stays with TensorFlow"
    if node.op in kinds.CALLS:
        return "the function that it calls is not inlined"
    if node.op not in REGISTRY:
        return f"tfbridge has no translator for {node.op}"
    if node.op in kinds.STRUCTURED and not node.bodies:
        return "its functions are not available"
    if ports := graph.mistyped_inputs(node):
        # TensorFlow discards a graph that Grappler has broken, but only if it can see the fault.
        return f"its input {ports[0]} has the wrong dtype"
    for body in node.bodies:
        for inner in body.nodes.values():
            if inner.name in body.arguments or is_untranslated(inner):
                continue
            if isinstance(verdict := _examine(inner, body, disabled_ops), str):
                return f"it holds {inner.op} '{inner.name}', and {verdict}"
        if any(body.nodes[ref.node].output_types()[ref.output] == STRING for ref in body.results):
            return f"{node.op} is not supported for string"
    plain = to_plain(node, graph.nodes)
    if reason := refusal(plain):
        return reason
    takes_lists = _may_make_lists(node)
    for enum in [] if node.op == "Assert" else [*node.input_types(), *node.output_types()]:
        if isinstance(dtype := to_dtype(enum), ForeignType) and not (enum == VARIANT and takes_lists):
            return f"{node.op} is not supported for {dtype.name}"
    return plain


def list_webs(graph: ProtoGraph) -> list[list[str]]:
    """Groups of nodes that hand TensorLists to each other. A list cannot cross a cluster's edge."""
    edges = []
    makers = {node.name: node.output_types() for node in graph.nodes.values() if _may_make_lists(node)}
    for node in graph.nodes.values():
        types = node.input_types() if "TensorList" in node.op or node.bodies or node.name in makers else []
        for position, ref in enumerate(node.inputs):
            if VARIANT in [
                *types[position : position + 1],
                *makers.get(ref.node, ())[ref.output : ref.output + 1],
            ]:
                edges.append((node.name, ref.node))
    for name, outputs in makers.items():
        if VARIANT in outputs and name in graph.fetched:
            edges.append((name, f"{name} (fetched)"))
    return components((name for edge in edges for name in edge), edges)


def _may_make_lists(node: ProtoNode) -> bool:
    if "TensorList" in node.op or node.op.startswith("Optional") or node.bodies:
        return True
    passes_on = node.op == "Identity" or (node.op in REGISTRY and REGISTRY[node.op].takes_lists)
    return passes_on and bool(node.attr["T"].type == VARIANT)
