"""The pointwise work after a product, in the few forms that the libraries can apply themselves."""

import math
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np

from tfbridge.backends.gpu.kernel_ir.calls import Pointer
from tfbridge.backends.gpu.kernel_ir.evaluation import evaluate
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, make_kernel
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Apply,
    Buffer,
    Contraction,
    Literal,
    Load,
    Scalar,
    arguments_of,
    cast,
    load,
    postorder,
    uncast,
)
from tfbridge.ir import Cast, Elementwise, Fn
from tfbridge.ir.index import Index
from tfbridge.ir.types import HALVES

_GELU_STEPS = {Elementwise(fn) for fn in (Fn.ADD, Fn.MUL, Fn.DIV, Fn.POW, Fn.TANH)}


@dataclass(frozen=True)
class Epilogue:
    """out = activation(scale * product + bias + addend)."""

    out: Pointer
    scale: float = 1.0
    bias: Pointer | None = None
    addend: Pointer | None = None
    relu: bool = False
    gelu: bool = False
    """The form with tanh."""

    @property
    def pointers(self) -> tuple[Pointer, ...]:
        return tuple(pointer for pointer in (self.out, self.bias, self.addend) if pointer)


def pointer_to(buffer: Buffer, offset: Index) -> Pointer:
    return Pointer(buffer, offset.constant)


def _split(value: Scalar, fn: Fn, kind: type[Literal | Load]) -> tuple[Scalar, Scalar | None]:
    """(x, y) if the value is fn(x, y) in either order with y of this kind, or else (value, None)."""
    if isinstance(value, Apply) and value.op == Elementwise(fn):
        for x, y in value.arguments, value.arguments[::-1]:
            if isinstance(y, kind):
                return uncast(x), y
    return value, None


def _before_gelu(value: Scalar) -> Scalar | None:
    """x, if the value is GELU's form with tanh of it, however that is spelled."""
    scalars = list(postorder([value]))
    smooth = all(isinstance(x.op, Cast) or x.op in _GELU_STEPS for x in scalars if isinstance(x, Apply))
    if not smooth or not any(arguments_of(x, Fn.TANH) for x in scalars):
        return None
    points = np.concatenate([np.linspace(-12, 12, 481), [-200, -50, 50, 200]])
    wanted = points / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (points + 0.044715 * points**3)))
    for x in scalars:
        found = evaluate(value, {}, {x: points}) if x.axes else None
        # The constants are rounded to the half type.
        if found is not None and np.allclose(
            found, wanted, rtol=1e-4, atol=ml_dtypes.finfo(value.dtype).eps / 4
        ):
            return uncast(x)
    return None


def read_epilogue(kernel: Kernel, columns: Index) -> Epilogue | None:
    """All that the kernel does after its contraction, or None if that is more than an Epilogue can say."""
    (contraction,), store = kernel.every(Contraction), kernel.stores[0]
    dtype = contraction.x.dtype
    if len(kernel.stores) > 1 or store.value.dtype != dtype:
        return None
    if any(scalar.dtype not in (dtype, contraction.dtype) for scalar in kernel.scalars):
        return None
    before_gelu = _before_gelu(store.value) if dtype in HALVES else None
    value, floor = (before_gelu, None) if before_gelu else _split(uncast(store.value), Fn.MAX, Literal)
    if isinstance(floor, Literal) and floor.value != 0:
        return None
    found = Epilogue(pointer_to(store.buffer, store.offset), relu=floor is not None, gelu=bool(before_gelu))
    while True:
        value, added = _split(value, Fn.ADD, Load)
        if not isinstance(added, Load):
            break
        pointer = pointer_to(added.buffer, added.offset)
        if added.guard or added.dtype != dtype or not pointer.aligned:
            return None
        if added.offset.terms == columns.terms and not found.bias:
            found = replace(found, bias=pointer)
        elif added.offset.terms == store.offset.terms and not found.addend:
            found = replace(found, addend=pointer)
        else:
            return None
    value, scale = _split(value, Fn.MUL, Literal)
    if isinstance(scale, Literal):
        found = replace(found, scale=float(scale.value))
    # A library skips the product when the scale is zero, and would lose its NaNs.
    return found if value is contraction and 0 < abs(found.scale) < math.inf else None


def epilogue_kernel(kernel: Kernel, product: Buffer, offset: Index) -> Kernel:
    """The kernel's work after its contraction, which it reads from `product`."""
    (contraction,) = kernel.every(Contraction)
    stored = load(product, offset)
    rounded, widened = cast(contraction, stored.dtype), cast(stored, contraction.dtype)

    def swap(scalar: Scalar) -> Scalar:
        return (
            widened if scalar is contraction else stored if scalar is cast(widened, rounded.dtype) else scalar
        )

    return make_kernel(kernel.rows, (), kernel.swapped(swap).stores, kernel.origins)
