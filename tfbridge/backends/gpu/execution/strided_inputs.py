"""The kernel that makes a caller's strided or misaligned array contiguous."""

from tfbridge.backends.gpu.devices.dlpack import Borrowed
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, load
from tfbridge.errors import InputError
from tfbridge.ir import TensorType
from tfbridge.ir.index import Axis, weighted_sum
from tfbridge.ir.types import component, row_major_strides


def packing_kernel(tensor: Borrowed) -> tuple[Kernel, int]:
    """The kernel, and the aligned address at which the buffer that it reads begins."""
    dtype, shape = component(tensor.type.dtype), tensor.type.shape
    parts = tensor.type.dtype.itemsize // dtype.itemsize
    skipped, astray = divmod(tensor.address % ALIGNMENT, dtype.itemsize)
    if astray:
        raise InputError(f"An input of {dtype.name} starts at an address that is not a multiple of its size.")
    axes = [Axis(size) for size in (*shape, parts)]
    strides = [stride * parts for stride in tensor.strides or row_major_strides(shape)] + [1]
    offset = weighted_sum(((axis.index, stride) for axis, stride in zip(axes, strides)), skipped)
    source, target = Buffer(TensorType(dtype, (offset.high + 1,))), Buffer(TensorType(dtype, (*shape, parts)))
    kernel = make_kernel(axes, (), [Store(target, position(axes), load(source, offset))])
    return kernel, tensor.address - tensor.address % ALIGNMENT
