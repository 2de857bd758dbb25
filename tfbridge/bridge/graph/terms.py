"""Spells arithmetic as TensorFlow's nodes, which a cluster can translate and TensorFlow can still run."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partialmethod
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DT_INT32

from tfbridge.bridge.graph.graph import (
    BOOL,
    RESOURCE,
    STRING,
    ProtoGraph,
    ProtoNode,
    constant_attrs,
    type_attr,
    types_attr,
)
from tfbridge.translate import Ref


class Speller:
    """Adds nodes that do part of the work of `parent`, each after `controls`."""

    def __init__(self, graph: ProtoGraph, parent: ProtoNode, controls: Iterable[str] = ()) -> None:
        self._graph, self.parent, self._controls = graph, parent, tuple(controls)
        self.checks: list[str] = []
        """Nodes that nothing reads, and that fail where the parent would."""

    def add(self, op: str, enum: int, *inputs: "Term", **attr: AttrValue) -> "Term":
        name = self._graph.fresh(f"{self.parent.name}/{op}")
        refs = (term.ref for term in inputs)
        node = self.parent.derive(name, op, *refs, controls=self._controls, **attr)
        return Term(self, self._graph.add(node), enum)

    def apply(self, op: str, *inputs: "Term", **attr: AttrValue) -> "Term":
        """An op whose result has the dtype of its first input, which is its attribute `T`."""
        return self.add(op, inputs[0].enum, *inputs, T=type_attr(inputs[0].enum), **attr)

    def constant(self, value: Any, enum: int) -> "Term":
        return self.add("Const", enum, **constant_attrs(value, enum))

    def cast(self, x: "Term", enum: int) -> "Term":
        return self.add("Cast", enum, x, SrcT=type_attr(x.enum), DstT=type_attr(enum))

    def bitcast(self, x: "Term", enum: int) -> "Term":
        return self.add("Bitcast", enum, x, T=type_attr(x.enum), type=type_attr(enum))

    def joined(self, first: "Term", second: "Term") -> "Term":
        axis = self.constant(0, DT_INT32)
        return self.apply("ConcatV2", first, second, axis, N=AttrValue(i=2), Tidx=type_attr(DT_INT32))

    def read(self, handle: Ref, enum: int, **attr: AttrValue) -> "Term":
        return self.add("ReadVariableOp", enum, Term(self, handle, RESOURCE), dtype=type_attr(enum), **attr)

    def write(self, op: str, handle: Ref, operand: "Term", **attr: AttrValue) -> str:
        """Assign to a variable, or add to it. Returns the node's name."""
        inputs = Term(self, handle, RESOURCE), operand
        return self.add(op, operand.enum, *inputs, dtype=type_attr(operand.enum), **attr).ref.node

    def select(self, condition: "Term", x: "Term", y: "Term") -> "Term":
        return self.add("SelectV2", x.enum, condition, x, y, T=type_attr(x.enum))

    def shaped(self, x: "Term", shape: Iterable[int | None]) -> "Term":
        return self.apply("EnsureShape", x, shape=AttrValue(shape=tf.TensorShape(shape).as_proto()))

    def require(self, holds: "Term", rule: str) -> None:
        text = AttrValue(tensor=tf.make_tensor_proto(rule))
        message = self.add("Const", STRING, dtype=type_attr(STRING), value=text)
        self.checks.append(self.add("Assert", BOOL, holds, message, T=types_attr([STRING])).ref.node)

    def sum(self, *terms: "Term") -> "Term":
        """It fails unless all have one shape."""
        return self.apply("AddN", *terms, N=AttrValue(i=len(terms)))


@dataclass(frozen=True)
class Term:
    speller: Speller
    ref: Ref
    enum: int

    def apply(self, op: str, *others: "Term | float") -> "Term":
        return self.speller.apply(op, self, *map(self.like, others))

    def like(self, other: "Term | float") -> "Term":
        return other if isinstance(other, Term) else self.speller.constant(other, self.enum)

    def __rsub__(self, other: float) -> "Term":
        return self.like(other) - self

    def compare(self, op: str, other: "Term | float") -> "Term":
        return self.speller.add(op, BOOL, self, self.like(other), T=type_attr(self.enum))

    def __and__(self, other: "Term") -> "Term":
        return self.speller.add("LogicalAnd", BOOL, self, other)

    def __or__(self, other: "Term") -> "Term":
        return self.speller.add("LogicalOr", BOOL, self, other)

    __gt__ = partialmethod(compare, "Greater")
    __ge__ = partialmethod(compare, "GreaterEqual")
    __add__ = partialmethod(apply, "AddV2")
    __sub__ = partialmethod(apply, "Sub")
    __mul__ = partialmethod(apply, "Mul")
    __truediv__ = partialmethod(apply, "RealDiv")
    __pow__ = partialmethod(apply, "Pow")
    __neg__ = partialmethod(apply, "Neg")
    __abs__ = partialmethod(apply, "Abs")
    sqrt = partialmethod(apply, "Sqrt")
    rsqrt = partialmethod(apply, "Rsqrt")
    sign = partialmethod(apply, "Sign")
