"""Comparisons, boolean logic, and choices between values."""

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import BOOL, COMPLEX, NUMBERS, REALS, U32, U64
from tfbridge.translate.broadcasting import broadcast_conflict, require_broadcast
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.nodes import TFNode
from tfbridge.translate.ops._complex import joined, parts
from tfbridge.translate.ops._numerics import along, clip
from tfbridge.translate.ops._shared import require_same_shape
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import is_padded

_PREDICATES = {
    "Equal": Fn.EQ,
    "NotEqual": Fn.NE,
    "Less": Fn.LT,
    "LessEqual": Fn.LE,
    "Greater": Fn.GT,
    "GreaterEqual": Fn.GE,
    "LogicalAnd": Fn.AND,
    "LogicalOr": Fn.OR,
}


@translates("Less", "LessEqual", "Greater", "GreaterEqual", dtypes=REALS)
@translates("LogicalAnd", "LogicalOr", dtypes=frozenset({BOOL}))
def predicate(b: Builder, x: Value, y: Value, *, node: TFNode) -> Value:
    require_broadcast(x=x, y=y)
    return b.apply(_PREDICATES[node.op], x, y)


@translates("Equal", "NotEqual")
def equality(b: Builder, x: Value, y: Value, *, incompatible_shape_error: bool, node: TFNode) -> Value:
    # A padded size may be 1 after all. The Mismatch below has the op translated again, with exact sizes.
    may_conflict = not incompatible_shape_error and not is_padded(*x.shape, *y.shape)
    if may_conflict and broadcast_conflict(x.shape, y.shape):
        return b.constant(node.op == "NotEqual", BOOL)
    return predicate(b, x, y, node=node)


@translates("LogicalNot", dtypes=frozenset({BOOL}))
def logical_not(b: Builder, x: Value) -> Value:
    return b.apply(Fn.NOT, x)


@translates("SelectV2")
def select_v2(b: Builder, condition: Value, t: Value, e: Value) -> Value:
    require_broadcast(condition=condition, t=t, e=e)
    return b.select(condition, t, e)


@translates("Select")
def select(b: Builder, condition: Value, t: Value, e: Value) -> Value:
    require_same_shape("t", t.shape, "e", e.shape)
    if condition.rank == 1 and t.rank > 1:
        if condition.size != t.shape[0]:
            raise Mismatch(
                "a vector condition chooses rows, so its size must be that of dimension 0: "
                f"{condition.size} vs {t.shape[0]}",
                hint="SelectV2 and tf.where broadcast from the last dimension.",
            )
        condition = along(b, condition, 0, t.rank)
    elif condition.rank:
        require_same_shape("condition", condition.shape, "t", t.shape)
    return b.select(condition, t, e)


@translates("ClipByValue", dtypes=NUMBERS - {U32, U64})
def clip_by_value(b: Builder, t: Value, clip_value_min: Value, clip_value_max: Value) -> Value:
    for name, bound in ("clip_value_min", clip_value_min), ("clip_value_max", clip_value_max):
        if bound.rank:
            require_same_shape(f"unless it is a scalar, {name}", bound.shape, "t", t.shape)
    if t.dtype in COMPLEX:
        each_part = zip(*(parts(b, x) for x in (t, clip_value_min, clip_value_max)))
        return joined(b, *(clip(b, *part) for part in each_part))
    return clip(b, t, clip_value_min, clip_value_max)
