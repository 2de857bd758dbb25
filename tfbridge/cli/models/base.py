"""What the subcommands ask of a model, whichever kind it is."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from tfbridge.cli.command import CommandError
from tfbridge.cli.models.locating import Location
from tfbridge.ir import Array, Shape, TensorType
from tfbridge.runtime.planning import Plan
from tfbridge.translate import Port, Ref, TFNode

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]
"""Takes an array for each input and gives one for each output. Raises RefusedError or InputError."""


class RefusedError(CommandError):
    """TensorFlow raised an error while it ran the model."""


@dataclass(frozen=True)
class Selection:
    """Which part of a file is the model."""

    signature: str | None = None
    tags: list[str] | None = None
    outputs: list[str] | None = None
    feeds: list[str] | None = None

    def refuse(self, location: Location, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise CommandError(f"--{name} does not apply to {location}.")


@dataclass(frozen=True)
class Dataflow:
    nodes: list[TFNode]
    """In topological order. Only constants and nodes with bodies need have attributes."""
    inputs: list[str]
    """The node of each input."""
    outputs: list[Ref]
    ops: frozenset[str] = frozenset()
    """Every op of a model that may take strings, those in its functions too."""


@dataclass(frozen=True)
class PlacedCluster:
    name: str
    ops: dict[str, str]
    """The type of each compute op, by its name."""
    plan: Plan | None
    problem: str = ""


@dataclass(frozen=True)
class PlacedFallback:
    node: str
    op: str
    reason: str
    bytes_crossing: int


@dataclass(frozen=True)
class Placed:
    clusters: list[PlacedCluster]
    fallbacks: list[PlacedFallback]
    notes: list[str]


class Model(abc.ABC):
    location: Location
    inputs: list[Port]
    output_names: list[str]
    notes: list[str]
    """The choices that were made for the user."""

    @abc.abstractmethod
    def dataflow(self) -> Dataflow: ...

    @abc.abstractmethod
    def shape_of(self, ref: Ref, input_types: Sequence[TensorType]) -> Shape | None:
        """The shape of a tensor of the dataflow, if it can be found."""

    @abc.abstractmethod
    def place(self, arrays: Sequence[Array], options: Mapping[str, Any]) -> Placed: ...

    @abc.abstractmethod
    def bridged(self, options: Mapping[str, Any]) -> Runner: ...

    @abc.abstractmethod
    def stock(self, jit_compile: bool = False) -> Runner:
        """Needs TensorFlow."""

    def repeatable(self, run: Runner) -> Runner:
        """`run`, with the variables that the model writes put back after each call."""
        return run

    @abc.abstractmethod
    def export(self, path: Path, inputs: Sequence[Port], precision: str | None) -> None:
        """`inputs` are the model's own, with some sizes fixed."""


def leaves(structure: Any, path: str = "") -> list[tuple[str, Any]]:
    """Each leaf of nested lists, tuples and dicts, with the keys that lead to it, as in "boxes/0"."""
    if structure is None:
        return []
    if isinstance(structure, Mapping):
        items = list(structure.items())
    elif isinstance(structure, list | tuple):
        items = list(zip(getattr(structure, "_fields", range(len(structure))), structure))
    else:
        return [(path, structure)]
    return [leaf for key, item in items for leaf in leaves(item, f"{path}/{key}" if path else str(key))]


def output_names(structure: Any) -> list[str]:
    """A name for each output, by its position, from a structure whose leaves are those positions."""
    named = sorted((position, path) for path, position in leaves(structure))
    return [f"output_{path}" if path[:1].isdigit() else path or "output" for _, path in named]
