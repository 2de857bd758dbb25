"""Which programs a cluster has been warmed with. Their plans lie beside this in the backend's store."""

from typing import NamedTuple

from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.ranges.bounds import Bounds
from tfbridge.runtime.ranges.sightings import Sightings
from tfbridge.runtime.stored_plans import StoredPlans
from tfbridge.runtime.warming.likeness import likeness, silhouette
from tfbridge.translate import Sizing, Subgraph


class WarmedProgram(NamedTuple):
    bounds: Bounds
    counting: Sizing
    streamed: bool
    is_spare: bool


class WarmedFamily(NamedTuple):
    sample: Request
    seen: Sightings | None
    pinned: frozenset[int]
    counting: Sizing
    programs: list[WarmedProgram]


class Record(NamedTuple):
    subgraph: Subgraph
    """As the process that warmed it had it, since plans are stored under their nodes' names."""
    families: list[WarmedFamily]


def find_record(compiler: Compiler) -> Record | None:
    shelf = _shelf(compiler)
    if compiler.backend.store and shelf.get(silhouette(compiler.subgraph)):
        return shelf.get(likeness(compiler.subgraph))
    return None


def keep_record(compiler: Compiler, record: Record) -> None:
    shelf = _shelf(compiler)
    shelf.put(likeness(compiler.subgraph), item=record)
    shelf.put(silhouette(compiler.subgraph), item=True)


def _shelf(compiler: Compiler) -> StoredPlans:
    return StoredPlans(compiler.backend.store, "warmed", compiler.options.precision, compiler.settings.tf32)
