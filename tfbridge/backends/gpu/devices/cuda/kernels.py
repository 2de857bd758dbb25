"""Loads compiled kernels and starts them."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from tfbridge.backends.gpu.codegen.compiler import Binary
from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.backends.gpu.kernel_ir.calls import Generated
from tfbridge.backends.gpu.native.triton_compiler import TRAILING_POINTERS
from tfbridge.backends.gpu.target import Target
from tfbridge.errors import BackendError


def _overlap() -> Any:
    """Lets a kernel start early. It waits for the one before it by itself."""
    attribute = cu.CUlaunchAttribute()
    attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


class LoadedKernel:
    def __init__(self, binary: Binary, target: Target) -> None:
        self._attributes = [_overlap()] * target.overlaps_launches
        if binary.shared_bytes > target.shared_bytes:
            raise BackendError(
                f"A kernel needs {binary.shared_bytes} bytes of shared memory, more than there is."
            )
        self._function = check(cu.cuModuleGetFunction(check(cu.cuModuleLoadData(binary.image)), b"kernel"))
        self._threads, self._shared_bytes = 32 * binary.warps, binary.shared_bytes
        self._scratch_bytes = binary.scratch_bytes
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        check(cu.cuFuncSetAttribute(self._function, limit, binary.shared_bytes))

    def starter(self, call: Generated, scratch: Callable[[int], int]) -> Any:
        """A function of the pointers' addresses and a stream. `scratch` gives so many bytes' address."""
        count = len(call.code.arguments) + TRAILING_POINTERS
        pointers = len(call.code.arguments) - len(call.numbers)
        # A 32-bit parameter is read from the low half of its slot.
        slots = (ctypes.c_int64 * count)(*[0] * pointers, *call.numbers)
        if self._scratch_bytes:
            slots[len(call.code.arguments)] = scratch(self._scratch_bytes * call.blocks)
        table = (ctypes.c_void_p * count)(*(ctypes.addressof(slots) + 8 * i for i in range(count)))
        config = cu.CUlaunchConfig()
        config.gridDimX, config.blockDimX, config.sharedMemBytes = (
            call.blocks,
            self._threads,
            self._shared_bytes,
        )
        config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
        if self._attributes:
            config.attrs, config.numAttrs = self._attributes, len(self._attributes)

        def start(addresses: Sequence[int], stream: Any) -> None:
            slots[:pointers] = list(addresses)
            config.hStream = stream
            check(cu.cuLaunchKernelEx(config, self._function, ctypes.addressof(table), 0))

        return start
