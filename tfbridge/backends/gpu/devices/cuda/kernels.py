"""Loads compiled kernels and starts them."""

import ctypes
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from cuda.bindings import driver as cu

from tfbridge.backends.gpu.codegen.compiler import Compilation
from tfbridge.backends.gpu.devices.base import Device
from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.backends.gpu.devices.cuda.lease import Lease
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.calls import Generated
from tfbridge.backends.gpu.kernel_ir.code import TRAILING_POINTERS, Binary, Code
from tfbridge.backends.gpu.recent import Recent, RecentOrInUse
from tfbridge.errors import BackendError

MOST_BINARIES = 4096
MOST_IDLE_KERNELS = 1024
"""So many stay loaded though no program has them."""


def _overlap() -> Any:
    """Lets a kernel start early. It waits for the one before it by itself."""
    attribute = cu.CUlaunchAttribute()
    attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    return attribute


class _Module:
    """Unloaded with its last reference."""

    def __init__(self, image: bytes) -> None:
        self.handle = check(cu.cuModuleLoadData(image))
        weakref.finalize(self, cu.cuModuleUnload, self.handle).atexit = False


class LoadedKernel:
    def __init__(self, binary: Binary, device: Device) -> None:
        self._attributes = [_overlap()] * device.target.overlaps_launches
        if binary.shared_bytes > device.target.shared_bytes:
            raise BackendError(
                f"A kernel needs {binary.shared_bytes} bytes of shared memory, more than there is."
            )
        self._module = Lease(device, _Module(binary.image))
        self._function = check(cu.cuModuleGetFunction(self._module.owner.handle, b"kernel"))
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


class Kernels:
    """One GPU's generated kernels. Only `loaded` needs the device's turn."""

    def __init__(self, device: Device, disk: DiskCache, as_ptx: bool) -> None:
        self._device, self._disk, self._as_ptx = device, disk, as_ptx
        self._compilations = Recent[Code, Compilation](MOST_BINARIES)
        self._loaded = RecentOrInUse[Code, LoadedKernel](MOST_IDLE_KERNELS)

    def begin(self, codes: Iterable[Code]) -> list[Compilation]:
        """Start to compile those that are not loaded, the longest first."""
        lacking = [code for code in dict.fromkeys(codes) if not self._loaded.get(code)]
        compilations = []
        for code in sorted(lacking, key=lambda code: -len(code.text)):
            compilations.append(self._compilation(code))
            compilations[-1].begin()
        return compilations

    def loaded(self, code: Code) -> LoadedKernel:
        return self._loaded.get_or_make(code, self._load)

    def _compilation(self, code: Code) -> Compilation:
        architecture = self._device.target.architecture
        return self._compilations.get_or_make(
            code, lambda code: Compilation(code, architecture, self._disk, self._as_ptx)
        )

    def _load(self, code: Code) -> LoadedKernel:
        binary = self._compilation(code).result()
        if isinstance(binary, BackendError):
            raise binary
        return LoadedKernel(binary, self._device)
