"""The cross product."""

from tfbridge.ir import Builder, Fn, Value
from tfbridge.ir.types import REALS
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import take
from tfbridge.translate.ops._numerics import widen
from tfbridge.translate.ops._shared import require_min_rank, require_same_shape
from tfbridge.translate.registry import translates


@translates("Cross", dtypes=REALS)
def cross(b: Builder, x: Value, y: Value) -> Value:
    require_same_shape("x", x.shape, "y", y.shape)
    require_min_rank("x", x, 1)
    if x.shape[-1] != 3:
        raise Mismatch(f"the vectors must have 3 elements, but dimension {x.rank - 1} is {x.shape[-1]}")

    def turned(vectors: Value, steps: int) -> Value:
        return take(b, widen(b, vectors), b.apply(Fn.REM, b.add(b.iota([3], 0), steps), 3), x.rank - 1)

    return b.cast(b.sub(b.mul(turned(x, 1), turned(y, 2)), b.mul(turned(x, 2), turned(y, 1))), x.dtype)
