"""What the runtime asks of a backend."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from tfbridge.backends.padding import Trim
from tfbridge.ir import Array, Graph, TensorType

Resident: TypeAlias = Any
"""An array in the backend's own memory, with `dtype` and `shape`. It is freed with its last reference."""


@dataclass(frozen=True)
class Settings:
    tf32: bool = False
    """Whether float32 products may round their operands to TF32."""
    memory_limit: int | None = None
    """The most bytes of device memory that the process may hold."""
    seldom_run: bool = False
    """Whether a quick compile matters more than a quick run."""
    streamed: bool = False
    """Whether every call will bring large host arrays, and take host arrays back."""
    ends_in_verdict: bool = False
    """Whether the last output is a bool that the caller waits for, and so always gets as a NumPy array."""
    repeated: bool = False
    """Whether the graph is part of a loop's body, where a small kernel's time counts many times."""
    only_borrows: bool = False
    """Whether kernels take the choices of the nearest signatures that were tuned, and are never timed."""


Arrangement: TypeAlias = Callable[[Resident, Settings], Resident]
"""Copies a weight into another order. Equal arrangements make equal copies."""


def arranged(plain: Resident, arrangement: Arrangement | None, settings: Settings) -> Resident:
    return arrangement(plain, settings) if arrangement else plain


class Read(NamedTuple):
    position: int
    """Among the graph's weights."""
    arrangement: Arrangement | None = None


class WeightSet(list[Resident]):
    """An array for each of a program's `reads`. A caller passes the same object until an element changes."""


class Program(Protocol):
    @property
    def reads(self) -> Sequence[Read]:
        """The weights that it needs, and how. It may need one in several arrangements, or not at all."""

    def run(
        self, inputs: Sequence[Array | Resident], weights: WeightSet, to_host: bool, trim: Trim | None = None
    ) -> list[Any]:
        """Return new arrays, NumPy's if `to_host` and resident otherwise. Safe to call from any thread.

        The inputs that the graph updates are resident and overlap no other operand. They are written in
        place, unless the verdict is false, and their outputs are None. Once a write has begun, any failure
        is a StateError.

        With `trim`, an input may have fewer elements than its parameter, and fills the start of it. Results
        are cut to their true shapes, or are None if the verdict is false. The counts are then right only
        if the graph updates nothing.
        """


class Plan(Protocol):
    """What a program is made from. If the backend has a store, it can be pickled."""

    @property
    def is_final(self) -> bool:
        """False if tuning may give a faster one."""

    @property
    def loads_slowly(self) -> bool:
        """Whether loading it may take as long as a compile."""


class Store(Protocol):
    """Keeps plans for other processes that run the same source on the same kind of chip."""

    def get(self, *key: object) -> bytes | None: ...

    def put(self, *key: object, data: bytes) -> None: ...


class Backend(Protocol):
    name: str
    store: Store | None

    def expect_plans(self) -> None:
        """A hint that `plan` will soon be called, given while the graph is still being made."""

    def plan(self, graph: Graph, settings: Settings, history: dict[Any, Any], tuned: bool) -> Plan:
        """Plan an optimised graph that has no Check left in it. Only with `tuned` does it time anything.

        `history` is the backend's to fill. It gets the same one for each signature of a cluster.
        """

    def plan_together(self, graphs: Sequence[Graph], settings: Settings) -> Sequence[Plan]:
        """Plan graphs that seldom run, in less time than one by one."""

    def load(self, plan: Any, settings: Settings) -> Program:
        """Raises BackendError if a plan from another process cannot run here."""

    def compile(self, graph: Graph, settings: Settings, history: dict[Any, Any]) -> Program:
        """Load the tuned plan."""

    def upload(self, array: Array, settings: Settings) -> Resident: ...

    def download(self, array: Resident) -> Array: ...

    def overwrite(self, target: Resident, array: Array) -> None: ...

    def copy(self, array: Resident) -> Resident: ...

    def view(self, address: int, type: TensorType, owner: object) -> Resident:
        """An array over the caller's memory, which `owner` keeps alive."""

    def address_of(self, array: Resident) -> int: ...

    def adopt(self, array: Any) -> Resident:
        """View another library's device array, without a copy where its strides allow."""
