"""Expands the ops that Grappler's remapper fuses, with oneDNN on or off, into the ops they stand for."""

import math
from collections.abc import Callable, Container, Iterator
from dataclasses import replace
from typing import Any

from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, type_attr
from tfbridge.bridge.graph.nodes import op_def
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.translate import Ref


class UnknownFusion(Exception):
    """The node has a step that is not known here, so it stays as it is."""


class Unfusing:
    """Spells the parts of one fused node. Those of an expansion that is given up are pruned."""

    def __init__(self, graph: ProtoGraph, fused: ProtoNode) -> None:
        self._graph, self.fused = graph, fused.provisional(divisible=True)
        self.parts: list[Ref] = []

    def __call__(self, op: str, *operands: Ref | float, **attr: AttrValue) -> Ref:
        """Add an op. It takes the fused node's attributes where their names agree."""
        definition = op_def(op)
        if definition is None:
            raise UnknownFusion
        enum = self.fused.attr["T"].type
        s = Speller(self._graph, self.fused, () if self.parts else self.fused.controls)
        inputs = [Term(s, x if isinstance(x, Ref) else self.constant(x, enum), enum) for x in operands]
        shared = {
            each.name: self.fused.attr[each.name] for each in definition.attr if each.name in self.fused.attr
        }
        self.parts.append(s.add(op, enum, *inputs, **shared | attr).ref)
        return self.parts[-1]

    def constant(self, value: Any, enum: int = types_pb2.DT_INT32) -> Ref:
        """It waits for the first part, which puts it in the same loop frame."""
        return Speller(self._graph, self.fused, [self.parts[0].node]).constant(value, enum).ref

    def text(self, key: str) -> list[str]:
        return [step.decode(errors="replace") for step in self.fused.get(key).list.s]


def _activation(e: Unfusing, name: str, x: Ref) -> Ref:
    match name:
        case "Identity" | "Relu" | "Relu6" | "Elu" | "Tanh" | "Sigmoid" | "Softplus":
            return e(name, x)
        case "LeakyRelu":
            has_alpha = e.fused.op != "_FusedBatchNormEx"
            return e(name, x, **({"alpha": e.fused.get("leakyrelu_alpha")} if has_alpha else {}))
        case "GeluExact":
            return e("Mul", e("Mul", x, 0.5), e("Erfc", e("Mul", x, -math.sqrt(0.5))))
        case "GeluApproximate":
            cubic = e("AddV2", x, e("Mul", e("Mul", e("Square", x), x), 0.044715))
            return e(
                "Mul", e("Mul", x, 0.5), e("AddV2", e("Tanh", e("Mul", cubic, math.sqrt(2 / math.pi))), 1.0)
            )
        case "_MklSwish":
            return e("Mul", x, e("Sigmoid", x))
        case "_MklFusedMish" | "Mish":
            return e("Mul", x, e("Tanh", e("Softplus", x)))
        case "_FusedHardSwish":
            return e("Mul", e("Mul", x, e("Relu6", e("AddV2", x, 3.0))), 1 / 6)
    raise UnknownFusion


def _epilogue(e: Unfusing, x: Ref, arguments: Iterator[Ref]) -> None:
    channels_first = e.fused.get("data_format").s.startswith(b"NC")
    for step in e.text("fused_ops"):
        if step == "BiasAdd":
            # oneDNN also fuses an Add whose operand has leading axes of size 1.
            bias = e("Reshape", next(arguments), e.constant([-1]))
            x = e("BiasAdd", x, bias, data_format=AttrValue(s=b"NCHW" if channels_first else b"NHWC"))
        elif step == "FusedBatchNorm":
            statistics = [next(arguments) for _ in range(4)]
            wide = type_attr(types_pb2.DT_FLOAT)
            if e.fused.attr["T"].type != wide.type:
                statistics = [e("Cast", each, SrcT=e.fused.attr["T"], DstT=wide) for each in statistics]
            x = e("Identity", e("FusedBatchNormV3", x, *statistics, U=wide, is_training=AttrValue(b=False)))
        elif step in ("Add", "Mul"):
            x = e("AddV2" if step == "Add" else step, x, next(arguments))
        else:
            x = _activation(e, step, x)
    if next(arguments, None):
        raise UnknownFusion


def _product(op: str) -> Callable[[Unfusing], None]:
    def expand(e: Unfusing) -> None:
        if e.fused.get("padding_list").list.i or e.fused.get("filter_format").s not in (b"", b"HWIO"):
            raise UnknownFusion
        x, y, *arguments = e.fused.inputs
        _epilogue(e, e(op, x, y), iter(arguments))

    return expand


def _unary_chain(e: Unfusing) -> None:
    x = e.fused.inputs[0]
    for op in e.text("op_names"):
        x = e("Reciprocal" if op == "Inv" else op, x)


def _lone_activation(e: Unfusing) -> None:
    _activation(e, e.fused.op, e.fused.inputs[0])


def _standardize(e: Unfusing, axes: list[int], scale: Ref, offset: Ref, layout: list[int]) -> Ref:
    x = e("Identity", e.fused.inputs[0])
    over, keep = e.constant(axes), AttrValue(b=True)
    centered = e("Sub", x, e("Mean", x, over, keep_dims=keep))
    variance = e("Mean", e("Square", centered), over, keep_dims=keep)
    standard = e("Mul", centered, e("Rsqrt", e("AddV2", variance, e.fused.get("epsilon").f)))
    scale, offset = (e("Reshape", each, e.constant(layout)) for each in (scale, offset))
    return e("AddV2", e("Mul", standard, scale), offset)


def _layer_norm(e: Unfusing) -> None:
    _standardize(e, [-1], e.fused.inputs[1], e.fused.inputs[2], [-1])


def _instance_norm(e: Unfusing) -> None:
    axes = list(e.fused.attr["reduction_axes"].list.i)
    layout = [-1] if 1 in axes else [-1] + [1] * len(axes)
    _epilogue(e, _standardize(e, axes, e.fused.inputs[1], e.fused.inputs[2], layout), iter(()))


def _batch_norm(e: Unfusing) -> None:
    x = e("FusedBatchNormV3", *e.fused.inputs[:5])
    for side_input in e.fused.inputs[5:]:
        x = e("AddV2", x, side_input)
    _activation(e, e.fused.get("activation_mode").s.decode(errors="replace"), x)


EXPANDERS: dict[str, Callable[[Unfusing], None]] = {
    "_FusedMatMul": _product("MatMul"),
    "_FusedConv2D": _product("Conv2D"),
    "_FusedConv3D": _product("Conv3D"),
    "_FusedDepthwiseConv2dNative": _product("DepthwiseConv2dNative"),
    "_MklFusedBatchMatMulV2": _product("BatchMatMulV2"),
    "_FusedBatchNormEx": _batch_norm,
    "_MklLayerNorm": _layer_norm,
    "_MklFusedInstanceNorm": _instance_norm,
    "_MklSwish": _lone_activation,
    "_MklFusedMish": _lone_activation,
    "_UnaryOpsComposition": _unary_chain,
}


def expand_fused_ops(graph: ProtoGraph, keep: Container[str]) -> None:
    moves: dict[Ref, Ref] = {}
    for node in graph.having(EXPANDERS):
        if node.name in keep:
            continue
        expansion = Unfusing(graph, node)
        try:
            EXPANDERS[node.op](expansion)
        except (UnknownFusion, StopIteration):
            continue
        first, last = expansion.parts[0].node, expansion.parts[-1].node
        graph.add(replace(graph.nodes.pop(last), name=node.name))
        # Only a batch norm has further outputs: its statistics.
        moves |= {Ref(node.name, i): Ref(first, i) for i in range(1, len(node.output_types()))}
    graph.redirect(moves)
