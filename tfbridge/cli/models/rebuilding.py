"""Builds a TensorFlow function from plain nodes, so that stock TensorFlow can run a bundle or a cluster."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoNode
from tfbridge.bridge.graph.nodes import op_def
from tfbridge.bridge.native.private import kernels, op_def_library
from tfbridge.cli.models.base import Runner
from tfbridge.cli.models.running import runner
from tfbridge.ir import Array
from tfbridge.translate import ForeignType, Ref, Subgraph, TFNode

_WIDER = {
    tf.float16: tf.float64,
    tf.bfloat16: tf.float64,
    tf.float32: tf.float64,
    tf.complex64: tf.complex128,
}
_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv", "DepthwiseConv")
_TF32_DROPPED_BITS = 13


def stock_runner(
    subgraph: Subgraph, weights: Sequence[Array], precision: str = "float32", jit_compile: bool = False
) -> Runner:
    """`precision` is what float32 products round to. "float64" widens every op that TensorFlow can."""
    builder, constants = _Builder(precision), [tf.constant(weight) for weight in weights]

    def model(*inputs: Any) -> list[Any]:
        return builder.inline(subgraph, [builder.widened(x) for x in (*inputs, *constants)])

    return runner(tf.function(model, autograph=False, jit_compile=jit_compile or None))


@dataclass(frozen=True)
class _Builder:
    precision: str

    def widened(self, x: Any) -> Any:
        return (
            tf.cast(x, _WIDER.get(x.dtype, x.dtype))
            if self.precision == "float64" and x.dtype in _WIDER
            else x
        )

    def inline(self, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        values = {Ref(port.name): x for port, x in zip(subgraph.inputs + subgraph.weights, arguments)}
        for node in subgraph.nodes:
            results = self._node(node, [values[ref] for ref in node.inputs])
            values.update((Ref(node.name, number), self.widened(x)) for number, x in enumerate(results))
        return [values[ref] for ref in subgraph.outputs]

    def _node(self, node: TFNode, inputs: list[Any]) -> Sequence[Any]:
        attrs = node.attrs
        if node.op == "Const":
            return [tf.constant(np.array(attrs["value"]))]
        if node.op == "Assert":
            tf.raw_ops.Assert(condition=inputs[0], data=[" ".join(attrs["message"]), *inputs[1:]])
            return []
        if node.op in kinds.LOOPS:
            return self._loop(attrs["cond"], attrs["body"], inputs)
        if node.op in kinds.STRUCTURED:
            bodies = attrs.get("branches") or (attrs["then_branch"], attrs["else_branch"])
            branches = [functools.partial(self.inline, body, inputs[1:]) for body in bodies]
            if node.op in kinds.CASES:
                return tf.nest.flatten(tf.switch_case(inputs[0], branches))
            return tf.nest.flatten(tf.cond(tf.cast(inputs[0], tf.bool), *branches))
        if node.op.startswith(_PRODUCTS) and inputs[-1].dtype == tf.float32:
            results = self._plain(node, list(map(self._rounded, inputs)))
            return results if self.precision == "tf32" else list(map(self._rounded, results))
        return self._plain(node, inputs)

    def _loop(self, cond: Subgraph, body: Subgraph, variables: list[Any]) -> list[Any]:
        loose = [x if x.dtype == tf.variant else _without_shape(x) for x in variables]
        results = tf.while_loop(
            lambda *each: self.inline(cond, each)[0],
            lambda *each: self.inline(body, each),
            loose,
            shape_invariants=[tf.TensorShape(None)] * len(loose),
        )
        return list(tf.nest.flatten(results))

    def _rounded(self, x: Any) -> Any:
        if x.dtype != tf.float32 or self.precision in ("float32", "float64"):
            return x
        if self.precision != "tf32":
            return tf.cast(tf.cast(x, self.precision), tf.float32)
        bits = tf.bitcast(x, tf.int32) + (1 << (_TF32_DROPPED_BITS - 1))
        return tf.bitcast(tf.bitwise.bitwise_and(bits, -(1 << _TF32_DROPPED_BITS)), tf.float32)

    def _plain(self, node: TFNode, inputs: list[Any]) -> list[Any]:
        definition = op_def(node.op)
        assert definition is not None
        values = {a.name: _to_tensorflow(node.attrs[a.name]) for a in definition.attr if a.name in node.attrs}
        if self.precision == "float64" and node.op != "Bitcast":
            wide = {name: _wider(value) for name, value in values.items()}
            values = wide if _has_kernel(node.op, wide) else values
        attrs = {
            a.name: op_def_library.value_to_attr_value(values[a.name], a.type, a.name)
            for a in definition.attr
            if a.name in values
        }
        types = map(tf.as_dtype, ProtoNode(node.name, node.op, attr=attrs).input_types())
        inputs = [x if x.dtype == dtype else tf.cast(x, dtype) for x, dtype in zip(inputs, types)]
        return list(
            tf.compat.v1.get_default_graph().create_op(node.op, inputs, attrs=attrs, name=node.op).outputs
        )


def _without_shape(x: Any) -> Any:
    return tf.raw_ops.PlaceholderWithDefault(input=x, shape=None)


def _to_tensorflow(value: Any) -> Any:
    if isinstance(value, np.dtype | ForeignType):
        return tf.as_dtype(value.name)
    return [_to_tensorflow(item) for item in value] if isinstance(value, tuple) else value


def _wider(value: Any) -> Any:
    if isinstance(value, list):
        return [_wider(item) for item in value]
    return _WIDER.get(value, value) if isinstance(value, tf.DType) else value


def _has_kernel(op: str, attrs: dict[str, Any]) -> bool:
    types = {name: value.as_datatype_enum for name, value in attrs.items() if isinstance(value, tf.DType)}
    definition = op_def(op)
    declared = [(a.name, a.allowed_values.list.type) for a in getattr(definition, "attr", ())]

    def admits(constraints: list[tuple[str, Any]]) -> bool:
        return all(types[name] in allowed for name, allowed in constraints if name in types and allowed)

    return admits(declared) and any(
        admits([(each.name, each.allowed_values.list.type) for each in kernel.constraint])
        for kernel in _cpu_kernels(op)
    )


@functools.cache
def _cpu_kernels(op: str) -> list[Any]:
    return [
        kernel for kernel in kernels.get_registered_kernels_for_op(op).kernel if kernel.device_type == "CPU"
    ]
