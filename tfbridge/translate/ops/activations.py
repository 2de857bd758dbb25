"""Activations and their gradients."""

from tfbridge.ir import Array, Builder, Combine, DType, Fn, Value
from tfbridge.ir.types import FLOATS, REALS
from tfbridge.translate.registry import translates


@translates("Relu", dtypes=REALS)
def relu(b: Builder, features: Value) -> Value:
    return b.apply(Fn.MAX, features, 0)


@translates("Tanh", dtypes=FLOATS)
def tanh(b: Builder, x: Value) -> Value:
    return b.apply(Fn.TANH, x)


@translates("BiasAdd")
def bias_add(b: Builder, value: Value, bias: Value, *, data_format: str) -> Value:
    return b.add(value, b.reshape(bias, bias.shape + (1,) * (value.rank - 2) * (data_format == "NCHW")))


@translates("Cast", dtype_attr="SrcT")
def cast(b: Builder, x: Value, *, DstT: DType) -> Value:
    return b.cast(x, DstT)


@translates("Sum", host_inputs=("axis",))
def reduce_sum(b: Builder, input: Value, axis: Array, *, keep_dims: bool) -> Value:
    return b.reduce(Combine.SUM, input, axis.reshape(-1), keep_dims)
