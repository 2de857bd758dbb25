"""The pointwise work after a product, in the few forms that the libraries can apply themselves."""

import math
from dataclasses import dataclass, replace

from tfbridge.backends.gpu.kernel_ir.calls import Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, make_kernel
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Apply,
    Buffer,
    Contraction,
    Literal,
    Load,
    Scalar,
    cast,
    load,
    uncast,
)
from tfbridge.ir import Elementwise, Fn
from tfbridge.ir.index import Index


@dataclass(frozen=True)
class Epilogue:
    """out = relu(scale * product + bias + addend)."""

    out: Pointer
    scale: float = 1.0
    bias: Pointer | None = None
    addend: Pointer | None = None
    relu: bool = False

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


def read_epilogue(kernel: Kernel, columns: Index) -> Epilogue | None:
    """All that the kernel does after its contraction, or None if that is more than an Epilogue can say."""
    (contraction,), store = kernel.every(Contraction), kernel.stores[0]
    dtype = contraction.x.dtype
    if len(kernel.stores) > 1 or store.value.dtype != dtype:
        return None
    if any(scalar.dtype not in (dtype, contraction.dtype) for scalar in kernel.scalars):
        return None
    value, floor = _split(uncast(store.value), Fn.MAX, Literal)
    if isinstance(floor, Literal) and floor.value != 0:
        return None
    found = Epilogue(pointer_to(store.buffer, store.offset), relu=floor is not None)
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
