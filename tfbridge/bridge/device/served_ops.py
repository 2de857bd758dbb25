"""Which of TensorFlow's ops get a kernel of ours on the device."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import tensorflow as tf

from tfbridge.bridge.graph.graph import RESOURCE, VARIANT
from tfbridge.bridge.graph.nodes import op_def
from tfbridge.bridge.native.private import kernels

_TAKES_VARIABLES = re.compile(
    r"Assign(Add|Sub)VariableOp|Resource(Apply|SparseApply|Scatter|Gather|StridedSliceAssign|CountUpTo).*"
    r"|Stateful.*|Rng.*|.*VariableXla.*"
)
"""TensorFlow's own kernels read, assign, measure and destroy a variable on any device: they touch no data."""
_INDEX_TYPES = {tf.int32.as_datatype_enum, tf.int64.as_datatype_enum}
READS = frozenset({"ResourceGather", "ResourceGatherNd", "ReadVariableXlaSplitND"})
MERGES = frozenset({"Add", "Div", "Mul", "Maximum", "Minimum"})
"""A collective calls these kernels itself, on device memory, and expects the result in the first input."""
CONSTANT = "_EagerConst"
"""TensorFlow's own kernel would draw each of a program's NumPy arrays to the device."""


class Served(NamedTuple):
    op: str
    on_host: list[str]
    """The inputs and outputs that stay in host memory."""
    is_last_resort: bool
    """Whether TensorFlow is to choose the CPU unless a device scope or a colocation asks for the device."""
    only_type: int | None = None
    """The value of the attribute T."""


def served_ops() -> Iterator[Served]:
    by_op = defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        by_op[kernel.op].append(kernel)
    for op, known in by_op.items():
        definition = op_def(op)
        if definition is None or all(kernel.device_type != "CPU" for kernel in known):
            continue
        arguments = [*definition.input_arg, *definition.output_arg]
        handles = [argument.name for argument in definition.input_arg if argument.type == RESOURCE]
        if handles and _TAKES_VARIABLES.fullmatch(op):
            yield Served(op, handles, False)
        elif op == CONSTANT:
            for kernel in (each for each in known if each.device_type == "DEFAULT"):
                yield Served(
                    op, list(kernel.host_memory_arg), True, kernel.constraint[0].allowed_values.list.type[0]
                )
        elif op in MERGES:
            yield Served(op, [], True)
        # TensorFlow's own kernels for lists would write zeros straight to the device's addresses.
        elif "TensorList" in op or (_is_plain(definition) and not any(map(_runs_anywhere, known))):
            yield Served(op, [argument.name for argument in arguments], True)


def _is_plain(definition: Any) -> bool:
    """Whether a session of its own can run the op, as a function from arrays to arrays."""
    arguments = [*definition.input_arg, *definition.output_arg]
    return not (
        definition.is_stateful
        or definition.name.startswith("_")
        or any(argument.is_ref or argument.type in (RESOURCE, VARIANT) for argument in arguments)
        or any("func" in attr.type for attr in definition.attr)
    )


def _runs_anywhere(kernel: Any) -> bool:
    """TensorFlow has many such kernels for int32 alone, which it keeps on the host."""
    types = {enum for each in kernel.constraint for enum in each.allowed_values.list.type}
    return kernel.device_type == "DEFAULT" and (not types or not types <= _INDEX_TYPES)
