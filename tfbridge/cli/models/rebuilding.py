"""Builds a TensorFlow function from plain nodes, so that stock TensorFlow can run a bundle or a cluster."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoNode
from tfbridge.bridge.graph.nodes import op_def
from tfbridge.bridge.models import reference
from tfbridge.bridge.native.private import op_def_library
from tfbridge.cli.models.base import Runner
from tfbridge.cli.models.running import refusals, runner
from tfbridge.ir import Array
from tfbridge.translate import ForeignType, Ref, Subgraph, TFNode

_PRODUCTS = ("MatMul", "BatchMatMul", "Einsum", "Conv", "DepthwiseConv")


def stock_runner(
    subgraph: Subgraph, weights: Sequence[Array], precision: str = "float32", jit_compile: bool = False
) -> Runner:
    """`precision` is what float32 products round to. "float64" widens every op that TensorFlow can."""
    constants = [tf.constant(weight) for weight in weights]

    def model(*inputs: Any) -> list[Any]:
        return _inline(subgraph, [*inputs, *constants])

    function = tf.function(model, autograph=False, jit_compile=jit_compile or None)

    def run_rewritten(arrays: Sequence[Array]) -> list[Array]:
        with refusals():
            concrete = function.get_concrete_function(*map(tf.constant, arrays))
            with (
                reference.in_float64(concrete)
                if precision == "float64"
                else reference.with_rounded_products(concrete, precision, _PRODUCTS, precision != "tf32")
            ) as run:
                return run(arrays)

    return runner(function) if precision == "float32" else run_rewritten


def _inline(subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
    values = {Ref(port.name): x for port, x in zip(subgraph.inputs + subgraph.weights, arguments)}
    for node in subgraph.nodes:
        results = _node(node, [values[ref] for ref in node.inputs])
        values.update((Ref(node.name, number), x) for number, x in enumerate(results))
    return [values[ref] for ref in subgraph.outputs]


def _node(node: TFNode, inputs: list[Any]) -> Sequence[Any]:
    attrs = node.attrs
    if node.op == "Const":
        return [tf.constant(np.array(attrs["value"]))]
    if node.op == "Assert":
        tf.raw_ops.Assert(condition=inputs[0], data=[" ".join(attrs["message"]), *inputs[1:]])
        return []
    if node.op in kinds.LOOPS:
        return _loop(attrs["cond"], attrs["body"], inputs)
    if node.op in kinds.STRUCTURED:
        bodies = attrs.get("branches") or (attrs["then_branch"], attrs["else_branch"])
        branches = [functools.partial(_inline, body, inputs[1:]) for body in bodies]
        if node.op in kinds.CASES:
            return tf.nest.flatten(tf.switch_case(inputs[0], branches))
        return tf.nest.flatten(tf.cond(tf.cast(inputs[0], tf.bool), *branches))
    if node.op in ("QuantizeV2", "Dequantize"):
        return _with_quantized_types(node, inputs)
    return _plain(node, inputs)


def _loop(cond: Subgraph, body: Subgraph, variables: list[Any]) -> list[Any]:
    loose = [x if x.dtype == tf.variant else _without_shape(x) for x in variables]
    results = tf.while_loop(
        lambda *each: _inline(cond, each)[0],
        lambda *each: _inline(body, each),
        loose,
        shape_invariants=[tf.TensorShape(None)] * len(loose),
    )
    return list(tf.nest.flatten(results))


def _plain(node: TFNode, inputs: list[Any]) -> list[Any]:
    definition = op_def(node.op)
    assert definition is not None
    attrs = {
        a.name: op_def_library.value_to_attr_value(_to_tensorflow(node.attrs[a.name]), a.type, a.name)
        for a in definition.attr
        if a.name in node.attrs
    }
    types = map(tf.as_dtype, ProtoNode(node.name, node.op, attr=attrs).input_types())
    inputs = [x if x.dtype == dtype else tf.cast(x, dtype) for x, dtype in zip(inputs, types)]
    return list(
        tf.compat.v1.get_default_graph().create_op(node.op, inputs, attrs=attrs, name=node.op).outputs
    )


def _with_quantized_types(node: TFNode, inputs: list[Any]) -> list[Any]:
    """A bundle holds qint8 and its kin as plain integers."""
    attrs = {name: _to_tensorflow(value) for name, value in node.attrs.items() if name != "T"}
    plain, (x, low, high) = node.attrs["T"], inputs
    kind = tf.as_dtype(f"q{plain.name}")
    if node.op == "Dequantize":
        return [tf.raw_ops.Dequantize(input=tf.bitcast(x, kind), min_range=low, max_range=high, **attrs)]
    codes, *ends = tf.raw_ops.QuantizeV2(input=x, min_range=low, max_range=high, T=kind, **attrs)
    return [tf.bitcast(codes, plain), *ends]


def _without_shape(x: Any) -> Any:
    return tf.raw_ops.PlaceholderWithDefault(input=x, shape=None)


def _to_tensorflow(value: Any) -> Any:
    if isinstance(value, np.dtype | ForeignType):
        return tf.as_dtype(value.name)
    return [_to_tensorflow(item) for item in value] if isinstance(value, tuple) else value
