"""Ops without a translator, which cut a graph into several clusters."""

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import BOOL, F32, F64, I32, I64

_DTYPES = {
    "BesselJ0": {F32, F64},
    "DeepCopy": None,
    "Where": {BOOL, F32, I32},
}


@generates(" ".join(_DTYPES), weight=2, exportable=False)
def unary(g, op):
    g.emit(op, g.operand(dtypes=_DTYPES[op]))


@generates("Unique", weight=2, exportable=False)
def unique(g, op):
    g.emit(op, g.operand(rank=1, dtypes={F32, I32, I64}))
