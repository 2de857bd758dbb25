"""With offload="profitable", decides as a graph is rewritten which clusters TensorFlow had better keep.

A cluster whose shapes are known is weighed here and costs nothing if it is handed back. One with unknown
sizes is weighed again for each call's shapes, and a call that is handed back then pays for the detour. So a
graph gets only as many such doubtful clusters as fit into a tenth of its least time.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from tfbridge.bridge.cluster.extraction import Extracted, extract
from tfbridge.bridge.cluster.updates import is_resident, updated_reads
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.contexts import Contexts
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.bridge.graph.nodes import PartialShape
from tfbridge.bridge.graph.shapes import InferShape, declared_shape
from tfbridge.errors import BridgeError, InputError, NotProfitable
from tfbridge.ir import DType, TensorType
from tfbridge.runtime import profit
from tfbridge.translate import ForeignType, Ref, Subgraph, host_ports, translate


class HandBack(str):
    """A reason that says only that TensorFlow is faster. The caller asked for that, so it is no failure."""

    @classmethod
    def because(cls, loss: str) -> "HandBack":
        return cls(f'with offload="profitable", {loss}')

    @classmethod
    def of(cls, error: NotProfitable) -> "HandBack":
        """For a call that the runtime has weighed."""
        sentence = str(error)
        return cls(sentence[0].lower() + sentence[1:].removesuffix("."))


UPDATED_TABLE = HandBack.because("a table that every call changes cannot pay for its upload")
_DOUBTFUL = HandBack.because(
    "its sizes are unknown, and weighing it on each call could cost more than it gains"
)
_ADDS_WORK = HandBack.because("a call too small for the GPU would do more work than in stock TensorFlow")

_TOLERATED_LOSS = 0.1
_LARGE_SIZES = (4096, 256, 64)
"""What an unknown size is taken as at most, where an input has one of them, two, or more."""


def updated_lookups(graph: ProtoGraph) -> list[str]:
    """The ops that pick or change a few rows of a variable on the host which the graph also writes."""
    gathers = graph.having(("Gather", "GatherV2", "GatherNd", "TensorScatterAdd", "TensorScatterUpdate"))
    updated = {name for name in updated_reads(graph) if not is_resident(graph.nodes[name])} if gathers else ()
    return [node.name for node in gathers if graph.origin(node.inputs[0]).node in updated]


@dataclass(frozen=True)
class _Verdict:
    least_host_time: float
    loss: str | None = None
    is_doubtful: bool = False


class Weigher:
    """Remembers its verdicts, since a graph may be clustered several times over."""

    def __init__(self, infer: InferShape | None) -> None:
        self._infer = infer
        self._verdicts: dict[frozenset[str], _Verdict] = {}

    def losses(self, graph: ProtoGraph, clusters: list[list[ProtoNode]]) -> dict[str, str]:
        """The members of the clusters to hand back, each with the reason."""
        keys = [frozenset(node.name for node in members) for members in clusters]
        if not self._verdicts.keys() >= set(keys):
            for key, cluster in zip(keys, extract(graph.copy(), clusters)[0]):
                self._verdicts[key] = self._verdicts.get(key) or self._weigh(graph, cluster)
        verdicts = {key: self._verdicts[key] for key in keys}
        losses = {key: verdict.loss for key, verdict in verdicts.items() if verdict.loss}
        losses |= dict.fromkeys(_too_doubtful(graph, verdicts), _DOUBTFUL)
        doubtful = (name for key in keys if verdicts[key].is_doubtful and key not in losses for name in key)
        added = dict.fromkeys(_added_work(graph, doubtful), _ADDS_WORK)
        return added | {name: reason for key, reason in losses.items() for name in key}

    def _shape(self, graph: ProtoGraph, ref: Ref) -> PartialShape:
        shape = declared_shape(graph, ref)
        if shape is None and self._infer:
            return self._infer(graph.origin(ref, kinds.FORWARDS))
        return shape

    def _weigh(self, graph: ProtoGraph, cluster: Extracted) -> _Verdict:
        subgraph = cluster.subgraph()
        shapes = [self._shape(graph, ref) for ref in cluster.args + cluster.weights]
        unknown = max((shape.count(None) for shape in shapes if shape), default=0)
        small = _estimate(subgraph, shapes, 1)
        if small and (small.pays or not unknown):
            return _Verdict(small.host, None if small.pays else HandBack.because(small.describe_loss()))
        # A loop would be unrolled for the large size, which takes too long for a mere guess.
        if unknown and not any(node.bodies for node in cluster.members):
            size = _LARGE_SIZES[min(unknown, len(_LARGE_SIZES)) - 1]
            if (large := _estimate(subgraph, shapes, size)) and not large.pays:
                loss = HandBack.because(f"even if each unknown size is {size}, {large.describe_loss()}")
                return _Verdict(small.host if small else 0, loss)
        if small:
            return _Verdict(small.host, is_doubtful=True)
        weights = zip(_dtypes(subgraph)[len(cluster.args) :], shapes[len(cluster.args) :])
        weight_bytes = sum(TensorType(dtype, _filled(shape or (), 1)).nbytes for dtype, shape in weights)
        least = profit.least_host_time(sum(kinds.is_compute(n.op) for n in cluster.members), weight_bytes)
        return _Verdict(least, is_doubtful=least * _TOLERATED_LOSS < profit.HAND_BACK)


def _added_work(graph: ProtoGraph, names: Iterable[str]) -> list[str]:
    """Those of the nodes that keep a training step whole at a price, which a call on the host would pay."""
    added = [name for name in names if any(whole.adds_work for whole in graph.nodes[name].stands_for[-1:])]
    return [] if added and any(map(is_resident, graph.having(("AssignVariableOp",)))) else added


def _dtypes(subgraph: Subgraph) -> list[DType]:
    return [p.dtype for p in subgraph.inputs + subgraph.weights if not isinstance(p.dtype, ForeignType)]


def _filled(shape: tuple[int | None, ...], size: int) -> tuple[int, ...]:
    return tuple(size if known is None else known for known in shape)


def _estimate(subgraph: Subgraph, shapes: list[PartialShape], size: int) -> profit.Times | None:
    """The times if each unknown size is `size`. None if more is unknown, or if the ops refuse that size."""
    filled = [_filled(shape, size) for shape in shapes if shape is not None]
    if len(filled) < len(shapes) or host_ports(subgraph):
        return None
    try:
        return profit.estimate(translate(subgraph, list(map(TensorType, _dtypes(subgraph), filled)), {}))
    except (InputError, BridgeError):
        return None


def _too_doubtful(graph: ProtoGraph, verdicts: dict[frozenset[str], _Verdict]) -> list[frozenset[str]]:
    doubtful = [key for key, verdict in verdicts.items() if verdict.is_doubtful]
    # Grappler comes twice. What the first visit left has been weighed, and with better shapes.
    if not doubtful or graph.having((kinds.ENCAPSULATE,)):
        return doubtful
    least_time = profit.TENSORFLOW_CALL + sum(verdict.least_host_time for verdict in verdicts.values())
    allowed = max(1, math.floor(least_time * _TOLERATED_LOSS / profit.HAND_BACK))
    # In a loop that TensorFlow runs, the detour would be paid in every step.
    contexts = Contexts(graph)
    outside_loops = [key for key in doubtful if not contexts.of(min(key)).frames]
    kept = set(sorted(outside_loops, key=lambda key: -verdicts[key].least_host_time)[:allowed])
    return [key for key in doubtful if key not in kept]
