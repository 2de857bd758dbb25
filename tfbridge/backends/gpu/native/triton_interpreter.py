"""Runs a Triton function in Triton's interpreter, with what that lacks: bfloat16, and checked addresses."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import triton.language as tl

from tfbridge.backends.gpu.native.required import required
from tfbridge.ir import Array
from tfbridge.ir.types import BF16


def _interpreter(name: str) -> Any:
    return required("triton", f"triton.runtime.interpreter:{name}")


TensorHandle, _builder, _patch_language = map(
    _interpreter, ["TensorHandle", "interpreter_builder", "_patch_lang"]
)
_MENDED = (
    "cast_impl",
    "create_fp_to_fp",
    "create_dot",
    "create_splat",
    "create_masked_load",
    "create_masked_store",
)
for _name in *_MENDED, "set_grid_dim", "set_grid_idx":
    _interpreter(f"interpreter_builder.{_name}")


def data_of(tensor: Any) -> Array:
    return tensor.handle.data


def tile(data: Array, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(data, dtype), tl.block_type(dtype, list(data.shape)))


def scalar(data: Array, dtype: Any) -> Any:
    return tl.tensor(TensorHandle(data, dtype), dtype)


def _argument(value: int, spelled: str) -> Any:
    type = tl.str_to_ty(spelled, None)
    return scalar(np.array([value], np.uint64 if type.is_ptr() else f"int{type.primitive_bitwidth}"), type)


def _numbers(handle: Any) -> Array:
    """The interpreter keeps bfloat16 as its bits."""
    return handle.data.view(BF16).astype(np.float32) if handle.dtype.scalar == tl.bfloat16 else handle.data


def _mended_methods(check_access: Callable[[int, int], None]) -> dict[str, Callable[..., Any]]:
    plain = type(_builder)

    def cast(source: Any, target: Any, *rounding: object) -> Any:
        if target.scalar == tl.bfloat16:
            return TensorHandle(_numbers(source).astype(np.float32).astype(BF16).view(np.uint16), tl.bfloat16)
        dtype = tl.float32 if source.dtype.scalar == tl.bfloat16 else source.dtype
        return plain.cast_impl(_builder, TensorHandle(_numbers(source), dtype), target)

    def dot(x: Any, y: Any, total: Any, *precision: object) -> Any:
        product = _numbers(x).astype(total.data.dtype) @ _numbers(y).astype(total.data.dtype)
        return TensorHandle(product + total.data, total.dtype.scalar)

    def splat(type: Any, x: Any) -> Any:
        # A comparison of two scalars is labelled with their dtype, so the data's own must be kept.
        return TensorHandle(np.full(type.shape, x.data.flat[0], x.data.dtype), x.dtype.scalar)

    def checked(method: Callable[..., Any], mask_at: int) -> Callable[..., Any]:
        def access(pointers: Any, *rest: Any, **options: Any) -> Any:
            reached = pointers.data[np.broadcast_to(rest[mask_at].data, pointers.data.shape).astype(bool)]
            if reached.size:
                size = pointers.get_element_ty().primitive_bitwidth // 8
                check_access(int(reached.min()), int(reached.max()) + size)
            return method(_builder, pointers, *rest, **options)

        return access

    loads, stores = checked(plain.create_masked_load, 0), checked(plain.create_masked_store, 1)
    return dict(zip(_MENDED, [cast, cast, dot, splat, loads, stores], strict=True))


@np.errstate(all="ignore")
def interpret(
    function: Callable[..., None],
    arguments: Sequence[tuple[int, str]],
    blocks: int,
    check_access: Callable[[int, int], None],
) -> None:
    """Each argument is a value and Triton's name for its type. Triton's language is patched meanwhile."""
    mended, patches = _mended_methods(check_access), _patch_language(function)
    try:
        vars(_builder).update(mended)
        tensors = [_argument(*argument) for argument in arguments]
        _builder.set_grid_dim(blocks, 1, 1)
        for block in range(blocks):
            _builder.set_grid_idx(block, 0, 0)
            function(*tensors)
    finally:
        for name in mended:
            vars(_builder).pop(name, None)
        patches.restore()
