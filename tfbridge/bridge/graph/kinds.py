"""The kinds of node that the graph work tells apart."""

import math

from tfbridge.bridge import op_names
from tfbridge.bridge.graph.graph import STRING, ProtoNode
from tfbridge.bridge.native import private

FED = "_TfbridgeFed"
"""Stands for the op of a node that the caller may feed, so that nothing looks through it."""
MUST_COMPILE = private.MUST_COMPILE
"""The attribute of a function with `jit_compile=True`, and of its calls."""

INPUTS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "_Arg", "_DeviceArg", FED})
CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
LOOPS = frozenset({"While", "StatelessWhile"})
IFS = frozenset({"If", "StatelessIf"})
CASES = frozenset({"Case", "StatelessCase"})
STRUCTURED = LOOPS | IFS | CASES

SWITCHES = frozenset({"Switch", "RefSwitch", "_SwitchN"})
MERGES = frozenset({"Merge", "RefMerge"})
ENTERS = frozenset({"Enter", "RefEnter"})
EXITS = frozenset({"Exit", "RefExit"})
FORWARDS = SWITCHES | ENTERS | {"Identity"}
"""Ops whose every output is their first input."""
DATAFLOW = SWITCHES | MERGES | ENTERS | EXITS | {"NextIteration", "RefNextIteration", "LoopCond"}

REFERENCE_VARIABLES = frozenset({"Variable", "VariableV2"})
HAS_VALUE = frozenset({"IsVariableInitialized", "VarIsInitializedOp"})
"""In a graph with one of these, a branch may read a variable that cannot be read before it."""
_HANDLE_READS = {"DisableCopyOnRead", "ReadVariableOp", "VariableShape", "_ReadVariablesOp"}
VARIABLE_READS = REFERENCE_VARIABLES | HAS_VALUE | _HANDLE_READS | {"VarHandleOp", "_VarHandlesOp"}
_WRITE_PREFIXES = (
    "Assign",
    "ResourceApply",
    "ResourceSparseApply",
    "ResourceScatter",
    "ResourceStridedSlice",
)
ENCAPSULATE = op_names.ENCAPSULATE
_PLUMBING = {"Const", "HostConst", "Identity", "IdentityN", "NoOp", "_Retval", "_DeviceRetval", ENCAPSULATE}
_NOT_COMPUTE = INPUTS | VARIABLE_READS | _PLUMBING | {"OptionalFromValue"}
"""Keras's `fit` wraps a step's results in an optional as it returns them."""

MAX_INLINE_ELEMENTS = 256
"""A constant with more elements is a weight: an input of its cluster, kept on the device."""


def is_compute(op: str) -> bool:
    """Any op but inputs, outputs, constants, Identity, NoOp, and variable reads and writes."""
    return op not in _NOT_COMPUTE and not writes_variable(op)


def writes_variable(op: str) -> bool:
    return op.startswith(_WRITE_PREFIXES)


def is_small_constant(node: ProtoNode) -> bool:
    """Whether this is a constant that each cluster holds its own copy of."""
    if node.op != "Const":
        return False
    tensor = node.attr["value"].tensor
    return (
        tensor.dtype == STRING
        or math.prod(dim.size for dim in tensor.tensor_shape.dim) <= MAX_INLINE_ELEMENTS
    )


def is_weight(node: ProtoNode) -> bool:
    return node.op == "ReadVariableOp" or (node.op == "Const" and not is_small_constant(node))
