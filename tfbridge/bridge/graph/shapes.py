"""What is known of a tensor's shape before the graph runs."""

import ctypes
from collections.abc import Callable
from dataclasses import replace

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.grappler.costs.op_performance_data_pb2 import OpInfo

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, placeholder
from tfbridge.bridge.graph.nodes import PartialShape, to_shape
from tfbridge.bridge.native import c_api
from tfbridge.errors import BridgeError
from tfbridge.translate import Ref
from tfbridge.translate.ports import is_shape_sized

InferShape = Callable[[Ref], PartialShape]

_SHAPED = kinds.REFERENCE_VARIABLES | {"Placeholder", "PlaceholderWithDefault"}


def declared_shape(graph: ProtoGraph, ref: Ref) -> PartialShape:
    """The shape that the attributes of a tensor's node, or of its variable's handle, give it."""
    node = graph.nodes[ref.node]
    if node.op in kinds.FORWARDS:
        return _first_known(graph, ref)
    if node.op == "Const":
        return to_shape(node.attr["value"].tensor.tensor_shape)
    if node.op in _SHAPED and "shape" in node.attr:
        return to_shape(node.attr["shape"].shape)
    if node.op == "ReadVariableOp":
        handle = graph.nodes[graph.origin(node.inputs[0], kinds.FORWARDS).node]
        if handle.op == "VarHandleOp":
            return to_shape(handle.attr["shape"].shape)
        if shapes := handle.get("_handle_shapes").list.shape:
            return to_shape(shapes[0])
    shapes = node.get("_output_shapes").list.shape
    return to_shape(shapes[ref.output]) if ref.output < len(shapes) else None


def _first_known(graph: ProtoGraph, ref: Ref) -> PartialShape:
    """The shape of what a chain of nodes passes on, as its source or else one of them declares it."""
    shape = declared_shape(graph, graph.origin(ref, kinds.FORWARDS))
    while shape is None and (node := graph.nodes[ref.node]).op in kinds.FORWARDS:
        shapes = node.get("_output_shapes").list.shape
        shape, ref = to_shape(shapes[0]) if shapes else None, node.inputs[0]
    return shape


def shape_attrs(shape: PartialShape, key: str = "_output_shapes") -> dict[str, AttrValue]:
    """The attributes by which a node declares a shape."""
    return {} if shape is None else {key: AttrValue(list={"shape": [tf.TensorShape(shape).as_proto()]})}


def port_for(graph: ProtoGraph, ref: Ref, name: str, enum: int) -> ProtoNode:
    """A tensor's stand-in in a cluster. It keeps a declared shape that is small enough to hold sizes."""
    node, shape = placeholder(name, enum), declared_shape(graph, ref)
    if enum not in (tf.int32.as_datatype_enum, tf.int64.as_datatype_enum) or not is_shape_sized(shape):
        return node
    return replace(node, attr={**node.attr, "shape": AttrValue(shape=tf.TensorShape(shape).as_proto())})


class InferredShapes:
    """Grappler's shape inference over the item that the plugin was given. It runs at the first question."""

    def __init__(self, item: int) -> None:
        self._item = item
        self._properties: int | None = None
        self._failed = False

    def __call__(self, ref: Ref) -> PartialShape:
        try:
            outputs = [] if self._failed else self._outputs(ref.node.encode())
        except BridgeError:
            self._failed, outputs = True, []
        if ref.output >= len(outputs):
            return None
        return to_shape(OpInfo.TensorProperties.FromString(outputs[ref.output]).shape)

    def close(self) -> None:
        if self._properties:
            c_api.delete_properties(self._properties)
        self._properties = None

    def _outputs(self, name: bytes) -> list[bytes]:
        if self._properties is None:
            self._properties = c_api.new_properties(self._item)
            with c_api.checked_status() as status:
                # Trust the shapes of what is fed, fold nothing more than usual, and keep no values.
                c_api.infer_statically(self._properties, True, False, False, False, status)
        count = ctypes.c_int()
        with c_api.checked_status() as status:
            c_api.count_output_properties(self._properties, name, ctypes.byref(count), status)
            buffers = [c_api.new_buffer() for _ in range(count.value)]
            pointers = (ctypes.POINTER(c_api.TFBuffer) * count.value)(*buffers)
            c_api.get_output_properties(self._properties, name, pointers, count, status)
            return list(map(c_api.take_bytes, buffers))
