"""Places every node of a graph: in a cluster, or with TensorFlow for a reason."""

import functools
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

import tensorflow as tf

from tfbridge.bridge.cluster import front_ends, profit
from tfbridge.bridge.cluster.marking import Marks, list_webs, mark
from tfbridge.bridge.cluster.partition import partition
from tfbridge.bridge.cluster.updates import is_resident
from tfbridge.bridge.graph import kinds, scopes
from tfbridge.bridge.graph.contexts import Contexts
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.bridge.graph.library import FunctionLibrary
from tfbridge.bridge.graph.shapes import InferShape
from tfbridge.bridge.normalize import Normalizer
from tfbridge.bridge.normalize.calls import callee, is_for_xla
from tfbridge.bridge.normalize.random import draws_seed
from tfbridge.bridge.normalize.writes.precedence import is_write
from tfbridge.runtime.options import Options

_FIRST_CPU = tf.DeviceSpec.from_string("/job:localhost/replica:0/task:0/device:CPU:0")


@dataclass(frozen=True)
class Fallback:
    """A compute op that stays with TensorFlow."""

    node: str
    op: str
    reason: str
    xla_function: str | None = field(default=None, kw_only=True, repr=False)
    """The function that it calls, if XLA is to compile that."""
    is_hand_back: bool = field(default=False, kw_only=True, repr=False)
    """Whether the bridge could run it, but at a loss."""


@dataclass(frozen=True)
class Placement:
    graph: ProtoGraph
    """The normalised graph."""
    clusters: list[list[ProtoNode]]
    """In topological order, as are the nodes of each."""
    fallbacks: list[Fallback]
    notes: list[str]
    """Why writes that may split a step stay where they are."""


def place(
    source: ProtoGraph,
    library: FunctionLibrary,
    options: Options,
    disabled_ops: Collection[str] = (),
    inline_all: bool = False,
    infer: InferShape | None = None,
) -> Placement:
    """Normalise, mark and cluster. What was taken apart in vain is left whole in a further attempt."""
    keep: dict[str, str] = {}
    weigher = profit.Weigher(infer) if options.offload == "profitable" else None
    losses: dict[str, str] = {}
    has_retried = False
    unmoved: dict[str, str] = {}
    while True:
        normalizer = Normalizer(
            library, keep, None if inline_all else options, is_resident, infer, weigher is not None
        )
        graph = normalizer(source)
        unmoved |= normalizer.left
        marks = mark(graph, disabled_ops)
        marks.reasons |= {
            node.name: f"it writes variables, and {why}"
            for node in graph.having(kinds.STRUCTURED)
            if node.bodies and node.name in marks.reasons and (why := unmoved.get(node.stands_for[-1].name))
        }
        marks.refuse(front_ends.bookkeeping(graph, marks), front_ends.REASON)
        if weigher:
            marks.refuse(profit.updated_lookups(graph), profit.UPDATED_TABLE)
        _hand_back(marks, losses)
        clusters = _cluster(graph, marks)
        if weigher:
            losses |= weigher.losses(graph, clusters)
            _hand_back(marks, losses)
            clusters = [cluster for cluster in clusters if cluster[0].name in marks]
        marks.reasons |= {name: why for name, why in keep.items() if name in marks.reasons}
        in_vain = {name: why for name, why in _taken_apart_in_vain(graph, marks).items() if name not in keep}
        if not in_vain:
            break
        keep |= in_vain
        if any(map(is_write, graph.nodes.values())) and weigher and not has_retried:
            has_retried = True
            # The work on either side of a write may pay by itself.
            losses.clear()
    left = (node for node in graph.nodes.values() if node.name in marks.reasons and kinds.is_compute(node.op))
    fallbacks = [
        Fallback(
            scopes.plain_name(node.name),
            node.op,
            scopes.plain_name(marks.reasons[node.name]),
            xla_function=callee(node, library) if is_for_xla(node, library) else None,
            is_hand_back=isinstance(marks.reasons[node.name], profit.HandBack),
        )
        for node in left
        if not _is_bridged_call(node, library) and not draws_seed(node)
    ]
    notes = [
        scopes.plain_name(f"TensorFlow writes at '{name}' in mid-step: {why}.")
        for name, why in unmoved.items()
    ]
    return Placement(graph, clusters, fallbacks, notes)


def _hand_back(marks: Marks, losses: dict[str, str]) -> None:
    for name, reason in losses.items():
        marks.refuse([name], reason)


def _is_bridged_call(node: ProtoNode, library: FunctionLibrary) -> bool:
    """A nested `tfbridge.function` is rewritten as a graph of its own, with its own options."""
    body = library.body(node.attr["f"].func.name) if node.op in kinds.CALLS else None
    return body is not None and scopes.options_of(body.nodes) is not None


def _taken_apart_in_vain(graph: ProtoGraph, marks: Marks) -> dict[str, str]:
    in_vain: dict[str, str] = {}
    partly_used = set()
    for node in graph.nodes.values():
        if node.stands_for and kinds.is_compute(node.op):
            whole = node.stands_for[-1]
            if node.name in marks and whole.divisible:
                partly_used.add(whole.name)
            elif node.name in marks.reasons:
                reason = marks.reasons[node.name]
                if not node.bodies and not isinstance(reason, profit.HandBack):
                    reason = f"it holds {node.op} '{node.name}', and {reason}"
                in_vain.setdefault(whole.name, reason)
            elif node.bodies and node.name not in marks:
                in_vain[whole.name] = "it feeds only a tensor that is fed"
    return {name: reason for name, reason in in_vain.items() if name not in partly_used}


def _cluster(graph: ProtoGraph, marks: Marks) -> list[list[ProtoNode]]:
    """Group the marked nodes, and take the mark from those that end up with TensorFlow after all."""
    webs = list_webs(graph)
    while True:
        clusters = _group(graph, marks)
        home = {node.name: number for number, cluster in enumerate(clusters) for node in cluster}
        torn = [web for web in webs if len({home.get(name) for name in web}) > 1]
        if not torn:
            return clusters
        for web in torn:
            marks.refuse(web, "its TensorList would have to cross a cluster's edge")


def _waiting_for_writes(graph: ProtoGraph, nodes: list[ProtoNode], marks: Marks) -> set[str]:
    """The nodes that only hold a function's results back until its variables are written.

    In the results' cluster, they would part it from the cluster that computes what is written.
    """
    waiting: set[str] = set()
    for node in nodes:
        if node.op in ("NoOp", "Identity") and any(
            name in waiting or kinds.writes_variable(graph.nodes[name].op) for name in node.controls
        ):
            waiting.add(node.name)
    work = (name for name in marks.translated if kinds.is_compute(graph.nodes[name].op))
    return waiting and waiting - graph.ancestors(work).keys()


@functools.lru_cache(maxsize=64)
def _in_full(device: str) -> str:
    """Before TensorFlow places a graph, one CPU has several spellings. Keras's lookup layers use another."""
    return str(_FIRST_CPU.make_merged_spec(tf.DeviceSpec.from_string(device)).to_string())


def _group(graph: ProtoGraph, marks: Marks) -> list[list[ProtoNode]]:
    nodes = graph.ordered()
    numbers = {node.name: number for number, node in enumerate(nodes)}
    sources = [[numbers[name] for name in graph.forward_sources(node)] for node in nodes]
    contexts = Contexts(graph)
    waiting = _waiting_for_writes(graph, nodes, marks)
    # A constant that waits for nothing is copied to its users, so it must not tie them together.
    homes = {
        node.name: (contexts.of(node.name), _in_full(node.device))
        for node in nodes
        if node.name in marks and node.name not in waiting and (node.op != "Const" or node.controls)
    }
    # The deepest contexts go first, so that the outer graph's clusters see them as single nodes.
    by_depth = sorted(
        dict.fromkeys(homes.values()), key=lambda home: len(home[0].frames) + len(home[0].guard)
    )
    palette = {home: colour for colour, home in enumerate(by_depth)}
    colours = [palette[homes[node.name]] if node.name in homes else None for node in nodes]
    useful = [kinds.is_compute(node.op) for node in nodes]

    def separate(earlier: list[str], later: list[str]) -> None:
        for name in later:
            sources[numbers[name]].append(len(sources))
        sources.append([numbers[name] for name in earlier])
        colours.append(None)
        useful.append(False)

    # Through the back edges, any result of a loop may depend on any of its inputs.
    enters, exits = defaultdict(list), defaultdict(list)
    for node in graph.having(kinds.ENTERS):
        enters[contexts.of(node.name).frames].append(node.name)
    for node in graph.having(kinds.EXITS):
        exits[contexts.of(node.inputs[0].node).frames].append(node.name)
    for frame, names in exits.items():
        separate(enters[frame], names)
    return [[nodes[number] for number in group] for group in partition(sources, colours, useful)]
