"""Finds the products and convolutions of a bundle that multiply an activation with weights."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfbridge.ir import Array, DType
from tfbridge.ir.types import F32, HALVES, I8, U8
from tfbridge.runtime.bundle import Bundle, Contents
from tfbridge.translate import Ref, Subgraph, TFNode

CONVOLUTIONS = ("Conv2D", "Conv3D")
_PRODUCTS = ("MatMul", "BatchMatMul", "BatchMatMulV2", "BatchMatMulV3", "Einsum")


@dataclass(frozen=True, eq=False)
class Layer:
    node: TFNode
    weight_position: int
    weights: Array

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def input(self) -> Ref:
        return self.node.inputs[1 - self.weight_position]

    @property
    def dtype(self) -> DType:
        return self.weights.dtype

    @property
    def summed_axes(self) -> tuple[int, ...]:
        """Of the weights. Each place along the others gets a scale of its own."""
        attrs, rank, first = self.node.attrs, self.weights.ndim, self.weight_position == 0
        if self.node.op in CONVOLUTIONS:
            return tuple(range(rank - 1))
        if self.node.op == "Einsum":
            operands, output = attrs["equation"].split("->")
            before, _, after = operands.split(",")[self.weight_position].partition("...")
            labelled = [*enumerate(before), *enumerate(after, rank - len(after))]
            return tuple(axis for axis, label in labelled if label not in output)
        flags = ("transpose_a", "transpose_b") if self.node.op == "MatMul" else ("adj_x", "adj_y")
        return (rank - (1 if first != attrs[flags[self.weight_position]] else 2),)

    @property
    def sums_channels(self) -> bool:
        """Whether it is a product that sums along its input's last axis, and no other."""
        attrs = self.node.attrs
        if self.node.op == "Einsum":
            operands, output = attrs["equation"].split("->")
            labels, own = operands.split(",")[:: 1 if self.weight_position else -1]
            summed = [label for label in own.replace("...", "") if label not in output]
            return summed == [labels[-1]] and labels.count(labels[-1]) == 1
        if self.node.op in CONVOLUTIONS:
            return False
        flags = ("transpose_a", "transpose_b") if self.node.op == "MatMul" else ("adj_x", "adj_y")
        return attrs[flags[1 - self.weight_position]] != bool(self.weight_position)


def static_names(subgraph: Subgraph) -> set[str]:
    """The nodes and ports that follow from weights and constants alone."""
    static = {port.name for port in subgraph.weights}
    for node in subgraph.nodes:
        if static.issuperset(ref.node for ref in node.inputs) and (node.inputs or node.op == "Const"):
            static.add(node.name)
    return static


def find_layers(contents: Contents) -> list[Layer]:
    """Without those whose weights are quantised already."""
    subgraph = contents.subgraph
    static, found = static_names(subgraph), []
    narrow = {port.name for port in subgraph.weights if port.dtype in (I8, U8)}
    for node in subgraph.nodes:
        if node.name in static and (
            node.attrs.get("SrcT") in (I8, U8) or any(x.node in narrow for x in node.inputs)
        ):
            narrow.add(node.name)
        weights = [at for at, ref in enumerate(node.inputs) if ref.node in static]
        if len(node.inputs) != 2 or len(weights) != 1 or node.inputs[weights[0]].node in narrow:
            continue
        dtypes = {node.attrs[name] for name in ("T", "Ta", "Tb", "Tout") if name in node.attrs}
        suits = node.op in _PRODUCTS or (node.op in CONVOLUTIONS and weights == [1])
        if suits and len(dtypes) == 1 and dtypes <= HALVES | {F32}:
            found.append((node, weights[0]))
    if not found:
        return []
    fixed = replace(contents, subgraph=replace(subgraph, inputs=()), input_names=())
    values = giving(fixed, [node.inputs[at] for node, at in found], backend="CPU")()
    return [Layer(node, at, weights) for (node, at), weights in zip(found, values) if weights.size]


def giving(contents: Contents, refs: Sequence[Ref], **options: Any) -> Bundle:
    """A bundle with the same inputs that returns a list of these tensors."""
    subgraph = needed_for(replace(contents.subgraph, outputs=tuple(refs)), ())
    weights = {port.name: contents.weights[port.name] for port in subgraph.weights}
    return Bundle(
        replace(contents, subgraph=subgraph, weights=weights, structure=list(range(len(refs)))), **options
    )


def needed_for(subgraph: Subgraph, kept: Iterable[str]) -> Subgraph:
    """Without the nodes and weights that neither the outputs nor the `kept` nodes read."""
    needed = {*kept, *(ref.node for ref in subgraph.outputs)}
    for node in reversed(subgraph.nodes):
        needed.update(ref.node for ref in node.inputs if node.name in needed)
    nodes = tuple(node for node in subgraph.nodes if node.name in needed)
    return replace(subgraph, nodes=nodes, weights=tuple(p for p in subgraph.weights if p.name in needed))
