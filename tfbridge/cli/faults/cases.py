"""A cluster with the arrays that it was called with, and the parts that can be cut from it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import VARIANT
from tfbridge.bridge.graph.nodes import op_def
from tfbridge.cli.models.rebuilding import stock_runner
from tfbridge.ir import Array
from tfbridge.translate import ForeignType, Port, Ref, Subgraph, TFNode


@dataclass(frozen=True, eq=False)
class Case:
    subgraph: Subgraph
    inputs: Sequence[Array]
    weights: Sequence[Array]

    def stock(self, precision: str = "float32") -> list[Array]:
        return (
            stock_runner(self.subgraph, self.weights, precision)(self.inputs) if self.subgraph.outputs else []
        )

    def prefix(self, count: int) -> "Case":
        """The first nodes. Its outputs are all the tensors that they hand on."""
        nodes = self.subgraph.nodes[:count]
        return replace(self, subgraph=replace(self.subgraph, nodes=nodes, outputs=self._handed_on(nodes)))

    def piece(self, names: Collection[str]) -> "Case | None":
        """The named nodes, fed with TensorFlow's values. None if a TensorList would have to be fed."""
        chosen = [node for node in self.subgraph.nodes if node.name in names]
        read = dict.fromkeys(ref for node in chosen for ref in node.inputs)
        constants = [n for n in self.subgraph.nodes if n.op == "Const" and Ref(n.name) in read]
        fed = [ref for ref in read if ref.node not in names and all(ref.node != n.name for n in constants)]
        if not all(ref in self._values for ref in fed):
            return None
        renamed = {ref: Ref(f"{ref.node}:{ref.output}" if ref.output else ref.node) for ref in fed}
        nodes = [replace(node, inputs=tuple(renamed.get(ref, ref) for ref in node.inputs)) for node in chosen]
        inputs = [ref for ref in fed if ref.node not in self._fixed]
        weights = [ref for ref in fed if ref.node in self._fixed]

        def ports(refs: list[Ref]) -> tuple[Port, ...]:
            return tuple(Port(renamed[r].node, self._values[r].dtype, self._values[r].shape) for r in refs)

        subgraph = Subgraph(ports(inputs), (*constants, *nodes), self._handed_on(chosen), ports(weights))
        return Case(subgraph, [self._values[ref] for ref in inputs], [self._values[ref] for ref in weights])

    def _handed_on(self, nodes: Sequence[TFNode]) -> tuple[Ref, ...]:
        inside = {node.name: node for node in nodes}
        read = [ref for node in self.subgraph.nodes if node.name not in inside for ref in node.inputs]
        return _tensors([*read, *self.subgraph.outputs], inside)

    @cached_property
    def _values(self) -> dict[Ref, Array]:
        """TensorFlow's value for each tensor that a node reads."""
        subgraph = self.subgraph
        read = [ref for node in subgraph.nodes for ref in node.inputs]
        refs = _tensors(read, {node.name: node for node in subgraph.nodes})
        given = zip(subgraph.inputs + subgraph.weights, [*self.inputs, *self.weights])
        computed = replace(self, subgraph=replace(subgraph, outputs=refs)).stock()
        return {Ref(port.name): array for port, array in given} | dict(zip(refs, computed))

    @cached_property
    def _fixed(self) -> set[str]:
        """What follows from the weights alone. Passes treat it apart, so it must stay a weight."""
        fixed = {port.name for port in self.subgraph.weights}
        for node in self.subgraph.nodes:
            if all(ref.node in fixed for ref in node.inputs):
                fixed.add(node.name)
        return fixed


def _tensors(refs: Sequence[Ref], nodes: Mapping[str, TFNode]) -> tuple[Ref, ...]:
    """Those that `nodes` compute, and that can leave a cluster."""
    made = (ref for ref in dict.fromkeys(refs) if ref.node in nodes and nodes[ref.node].op != "Const")
    return tuple(ref for ref in made if not _is_list(nodes[ref.node], ref.output))


def _is_list(node: TFNode, output: int) -> bool:
    if node.op in kinds.STRUCTURED or node.op == "IdentityN":
        return isinstance(node.attrs.get("Tout", node.attrs.get("T", ()))[output], ForeignType)
    return any(
        each.type == VARIANT for each in getattr(op_def(node.op), "output_arg", [])[output : output + 1]
    )
