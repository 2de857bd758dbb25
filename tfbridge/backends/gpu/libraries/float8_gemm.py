"""Runs a float8 product with cuBLASLt, which scales the sums and gives them in a half type."""

from dataclasses import replace

from tfbridge.backends.gpu.codegen.matrices import is_matrix, roles
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT, Gemm, Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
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
    replacing,
)
from tfbridge.backends.gpu.libraries.epilogue import pointer_to
from tfbridge.backends.gpu.libraries.gemm import fits_library, gemm_steps
from tfbridge.ir import Cast, Fn, TensorType
from tfbridge.ir.types import HALVES


def _scaled_result(kernel: Kernel) -> tuple[Scalar, Scalar | None] | None:
    """The half value that is all that the kernel makes of its sums, and the one number that scales them."""
    (contraction,) = kernel.every(Contraction)
    for half in kernel.every(Apply):
        if not isinstance(half.op, Cast) or half.dtype not in HALVES:
            continue
        factors = arguments_of(half.arguments[0], Fn.MUL) or half.arguments
        scale = next((x for x in factors if x is not contraction), None)
        plain = isinstance(scale, Load) and not scale.axes and pointer_to(scale.buffer, scale.offset).aligned
        usable = plain or scale is None or (isinstance(scale, Literal) and scale.value != 0)
        others = postorder((x for store in kernel.stores for x in store.children), {half}.__contains__)
        if factors.count(contraction) == 1 and usable and contraction not in others:
            return half, scale
    return None


def fits_float8_gemm(kernel: Kernel) -> bool:
    found = roles(kernel)
    if kernel.kind is not Kind.PRODUCT or found.batch or not (found.rows and found.columns):
        return False
    sides = (found.x, found.rows), (found.y, found.columns)
    along_depth = all(
        isinstance(x, Load)
        and is_matrix(x, free, found.depth)
        and x.offset.stride(found.depth[-1]) == 1
        and x.offset.stride(free[-1]) >= volume(found.depth)
        for x, free in sides
    )
    whole = volume(found.depth) % ALIGNMENT == volume(found.columns) % ALIGNMENT == 0
    return along_depth and whole and fits_library(found) and bool(_scaled_result(kernel))


def float8_gemm_steps(kernel: Kernel, algorithm: int) -> list[Kernel | Launch]:
    """Planned as the same product of half operands would be, which then give way to the real ones."""
    (contraction,), found = kernel.every(Contraction), _scaled_result(kernel)
    assert found
    (half, scale), real = found, {}

    def stand_in(x: Scalar) -> Scalar:
        assert isinstance(x, Load)
        real[buffer := Buffer(TensorType(half.dtype, x.buffer.type.shape))] = x.buffer
        return load(buffer, x.offset)

    x, y = map(stand_in, contraction.operands)
    change = replacing({half: cast(Contraction(contraction.dtype, x, y, contraction.over, None), half.dtype)})
    launch, *afterwards = gemm_steps(kernel.rebuilt(change), False, True, algorithm)
    assert isinstance(launch, Launch) and isinstance(launch.call, Gemm)
    call = replace(launch.call, operands=contraction.x.dtype, stored_scale=isinstance(scale, Load))
    pointers = [Pointer(real.get(p.buffer, p.buffer), p.offset) for p in launch.pointers]
    if isinstance(scale, Load):
        pointers.insert(3, pointer_to(scale.buffer, scale.offset))
    elif isinstance(scale, Literal):
        call = replace(call, scale=call.scale * float(scale.value))
    return [Launch(call, tuple(pointers)), *afterwards]
