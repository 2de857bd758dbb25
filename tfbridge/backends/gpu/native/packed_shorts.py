"""Keeps pairs of 16-bit integers from ptxas.

LLVM makes such pairs of any indices that it knows to be small. Where only the upper one of a sum with a
constant is read, ptxas 12.8 for sm_90 adds 0 in place of the constant.
"""

import re

_PAIRED = re.compile(r"\b((?:add|sub|min|max)\.[su]16)x2\s+([^,]+),([^,]+),([^;]+);")
_ONE_BY_ONE = (
    r"{ .reg .b16 x<2>, y<2>; mov.b32 {x0, x1}, \3; mov.b32 {y0, y1}, \4; "
    r"\1 x0, x0, y0; \1 x1, x1, y1; mov.b32 \2, {x0, x1}; }"
)


def unpacked(ptx: str) -> str:
    """The same program, with each instruction on a pair as two."""
    return _PAIRED.sub(_ONE_BY_ONE, ptx)
