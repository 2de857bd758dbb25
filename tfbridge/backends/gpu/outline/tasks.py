"""What a program with loops or branches does, in order. It is plain data, and holds no address."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfbridge.backends.gpu.outline.counters import Counters
from tfbridge.ir import Constant, Graph, TensorType


@dataclass(frozen=True, eq=False)
class Slot:
    """Memory that passes a tensor from one task to another. It may hold several of one size in turn."""

    type: TensorType


Known: TypeAlias = Slot | Constant
"""A scalar that the host needs."""


@dataclass(frozen=True, eq=False)
class Section:
    """One run of a straight graph."""

    number: int
    """Among the outline's graphs."""
    inputs: Sequence[Slot]
    weights: Sequence[int]
    """Their positions among the whole program's."""
    outputs: Sequence[Slot]
    """Without those that take an input's place."""


@dataclass(frozen=True, eq=False)
class Counting:
    """The host runs the loop's counters, and so knows without waiting whether a turn is due."""

    counters: Counters
    given: Sequence[Known]
    """The counters' first values, and then the invariants that they need."""
    current: Sequence[Slot]
    """Where a turn reads each counter."""
    results: Sequence[Slot | None]
    """Where each counter's last value goes, if it is read."""


@dataclass(frozen=True, eq=False)
class Loop:
    starts: Known
    body: Sequence["Task"]
    twins: Sequence[tuple[Slot, Slot]]
    """A turn reads a carried value in the first and writes the next in the second. Then the two swap."""
    goes_on: Slot | Counting
    origins: tuple[str, ...]

    @property
    def last(self) -> Section:
        """It gives the next carried values."""
        section = self.body[-1]
        assert isinstance(section, Section)
        return section


@dataclass(frozen=True, eq=False)
class Branching:
    index: Known
    branches: Sequence[Sequence["Task"]]
    origins: tuple[str, ...]


Task: TypeAlias = Section | Loop | Branching


@dataclass(frozen=True)
class Outline:
    graphs: Sequence[Graph]
    inputs: Sequence[Slot]
    tasks: Sequence[Task]
    ending: Section
    """It has the program's outputs and updates, so nothing before it writes state. Its graph is the last."""

    @property
    def repeated(self) -> set[int]:
        """The numbers of the graphs that run in a loop."""
        bodies = (task.body for task in every_task(self.tasks) if isinstance(task, Loop))
        return {task.number for body in bodies for task in every_task(body) if isinstance(task, Section)}


def inner_tasks(task: Task) -> Sequence[Sequence[Task]]:
    return [task.body] if isinstance(task, Loop) else task.branches if isinstance(task, Branching) else []


def every_task(tasks: Sequence[Task]) -> Iterator[Task]:
    for task in tasks:
        yield task
        for inner in inner_tasks(task):
            yield from every_task(inner)


def own_slots(task: Task) -> list[Slot]:
    """Those that the task itself reads or writes, and not only the tasks inside it."""
    found: list[Known | None]
    match task:
        case Section():
            found = [*task.inputs, *task.outputs]
        case Branching():
            found = [task.index]
        case Loop(starts, _, twins, goes_on):
            found = [starts, *(slot for pair in twins for slot in pair)]
            found += [*goes_on.given, *goes_on.results] if isinstance(goes_on, Counting) else []
    return [slot for slot in found if isinstance(slot, Slot)]
