"""Rewrites a GraphDef so that each cluster is one encapsulate node."""

import itertools
import os
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from absl import logging
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.cluster.clustering import Fallback, place
from tfbridge.bridge.cluster.extraction import Extracted, extract, substitute
from tfbridge.bridge.graph import kinds, scopes
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.bridge.graph.library import FindFunction, FunctionLibrary
from tfbridge.bridge.graph.nodes import parse_input
from tfbridge.bridge.graph.shapes import InferShape
from tfbridge.errors import UnsupportedError
from tfbridge.files import write_file
from tfbridge.runtime.options import Options

_MAX_NAMED = 20
_dump_numbers = itertools.count()


@dataclass(frozen=True)
class Cluster:
    name: str
    nodes: tuple[str, ...] = field(repr=False)
    """The names of its compute ops."""
    ops: tuple[str, ...] = field(repr=False)
    """Their types."""

    @classmethod
    def of(cls, extracted: Extracted) -> "Cluster":
        nodes = [node for node in extracted.members if kinds.is_compute(node.op)]
        names = tuple(scopes.plain_name(node.name) for node in nodes)
        return cls(extracted.name, names, tuple(node.op for node in nodes))

    def describe(self) -> str:
        counts = ", ".join(f"{count} {op}" for op, count in Counter(self.ops).most_common())
        return f"{self.name}: {counts}"


@dataclass(frozen=True)
class Rewritten:
    graph_def: GraphDef
    """The very GraphDef that was given, if there is no new cluster."""
    clusters: list[Cluster]
    """Those made by this rewrite."""
    fallbacks: list[Fallback]
    notes: Sequence[str] = ()

    def describe(self) -> str:
        """The placement log."""
        lines = [summarize(self.clusters, self.fallbacks)]
        lines += [f"  {cluster.describe()}" for cluster in self.clusters]
        lines += [f"  TensorFlow runs {each.op} '{each.node}': {each.reason}" for each in self.fallbacks]
        lines += [f"  {note}" for note in self.notes]
        return "\n".join(lines)


def summarize(clusters: Sequence[Cluster], fallbacks: Sequence[Fallback]) -> str:
    offloaded = sum(len(cluster.nodes) for cluster in clusters)
    total = offloaded + len(fallbacks)
    # Rounded down, so that 100% means all.
    share = f" ({100 * offloaded // total}%)" if total else ""
    plural = "" if len(clusters) == 1 else "s"
    return f"tfbridge offloads {offloaded} of {total} compute ops{share} in {len(clusters)} cluster{plural}."


def refuse(headline: str, fallbacks: Sequence[Fallback], advice: str = "") -> UnsupportedError:
    lines = [headline, *(f"  {each.op} '{each.node}': {each.reason}" for each in fallbacks[:_MAX_NAMED])]
    if len(fallbacks) > _MAX_NAMED:
        lines.append(f"  and {len(fallbacks) - _MAX_NAMED} more")
    return UnsupportedError("\n".join([*lines, advice]).rstrip())


def enforce_strict(options: Options, fallbacks: Sequence[Fallback]) -> None:
    """What a caller asked to be handed back is no failure."""
    if options.strict and (failures := [each for each in fallbacks if not each.is_hand_back]):
        raise refuse("With strict=True no compute op may stay with TensorFlow, but these would:", failures)


def rewrite_graph(
    graph_def: GraphDef,
    options: Options,
    *,
    fetches: Iterable[str],
    feeds: Iterable[str] = (),
    preserve: Iterable[str] = (),
    disabled_ops: Collection[str] = frozenset(),
    find_function: FindFunction | None = None,
    infer: InferShape | None = None,
) -> Rewritten:
    """Cluster what the fetches need. Nodes that they do not need stay as they are.

    Args:
      graph_def: It is not changed.
      options: They are stored in each encapsulate node.
      fetches: Nodes or tensors that keep their names.
      feeds: Nodes or tensors that the caller may feed.
      preserve: Grappler's list of nodes to keep. Outside a function, those that are not fetched may be fed.
      disabled_ops: Op types to leave to TensorFlow.
      find_function: Gives the definition of a function that the graph's library has only a stub of.
      infer: Gives the shapes that the graph's attributes do not, for weighing what a cluster would gain.

    Raises:
      UnsupportedError: `options.strict` is set and a compute op would stay with TensorFlow.
    """
    original = ProtoGraph.of(map(ProtoNode.read, graph_def.node))
    fetched, fed, preserved = (
        [parse_input(text).node for text in each] for each in (fetches, feeds, preserve)
    )
    preserved = sorted(name for name in preserved if name in original.nodes)
    if not original.having(("_Arg", "_Retval")):
        fed += [name for name in set(preserved).difference(fetched) if original.nodes[name].output_types()]
    source = original.copy()
    source.targets = list(dict.fromkeys([*fetched, *preserved, *sorted(fed)]))
    for node in map(source.ancestors(source.targets).__getitem__, fed):
        if node.op not in kinds.INPUTS | kinds.DATAFLOW | kinds.REFERENCE_VARIABLES:
            source.add(replace(node, op=kinds.FED))
    source.reserve(original.nodes)
    source.prune()
    unused = [name for name in original.nodes if name not in source.nodes]
    # An unused node may read any node that keeps its name.
    may_read = any(original.nodes[name].inputs for name in unused)
    source.fetched = frozenset(source.targets if may_read else [*fetched, *fed])

    placement = place(
        source, FunctionLibrary(graph_def.library, find_function), options, disabled_ops, infer=infer
    )
    enforce_strict(options, placement.fallbacks)
    if not placement.clusters:
        return Rewritten(graph_def, [], placement.fallbacks)
    clusters, shared = extract(placement.graph, placement.clusters)
    graph = substitute(placement.graph, clusters, shared, options)
    for node in graph.having((kinds.FED,)):
        graph.add(replace(node, op=original.nodes[node.name].op))
    _restore(graph, original, unused)
    rewritten = Rewritten(
        _to_graph_def(graph, graph_def), list(map(Cluster.of, clusters)), placement.fallbacks, placement.notes
    )
    if directory := os.environ.get("TFBRIDGE_DUMP_DIR"):
        _dump(Path(directory), graph_def, rewritten)
    return rewritten


def _restore(graph: ProtoGraph, original: ProtoGraph, unused: list[str]) -> None:
    """Bring back nodes that no fetch needs, such as initializers, with whatever they read."""
    for node in original.ancestors(unused, stop=lambda node: node.name in graph.nodes).values():
        if node.name not in graph.nodes:
            graph.add(node)


def _to_graph_def(graph: ProtoGraph, like: GraphDef) -> GraphDef:
    graph_def = GraphDef(versions=like.versions, library=like.library)
    for node in graph.ordered():
        if "_class" in node.attr:
            # Colocation with a node that went into a cluster has no meaning left.
            partners = [text.decode().removeprefix("loc:@") for text in node.attr["_class"].list.s]
            if not all(name in graph.nodes for name in partners):
                node = replace(node, attr={key: value for key, value in node.attr.items() if key != "_class"})
        node.write(graph_def.node.add())
    return graph_def


def _dump(directory: Path, before: GraphDef, rewritten: Rewritten) -> None:
    stem = f"graph_{os.getpid()}_{next(_dump_numbers)}"
    try:
        directory.mkdir(parents=True, exist_ok=True)
        write_file(directory / f"{stem}_before.pb", before.SerializeToString())
        write_file(directory / f"{stem}_after.pb", rewritten.graph_def.SerializeToString())
        write_file(directory / f"{stem}_placement.txt", f"{rewritten.describe()}\n".encode())
    except OSError as error:
        logging.warning("tfbridge cannot write to TFBRIDGE_DUMP_DIR: %s", error)
