"""One NVIDIA GPU.

All work goes to the legacy default stream, so it is ordered with that of other libraries which use it too.
"""

import atexit
import collections
import itertools
import os
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from tfbridge.backends import background
from tfbridge.backends.gpu.codegen import compiler
from tfbridge.backends.gpu.devices import dlpack
from tfbridge.backends.gpu.devices.base import Device, IndexLimits, Launcher, Memory, Part, Repetition
from tfbridge.backends.gpu.devices.cuda import driver, libraries, rehearsals
from tfbridge.backends.gpu.devices.cuda.conditions import LoopRecorder
from tfbridge.backends.gpu.devices.cuda.driver import Health, check
from tfbridge.backends.gpu.devices.cuda.kernels import Kernels
from tfbridge.backends.gpu.devices.cuda.lease import Lease
from tfbridge.backends.gpu.devices.cuda.pool import Pool
from tfbridge.backends.gpu.devices.cuda.recording import Recorder, attempted
from tfbridge.backends.gpu.devices.cuda.staging import Staging
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.calls import Call, Generated, Launch, is_slow_to_load
from tfbridge.backends.gpu.recent import RecentOrInUse
from tfbridge.backends.gpu.target import TARGETS, Target, target_of
from tfbridge.backends.gpu.versions import generators
from tfbridge.errors import BackendError
from tfbridge.ir import Array, DType, TensorType
from tfbridge.ir.types import FLOATS

MOST_IDLE_LIBRARY_CALLS = 1024
DESCRIPTOR_BYTES = 256 << 10
UNWRITTEN = 0xFF
SAMPLE_ELEMENTS = 1 << 16


@lru_cache(64)
def _sample(dtype: DType, limit: int | None) -> Array:
    if limit:
        return np.random.default_rng(0).integers(limit, size=4 * SAMPLE_ELEMENTS).astype(dtype)
    numbers = np.random.default_rng(0).standard_normal(SAMPLE_ELEMENTS)
    return (numbers if dtype in FLOATS else numbers > 0).astype(dtype)


def _target(device: Any) -> Target:
    """With TFBRIDGE_TEST_TARGET, a chip keeps to the limits and the instructions of a smaller one."""
    limits = "MULTIPROCESSOR_COUNT", "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"
    own = target_of(driver.capability(device), *(driver.attribute(device, name) for name in limits))
    if not (wanted := os.environ.get("TFBRIDGE_TEST_TARGET")):
        return own
    if wanted not in map(str, TARGETS):
        raise ValueError(f"TFBRIDGE_TEST_TARGET must be one of {list(TARGETS)}, not {wanted!r}.")
    return own.within(TARGETS[int(wanted)])


class CudaDevice(Device):
    def __init__(self, index: int, disk: DiskCache) -> None:
        super().__init__()
        device = driver.find_device(index)
        self.name = check(cu.cuDeviceGetName(128, device)).split(b"\0")[0].decode()
        self.capability = driver.capability(device)
        self.target = _target(device)
        self.identity = f"{self.name} {self.target} {libraries.versions()} {generators()}"
        self.libraries = libraries.Libraries(disk)
        if is_new := disk.is_empty():
            self.expect_compiles()
        if likely := [name for name in rehearsals.SLOW_TO_START if is_new or self.libraries.was_used(name)]:
            background.submit(partial(rehearsals.warm_up, index, likely))
        self.dlpack_device = dlpack.CUDA, index
        self._context = check(cu.cuDevicePrimaryCtxRetain(device))
        self._callers_context: Any = None
        self._stream = cu.CUstream(cu.CU_STREAM_LEGACY)
        self._kernels = Kernels(self, disk, as_ptx=self.target.architecture != self.capability)
        self._library_calls = RecentOrInUse[Call, Lease](MOST_IDLE_LIBRARY_CALLS)
        self._kept: collections.deque[tuple[Any, object]] = collections.deque()
        self._profiled = "NVTX_INJECTION64_PATH" in os.environ  # Nsight sets it.
        self._exiting = False
        self._descriptors = 0
        self._paces: collections.deque[Any] = collections.deque()
        try:
            self._make_current()
            self._recorder = Recorder(self._stream, self.release)
            self._loop_recorder = LoopRecorder(self._recorder, self._context)
            self._pool = Pool(index, self._stream)
        finally:
            self._restore_current()
        atexit.register(setattr, self, "_exiting", True)

    def require_usable(self) -> None:
        if Health.failure:
            raise BackendError(Health.failure)

    def write(self, address: int, array: Array) -> None:
        self._staging.write(address, array)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        check(cu.cuMemcpyDtoDAsync(target, source, nbytes, self._stream))

    def read(self, tensors: Sequence[tuple[int, TensorType]]) -> list[Array]:
        arrays = self._staging.read(tensors)
        self._drop_finished()
        return arrays

    def stream(self, parts: Sequence[Part], results: Sequence[tuple[int, TensorType]]) -> list[Array]:
        arrays = self._staging.stream(parts, results)
        self._drop_finished()
        return arrays

    def await_flag(self, work: Callable[[int], None]) -> bool:
        """The kernel writes straight into host memory, which this thread watches."""
        flag = self._staging.flag
        flag[0] = UNWRITTEN
        work(flag.ctypes.data)
        done = self._event()
        try:
            while flag[0] == UNWRITTEN and (status := cu.cuEventQuery(done))[0] != driver.SUCCESS:
                if status[0] != cu.CUresult.CUDA_ERROR_NOT_READY:
                    check(status)
        finally:
            cu.cuEventDestroy(done)
        return bool(flag[0])

    def synchronize(self) -> None:
        check(cu.cuStreamSynchronize(self._stream))
        self._drop_finished()

    def keep_pace(self) -> None:
        self._paces.append(self._event())
        while len(self._paces) > 1:
            check(cu.cuEventSynchronize(self._paces[0]))
            check(cu.cuEventDestroy(self._paces.popleft()))

    def wait_for_others(self) -> None:
        check(cu.cuCtxSynchronize())
        self._drop_finished()

    def holds(self, address: int) -> bool:
        return driver.gpu_of(address) in (None, self.dlpack_device[1])

    def keep_until_done(self, owners: Any) -> None:
        self._drop_finished()
        self._kept.append((self._event(), owners))

    def make_wait(self, stream: int) -> None:
        event = self._event()
        check(cu.cuStreamWaitEvent(cu.CUstream(stream), event, 0))
        check(cu.cuEventDestroy(event))

    def expect_compiles(self) -> None:
        compiler.get_ready()

    def anticipate(self, calls: Iterable[Call]) -> None:
        self._kernels.begin(call.code for call in calls if isinstance(call, Generated))

    def prepare(self, calls: Iterable[Call]) -> None:
        wanted = list(calls)
        compilations = self._kernels.begin(call.code for call in wanted if isinstance(call, Generated))
        slow = {call for call in wanted if is_slow_to_load(call) and not self._library_calls.get(call)}
        if slow and background.is_unhurried():
            rehearsals.compile_elsewhere(self.dlpack_device[1], list(slow))
        for compilation in compilations:
            compilation.result()

    def launcher(self, call: Call) -> Launcher:
        recorder = self._recorder
        if isinstance(call, Generated):
            start = self._kernels.loaded(call.code).starter(call, self._descriptor_room)
            return lambda addresses: start(addresses, recorder.launch_stream)
        lease = self._library_call(call)
        return lambda addresses: lease.owner(addresses, recorder.launch_stream)

    def annotated(self, launcher: Launcher, name: Callable[[], str]) -> Launcher:
        if not self._profiled:
            return launcher
        import nvtx

        return nvtx.annotate(name(), domain="tfbridge")(launcher)

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        if self._profiled:
            return work  # A replay would have no ranges.
        return self._recorder.record(work)

    def record_loop(self, repetition: Repetition) -> Callable[[], None] | None:
        return None if self._profiled else attempted(partial(self._loop_recorder.record, repetition))

    def time(self, launches: Sequence[Launch], budget: float, limits: IndexLimits) -> float:
        launches = list(map(self.with_workspace, launches))
        starts = [self.launcher(launch.call) for launch in launches]
        buffers = {pointer.buffer for launch in launches for pointer in launch.pointers}
        memory = {buffer: self.allocate(buffer.type.nbytes) for buffer in buffers}
        for buffer, block in memory.items():
            self._fill_plausibly(block, _sample(buffer.type.dtype, limits.get(buffer)))
        addresses = [
            [memory[p.buffer].address + p.byte_offset for p in launch.pointers] for launch in launches
        ]

        def work(repeats: int) -> None:
            for start, pointers in list(zip(starts, addresses)) * repeats:
                start(pointers)

        work(1)
        (once,) = self._elapsed([partial(work, 1)])
        if once > 10 * budget:
            return once
        repeats = min(max(int(budget / once), 1), 30)
        return statistics.median(self._elapsed([self.record(partial(work, repeats))] * 4)[1:]) / repeats

    def time_each(self, works: Sequence[Callable[[], None]]) -> list[float]:
        def repeated(work: Callable[[], None]) -> None:
            for _ in range(repeats):
                work()

        repeats = 10
        recordings = [self.record(partial(repeated, work)) for work in works]
        self._elapsed(recordings)
        return [elapsed / repeats for elapsed in self._elapsed(recordings)]

    def _fill_plausibly(self, memory: Memory, sample: Array) -> None:
        """Uniform data would draw less power than real data, and take other branches."""
        self.write(memory.address, sample := sample[: memory.nbytes // sample.itemsize])
        done = sample.nbytes
        while done < memory.nbytes:
            size = min(done, memory.nbytes - done)
            self.copy(memory.address + done, memory.address, size)
            done += size

    def _elapsed(self, works: Sequence[Callable[[], None]]) -> list[float]:
        events = [self._event(timing=True)]
        for work in works:
            work()
            events.append(self._event(timing=True))
        self.synchronize()
        times = [1e3 * check(cu.cuEventElapsedTime(start, end)) for start, end in itertools.pairwise(events)]
        for event in events:
            check(cu.cuEventDestroy(event))
        return times

    def _event(self, timing: bool = False) -> Any:
        event = check(cu.cuEventCreate(0 if timing else cu.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        check(cu.cuEventRecord(event, self._stream))
        return event

    def _drop_finished(self) -> None:
        while self._kept and cu.cuEventQuery(self._kept[0][0])[0] == driver.SUCCESS:
            check(cu.cuEventDestroy(self._kept.popleft()[0]))

    def _descriptor_room(self, nbytes: int) -> int:
        """Kernels run one after another, so all keep their descriptors in one place."""
        if nbytes > DESCRIPTOR_BYTES:
            raise BackendError(f"A kernel needs {nbytes} bytes for its descriptors, more than there are.")
        self._descriptors = self._descriptors or self._pool.take(DESCRIPTOR_BYTES)
        return self._descriptors

    def _library_call(self, call: Call) -> Lease:
        return self._library_calls.get_or_make(call, lambda call: Lease(self, self.libraries.starter(call)))

    def _workspace_bytes(self, call: Call) -> int:
        return self._library_call(call).owner.workspace_bytes

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self._stream)

    def _is_usable(self) -> bool:
        return not (self._exiting or Health.failure)

    def _make_current(self) -> None:
        current = check(cu.cuCtxGetCurrent())
        if int(current) != int(self._context):
            self._callers_context = current
            check(cu.cuCtxSetCurrent(self._context))

    def _restore_current(self) -> None:
        if self._callers_context is not None:
            cu.cuCtxSetCurrent(self._callers_context)
            self._callers_context = None

    def _recover(self) -> None:
        self._recorder.discard()
        if "_staging" in vars(self):
            self._staging.recover()

    def _allocate(self, nbytes: int) -> int:
        return self._pool.take(nbytes)

    def _fill(self, memory: Memory, byte: int) -> None:
        check(cu.cuMemsetD8Async(memory.address, byte, memory.nbytes, self._stream))

    def _free(self, address: int, nbytes: int, read_elsewhere: bool) -> None:
        if read_elsewhere:
            check(cu.cuCtxSynchronize())
        self._pool.give(address, nbytes)
