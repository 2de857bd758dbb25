"""Searches in sorted rows, and elements of a given rank."""

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import I32, I64


@generates("LowerBound UpperBound")
def bound(g, op):
    values = g.operand(rank=2)
    rows = g.array(values.dtype, (values.shape[0], g.size()))
    rows = np.sort(np.where(rows == rows, rows, values.dtype.type(0)))
    g.emit(op, g.leaf(rows), values, out_type=g.pick([I32, I64]))


@generates("Bucketize")
def bucketize(g, op):
    g.emit(op, g.operand(), boundaries=sorted(g.between(-6, 6) / 2 for _ in range(g.size())))


@generates("NthElement")
def nth_element(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, g.ints(g.between(0, max(x.shape[-1] - 1, 0)), I32), **g.flags("reverse"))


@generates("ApproxTopK")
def approximate_top_k(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, k=g.between(0, x.shape[-1]))
