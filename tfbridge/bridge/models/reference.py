"""Has stock TensorFlow run a traced model at another precision.

The graph is rewritten, not the model: many layers name float32 in their code, whatever their dtype policy.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.types_pb2 import (
    DT_BFLOAT16,
    DT_COMPLEX64,
    DT_COMPLEX128,
    DT_DOUBLE,
    DT_FLOAT,
    DT_HALF,
    DT_INT32,
)

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoNode, constant_attrs, type_attr
from tfbridge.bridge.graph.graph_defs import all_nodes
from tfbridge.bridge.graph.nodes import format_input, op_def
from tfbridge.bridge.native.private import kernels
from tfbridge.ir import Array
from tfbridge.translate import Ref

Runner = Callable[[Sequence[Any]], list[Array]]
Opened = contextlib.AbstractContextManager[Runner]
_Wider = Mapping[int, int]
_Change = Callable[["_Body", str, int], str]
"""Takes an edge and its dtype, and returns the edge to read in its place."""

_TO_DOUBLE = {DT_HALF: DT_DOUBLE, DT_BFLOAT16: DT_DOUBLE, DT_FLOAT: DT_DOUBLE, DT_COMPLEX64: DT_COMPLEX128}
_BOUND_TO_DTYPE = ("Bitcast", "StatelessRandom", "StatelessTruncated")
"""In a wider type these give other numbers, not closer ones."""
_TF32_LAST_PLACE = 1 << 13


def in_float64(function: Any) -> Opened:
    """An op that has no float64 kernel keeps its precision, and so does index arithmetic."""
    graph_def = _widened(function, _TO_DOUBLE)
    index_arithmetic = _copy_index_arithmetic(function.graph)
    for node in graph_def.node:
        if node.name in index_arithmetic:
            node.CopyFrom(index_arithmetic.pop(node.name))
    graph_def.node.extend(index_arithmetic.values())
    return _session(function, graph_def, _TO_DOUBLE)


def in_float32(function: Any, rounded: bool = False) -> Opened:
    """A float16 model in float32. With `rounded`, what passes between its ops is still rounded to float16.

    That stands in for TensorFlow's float16 kernels, which take minutes over a large model on a CPU.
    """
    graph_def = _widened(function, {DT_HALF: DT_FLOAT})
    body, nodes = _Body(graph_def.node), {node.name: node for node in graph_def.node}
    for op in function.graph.get_operations() if rounded else ():
        edges = nodes[op.name].input
        for position, operand in enumerate(op.inputs):
            # An op that has no float32 kernel reads a cast to float16 already.
            if operand.dtype == tf.float16 and DT_HALF not in ProtoNode.read(nodes[op.name]).input_types():
                edges[position] = body.rounded(edges[position], "float16")
    return _session(function, graph_def, {DT_HALF: DT_FLOAT})


def with_rounded_products(
    function: Any, precision: str, ops: tuple[str, ...], results: bool = False
) -> Opened:
    """A float32 model in which the ops that start with one of `ops` round as tensor cores do.

    Their operands are rounded to `precision`, and with `results` their results too.
    """

    def rounded(body: _Body, edge: str, dtype: int) -> str:
        return body.rounded(edge, precision) if dtype == DT_FLOAT else edge

    graph_def = _graph_def(function)
    for body in _bodies(graph_def):
        body.surround(
            [node for node in body.nodes if node.op.startswith(ops)], rounded, rounded if results else None
        )
    return _session(function, graph_def, {})


@dataclass(frozen=True)
class _Body:
    """The nodes of a graph or of a function, which spell their edges differently."""

    nodes: Any
    function_results: Any = None

    def add(self, op: str, output: str, *inputs: str, **attrs: AttrValue) -> str:
        name = f"tfbridge_reference_{len(self.nodes)}"
        self.nodes.add(name=name, op=op, input=inputs, attr=attrs)
        return name if self.function_results is None else f"{name}:{output}:0"

    def cast(self, edge: str, old: int, new: int) -> str:
        return edge if old == new else self.add("Cast", "y", edge, SrcT=type_attr(old), DstT=type_attr(new))

    def rounded(self, edge: str, precision: str) -> str:
        if precision != "tf32":
            half = tf.as_dtype(precision).as_datatype_enum
            return self.cast(self.cast(edge, DT_FLOAT, half), half, DT_FLOAT)
        real, integer = type_attr(DT_FLOAT), type_attr(DT_INT32)
        bits = self.add("Bitcast", "output", edge, T=real, type=integer)
        for op, number in ("AddV2", _TF32_LAST_PLACE // 2), ("BitwiseAnd", -_TF32_LAST_PLACE):
            bits = self.add(
                op, "z", bits, self.add("Const", "output", **constant_attrs(number, DT_INT32)), T=integer
            )
        return self.add("Bitcast", "output", bits, T=integer, type=real)

    def surround(self, chosen: list[NodeDef], before: _Change, after: _Change | None) -> None:
        readers = list(self.nodes)
        if after:
            moves = {edge: after(self, edge, dtype) for node in chosen for edge, dtype in self._outputs(node)}
            for node in readers:
                node.input[:] = [moves.get(edge, edge) for edge in node.input]
            for name, edge in list((self.function_results or {}).items()):
                self.function_results[name] = moves.get(edge, edge)
        for node in chosen:
            for position, dtype in enumerate(ProtoNode.read(node).input_types()):
                node.input[position] = before(self, node.input[position], dtype)

    def _outputs(self, node_def: NodeDef) -> list[tuple[str, int]]:
        node = ProtoNode.read(node_def)
        if self.function_results is None:
            return [(format_input(Ref(node.name, n)), dtype) for n, dtype in enumerate(node.output_types())]
        return [
            (f"{node.name}:{output.name}:{number}", dtype)
            for output in getattr(op_def(node.op), "output_arg", ())
            for number, dtype in enumerate(node.argument_types(output))
        ]


def _bodies(graph_def: GraphDef) -> list[_Body]:
    return [_Body(graph_def.node), *(_Body(each.node_def, each.ret) for each in graph_def.library.function)]


def _graph_def(function: Any) -> GraphDef:
    """The graph without the hints that record dtypes or call for XLA."""
    graph_def = GraphDef.FromString(function.graph.as_graph_def().SerializeToString())
    for body in graph_def.library.function:
        body.ClearField("arg_attr")
        body.attr.pop(kinds.MUST_COMPILE, None)
        for argument in (*body.signature.input_arg, *body.signature.output_arg):
            argument.ClearField("handle_data")
            argument.ClearField("experimental_full_type")
    for node in all_nodes(graph_def):
        node.ClearField("experimental_type")
        node.attr.pop(kinds.MUST_COMPILE, None)
    return graph_def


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
        if all(map(_can_be_copied, ops)):
            for op in ops:
                node = NodeDef(name=op.name if op is cast else f"narrow/{op.name}", op=op.type)
                node.input.extend(f"narrow/{x.name}" if x.dtype.is_floating else x.name for x in op.inputs)
                node.attr.MergeFrom(op.node_def.attr)
                copies[node.name] = node
    return copies


def _can_be_copied(op: Any) -> bool:
    """Functions and lists exist only in their widened form."""
    return op.type not in {"Placeholder", *kinds.STRUCTURED, *kinds.CALLS} and "TensorList" not in op.type


def _widened(function: Any, wider: _Wider) -> GraphDef:
    """Every edge is wide. What an op can only read or make narrow is cast."""
    graph_def = _graph_def(function)
    for each in graph_def.library.function:
        for argument in (*each.signature.input_arg, *each.signature.output_arg):
            argument.type = wider.get(argument.type, argument.type)
    for node in all_nodes(graph_def):
        if not node.op.startswith(_BOUND_TO_DTYPE) and _has_kernel(node, wider):
            for attr in node.attr.values():
                _widen_attr(attr, wider)
    for each in _bodies(graph_def):
        each.surround(
            list(each.nodes),
            lambda body, edge, dtype: body.cast(edge, wider.get(dtype, dtype), dtype),
            lambda body, edge, dtype: body.cast(edge, dtype, wider.get(dtype, dtype)),
        )
    return graph_def


def _has_kernel(node: NodeDef, wider: _Wider) -> bool:
    types = {name: wider.get(attr.type, attr.type) for name, attr in node.attr.items() if attr.type}

    def admits(constraints: Any) -> bool:
        allowed = ((types.get(each.name), each.allowed_values.list.type) for each in constraints)
        return all(dtype in choices for dtype, choices in allowed if dtype and choices)

    cpu_kernels = _cpu_kernels(node.op)
    is_declared = admits(getattr(op_def(node.op), "attr", ()))
    return is_declared and (not cpu_kernels or any(admits(kernel.constraint) for kernel in cpu_kernels))


@functools.lru_cache(maxsize=4096)
def _cpu_kernels(op: str) -> list[Any]:
    return [
        kernel for kernel in kernels.get_registered_kernels_for_op(op).kernel if kernel.device_type == "CPU"
    ]


def _widen_attr(attr: AttrValue, wider: _Wider) -> None:
    match attr.WhichOneof("value"):
        case "type":
            attr.type = wider.get(attr.type, attr.type)
        case "list":
            attr.list.type[:] = [wider.get(enum, enum) for enum in attr.list.type]
        case "tensor" if attr.tensor.dtype in wider:
            attr.tensor.CopyFrom(tf.make_tensor_proto(_widen_array(tf.make_ndarray(attr.tensor), wider)))


def _widen_array(value: Any, wider: _Wider) -> Array:
    array = np.asarray(value)
    wide = wider.get(tf.as_dtype(array.dtype).as_datatype_enum)
    return array.astype(tf.as_dtype(wide).as_numpy_dtype) if wide else array


@contextlib.contextmanager
def _session(function: Any, graph_def: GraphDef, wider: _Wider) -> Iterator[Runner]:
    names = [tensor.name for tensor in function.graph.inputs]
    captured = zip(names[len(names) - len(function.captured_inputs) :], function.captured_inputs)
    variables = {id(variable.handle): variable for variable in function.variables}
    handles, assignments, initial, constants = {}, [], {}, {}
    values = [
        (name, id(x) in variables, _widen_array(variables.get(id(x), x).numpy(), wider))
        for name, x in captured
    ]
    with tf.Graph().as_default() as graph:
        for number, (name, is_variable, value) in enumerate(values):
            if is_variable:
                handles[name] = tf.raw_ops.VarHandleOp(
                    dtype=value.dtype, shape=value.shape, shared_name=f"variable_{number}"
                )
                fed = tf.compat.v1.placeholder(value.dtype, value.shape)
                assignments.append(tf.raw_ops.AssignVariableOp(resource=handles[name], value=fed))
                initial[fed] = value
            else:
                constants[f"model/{name}"] = value
        tf.import_graph_def(graph_def, handles, name="model")
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    outputs = [f"model/{tensor.name}" for tensor in function.graph.outputs]

    def run(inputs: Sequence[Any]) -> list[Array]:
        feeds = {f"model/{name}": _widen_array(x, wider) for name, x in zip(names, inputs)}
        return list(map(np.asarray, session.run(outputs, feeds | constants)))

    with contextlib.closing(tf.compat.v1.Session(graph=graph, config=config)) as session:
        session.run(assignments, initial)
        yield run
