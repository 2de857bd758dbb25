"""Writes the rounding of activations and the int8 weights into a bundle's graph, in TensorFlow's plain ops.

Each layer then multiplies two dequantised tensors, which the passes turn into a product of their codes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfbridge.ir import Array, DType
from tfbridge.ir.types import F32, I8
from tfbridge.runtime.bundle import Contents
from tfbridge.runtime.quantization.layers import Layer, needed_for
from tfbridge.runtime.quantization.placement import Placement
from tfbridge.runtime.quantization.rounding import LARGEST_CODE, rounded_weights, scale_of
from tfbridge.translate import Port, Ref, TFNode


def quantized(contents: Contents, layers: Sequence[Layer], limits: Mapping[Ref, Array]) -> Contents:
    """`limits` are those that `calibrate` gave for these layers, or for more."""
    subgraph, by_name = contents.subgraph, {layer.name: layer for layer in layers}
    writer = _Writer(contents, Placement(subgraph, layers), limits)
    for node in subgraph.nodes:
        inputs = list(node.inputs)
        for at, ref in enumerate(node.inputs):
            if (node.name, at) in writer.placement.reads:
                inputs[at] = writer.rounded(ref, node.attrs.get("T", node.attrs.get("Tout")))
        if layer := by_name.get(node.name):
            inputs[layer.weight_position] = writer.weights_of(layer)
        writer.nodes.append(replace(node, inputs=tuple(inputs)))
    ports = tuple(Port(name, array.dtype, array.shape) for name, array in writer.weights.items())
    read = {ref.node for node in subgraph.nodes for ref in node.inputs}
    whole = replace(subgraph, nodes=tuple(writer.nodes), weights=subgraph.weights + ports)
    # Nodes that nothing read before, such as an Assert, stay.
    result = needed_for(whole, (node.name for node in subgraph.nodes if node.name not in read))
    arrays = {**contents.weights, **writer.weights}
    return replace(
        contents, subgraph=result, weights={port.name: arrays[port.name] for port in result.weights}
    )


class _Writer:
    def __init__(self, contents: Contents, placement: Placement, limits: Mapping[Ref, Array]) -> None:
        self.placement, self._limits = placement, limits
        self.nodes: list[TFNode] = []
        self.weights: dict[str, Array] = {}
        subgraph = contents.subgraph
        self._ops = {node.name: node.op for node in subgraph.nodes}
        self._taken = {*self._ops, *(port.name for port in subgraph.inputs + subgraph.weights)}
        self._codes: dict[Ref, Ref] = {}

    def rounded(self, ref: Ref, dtype: DType) -> Ref:
        codes, scale = self._codes_of(ref, dtype), self._scale(ref)
        # Of scales for each channel, the weights take up all but the largest.
        return self._dequantized(
            ref.node, codes, self._weight(f"{ref.node}/scale", np.asarray(scale.max())), dtype
        )

    def weights_of(self, layer: Layer) -> Ref:
        weights, steps = layer.weights.astype(F32), self._scale(layer.input)
        if steps.ndim:
            weights *= (steps / steps.max()).reshape(-1, *[1] * (weights.ndim - 1 - layer.summed_axes[0]))
        codes, scales = rounded_weights(weights, layer.summed_axes)
        parts = self._weight(f"{layer.name}/weights", codes), self._weight(f"{layer.name}/scales", scales)
        return self._dequantized(layer.name, *parts, layer.dtype)

    def _scale(self, ref: Ref) -> Array:
        return scale_of(self._limits[self.placement.origin(ref)])

    def _codes_of(self, ref: Ref, dtype: DType) -> Ref:
        if ref in self._codes:
            return self._codes[ref]
        name = ref.node
        if node := self.placement.commuting(ref):
            inputs = self._codes_of(node.inputs[0], dtype), *node.inputs[1:]
            x = self._add(name, node.op, *inputs, **{**node.attrs, "T": I8})
        else:
            # As a weight, and not a constant, it lets layers of one shape share their kernels.
            inverse = self._weight(f"{name}/inverse_scale", np.array(1 / self._scale(ref), F32))
            x = self._add(name, "Mul", self._cast(name, ref, dtype, F32), inverse, T=F32)
            if self._ops.get(name) not in ("Relu", "Relu6"):
                x = self._with(name, "Maximum", x, -LARGEST_CODE)
            x = self._add(name, "Round", self._with(name, "Minimum", x, LARGEST_CODE), T=F32)
            x = self._cast(name, x, F32, I8)
        self._codes[ref] = x
        return x

    def _dequantized(self, name: str, codes: Ref, scale: Ref, dtype: DType) -> Ref:
        return self._cast(
            name, self._add(name, "Mul", self._cast(name, codes, I8, F32), scale, T=F32), F32, dtype
        )

    def _cast(self, name: str, x: Ref, source: DType, target: DType) -> Ref:
        return x if source == target else self._add(name, "Cast", x, SrcT=source, DstT=target, Truncate=False)

    def _with(self, name: str, op: str, x: Ref, number: float) -> Ref:
        return self._add(name, op, x, self._add(name, "Const", dtype=F32, value=np.array(number, F32)), T=F32)

    def _add(self, name: str, op: str, /, *inputs: Ref, **attrs: Any) -> Ref:
        self.nodes.append(TFNode(self._fresh(f"{name}/int8/{op}"), op, inputs, attrs))
        return Ref(self.nodes[-1].name)

    def _weight(self, wanted: str, array: Array) -> Ref:
        self.weights[name := self._fresh(wanted)] = array
        return Ref(name)

    def _fresh(self, wanted: str) -> str:
        name, number = wanted, 0
        while name in self._taken:
            name = f"{wanted}_{(number := number + 1)}"
        self._taken.add(name)
        return name
