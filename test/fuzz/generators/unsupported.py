"""Ops without a translator, which cut a graph into several clusters."""

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import F32, F64

_DTYPES = {
    "BesselJ0": {F32, F64},
    "DeepCopy": None,
}


@generates(" ".join(_DTYPES), weight=2, exportable=False)
def unary(g, op):
    g.emit(op, g.operand(dtypes=_DTYPES[op]))
