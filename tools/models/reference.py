"""Has stock TensorFlow run a traced model at another precision.

The graph is rewritten, not the model: many layers name float32 in their code, whatever their dtype policy.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef

Runner = Callable[[Sequence[Any]], list[np.ndarray]]

_HALF, _FLOAT, _DOUBLE, _INT = (t.as_datatype_enum for t in (tf.float16, tf.float32, tf.float64, tf.int32))
_ALWAYS_FLOAT32 = ("ResizeBilinear",)
"""Ops whose output is float32 whatever they are given."""
_PRODUCT_OPERANDS = {
    "BatchMatMulV2": (0, 1),
    "BatchMatMulV3": (0, 1),
    "Conv2D": (0, 1),
    "Conv2DBackpropInput": (1, 2),
    "Einsum": (0, 1),
    "MatMul": (0, 1),
}


def in_float64(function: Any) -> contextlib.AbstractContextManager[Runner]:
    graph_def = _widened_graph_def(function, _DOUBLE)
    index_arithmetic = _copy_index_arithmetic(function.graph)
    for nodes, in_function in _bodies(graph_def):
        for node in list(nodes):
            if node.op in _ALWAYS_FLOAT32:
                _widen_output(nodes, node, in_function)
    for node in graph_def.node:
        if node.name in index_arithmetic:
            node.CopyFrom(index_arithmetic.pop(node.name))
    graph_def.node.extend(index_arithmetic.values())
    return _session(function, graph_def, partial(_widen_array, wide=_DOUBLE))


def in_float32(function: Any, rounded: bool = False) -> contextlib.AbstractContextManager[Runner]:
    """A float16 model in float32. With `rounded`, what passes between its ops is still rounded to float16.

    That stands in for TensorFlow's float16 kernels, which take minutes over a large model on a CPU.
    """
    graph_def = _widened_graph_def(function, _FLOAT)
    if rounded:
        nodes, half, real = {n.name: n for n in graph_def.node}, AttrValue(type=_HALF), AttrValue(type=_FLOAT)
        for op in function.graph.get_operations():
            for position, operand in enumerate(op.inputs):
                if operand.dtype == tf.float16:
                    narrow, wide = (f"{op.name}/{word}_{position}" for word in ("narrowed", "widened"))
                    add = partial(graph_def.node.add, op="Cast")
                    add(name=narrow, input=[operand.name], attr={"SrcT": real, "DstT": half})
                    add(name=wide, input=[narrow], attr={"SrcT": half, "DstT": real})
                    nodes[op.name].input[position] = wide
    return _session(function, graph_def, partial(_widen_array, wide=_FLOAT))


def with_rounded_products(function: Any, mantissa_bits: int) -> contextlib.AbstractContextManager[Runner]:
    """A float32 model with the operands of products and convolutions rounded, as tensor cores round them."""
    graph_def = _graph_def(function)
    for nodes, in_function in _bodies(graph_def):
        for node in list(nodes):
            for position in _PRODUCT_OPERANDS.get(node.op, ()):
                if position < len(node.input) and node.attr.get("T", AttrValue()).type == _FLOAT:
                    _round_operand(nodes, node, position, mantissa_bits, in_function)
    return _session(function, graph_def, np.asarray)


def _graph_def(function: Any) -> GraphDef:
    """The graph without the hints that record dtypes or call for XLA."""
    graph_def = GraphDef.FromString(function.graph.as_graph_def().SerializeToString())
    for body in graph_def.library.function:
        body.ClearField("arg_attr")
        body.attr.pop("_XlaMustCompile", None)
        for argument in (*body.signature.input_arg, *body.signature.output_arg):
            argument.ClearField("handle_data")
            argument.ClearField("experimental_full_type")
    for nodes, _ in _bodies(graph_def):
        for node in nodes:
            node.ClearField("experimental_type")
            node.attr.pop("_XlaMustCompile", None)
    return graph_def


def _bodies(graph_def: GraphDef) -> list[tuple[Any, bool]]:
    return [(graph_def.node, False), *((body.node_def, True) for body in graph_def.library.function)]


def _copy_index_arithmetic(graph: Any) -> dict[str, NodeDef]:
    """Each cast to an integer whose operand comes from integers and constants, with a copy of that work.

    It must keep its precision. T5 truncates logarithms to find a position's bucket, and in float64 some fall
    into the next one, which makes another model.
    """
    copies: dict[str, NodeDef] = {}
    for cast in graph.get_operations():
        if cast.type != "Cast" or not cast.outputs[0].dtype.is_integer:
            continue
        ops = [cast]
        for op in ops:
            ops += {x.op for x in op.inputs if x.dtype.is_floating or x.dtype == tf.resource} - set(ops)
        if all(op.type != "Placeholder" for op in ops):
            for op in ops:
                node = NodeDef(name=op.name if op is cast else f"narrow/{op.name}", op=op.type)
                node.input.extend(f"narrow/{x.name}" if x.dtype.is_floating else x.name for x in op.inputs)
                node.attr.MergeFrom(op.node_def.attr)
                copies[node.name] = node
    return copies


def _widened_graph_def(function: Any, wide: int) -> GraphDef:
    graph_def = _graph_def(function)
    for body in graph_def.library.function:
        for argument in (*body.signature.input_arg, *body.signature.output_arg):
            argument.type = _widened(argument.type, wide)
    for nodes, _ in _bodies(graph_def):
        for node in nodes:
            for attr in node.attr.values():
                _widen_attr(attr, wide)
    return graph_def


def _widened(enum: int, wide: int) -> int:
    return wide if enum in (_HALF, _FLOAT) else enum


def _widen_array(value: Any, wide: int) -> np.ndarray:
    array = np.asarray(value)
    return array.astype(tf.as_dtype(wide).as_numpy_dtype) if array.dtype.kind == "f" else array


def _widen_attr(attr: AttrValue, wide: int) -> None:
    match attr.WhichOneof("value"):
        case "type":
            attr.type = _widened(attr.type, wide)
        case "list":
            attr.list.type[:] = [_widened(enum, wide) for enum in attr.list.type]
        case "tensor" if attr.tensor.dtype in (_HALF, _FLOAT):
            attr.tensor.CopyFrom(tf.make_tensor_proto(_widen_array(tf.make_ndarray(attr.tensor), wide)))


def _widen_output(nodes: Any, node: NodeDef, in_function: bool) -> None:
    if in_function:
        raise NotImplementedError(f"{node.op} {node.name!r} inside a function cannot be run in float64.")
    narrow = nodes.add()
    narrow.CopyFrom(node)
    narrow.name += "/float32"
    types = {"SrcT": AttrValue(type=_FLOAT), "DstT": AttrValue(type=_DOUBLE)}
    node.CopyFrom(NodeDef(name=node.name, op="Cast", input=[narrow.name], attr=types))


def _round_operand(nodes: Any, node: NodeDef, position: int, mantissa_bits: int, in_function: bool) -> None:
    def add(op: str, output: str, *inputs: str, **attrs: AttrValue) -> str:
        name = f"{node.name}/rounded_{len(nodes)}"
        nodes.add(name=name, op=op, input=inputs, attr=attrs)
        return f"{name}:{output}:0" if in_function else name

    def constant(number: int) -> str:
        return add("Const", "output", dtype=integer, value=AttrValue(tensor=tf.make_tensor_proto(number)))

    real, integer, last_place = AttrValue(type=_FLOAT), AttrValue(type=_INT), 1 << (23 - mantissa_bits)
    bits = add("Bitcast", "output", node.input[position], T=real, type=integer)
    bits = add("AddV2", "z", bits, constant(last_place // 2), T=integer)
    bits = add("BitwiseAnd", "z", bits, constant(-last_place), T=integer)
    node.input[position] = add("Bitcast", "output", bits, T=integer, type=real)


@contextlib.contextmanager
def _session(function: Any, graph_def: GraphDef, convert: Callable[[Any], np.ndarray]) -> Iterator[Runner]:
    names = [tensor.name for tensor in function.graph.inputs]
    count = len(names) - len(function.captured_inputs)
    variables = {id(variable.handle): variable for variable in function.variables}
    captures = [
        (id(x) in variables, convert(variables.get(id(x), x).numpy())) for x in function.captured_inputs
    ]
    with tf.Graph().as_default() as graph:
        bound, assignments, values = {}, [], {}
        for number, (name, (is_variable, value)) in enumerate(zip(names[count:], captures)):
            if is_variable:
                bound[name] = tf.raw_ops.VarHandleOp(
                    dtype=value.dtype, shape=value.shape, shared_name=f"variable_{number}"
                )
                fed = tf.compat.v1.placeholder(value.dtype, value.shape)
                assignments.append(tf.raw_ops.AssignVariableOp(resource=bound[name], value=fed))
                values[fed] = value
            else:
                bound[name] = tf.constant(value)
        tf.import_graph_def(graph_def, bound, name="model")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    outputs = [f"model/{tensor.name}" for tensor in function.graph.outputs]
    with contextlib.closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
        session.run(assignments, values)
        yield lambda inputs: session.run(outputs, {f"model/{n}": convert(x) for n, x in zip(names, inputs)})
