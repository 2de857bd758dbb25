"""Chooses the activations that are held in int8.

Beside each layer's input, these are the shortcuts of a convolutional network, which would otherwise be most
of what it reads and writes.
"""

from collections.abc import Sequence

from tfbridge.runtime.quantization.layers import CONVOLUTIONS, Layer, static_names
from tfbridge.translate import Ref, Subgraph, TFNode

_SUMS = ("Add", "AddV2")
_OF_CHANNELS = (*_SUMS, "BiasAdd", "Mul", "Sub", "RealDiv", "Cast", "Identity", "FusedBatchNormV3")


class Placement:
    def __init__(self, subgraph: Subgraph, layers: Sequence[Layer]) -> None:
        self._nodes, self._static = {node.name: node for node in subgraph.nodes}, static_names(subgraph)
        self.reads: set[tuple[str, int]] = {(each.name, 1 - each.weight_position) for each in layers}
        """The nodes, each with the position of an input, that read int8."""
        convolutions = [each for each in layers if each.node.op in CONVOLUTIONS]
        images, names = (
            {self.origin(each.input) for each in convolutions},
            {each.name for each in convolutions},
        )
        self._spare: set[Ref] = set()
        for node in subgraph.nodes:
            if node.op in _SUMS and self._static.isdisjoint(ref.node for ref in node.inputs):
                held = [at for at, ref in enumerate(node.inputs) if self.origin(ref) in images]
                if names.issuperset(map(self._maker, node.inputs)):
                    held = held or [0]
                    self._spare.add(self.origin(node.inputs[0]))
                self.reads.update((node.name, at) for at in held)
        readers: dict[Ref, list[Layer]] = {}
        for each in layers:
            readers.setdefault(self.origin(each.input), []).append(each)
        self.by_channel = {
            ref: group
            for ref, group in readers.items()
            if ref not in self._spare and all(each.sums_channels and each.input == ref for each in group)
        }
        """The tensors that may have a scale for each channel, with the layers that read them."""

    @property
    def every_tensor(self) -> list[Ref]:
        """Those that are rounded for these layers, or for some of them."""
        return sorted({self.origin(self._nodes[name].inputs[at]) for name, at in self.reads} | self._spare)

    def commuting(self, ref: Ref) -> TFNode | None:
        """The tensor's node, if it gives the same whether it comes before the rounding or after it."""
        node = self._nodes.get(ref.node)
        if node and node.op == "MaxPool":
            return node if node.attrs["data_format"] == "NHWC" else None
        return node if node and node.op in ("Identity", "Pad") else None

    def origin(self, ref: Ref) -> Ref:
        while node := self.commuting(ref):
            ref = node.inputs[0]
        return ref

    def _maker(self, ref: Ref) -> str:
        """The node before any bias and batch norm."""
        while (node := self._nodes.get(ref.node)) and node.op in _OF_CHANNELS:
            changing = [each for each in node.inputs if each.node not in self._static]
            if len(changing) != 1:
                break
            (ref,) = changing
        return ref.node
