"""Ops that watch a model as it trains."""

from tfbridge.ir import Combine, Fn, Gather, Value
from tfbridge.ir.types import BOOL, FLOATS, I32, I64
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import as_indices
from tfbridge.translate.ops._numerics import is_finite
from tfbridge.translate.ops._shared import require_rank
from tfbridge.translate.registry import translates


@translates("CheckNumerics", dtypes=FLOATS)
def check_numerics(b: Translation, tensor: Value, *, message: str) -> Value:
    """The error has TensorFlow's words, which callers look for."""
    tests = b.apply(Fn.NE, b.apply(Fn.ABS, tensor), float("inf")), b.apply(Fn.EQ, tensor, tensor)
    no_inf, no_nan = (b.reduce(Combine.MIN, x, range(tensor.rank), keep_dims=False) for x in tests)
    for holds, found in (b.apply(Fn.OR, no_inf, no_nan), "Inf and NaN"), (no_inf, "Inf"), (no_nan, "NaN"):
        b.require(holds, f"{message} : Tensor had {found} values")
    return tensor


@translates("InTopKV2", dtypes=frozenset({I32, I64}))
def in_top_k(b: Translation, predictions: Value, targets: Value, k: Value) -> Value:
    """Ties count for the target. It is false for a target out of range, and in a row that is not finite."""
    require_rank("predictions", predictions, 2)
    require_rank("targets", targets, 1)
    require_rank("k", k, 0)
    rows, classes = predictions.shape
    if targets.size != rows:
        raise Mismatch(f"targets must have one element for each row of predictions: {targets.size} vs {rows}")
    if classes == 0:
        return b.full([rows], False, BOOL)
    column = b.reshape(as_indices(b, targets, classes), (rows, 1))
    is_better = b.apply(Fn.GT, predictions, b.emit(Gather(1), predictions, column))
    better = b.reduce(Combine.SUM, b.cast(is_better, column.dtype), [1])
    exists = b.apply(Fn.AND, b.apply(Fn.GE, column, 0), b.apply(Fn.LT, column, classes))
    can_say = b.apply(Fn.AND, exists, b.reduce(Combine.MIN, is_finite(b, predictions), [1]))
    return b.reshape(b.apply(Fn.AND, can_say, b.apply(Fn.LT, better, b.cast(k, column.dtype))), [rows])
