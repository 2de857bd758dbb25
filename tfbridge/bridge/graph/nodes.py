"""Reads TensorFlow's protos into the plain records that translators take."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.node_def_pb2 import NodeDef
from tensorflow.core.framework.op_def_pb2 import OpDef
from tensorflow.core.framework.tensor_pb2 import TensorProto
from tensorflow.core.framework.tensor_shape_pb2 import TensorShapeProto

from tfbridge.bridge.native.private import op_def_registry
from tfbridge.ir import Array, DType
from tfbridge.ir.types import DTYPE_BY_NAME
from tfbridge.translate import ForeignType, Ref, TFNode

CONTROL = -1
"""The output number of a control edge."""

PartialShape = tuple[int | None, ...] | None


def parse_input(text: str) -> Ref:
    """The edge that "node", "node:1" or "^node" stands for."""
    if text.startswith("^"):
        return Ref(text[1:], CONTROL)
    name, colon, number = text.rpartition(":")
    return Ref(name, int(number)) if colon and number.isdigit() else Ref(text)


def format_input(ref: Ref) -> str:
    if ref.output == CONTROL:
        return f"^{ref.node}"
    return f"{ref.node}:{ref.output}" if ref.output else ref.node


def op_def(op: str) -> OpDef | None:
    """The definition of a registered op; None for a function's name."""
    return op_def_registry.get(op)


@functools.cache
def to_dtype(enum: int) -> DType | ForeignType:
    name = tf.as_dtype(enum).name if enum else "invalid"
    # qint8 and its kin are plain integers to the IR.
    return DTYPE_BY_NAME.get(name.removeprefix("q"), ForeignType(name))


def to_shape(shape: TensorShapeProto) -> PartialShape:
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def to_array(tensor: TensorProto) -> Array:
    """A read-only array. One value repeated takes no memory, and strings become text."""
    shape = tuple(dim.size for dim in tensor.tensor_shape.dim)
    dtype = to_dtype(tensor.dtype)
    if tensor.dtype == tf.string.as_datatype_enum:
        return np.vectorize(_text, otypes=[object])(tf.make_ndarray(tensor))
    if isinstance(dtype, ForeignType):
        return np.broadcast_to(np.array(None), shape)
    if content := tensor.tensor_content:
        return np.frombuffer(content, dtype).reshape(shape)
    if 0 in shape:
        return np.zeros(shape, dtype)
    # TensorFlow repeats the last listed value, so a list that is the same throughout needs one element.
    listed = max(
        (len(value) for field, value in tensor.ListFields() if field.name.endswith("_val")), default=0
    )
    if listed > (2 if dtype.kind == "c" else 1):
        return tf.make_ndarray(tensor).astype(dtype, copy=False)
    element = TensorProto()
    element.CopyFrom(tensor)
    element.ClearField("tensor_shape")
    return np.broadcast_to(tf.make_ndarray(element).astype(dtype), shape)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


_READERS: dict[str, Callable[[Any], Any]] = {
    "s": _text,
    "i": int,
    "f": float,
    "b": bool,
    "type": to_dtype,
    "shape": to_shape,
    "tensor": to_array,
    "func": lambda function: function.name,
}


def to_value(attr: AttrValue) -> Any:
    """An attribute as a Python value. A function is given by its name."""
    kind = attr.WhichOneof("value")
    if kind == "list":
        return tuple(_READERS[field.name](item) for field, items in attr.list.ListFields() for item in items)
    return _READERS[kind](getattr(attr, kind)) if kind in _READERS else None


@functools.lru_cache(maxsize=4096)
def _defaults(op: str) -> dict[str, Any]:
    definition = op_def(op)
    attrs = definition.attr if definition else ()
    return {attr.name: to_value(attr.default_value) for attr in attrs if attr.HasField("default_value")}


def to_attrs(node: NodeDef) -> dict[str, Any]:
    """Every attribute, defaults too, but none of the runtime's own, whose names start with an underscore."""
    given = {name: to_value(node.attr[name]) for name in sorted(node.attr) if not name.startswith("_")}
    return _defaults(node.op) | given


def to_node(node: NodeDef) -> TFNode:
    """The node without its control edges."""
    inputs = tuple(parse_input(text) for text in node.input if not text.startswith("^"))
    return TFNode(node.name, node.op, inputs, to_attrs(node))
