"""Which magnitudes a step may meet, if any correct backend is to give the same answer."""

import ml_dtypes
import numpy as np

from test.fuzz.rounding import INEXACT, Rounding, finite_magnitudes, rounding_of, wide
from tfbridge.ir.types import COMPLEX, F16, accumulator

SMALLEST, LARGEST = 1e-12, 1e12
"""The cube of any finite value stays a normal float32, so no order of a formula's steps overflows."""

_DIVISIONS = {"Div", "RealDiv"}


def _is_plain(op):
    """Whether the op is one step, or a sum of them. These may use all of a dtype's range."""
    return op in _DIVISIONS | {"Mean"} or rounding_of(op) not in (Rounding.FUNCTION, Rounding.FORMULA)


def _exponents(x):
    """The powers of two of the smallest and the largest element that is finite and not zero."""
    sizes = finite_magnitudes(x)
    sizes = np.log2(sizes[sizes > 0])
    return np.array([sizes.min(), sizes.max()]) if sizes.size else np.array([np.inf, -np.inf])


def _limits(dtype):
    info = ml_dtypes.finfo(dtype)
    return info.minexp, np.log2(float(info.max))


def fits(x, dtype):
    """Whether all finite elements are zero or normal numbers of `dtype`."""
    (low, high), (least, most) = _exponents(x), _limits(dtype)
    return least <= low and high <= most


def _is_moderate(x):
    low, high = _exponents(x)
    return np.log2(SMALLEST) <= low and high <= np.log2(LARGEST)


def _terms_fit(op, operands, result, dtype):
    """Whether no term or partial sum can leave the range, though the result shows nothing of it."""
    exponents = [_exponents(x) for x in operands]
    if not exponents or not np.isfinite(exponents[0]).all():
        return True
    if op in _DIVISIONS:
        exponents[1] = -exponents[1][::-1]
    if op in _DIVISIONS or rounding_of(op) is Rounding.PRODUCT:
        low, high = sum(exponents)
    else:
        low, high = min(each[0] for each in exponents), max(each[1] for each in exponents)
    terms = max(
        max(x.size for x in operands) // max(result.size, 1), *(max(x.shape, default=1) for x in operands)
    )
    least, most = _limits(accumulator(dtype))
    # A difference of two terms is as small as their last digit.
    digits = ml_dtypes.finfo(dtype).nmant if rounding_of(op) is Rounding.SUM else 0
    vanishes = -np.inf < high < _limits(dtype)[0]
    return least + digits <= low and high + np.log2(terms) < most and not vanishes


def why_out_of_range(op, inputs, result, dtype):
    """Why the step's answer depends on more than its rule, or None. It is computed in `dtype`."""
    operands = [x for x in inputs if isinstance(x, np.ndarray) and x.dtype in INEXACT]
    rounding = rounding_of(op)
    if result.dtype in COMPLEX and rounding is not Rounding.MOVES and not np.isfinite(wide(result)).all():
        return "complex arithmetic overflows"
    if dtype != result.dtype and not all(fits(x, dtype) for x in operands):
        return "an operand does not fit the precision"
    if not fits(result, dtype) or not all(x.dtype == F16 or fits(x, x.dtype) for x in operands):
        return "close to overflow or underflow"
    if not _is_plain(op) or result.dtype in COMPLEX:
        return (
            None if all(map(_is_moderate, [*operands, result])) else "a formula's steps may leave the range"
        )
    if op == "Cast" and not all(_exponents(x)[0] >= _limits(accumulator(dtype))[0] for x in operands):
        return "TensorFlow flushes a subnormal number"
    if rounding in (Rounding.MOVES, Rounding.EXACT):
        return None
    by_zero = op in _DIVISIONS and (operands[1] == 0).any()
    if np.isinf(result).any() and not by_zero and all(np.isfinite(x).all() for x in operands):
        return "the model's own order overflows"
    return None if _terms_fit(op, operands, result, dtype) else "a term may leave the range"
