"""Runs generated source in Triton's interpreter, with NumPy in place of libdevice and the prelude."""

import threading
from collections.abc import Callable, Sequence
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import triton
import triton.language as tl

from tfbridge.backends.gpu.codegen.building import define
from tfbridge.backends.gpu.codegen.prelude import emulated_eights, halves, philox, thirds
from tfbridge.backends.gpu.kernel_ir.code import Code
from tfbridge.backends.gpu.native.triton_interpreter import data_of, interpret, scalar, tile
from tfbridge.ir import Array, Combine, Fn

_RUNNING = threading.Lock()
"""Triton's interpreter patches the language's modules while it runs."""


def _elementwise(fn: Fn) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        data = np.asarray(fn.meaning(*(data_of(x) for x in operands)), data_of(operands[0]).dtype)
        dtype = operands[0].dtype
        return (tile if any(x.shape for x in operands) else scalar)(data, dtype)

    return function


def _along(method: Callable[..., Array], **options: Any) -> Callable[..., Any]:
    return lambda x, axis: tile(method(data_of(x), axis, dtype=data_of(x).dtype, **options), x.dtype)


def _sort(x: Any) -> Any:
    return tile(np.sort(data_of(x))[..., ::-1].copy(), x.dtype)


def _merge(x: Any) -> Any:
    data = data_of(x)
    has_risen = np.logical_or.accumulate(data[..., 1:] > data[..., :-1], axis=-1)
    assert not (has_risen & (data[..., 1:] < data[..., :-1])).any(), "a merged row must fall and then rise"
    return _sort(x)


LIBDEVICE = SimpleNamespace(
    fmod=_elementwise(Fn.REM),
    popc=_elementwise(Fn.COUNT_ONES),
    **{fn.name.lower(): _elementwise(fn) for fn in Fn},
)
ROWS = SimpleNamespace(
    log_add=_elementwise(Fn.LOG_ADD),
    max_of_all=lambda x: scalar(data_of(x).max().reshape(1), x.dtype),
    min_of_all=lambda x: scalar(data_of(x).min().reshape(1), x.dtype),
    **{f"{combine.name.lower()}_along": _along(combine.ufunc.reduce, keepdims=True) for combine in Combine},
    **{f"running_{combine.name.lower()}": _along(combine.ufunc.accumulate) for combine in Combine},
)


def plain_functions(module: ModuleType, **names: Any) -> SimpleNamespace:
    """A module's Triton functions as the Python functions that they were made from."""
    scope = dict(vars(module))
    for name, function in vars(module).items():
        if isinstance(function, triton.JITFunction):
            scope[name] = FunctionType(function.fn.__code__, scope)
    scope |= names
    return SimpleNamespace(**scope)


PRELUDE = {
    "rows": ROWS,
    "network": SimpleNamespace(sort=_sort, merge=_merge),
    "eights": plain_functions(emulated_eights),
    "halves": plain_functions(halves),
    "philox": plain_functions(philox),
    "thirds": plain_functions(thirds),
}


class InterpretedKernel:
    def __init__(self, code: Code) -> None:
        names = {"tl": tl, "libdevice": LIBDEVICE, "range": _range, "prefetch": lambda *_: None, **PRELUDE}
        self._function = define(code, await_previous=lambda: None, to_tf32=lambda x: x, **names)
        self._types = [argument.type_on(has_float8=False) for argument in code.arguments]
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
        with _RUNNING:
            interpret(self._function, list(zip(values, self._types)), blocks, check_access)


def _range(count: Any) -> range:
    return range(count if isinstance(count, int) else data_of(count).item())
