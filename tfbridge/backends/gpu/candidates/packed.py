"""A TF32 product on a copy of its smaller operand, laid out and rounded as the tensor cores want it.

They read TF32 fast only along the depth. A weight is copied once.
"""

from tfbridge.backends.gpu.codegen.matrices import Roles, roles
from tfbridge.backends.gpu.codegen.products import ProductTiling, write_product
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Contraction, Load, Scalar, apply, literal, load
from tfbridge.ir import Bitcast, Fn, TensorType
from tfbridge.ir.types import F32, I32

DROPPED_BITS = 13


def packable(found: Roles) -> Load | None:
    plain = [x for x in (found.y, found.x) if isinstance(x, Load) and not x.guard]
    return min(plain, key=lambda x: volume(x.axes), default=None)


def to_nearest_tf32(x: Scalar) -> Scalar:
    raised = apply(Fn.ADD, apply(Bitcast(I32), x), literal(1 << DROPPED_BITS - 1, I32))
    nearest = apply(Bitcast(F32), apply(Fn.AND, raised, literal(-1 << DROPPED_BITS, I32)))
    return apply(Fn.SELECT, apply(Fn.EQ, x, x), nearest, x)


def packed_steps(kernel: Kernel, tiling: ProductTiling, numbers: Numbers) -> list[Kernel | Launch]:
    found, (contraction,) = roles(kernel), kernel.every(Contraction)
    operand = packable(found)
    assert operand
    axes = [axis for axis in found.batch + found.rows + found.columns + found.depth if axis in operand.axes]
    buffer = Buffer(TensorType(F32, (volume(axes),)))
    copy = make_kernel(axes, (), [Store(buffer, position(axes), to_nearest_tf32(operand))])
    x, y = (load(buffer, position(axes)) if each is operand else each for each in contraction.operands)
    changed = Contraction(contraction.dtype, x, y, contraction.over, contraction.convolved)
    product = kernel.swapped(lambda scalar: changed if scalar is contraction else scalar)
    return [copy, write_product(product, tiling, True, numbers, rounded=buffer)]
