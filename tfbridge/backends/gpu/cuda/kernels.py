"""Loads compiled kernels and starts them."""

import ctypes
from collections.abc import Sequence
from typing import Any

from cuda.bindings import driver as cu

from tfbridge.backends.gpu.calls import Generated
from tfbridge.backends.gpu.compiler import Binary
from tfbridge.backends.gpu.cuda.driver import check
from tfbridge.errors import BackendError

TRAILING_POINTERS = 2
"""Triton adds parameters for its scratch and profiling memory, which our kernels do not use."""


class LoadedKernel:
    def __init__(self, binary: Binary, most_shared_bytes: int) -> None:
        if binary.shared_bytes > most_shared_bytes:
            raise BackendError(
                f"A kernel needs {binary.shared_bytes} bytes of shared memory, more than there is."
            )
        self._function = check(cu.cuModuleGetFunction(check(cu.cuModuleLoadData(binary.cubin)), b"kernel"))
        self._threads, self._shared_bytes = 32 * binary.warps, binary.shared_bytes
        limit = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        check(cu.cuFuncSetAttribute(self._function, limit, binary.shared_bytes))

    def starter(self, call: Generated) -> Any:
        """A function of the pointers' addresses and a stream."""
        count = len(call.code.arguments) + TRAILING_POINTERS
        pointers = len(call.code.arguments) - len(call.numbers)
        # A 32-bit parameter is read from the low half of its slot.
        slots = (ctypes.c_int64 * count)(*[0] * pointers, *call.numbers)
        table = (ctypes.c_void_p * count)(*(ctypes.addressof(slots) + 8 * i for i in range(count)))
        shape = call.blocks, 1, 1, self._threads, 1, 1, self._shared_bytes

        def start(addresses: Sequence[int], stream: Any) -> None:
            slots[:pointers] = addresses
            check(cu.cuLaunchKernel(self._function, *shape, stream, ctypes.addressof(table), 0))

        return start
