"""Host memory that stands in for a GPU's. It starts out poisoned, and kernels may not reach outside it."""

import bisect
import ctypes
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np

from tfbridge.backends.gpu.devices import dlpack
from tfbridge.backends.gpu.devices.base import GRAIN, POISON, Device, Launcher, Memory, Repetition
from tfbridge.backends.gpu.devices.interpreter.kernels import InterpretedKernel
from tfbridge.backends.gpu.devices.interpreter.libraries import LIBRARY_CALLS, at_address
from tfbridge.backends.gpu.devices.interpreter.routines import ROUTINE_CALLS
from tfbridge.backends.gpu.kernel_ir.calls import Call, Generated
from tfbridge.backends.gpu.kernel_ir.code import Code
from tfbridge.backends.gpu.recent import RecentOrInUse
from tfbridge.backends.gpu.target import ASSUMED
from tfbridge.counters import count
from tfbridge.ir import Array, TensorType
from tfbridge.ir.types import BOOL, I64

WORKSPACE_BYTES = 1024
"""Each library call spoils this much, so that a workspace that overlaps a tensor shows."""
MOST_IDLE_KERNELS = 4096


def _defined(code: Code) -> InterpretedKernel:
    count(kernel_compiles=1)
    return InterpretedKernel(code)


class InterpreterDevice(Device):
    identity = "interpreter"
    target = ASSUMED
    dlpack_device = dlpack.CPU, 0

    def __init__(self) -> None:
        super().__init__()
        self.poisons = True
        self._blocks: dict[int, Array] = {}
        self._starts: list[int] = []
        self._kernels = RecentOrInUse[Code, InterpretedKernel](MOST_IDLE_KERNELS)

    def _allocate(self, nbytes: int) -> int:
        room = np.empty(nbytes + GRAIN, np.uint8)
        block = room[-room.ctypes.data % GRAIN :][:nbytes]
        self._blocks[block.ctypes.data] = block
        bisect.insort(self._starts, block.ctypes.data)
        return block.ctypes.data

    def _free(self, address: int, nbytes: int, read_elsewhere: bool) -> None:
        del self._blocks[address]
        self._starts.remove(address)

    def _fill(self, memory: Memory, byte: int) -> None:
        ctypes.memset(memory.address, byte, memory.nbytes)

    def write(self, address: int, array: Array) -> None:
        at_address(address, TensorType.of(array))[...] = array

    def copy(self, target: int, source: int, nbytes: int) -> None:
        for address in target, source:
            self._check_access(address, address + nbytes)
        ctypes.memmove(target, source, nbytes)

    def read(self, tensors: Sequence[tuple[int, TensorType]]) -> list[Array]:
        return [at_address(address, type).copy() for address, type in tensors]

    def record_loop(self, repetition: Repetition) -> Callable[[], None]:
        def repeat() -> None:
            count = at_address(repetition.counter, TensorType(I64, ()))
            for turn in itertools.cycle(repetition.turns):
                turn()
                count -= 1
                if not count or not at_address(repetition.flag, TensorType(BOOL, ())):
                    return

        return repeat

    def prepare(self, calls: Iterable[Call]) -> None:
        for call in calls:
            if isinstance(call, Generated):
                self._kernels.get_or_make(call.code, _defined)

    def launcher(self, call: Call) -> Launcher:
        if isinstance(call, Generated):
            kernel = self._kernels.get_or_make(call.code, _defined)
            return partial(kernel.run, call.blocks, call.numbers, self._check_access)
        compute = partial((LIBRARY_CALLS | ROUTINE_CALLS)[type(call)], call)

        def start(addresses: Sequence[int]) -> None:
            *tensors, workspace = addresses
            ctypes.memset(workspace, POISON, WORKSPACE_BYTES)
            compute(tensors)
            ctypes.memset(workspace, POISON, WORKSPACE_BYTES)

        return start

    def _workspace_bytes(self, call: Call) -> int:
        return WORKSPACE_BYTES

    def _check_access(self, low: int, high: int) -> None:
        """An access that touches one of our blocks must stay inside it. Others belong to a caller's array."""
        start = self._starts[bisect.bisect_right(self._starts, high) - 1]
        end = start + self._blocks[start].nbytes
        if start <= high and low < end + GRAIN // 2 and not start <= low < high <= end:
            raise IndexError(
                f"a kernel reaches bytes {low - start} to {high - start} of a block of {end - start}"
            )
