"""How far a result may be from the one that was expected."""

from tfbridge.ir import DType
from tfbridge.ir.types import BF16, C64, C128, F16, F32, F64

TOLERANCES = {F16: 2e-3, BF16: 2e-2, F32: 1e-5, C64: 1e-5, F64: 1e-12, C128: 1e-12}
PRECISION_TOLERANCES = {"float32": 0.0, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 2e-2}


def tolerance_for(dtype: DType, precision: str) -> float:
    """Integers, bool and strings must be exact. `precision` is that of float32 products."""
    if dtype not in TOLERANCES:
        return 0.0
    return max(TOLERANCES[dtype], PRECISION_TOLERANCES[precision])
