"""Gives the shape errors that TensorFlow raises while tracing the bridge's detailed text."""

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import tensorflow as tf

from tfbridge import translate
from tfbridge.bridge.graph.nodes import to_dtype, to_node
from tfbridge.errors import ShapeError
from tfbridge.translate import ForeignType, Ref, TFNode


@contextlib.contextmanager
def detailed_shape_errors() -> Iterator[None]:
    """Turn the ValueError of an op whose operands do not fit into a ShapeError. Other errors pass."""
    was_filtering = tf.debugging.is_traceback_filtering_enabled()
    # The filter, which is set per thread, would remove the frames that hold the op and its operands.
    tf.debugging.disable_traceback_filtering()
    try:
        yield
    except ValueError as error:
        causes = list(_chain(error))
        detailed = next((cause for cause in causes if isinstance(cause, ShapeError)), None)
        message = str(detailed) if detailed else _describe(causes)
        if message is None or detailed is error:
            raise
        raise ShapeError(message) from error
    finally:
        if was_filtering:
            tf.debugging.enable_traceback_filtering()


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """The error and those that it wraps: AutoGraph and Keras raise a copy that quotes the first one."""
    while error is not None:
        yield error
        inner = error.__context__
        lines = str(inner).strip().splitlines()
        is_quoted = bool(lines) and lines[0].strip() in str(error)
        error = inner if is_quoted else None


def _describe(causes: Sequence[BaseException]) -> str | None:
    frames = [frame for cause in causes for frame, _ in traceback.walk_tb(cause.__traceback__)]
    for frame in reversed(frames):
        if failed := _failed_op(frame):
            node, tensors = failed
            if any(
                isinstance(to_dtype(x.dtype.as_datatype_enum), ForeignType) or x.shape.rank is None
                for x in tensors
            ):
                return None
            return translate.diagnose(node, [_operand(tensor) for tensor in tensors])
    return None


def _failed_op(frame: FrameType) -> tuple[TFNode, list[Any]] | None:
    """The op that one of TensorFlow's own frames was making, and its inputs."""
    if not frame.f_globals.get("__name__", "").startswith("tensorflow."):
        return None
    match frame.f_code.co_name, frame.f_locals:
        case "_create_c_op", {"node_def": node_def, "inputs": inputs}:
            tensors, node = tf.nest.flatten(inputs), to_node(node_def)
            name, op, attrs = node.name, node.op, node.attrs
        case "_einsum_v2", {"equation": str(equation), "inputs": inputs} if inputs:
            # tf.einsum refuses a malformed equation itself, before it makes an op.
            tensors = [tf.convert_to_tensor(x) if not isinstance(x, tf.Tensor) else x for x in inputs]
            name, op = frame.f_locals.get("name") or "einsum", "Einsum"
            dtype = to_dtype(tensors[0].dtype.as_datatype_enum)
            attrs = {"equation": "".join(equation.split()), "N": len(tensors), "T": dtype}
        case "matmul", {"a": a, "b": b, "a_shape": _, "adjoint_a": adj_x, "adjoint_b": adj_y} as given:
            # So does tf.matmul an operand whose rank is below 2.
            tensors, name, op = [a, b], (given["name"] or "MatMul").rstrip("/"), "BatchMatMulV2"
            flags = {
                "adj_x": bool(adj_x or given["transpose_a"]),
                "adj_y": bool(adj_y or given["transpose_b"]),
            }
            attrs = {"T": to_dtype(a.dtype.as_datatype_enum), **flags}
        case _:
            return None
    return TFNode(name, op, tuple(Ref(f"input_{i}") for i in range(len(tensors))), attrs), tensors


def _operand(tensor: Any) -> Any:
    value = tf.get_static_value(tensor) if tensor.dtype.is_integer else None
    return to_dtype(tensor.dtype.as_datatype_enum), tuple(tensor.shape.as_list()), value
