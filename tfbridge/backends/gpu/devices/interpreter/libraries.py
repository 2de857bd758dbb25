"""cuBLASLt's and cuDNN's calls in NumPy, from the same addresses and strides."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfbridge.backends.gpu.kernel_ir.calls import Attend, Convolve, Gemm
from tfbridge.ir import Array, ConvolutionFilterGradient, DType, Shape, TensorType
from tfbridge.ir.types import accumulator


def at_address(address: int, type: TensorType) -> Array:
    return np.frombuffer(memoryview((ctypes.c_char * type.nbytes).from_address(address)), type.dtype).reshape(
        type.shape
    )


def _strided(address: int, dtype: DType, shape: Shape, strides: Shape) -> Array:
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides))
    memory = at_address(address, TensorType(dtype, (span,)))
    return np.ndarray(
        shape, dtype, memory.view(np.uint8), strides=[stride * dtype.itemsize for stride in strides]
    )


@np.errstate(all="ignore")
def gemm(call: Gemm, addresses: Sequence[int]) -> None:
    (batch, rows, columns, depth), dtype = call.sizes, call.dtype
    x, y, out, *extras = addresses
    operands = dtype if call.operands is None else call.operands
    left = _strided(x, operands, (batch, rows, depth), call.x).astype(accumulator(dtype))
    right = _strided(y, operands, (batch, depth, columns), call.y).astype(accumulator(dtype))
    result = call.scale * (left @ right)
    if call.stored_scale:
        result *= at_address(extras.pop(0), TensorType(result.dtype, ()))
    if call.bias:
        result += at_address(extras.pop(0), TensorType(dtype, (columns,))).astype(result.dtype)
    if call.addend:
        result += _strided(extras.pop(0), dtype, result.shape, call.out).astype(result.dtype)
    if call.gelu:
        result = result / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (result + 0.044715 * result**3)))
    _strided(out, dtype, result.shape, call.out)[...] = result


@np.errstate(all="ignore")
def convolve(call: Convolve, addresses: Sequence[int]) -> None:
    def tensor(address: int, shape: Shape, is_filter: bool = False) -> Array:
        if is_filter:
            return np.moveaxis(at_address(address, TensorType(call.dtype, (shape[-1], *shape[:-1]))), 0, -1)
        return at_address(address, TensorType(call.dtype, shape))

    first, second, out, *extras = addresses
    writes_filter, wide = isinstance(call.op, ConvolutionFilterGradient), accumulator(call.dtype)
    operands = tensor(first, call.shapes[0]), tensor(second, call.shapes[1], not writes_filter)
    result = call.op.evaluate(*(x.astype(wide) for x in operands))
    if call.bias:
        result += tensor(extras.pop(0), result.shape[-1:]).astype(wide)
    if call.addend:
        result += tensor(extras.pop(0), result.shape).astype(wide)
    tensor(out, result.shape, writes_filter)[...] = np.maximum(result, 0) if call.relu else result


@np.errstate(all="ignore")
def attend(call: Attend, addresses: Sequence[int]) -> None:
    *operands, out = map(_strided, addresses, [call.dtype] * 4, call.shapes, call.strides)
    query, key, value = (np.repeat(x, out.shape[1] // x.shape[1], 1).astype(np.float32) for x in operands)
    logits = call.scale * query @ key.mT
    if call.causal:
        logits = np.where(np.tri(logits.shape[-2], logits.shape[-1], dtype=bool), logits, -np.inf)
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    out[...] = powers @ value / powers.sum(-1, keepdims=True)


LIBRARY_CALLS: dict[type, Callable[[Any, Sequence[int]], None]] = {
    Gemm: gemm,
    Convolve: convolve,
    Attend: attend,
}
