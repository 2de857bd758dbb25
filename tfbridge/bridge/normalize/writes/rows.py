"""The formulas of writes to some rows. Each is a scatter into the old value, which can be done in place."""

from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DT_INT32

from tfbridge.bridge.graph.graph import type_attr
from tfbridge.bridge.graph.terms import Term
from tfbridge.bridge.normalize.writes.formulas import formula

_INT32 = type_attr(DT_INT32)


@formula("ResourceScatterNdAdd", "ResourceScatterNdSub", "ResourceScatterNdUpdate")
def scatter_nd(var: Term, indices: Term, updates: Term, *, op: str, bad_indices_policy: str | None) -> Term:
    attr = {"bad_indices_policy": AttrValue(s=bad_indices_policy.encode())} if bad_indices_policy else {}
    pure = "TensorScatterUpdate" if op.endswith("Update") else "TensorScatterAdd"
    updates = -updates if op.endswith("Sub") else updates
    return var.speller.apply(pure, var, indices, updates, Tindices=type_attr(indices.enum), **attr)


def _measure(op: str, x: Term) -> Term:
    return x.speller.add(
        op, DT_INT32, x, T=type_attr(x.enum), **({} if op == "Rank" else {"out_type": _INT32})
    )


@formula("ResourceScatterAdd", "ResourceScatterSub", "ResourceScatterUpdate")
def scatter(var: Term, indices: Term, updates: Term, *, op: str) -> Term:
    """`updates` is one scalar, or a row for each index."""
    s = var.speller
    one, rest = s.constant([1], DT_INT32), s.constant([-1], DT_INT32)
    row = s.apply("Slice", _measure("Shape", var), one, rest, Index=_INT32)
    rows = s.apply("BroadcastTo", updates, s.joined(_measure("Shape", indices), row), Tidx=_INT32)
    same_size, same_rank = (
        _measure(m, updates).compare("Equal", _measure(m, rows)) for m in ("Size", "Rank")
    )
    fits = _measure("Rank", updates).compare("Equal", 0) | (same_size & same_rank)
    s.require(fits, "updates must be a scalar, or have the shape indices.shape + variable.shape[1:]")
    count = s.apply("Reshape", _measure("Size", indices), one, Tshape=_INT32)
    indices = s.apply("Reshape", indices, s.joined(count, one), Tshape=_INT32)
    rows = s.apply("Reshape", rows, s.joined(count, row), Tshape=_INT32)
    return scatter_nd(var, indices, rows, op=op, bad_indices_policy=None)


@formula("ResourceStridedSliceAssign")
def assign_slice(var: Term, begin: Term, end: Term, strides: Term, value: Term) -> Term:
    s = var.speller
    attr = {key: each for key, each in s.parent.attr.items() if key == "Index" or key.endswith("_mask")}
    return s.apply("TensorStridedSliceUpdate", var, begin, end, strides, value, **attr)
