"""The translators' shape errors for a node that TensorFlow refused while tracing."""

from collections.abc import Sequence

import numpy as np

from tfbridge.errors import ShapeError
from tfbridge.ir import Array, DType, Op, TensorType, Value
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.unknown import (
    MARK,
    Undecided,
    UnknownElement,
    UnknownSize,
    blames_unknown,
    count_unknown,
)

TracedOperand = tuple[DType, Sequence[int | None] | None, Array | None]
"""A dtype, a shape with None for what is unknown, and the elements if they are constant."""


class _Rehearsal(Translation):
    """Stops at the first node that has forgotten that one of its sizes is unknown."""

    def emit(self, op: Op, *inputs: Value) -> Value:
        value = super().emit(op, *inputs)
        if any(count_unknown(*x.shape) > count_unknown(*value.shape) for x in inputs):
            raise Undecided
        return value

    def _on_host(self, node: TFNode, name: str, operand: Value) -> Array:
        if (known := self.known(operand)) is not None:
            return known
        if count_unknown(*operand.shape):
            raise Undecided
        elements = np.empty(operand.shape, object)
        elements.fill(UnknownElement())
        return elements

    def operand(self, dtype: DType, shape: Sequence[int | None] | None, elements: Array | None) -> Value:
        if elements is not None:
            return self.constant(elements, dtype)
        if shape is None:
            raise Undecided
        sizes = tuple(UnknownSize() if size is None else size for size in shape)
        return self.parameter("operand", TensorType(dtype, sizes))


def diagnose(node: TFNode, operands: Sequence[TracedOperand]) -> str | None:
    """The message that a run would give, with ? for unknown sizes; None if the known ones show no fault."""
    b = _Rehearsal()
    try:
        b.translate_node(node, [b.operand(*operand) for operand in operands])
    except ShapeError as error:
        mismatch = error.__context__
        if isinstance(mismatch, Mismatch) and not blames_unknown(mismatch.rule):
            return str(error).replace(MARK, "?")
    except Exception:
        # Past its checks a translator computes with the sizes, and an unknown one may trip it in any way.
        return None
    return None
