"""Runs generated source in Triton's interpreter, supplying what that lacks: bfloat16 and libdevice."""

from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from tfbridge.backends.gpu.codegen.compiler import TRITON_LOCK, define
from tfbridge.backends.gpu.codegen.prelude import halves
from tfbridge.backends.gpu.kernel_ir.calls import Code
from tfbridge.ir import Array, Combine, Fn
from tfbridge.ir.types import BF16


def _tensor(data: Array, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def _elementwise(fn: Fn) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        data = np.asarray(fn.meaning(*(x.handle.data for x in operands)), operands[0].handle.data.dtype)
        dtype = operands[0].dtype
        return (
            _tensor(data, dtype)
            if any(x.shape for x in operands)
            else tl.tensor(TensorHandle(data, dtype), dtype)
        )

    return function


def _along(method: Callable[..., Array], **options: Any) -> Callable[..., Any]:
    return lambda x, axis: _tensor(method(x.handle.data, axis, dtype=x.handle.data.dtype, **options), x.dtype)


LIBDEVICE = SimpleNamespace(fmod=_elementwise(Fn.REM), **{fn.name.lower(): _elementwise(fn) for fn in Fn})
ROWS = SimpleNamespace(
    **{f"{combine.name.lower()}_along": _along(combine.ufunc.reduce, keepdims=True) for combine in Combine},
    **{f"running_{combine.name.lower()}": _along(combine.ufunc.accumulate) for combine in Combine},
)


def _plain(module: ModuleType) -> SimpleNamespace:
    """A module's Triton functions as the Python functions that they were made from."""
    scope = dict(vars(module))
    for name, function in vars(module).items():
        if isinstance(function, triton.JITFunction):
            scope[name] = FunctionType(function.fn.__code__, scope)
    return SimpleNamespace(**scope)


HALVES = _plain(halves)


def _numbers(handle: Any) -> Array:
    """The interpreter keeps bfloat16 as its bits."""
    return handle.data.view(BF16).astype(np.float32) if handle.dtype.scalar == tl.bfloat16 else handle.data


def _mended_methods(check_access: Callable[[int, int], None]) -> dict[str, Callable[..., Any]]:
    builder = interpreter.interpreter_builder
    plain = type(builder)

    def cast(source: Any, target: Any, *rounding: object) -> Any:
        if target.scalar == tl.bfloat16:
            return TensorHandle(_numbers(source).astype(np.float32).astype(BF16).view(np.uint16), tl.bfloat16)
        dtype = tl.float32 if source.dtype.scalar == tl.bfloat16 else source.dtype
        return plain.cast_impl(builder, TensorHandle(_numbers(source), dtype), target)

    def dot(x: Any, y: Any, total: Any, *precision: object) -> Any:
        product = _numbers(x).astype(np.float32) @ _numbers(y).astype(np.float32)
        return TensorHandle(product + total.data, total.dtype.scalar)

    def splat(type: Any, x: Any) -> Any:
        # A comparison of two scalars is labelled with their dtype, so the data's own must be kept.
        return TensorHandle(np.full(type.shape, x.data.flat[0], x.data.dtype), x.dtype.scalar)

    def checked(method: Callable[..., Any], mask_at: int) -> Callable[..., Any]:
        def access(pointers: Any, *rest: Any) -> Any:
            reached = pointers.data[np.broadcast_to(rest[mask_at].data, pointers.data.shape).astype(bool)]
            if reached.size:
                size = pointers.get_element_ty().primitive_bitwidth // 8
                check_access(int(reached.min()), int(reached.max()) + size)
            return method(builder, pointers, *rest)

        return access

    return {
        "cast_impl": cast,
        "create_fp_to_fp": cast,
        "create_dot": dot,
        "create_splat": splat,
        "create_masked_load": checked(plain.create_masked_load, 0),
        "create_masked_store": checked(plain.create_masked_store, 1),
    }


class InterpretedKernel:
    def __init__(self, code: Code) -> None:
        names = {"tl": tl, "libdevice": LIBDEVICE, "rows": ROWS, "halves": HALVES, "range": _range}
        self._function = define(code, await_previous=lambda: None, to_tf32=lambda x: x, **names)
        self._types = [tl.str_to_ty(argument.type, None) for argument in code.arguments]
        self._aligned = [argument.aligned for argument in code.arguments]

    def run(
        self,
        blocks: int,
        numbers: Sequence[int],
        check_access: Callable[[int, int], None],
        addresses: Sequence[int],
    ) -> None:
        values = [*addresses, *numbers]
        assert all(value % 16 == 0 for value, aligned in zip(values, self._aligned, strict=True) if aligned)
        builder, mended = interpreter.interpreter_builder, _mended_methods(check_access)
        with TRITON_LOCK, np.errstate(all="ignore"):
            patches = interpreter._patch_lang(self._function)
            try:
                vars(builder).update(mended)
                arguments = [_argument(value, type) for value, type in zip(values, self._types)]
                builder.set_grid_dim(blocks, 1, 1)
                for block in range(blocks):
                    builder.set_grid_idx(block, 0, 0)
                    self._function(*arguments)
            finally:
                for name in mended:
                    vars(builder).pop(name, None)
                patches.restore()


def _argument(value: int, type: Any) -> Any:
    dtype = np.uint64 if type.is_ptr() else np.dtype(f"int{type.primitive_bitwidth}")
    return tl.tensor(TensorHandle(np.array([value], dtype), type), type)


def _range(count: Any) -> range:
    return range(count if isinstance(count, int) else count.handle.data.item())
