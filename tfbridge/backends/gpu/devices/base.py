"""What the GPU backend needs of the machine under it: CUDA, or Triton's interpreter."""

import abc
import collections
import contextlib
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from tfbridge.backends.gpu.devices.exclusive import Exclusive
from tfbridge.backends.gpu.kernel_ir.calls import Call, Generated, Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.backends.gpu.target import Target
from tfbridge.errors import OutOfMemoryError
from tfbridge.ir import Array, TensorType
from tfbridge.ir.types import BOOL, U8

Launcher: TypeAlias = Callable[[Sequence[int]], None]
"""Starts a call, given the address of each of its pointers."""
IndexLimits: TypeAlias = Mapping[Buffer, int]
"""Made-up data for these buffers is indices below the number."""

POISON = 0xFF
"""NaN in every float type."""
GRAIN = 256
"""Every allocation, and every buffer within one, starts at a multiple of this."""


def rounded(nbytes: int) -> int:
    return -(-nbytes // GRAIN) * GRAIN


class Part(NamedTuple):
    """Copies to the device, and the launches that need them."""

    uploads: Sequence[tuple[int, Array]]
    work: Callable[[], None]
    hidden: bool
    """Whether the part before it computes for longer than even a slow copy takes."""


class Repetition(NamedTuple):
    """Turns that run in rotation, until one leaves a bool false or they have counted an int64 down to 0."""

    turns: Sequence[Callable[[], None]]
    """One or two."""
    flag: int
    counter: int


class Memory:
    """An allocation, freed with its last reference."""

    __slots__ = ("address", "device", "nbytes", "read_elsewhere")

    def __init__(self, device: "Device", address: int, nbytes: int) -> None:
        self.device, self.address, self.nbytes = device, address, nbytes
        self.read_elsewhere = False
        """Whether another library's stream may still be reading it."""

    def __del__(self) -> None:
        self.device.release(partial(self.device.free, self.address, self.nbytes, self.read_elsewhere))


class Loan:
    """Another library's object. When the last reference goes, it is still held until our work has run."""

    __slots__ = ("device", "owner")

    def __init__(self, device: "Device", owner: Any) -> None:
        self.device, self.owner = device, owner

    def __del__(self) -> None:
        self.device.release(partial(self.device.keep_until_done, self.owner))


class Device(Exclusive):
    """Work runs in order. All but `anticipate`, `prepare`, `release` and `take_back` need `with device`."""

    identity: str
    """The chip and libraries, as far as timings depend on them."""

    target: Target
    dlpack_device: tuple[int, int]

    def __init__(self) -> None:
        super().__init__()
        self.limit: int | None = None
        """The `memory_limit` of the work in hand."""
        self.held_bytes = self.peak_bytes = 0
        self.poisons = False
        """Whether new and scratch memory is filled with NaN, so that an element left unwritten shows."""
        self._released: collections.deque[Callable[[], None]] = collections.deque()
        self._scratch: Memory | None = None
        self._spare: Memory | None = None

    def __enter__(self) -> None:
        self.require_usable()
        super().__enter__()

    def _begin_turn(self) -> None:
        self._make_current()

    def _end_turn(self, failed: bool) -> None:
        try:
            if failed and self._is_usable():
                self._make_current()  # The turn may have failed before it began, or as it ended.
                self._recover()
            self._free_released()
        finally:
            self.limit = None
            self._restore_current()

    def allocate(self, nbytes: int) -> Memory:
        if self._spare:
            with contextlib.suppress(OutOfMemoryError):
                return self._allocate_within_limit(nbytes)
            self._spare = None
        return self._allocate_within_limit(nbytes)

    def _allocate_within_limit(self, nbytes: int) -> Memory:
        self._free_released()
        if self.limit is not None and self.held_bytes + nbytes > self.limit:
            raise OutOfMemoryError(
                f"tfbridge holds {self.held_bytes:,} bytes on the GPU and needs {nbytes:,} more, "
                f"which is above memory_limit={self.limit:,}."
            )
        memory = Memory(self, self._allocate(max(nbytes, 1)), nbytes)
        self.held_bytes += nbytes
        self.peak_bytes = max(self.peak_bytes, self.held_bytes)
        if self.poisons:
            self._fill(memory, POISON)
        return memory

    def free(self, address: int, nbytes: int, read_elsewhere: bool) -> None:
        self.held_bytes -= nbytes
        self._free(address, max(nbytes, 1), read_elsewhere)

    def release(self, how: Callable[[], None]) -> None:
        """Called by the garbage collector, from any thread and in the middle of anything."""
        self._released.append(how)
        if self._is_usable():
            self._take_turn_if_free()

    def scratch(self, nbytes: int) -> int:
        """The address of memory that all programs share, and that keeps nothing between calls."""
        if self._scratch is None or self._scratch.nbytes < nbytes:
            self._scratch = None
            self._scratch = self.allocate(nbytes)
        elif self.poisons:
            self._fill(self._scratch, POISON)
        return self._scratch.address

    def drop_scratch(self) -> None:
        """The next call allocates it again, no larger than it needs."""
        self._scratch = self._spare = None

    def lend(self, nbytes: int) -> Memory:
        """Scratch memory for one call that leaves the device in between. The same block, where it can be."""
        memory, self._spare = self._spare, None
        if memory is None or memory.nbytes < nbytes:
            del memory
            return self.allocate(nbytes)
        if self.poisons:
            self._fill(memory, POISON)
        return memory

    def take_back(self, memory: Memory) -> None:
        self._spare = memory

    def with_workspace(self, launch: Launch) -> Launch:
        """As `launcher` takes it: a library's call has one more pointer, to a temporary of its own."""
        if isinstance(launch.call, Generated):
            return launch
        room = TensorType(U8, (self._workspace_bytes(launch.call),))
        return Launch(launch.call, (*launch.pointers, Pointer(Buffer(room))))

    def _free_released(self) -> None:
        while self._released and self._is_usable():
            self._released.popleft()()

    def require_usable(self) -> None:
        """Raise BackendError if nothing more can run."""

    def _is_usable(self) -> bool:
        return True

    def _make_current(self) -> None:
        """Ready the calling thread."""

    def _restore_current(self) -> None:
        """Undo `_make_current`, as far as it got."""

    def _recover(self) -> None:
        """Finish or undo whatever an error or an interrupt may have cut short."""

    def synchronize(self) -> None:
        """Wait for all work."""

    def keep_pace(self) -> None:
        """Wait for the work given before this was last called, so that the host is never far ahead."""

    def wait_for_others(self) -> None:
        """Wait for all that any library has given this GPU."""

    def holds(self, address: int) -> bool:
        """False if the address is known to lie on another GPU."""
        return True

    def keep_until_done(self, owners: Any) -> None:
        """Hold a reference until the work given so far has run."""

    def make_wait(self, stream: int) -> None:
        """Have another library's stream wait for the work given so far."""

    def expect_compiles(self) -> None:
        """Get ready for `anticipate`, without waiting. It needs no turn."""

    def anticipate(self, calls: Iterable[Call]) -> None:
        """Begin what `prepare` will wait for."""

    def annotated(self, launcher: Launcher, name: Callable[[], str]) -> Launcher:
        """The launcher, under a name that an attached profiler shows."""
        return launcher

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """A cheaper way to do `work`'s launches again."""
        return work

    def record_loop(self, repetition: Repetition) -> Callable[[], None] | None:
        """What starts all of it, if the device can run it without the host."""
        return None

    def await_flag(self, work: Callable[[int], None]) -> bool:
        """Start work that writes a bool to the given address, and wait for that but not for the rest."""
        flag = self.allocate(1)
        work(flag.address)
        return bool(self.read([(flag.address, TensorType(BOOL, ()))])[0])

    def stream(self, parts: Sequence[Part], results: Sequence[tuple[int, TensorType]]) -> list[Array]:
        """Run parts that each write the next equal share of every result, and read the results."""
        for uploads, work, _ in parts:
            for address, array in uploads:
                self.write(address, array)
            work()
        return self.read(results)

    def time(self, launches: Sequence[Launch], budget: float, limits: IndexLimits) -> float:
        """Microseconds that the launches take on made-up data, measured for about `budget` microseconds."""
        raise NotImplementedError

    def time_each(self, works: Sequence[Callable[[], None]]) -> list[float]:
        """Microseconds for each piece of work, when they run in order."""
        times = []
        for work in works:
            start = time.perf_counter()
            work()
            times.append((time.perf_counter() - start) * 1e6)
        return times

    @abc.abstractmethod
    def _allocate(self, nbytes: int) -> int: ...

    @abc.abstractmethod
    def _free(self, address: int, nbytes: int, read_elsewhere: bool) -> None: ...

    @abc.abstractmethod
    def _fill(self, memory: Memory, byte: int) -> None: ...

    @abc.abstractmethod
    def _workspace_bytes(self, call: Call) -> int: ...

    @abc.abstractmethod
    def write(self, address: int, array: Array) -> None:
        """The array may change as soon as this returns."""

    @abc.abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Between two places on the device that do not overlap."""

    @abc.abstractmethod
    def read(self, tensors: Sequence[tuple[int, TensorType]]) -> list[Array]:
        """Wait for all work, and return new arrays."""

    @abc.abstractmethod
    def prepare(self, calls: Iterable[Call]) -> None:
        """Compile, in parallel, what `launcher` will need."""

    @abc.abstractmethod
    def launcher(self, call: Call) -> Launcher:
        """Raises BackendError if the call cannot run here."""
