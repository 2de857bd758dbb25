"""Tells a malformed graph from a bug of ours, once compiling it has raised an unexpected error.

A file is blamed only for a flaw that can be named: something that no graph of TensorFlow's has.
"""

import contextlib
import functools
import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tfbridge.ir import Array, DType, TensorType, Value
from tfbridge.ir.types import BOOLS, F32, INTEGERS
from tfbridge.translate import REGISTRY, Ref, Subgraph, TFNode
from tfbridge.translate.control.forms import Packable
from tfbridge.translate.control.lists import TensorList
from tfbridge.translate.driver import Translation
from tfbridge.translate.host_values import branches_of

_BODY_ATTRS = ("body", "cond", "then_branch", "else_branch", "branches")
_INDEX_TYPE_ATTRS = ("out_type", "output_type", "index_type", "shape_type")
_INTS = tuple[int, ...]
_ATTRS_READ_FROM_NODE: dict[str, dict[str, Any]] = {
    "Pool|Conv[23]": {"strides": _INTS, "padding": str},
    "Pool(?!WithArgmax)|Conv[23]": {"data_format": str},
    "Pool": {"ksize": _INTS},
    "StridedSlice": {f"{name}_mask": int for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")},
    "QuantizeAndDequantize": {"axis": int, "signed_input": bool, "range_given": bool, "narrow_range": bool},
    "FusedBatchNormGradV3": {"epsilon": float, "data_format": str, "is_training": bool},
}
"""By a pattern in the op's name, the attributes that its translator's signature does not show."""
_FLOAT32_INPUTS = frozenset(
    {"boxes", "scores", "iou_threshold", "score_threshold", "grads", "predictions", "min_range", "max_range"}
    | {"scale", "translation", "transforms", "fill_value", "delta", "contrast_factor"}
)
_INTEGER_INPUTS = frozenset(
    {
        "index",
        "indices",
        "size",
        "max_num_elements",
        "box_ind",
        "num_bits",
        "key",
        "counter",
        "arr",
        "partitions",
    }
    | {"value_rowids", "reverse_index_map", "input_indices", "input_shape", "new_shape"}
)


class _FlawError(Exception):
    def __init__(self, where: TFNode | Ref, flaw: str) -> None:
        name = f"{where.op} {where.name!r}" if isinstance(where, TFNode) else repr(where.node)
        super().__init__(f"{name} {flaw}")


def find_flaw(
    subgraph: Subgraph, operands: Sequence[TensorType] | None = None, known: Mapping[int, Array] | None = None
) -> str | None:
    """With the types of a call's inputs and weights, it also looks at what flows between the nodes."""
    # Any other error is the one that is being looked into, met again.
    with contextlib.suppress(Exception):
        try:
            _check_nodes(subgraph)
            if operands is not None:
                _Inspection().follow(subgraph, operands, known or {})
        except _FlawError as flaw:
            return str(flaw)
    return None


@functools.cache
def _parameters(translator: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(translator, eval_str=True).parameters


def _fits(value: Any, annotation: Any) -> bool:
    kind, arguments = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind in (Any, inspect.Parameter.empty):
        return True
    if kind in (types.UnionType, typing.Union):
        return any(_fits(value, each) for each in arguments)
    if kind in (tuple, list, Sequence):
        return isinstance(value, tuple | list) and all(_fits(item, arguments[0]) for item in value)
    return type(value) is kind if kind is int else isinstance(value, kind)


def _check_nodes(subgraph: Subgraph) -> None:
    for node in subgraph.nodes:
        _check_attrs(node)
        _check_bodies(node)


def _check_attrs(node: TFNode) -> None:
    registration = REGISTRY[node.op]
    parameters = [_parameters(registration.translator)[name] for name in registration.attrs if name != "node"]
    required = {p.name: p.annotation for p in parameters if p.default is p.empty}
    optional = {p.name: p.annotation for p in parameters}
    if "node" in registration.attrs:
        optional |= {"dilations": _INTS, "explicit_paddings": _INTS}
        for pattern, attrs in _ATTRS_READ_FROM_NODE.items():
            required |= attrs if re.search(pattern, node.op) else {}
    if missing := [name for name in required if name not in node.attrs]:
        raise _FlawError(node, f"lacks the attribute {missing[0]!r}")
    for name, value in node.attrs.items():
        fits = _fits(value, required.get(name, optional.get(name, Any)))
        if name in _BODY_ATTRS:
            fits &= name in registration.attrs
        elif name in _INDEX_TYPE_ATTRS:
            fits &= isinstance(value, np.dtype) and value in INTEGERS
        if not fits:
            raise _FlawError(node, f"has an attribute {name!r} of the wrong type")
    if node.op == "Assert" and len(node.attrs["message"]) != len(node.inputs):
        raise _FlawError(node, "has a message that does not fit its inputs")


def _check_bodies(node: TFNode) -> None:
    count = len(node.inputs)
    if "body" in node.attrs:
        signatures = [(node.attrs["cond"], count, 1), (node.attrs["body"], count, count)]
    else:
        branches = branches_of(node)
        signatures = [(branch, count - 1, len(branches[0].outputs)) for branch in branches]
    for body, inputs, outputs in signatures:
        if (len(body.inputs + body.weights), len(body.outputs)) != (inputs, outputs):
            raise _FlawError(node, "has a body with the wrong number of inputs or outputs")
        _check_nodes(body)


class _Inspection(Translation):
    """Translates once more, and looks at each node's operands before its translator does."""

    def __init__(self) -> None:
        super().__init__()
        self._outputs_read: dict[TFNode, int] = {}

    def follow(self, subgraph: Subgraph, operands: Sequence[TensorType], known: Mapping[int, Array]) -> None:
        ports = enumerate(zip(subgraph.inputs + subgraph.weights, operands))
        arguments = [
            self.constant(known[i]) if i in known else self.parameter(p.name, t) for i, (p, t) in ports
        ]
        for ref, output in zip(subgraph.outputs, self.inline(subgraph, arguments)):
            if not isinstance(output, Value):
                raise _FlawError(ref, "is an output, but not a tensor")

    def inline(self, subgraph: Subgraph, arguments: Sequence[Any]) -> list[Any]:
        nodes = {node.name: node for node in subgraph.nodes}
        refs: list[Ref] = [*subgraph.outputs, *(ref for node in subgraph.nodes for ref in node.inputs)]
        for ref in refs:
            if node := nodes.get(ref.node):
                self._outputs_read[node] = max(self._outputs_read.get(node, 0), ref.output + 1)
            elif ref.output:
                raise _FlawError(ref, f"has no output {ref.output}")
        return super().inline(subgraph, arguments)

    def translate_node(self, node: TFNode, operands: Sequence[Any]) -> Sequence[Any]:
        _check_operands(node, operands)
        results = super().translate_node(node, operands)
        if len(results) < self._outputs_read.get(node, 0):
            raise _FlawError(node, f"has no output {self._outputs_read[node] - 1}")
        return results


def _check_operands(node: TFNode, operands: Sequence[Any]) -> None:
    registration = REGISTRY[node.op]
    attrs = (each for value in node.attrs.values() for each in (value if type(value) is tuple else [value]))
    declared = {each for each in attrs if isinstance(each, np.dtype)}
    for name, operand in zip(registration.input_names(len(operands)), operands):
        on_host = name in registration.host_inputs
        annotation = Value if on_host else _parameters(registration.translator)[name].annotation
        if not _fits([operand] if name in registration.variadic and not on_host else operand, annotation):
            raise _FlawError(node, f"reads the wrong kind of value as {name!r}")
        if isinstance(operand, Packable):
            held, wanted = (
                operand.declared.dtype if isinstance(operand, TensorList) else None,
                node.attrs.get("element_dtype"),
            )
            wrong = [held] if held is not None and isinstance(wanted, np.dtype) and held != wanted else []
        else:
            allowed = BOOLS if name == "condition" else declared | _fixed_types(node, name)
            wrong = [] if operand.dtype in allowed else [operand.dtype]
        if wrong:
            raise _FlawError(node, f"reads {wrong[0].name} as {name!r}, against its attributes")


def _fixed_types(node: TFNode, name: str) -> frozenset[DType]:
    """What an input may be although no attribute says so."""
    registration = REGISTRY[node.op]
    if name == "condition" or node.op.startswith("Logical") or node.op in ("Any", "All"):
        return BOOLS
    is_float = node.op.startswith(("FakeQuant", "QuantizeV2")) or name in _FLOAT32_INPUTS
    is_integer = name in registration.host_inputs or name in _INTEGER_INPUTS
    return frozenset({F32} if is_float else ()) | (INTEGERS if is_integer else frozenset())
