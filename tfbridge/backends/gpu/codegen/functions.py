"""The Triton spelling of each dtype, literal and scalar function."""

import math
from collections.abc import Sequence

import numpy as np

from tfbridge.backends.gpu.kernel_ir.scalars import Apply, Literal
from tfbridge.ir import Bitcast, Cast, Combine, DType, Elementwise, Fn, Philox
from tfbridge.ir.types import BF16, BOOL, F16, F32, F64, FLOATS, HALVES, I32, I64, INTEGERS, unsigned

LOG2_E = math.log2(math.e)
OPERATORS = {
    Fn.ADD: "+",
    Fn.SUB: "-",
    Fn.MUL: "*",
    Fn.AND: "&",
    Fn.OR: "|",
    Fn.XOR: "^",
    Fn.EQ: "==",
    Fn.NE: "!=",
    Fn.LT: "<",
    Fn.LE: "<=",
    Fn.GT: ">",
    Fn.GE: ">=",
}
NATIVE_IN_FLOAT16 = {*OPERATORS, Fn.NEG, Fn.ABS, Fn.MAX, Fn.MIN}
COMBINERS = {
    Combine.SUM: Fn.ADD,
    Combine.PROD: Fn.MUL,
    Combine.MAX: Fn.MAX,
    Combine.MIN: Fn.MIN,
    Combine.LOG_SUM: Fn.LOG_ADD,
}


def type_name(dtype: DType) -> str:
    return "tl.int1" if dtype == BOOL else f"tl.{dtype.name}"


def pointer_type(dtype: DType) -> str:
    """Bool lies in memory as bytes."""
    kind = "bf" if dtype == BF16 else {"f": "fp", "i": "i", "u": "u", "b": "u"}[dtype.kind]
    return f"*{kind}{8 * dtype.itemsize}"


def spell_literal(literal: Literal) -> str:
    dtype, value = literal.dtype, literal.value
    if dtype not in FLOATS:
        return f"tl.full([], {int(value)}, {type_name(dtype)})"
    wide = F64 if dtype == F64 else F32
    if np.isfinite(value) and (value != 0 or not any(literal.bits)) and wide == F32:
        return convert(f"tl.full([], {float(value)!r}, tl.float32)", F32, dtype)
    bits = np.asarray(value).astype(wide).view(f"uint{8 * wide.itemsize}")
    return convert(f"tl.full([], {bits}, tl.{bits.dtype}).to({type_name(wide)}, bitcast=True)", wide, dtype)


def convert(x: str, source: DType, target: DType) -> str:
    if source == target:
        return x
    if source in HALVES and target != F32:
        return convert(f"{x}.to(tl.float32)", F32, target)
    if target == BOOL:
        return f"({x} != 0)"
    if target in HALVES and source != F32:
        x = f"{x}.to(tl.float32)"
    elif source in FLOATS and target in INTEGERS and target.itemsize < I32.itemsize:
        x = f"{x}.to(tl.int32)"
    return f"{x}.to({type_name(target)})"


def spell_function(fn: Fn, dtype: DType, operands: Sequence[str], exact: bool = True) -> str:
    """Without `exact`, the last bits of a float32 result may be off; it is about to be rounded to a half."""
    x, y = operands[0], operands[-1]
    match fn:
        case _ if fn in OPERATORS:
            return f"({x} {OPERATORS[fn]} {y})"
        case Fn.NOT:
            return f"({x} == 0)"
        case Fn.NEG:
            # Triton negates by subtracting from zero, which loses the sign of zero.
            return f"({x} * -1)" if dtype in FLOATS else f"(0 - {x})"
        case Fn.SHIFT_LEFT | Fn.SHIFT_RIGHT:
            count = f"tl.minimum(tl.maximum({y}, 0), {8 * dtype.itemsize - 1}).to({type_name(dtype)})"
            return f"({x} {'<<' if fn is Fn.SHIFT_LEFT else '>>'} {count})"
        case Fn.COUNT_ONES:
            bits = convert(
                convert(x, dtype, unsigned(dtype)), unsigned(dtype), I64 if dtype.itemsize == 8 else I32
            )
            return f"libdevice.popc({bits}).to({type_name(dtype)})"
        case Fn.ABS:
            return f"tl.abs({x})"
        case Fn.MAX | Fn.MIN:
            nan = ", tl.PropagateNan.ALL" if dtype in FLOATS else ""
            return f"tl.{fn.name.lower()}imum({x}, {y}{nan})"
        case Fn.DIV | Fn.REM if dtype in INTEGERS:
            divided = f"{x} {'//' if fn is Fn.DIV else '%'} tl.where({y} == 0, {y} + 1, {y})"
            return f"tl.where({y} == 0, {y}, {divided})"
        case Fn.DIV:
            return f"tl.div_rn({x}, {y})" if exact and dtype == F32 else f"({x} / {y})"
        case Fn.SQRT if dtype == F32:
            return f"tl.sqrt_rn({x})"
        case Fn.EXP if not exact:
            return f"tl.exp2({x} * {LOG2_E})"
        case Fn.LOG_ADD:
            return f"rows.log_add({x}, {y})"
        case Fn.SIGMOID:
            return f"(1 / (1 + {spell_function(Fn.EXP, dtype, [f'(0 - {x})'], exact)}))"
    return f"libdevice.{'fmod' if fn is Fn.REM else fn.name.lower()}({', '.join(operands)})"


def spell_apply(scalar: Apply, operands: Sequence[str], exact: bool) -> str:
    dtype = scalar.arguments[-1].dtype
    match scalar.op:
        case Cast():
            return convert(operands[0], dtype, scalar.dtype)
        case Bitcast():
            return f"{operands[0]}.to({type_name(scalar.dtype)}, bitcast=True)"
        case Philox():
            return f"philox.word({', '.join(operands)})"
        case Elementwise(Fn.SELECT):
            return f"tl.where({', '.join(operands)})"
        case Elementwise(fn) if dtype not in HALVES or (dtype == F16 and fn in NATIVE_IN_FLOAT16):
            return spell_function(fn, dtype, operands, exact)
        case Elementwise(Fn.ERF | Fn.ERFC as fn):
            name = "far_erfc" if (fn, dtype) == (Fn.ERFC, BF16) else fn.name.lower()
            return convert(f"halves.{name}({convert(operands[0], dtype, F32)})", F32, dtype)
        case Elementwise(fn):
            text = spell_function(fn, F32, [convert(x, dtype, F32) for x in operands], exact=False)
            return convert(text, fn.result(F32), scalar.dtype)
    raise AssertionError(scalar.op)
