"""Runs a convolution with cuDNN."""

from tfbridge.backends.gpu.kernel_ir.calls import Convolve, Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Contraction, Convolved, load
from tfbridge.backends.gpu.libraries.epilogue import Epilogue, epilogue_kernel, read_epilogue
from tfbridge.ir import Convolution, ConvolutionFilterGradient, TensorType
from tfbridge.ir.index import Axis
from tfbridge.ir.types import F64


def _features_first(filters: Buffer, features: int, origins: tuple[str, ...]) -> Kernel:
    rest, feature = Axis(filters.type.size // features), Axis(features)
    store = Store(Buffer(filters.type), position([feature, rest]), load(filters, position([rest, feature])))
    return make_kernel([feature, rest], (), [store], origins)


def convolved(kernel: Kernel) -> Convolved:
    (contraction,) = kernel.every(Contraction)
    assert contraction.convolved
    return contraction.convolved


def fits_cudnn(kernel: Kernel) -> bool:
    """Not float64, whose plans can fill the whole result with NaN."""
    op, (first, _), *_ = convolved(kernel)
    return len(op.geometry.strides) in (2, 3) and first.type.dtype != F64


def convolve_steps(
    kernel: Kernel, tf32: bool, fused: bool, algorithm: int, may_compile: bool = False
) -> list[Kernel | Launch]:
    """With `fused`, cuDNN also applies the bias, residual and ReLU, if the kernel does no more than those."""
    op, (first, second), shapes, place = convolved(kernel)
    dtype = first.type.dtype
    features = op.shapes(*shapes)[1][-1]
    result = op.infer(*(TensorType(dtype, shape) for shape in shapes))
    steps: list[Kernel | Launch] = []
    if isinstance(op, ConvolutionFilterGradient):
        place = place % features * (result.size // features) + place // features
    else:
        steps.append(rearranged := _features_first(second, features, kernel.origins))
        second = rearranged.stores[0].buffer

    epilogue = read_epilogue(kernel, place % result.shape[-1]) if kernel.stores[0].offset == place else None
    fused &= isinstance(op, Convolution)
    if epilogue and epilogue != Epilogue(epilogue.out) and not fused:
        epilogue = None
    afterwards = []
    if not epilogue or epilogue.scale != 1 or epilogue.gelu:
        epilogue = Epilogue(Pointer(Buffer(result)))
        afterwards.append(epilogue_kernel(kernel, epilogue.out.buffer, place))
    call = Convolve(
        op,
        dtype,
        tf32,
        shapes,
        bool(epilogue.bias),
        bool(epilogue.addend),
        epilogue.relu,
        algorithm,
        may_compile,
    )
    return [*steps, Launch(call, (Pointer(first), Pointer(second), *epilogue.pointers)), *afterwards]
