"""Gives the shape errors that TensorFlow raises while tracing the bridge's detailed text."""

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import tensorflow as tf

from tfbridge import translate
from tfbridge.bridge.graph.nodes import to_dtype, to_node
from tfbridge.bridge.native.tracing_frames import failed_op
from tfbridge.errors import ShapeError
from tfbridge.translate import ForeignType, Ref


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
        if failed := failed_op(frame):
            node_def, tensors = failed
            if any(
                isinstance(to_dtype(x.dtype.as_datatype_enum), ForeignType) or x.shape.rank is None
                for x in tensors
            ):
                return None
            node = replace(to_node(node_def), inputs=tuple(Ref(f"input_{i}") for i in range(len(tensors))))
            return translate.diagnose(node, [_operand(tensor) for tensor in tensors])
    return None


def _operand(tensor: Any) -> Any:
    value = tf.get_static_value(tensor) if tensor.dtype.is_integer else None
    return to_dtype(tensor.dtype.as_datatype_enum), tuple(tensor.shape.as_list()), value
