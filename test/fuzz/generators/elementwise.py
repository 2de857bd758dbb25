"""Ops that work element by element."""

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import (
    BOOL,
    C64,
    C128,
    COMPLEX,
    DTYPES,
    F32,
    F64,
    FLOATS,
    I8,
    I16,
    INTEGERS,
    REALS,
    U8,
    U16,
    component,
)


@generates("Exp Neg Relu Sigmoid Square Tanh", weight=2)
@generates(
    """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Conj Cos Cosh Elu Erf Erfc Expm1 Floor Identity IsFinite
    Invert IsInf IsNan Log Log1p LogicalNot OnesLike PopulationCount PreventGradient Reciprocal Relu6 Rint
    Round Rsqrt Selu Sign Sin Sinh Snapshot Softplus Softsign Sqrt StopGradient Tan ZerosLike"""
)
def unary(g, op):
    x = g.operand()
    if op in ("Log", "Log1p", "Rsqrt", "Sqrt", "Acosh") and g.chance(0.5):
        x = g.emit("Abs", x)
    g.emit(op, x)


@generates("Angle BesselI0e BesselI1e Digamma Erfinv Inv Lgamma Ndtri")
def special(g, op):
    x = g.operand()
    g.emit(op, g.emit("Sigmoid", x) if op in ("Erfinv", "Ndtri") else x)


@generates("ApproximateEqual")
def approximate_equal(g, op):
    x = g.operand()
    g.emit(op, x, g.like(x.dtype, x.shape), tolerance=g.pick([1e-5, 0.7]))


@generates("LeakyRelu")
def leaky_relu(g, op):
    g.emit(op, g.operand(), alpha=g.pick([0.2, 0.0, 1.5, -0.5]))


@generates("AddV2 Mul Sub", weight=6)
@generates(
    """Add Atan2 Div DivNoNan FloorDiv FloorMod Greater GreaterEqual Less LessEqual LogicalAnd LogicalOr
    Maximum Minimum Mod MulNoNan Pow RealDiv SquaredDifference TruncateDiv TruncateMod Xdivy Xlog1py Xlogy"""
)
@generates("BitwiseAnd BitwiseOr BitwiseXor LeftShift NextAfter RightShift")
def binary(g, op):
    x = g.operand()
    is_partial = any(word in op for word in ("Div", "Mod", "Pow", "Xlog"))
    if is_partial and g.chance(0.6 if x.dtype in INTEGERS else 0.3):
        g.emit(op, x, g.partner(x, positive=True))
    else:
        g.emit(op, *g.random.sample([x, g.partner(x)], 2))


@generates("Equal NotEqual")
def equality(g, op):
    x = g.operand()
    g.emit(op, x, g.partner(x), incompatible_shape_error=g.chance(0.8))


@generates(
    """EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad ReluGrad RsqrtGrad SeluGrad SigmoidGrad SoftplusGrad
    InvGrad SoftsignGrad SqrtGrad TanhGrad"""
)
def gradient(g, op):
    x = g.operand()
    attrs = {"alpha": g.pick([0.2, 1.5])} if op == "LeakyReluGrad" else {}
    g.emit(op, *g.random.sample([x, g.like(x.dtype, x.shape)], 2), **attrs)


@generates("AddN")
def add_n(g, op):
    x = g.operand()
    g.emit(op, [x, *(g.like(x.dtype, x.shape) for _ in range(g.between(0, 3)))])


@generates("IdentityN")
def identity_n(g, op):
    g.emit(op, [g.operand() for _ in range(g.between(1, 3))])


@generates("Const")
def constant(g, op):
    g.pool.append(g.constant(g.array(g.dtype(), g.shape(g.between(0, 3)))))


@generates("SelectV2", weight=2)
def select_v2(g, op):
    x = g.operand()
    g.emit(op, g.partner(x, BOOL), *g.random.sample([x, g.partner(x)], 2))


@generates("Select")
def select(g, op):
    x = g.operand()
    g.emit(op, g.like(BOOL, g.pick([x.shape, x.shape, x.shape[:1], ()])), x, g.like(x.dtype, x.shape))


@generates("ClipByValue")
def clip(g, op):
    x = g.operand()
    g.emit(op, x, *(g.like(x.dtype, g.pick([x.shape, ()])) for _ in "lh"))


@generates("Cast", weight=4)
def cast(g, op):
    x, dtype = g.operand(), g.dtype(DTYPES)
    g.emit(op, x, DstT=dtype, Truncate={x.dtype, dtype} <= FLOATS and g.chance(0.2))


@generates("Bitcast")
def bitcast(g, op):
    x = g.operand()
    widest = x.dtype.itemsize * (x.shape[-1] if x.rank else 1)
    fitting = {
        each for each in REALS | COMPLEX if each.itemsize <= x.dtype.itemsize or each.itemsize == widest
    }
    g.emit(op, x, type=g.dtype(fitting))


@generates("Complex")
def make_complex(g, op):
    x = g.operand(dtypes={F32, F64})
    g.emit(op, x, g.partner(x), Tout=C64 if x.dtype == F32 else C128)


@generates("ComplexAbs Imag Real")
def complex_part(g, op):
    x = g.operand(dtypes=COMPLEX)
    g.emit(op, x, Tout=component(x.dtype))


def _levels(g):
    return {"num_bits": g.pick([2, 4, 8, 8, 16]), **g.flags("narrow_range")}


def _bounds(g, dtype=F32, shape=()):
    low = g.arrays.choice([-6, -1.3, -0.1, 0, 0.4], shape)
    return np.asarray(low, dtype), np.asarray(low + g.arrays.choice([0.7, 2, 6, 12], shape), dtype)


@generates("FakeQuantWithMinMaxArgs")
def fake_quant_args(g, op):
    low, high = _bounds(g)
    g.emit(op, g.operand(), min=float(low), max=float(high), **_levels(g))


@generates("FakeQuantWithMinMaxVars")
def fake_quant_vars(g, op):
    g.emit(op, g.operand(), *map(g.leaf, _bounds(g)), **_levels(g))


@generates("FakeQuantWithMinMaxArgsGradient")
def fake_quant_args_gradient(g, op):
    x, (low, high) = g.operand(), _bounds(g)
    g.emit(op, g.like(F32, x.shape), x, min=float(low), max=float(high), **_levels(g))


@generates("FakeQuantWithMinMaxVarsGradient")
def fake_quant_vars_gradient(g, op):
    x = g.operand()
    g.emit(op, g.like(F32, x.shape), x, *map(g.leaf, _bounds(g)), **_levels(g))


@generates("FakeQuantWithMinMaxVarsPerChannel FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quant_for_each_channel(g, op):
    x = g.operand(rank=g.between(1, 4))
    gradient = [g.like(F32, x.shape)] if op.endswith("Gradient") else []
    g.emit(op, *gradient, x, *map(g.leaf, _bounds(g, F32, x.shape[-1:])), **_levels(g))


@generates("QuantizeAndDequantizeV4Grad")
def quantize_gradient(g, op):
    x = g.operand()
    axis = g.between(-1, x.rank - 1)
    bounds = _bounds(g, x.dtype, () if axis < 0 else (x.shape[axis],))
    g.emit(op, g.like(x.dtype, x.shape), x, *map(g.leaf, bounds), axis=axis)


@generates("CheckNumerics")
def check_numerics(g, op):
    g.emit(op, g.operand(), message="drawn")


@generates("QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4")
def quantize(g, op):
    x = g.operand()
    axis = g.between(-1, x.rank - 1)
    inputs = [x, *map(g.leaf, _bounds(g, x.dtype, () if axis < 0 else (x.shape[axis],)))]
    attrs = {"axis": axis, **_levels(g), **g.flags("signed_input", "range_given")}
    if op.endswith("V3"):
        inputs.append(g.ints(attrs.pop("num_bits"), np.int32))
    else:
        attrs["round_mode"] = g.pick(["HALF_TO_EVEN", "HALF_UP"])
    g.emit(op, *inputs, **attrs)


@generates("QuantizeV2 Dequantize")
def quantized_types(g, op):
    """With oneDNN on, TensorFlow has other kernels for the other modes, which round differently."""
    kind = g.dtype(g.dtypes & {I8, U8, I16, U16})
    x = g.operand(dtypes={F32 if op == "QuantizeV2" else kind})
    axis = g.between(-1, x.rank - 1)
    bounds = map(g.leaf, _bounds(g, F32, () if axis < 0 else (x.shape[axis],)))
    attrs = {"mode": "SCALED" if kind == I16 and op == "QuantizeV2" else "MIN_COMBINED", "axis": axis}
    g.emit(op, x, *bounds, **attrs, **{"T": f"q{kind.name}"} if op == "QuantizeV2" else {})
