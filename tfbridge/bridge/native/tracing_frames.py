"""Reads the op that TensorFlow refused out of the locals of its own functions."""

from types import FrameType
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.node_def_pb2 import NodeDef


def failed_op(frame: FrameType) -> tuple[NodeDef, list[Any]] | None:
    """The op that one of TensorFlow's own frames was making, and its inputs."""
    if not frame.f_globals.get("__name__", "").startswith("tensorflow."):
        return None
    match frame.f_code.co_name, frame.f_locals:
        case "_create_c_op", {"node_def": node, "inputs": inputs}:
            return node, tf.nest.flatten(inputs)
        case "_einsum_v2", {"equation": str(equation), "inputs": inputs} if inputs:
            # tf.einsum refuses a malformed equation itself, before it makes an op.
            tensors = [tf.convert_to_tensor(x) if not isinstance(x, tf.Tensor) else x for x in inputs]
            node = NodeDef(name=frame.f_locals.get("name") or "einsum", op="Einsum")
            node.attr["equation"].s, node.attr["N"].i = "".join(equation.split()).encode(), len(tensors)
        case "matmul", {"a": a, "b": b, "a_shape": _, "adjoint_a": adj_x, "adjoint_b": adj_y} as given:
            # So does tf.matmul an operand whose rank is below 2.
            tensors, node = [a, b], NodeDef(name=(given["name"] or "MatMul").rstrip("/"), op="BatchMatMulV2")
            node.attr["adj_x"].b = bool(adj_x or given["transpose_a"])
            node.attr["adj_y"].b = bool(adj_y or given["transpose_b"])
        case _:
            return None
    node.attr["T"].type = tensors[0].dtype.as_datatype_enum
    return node, tensors
