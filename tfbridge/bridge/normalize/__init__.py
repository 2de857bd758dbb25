"""Brings a graph to the form that translators take, whichever way it came in."""

from collections.abc import Container
from dataclasses import dataclass, field, replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph
from tfbridge.bridge.graph.library import FunctionLibrary, body_names
from tfbridge.bridge.graph.shapes import InferShape
from tfbridge.bridge.normalize.asserts import flatten_assert_guards, forward_messages
from tfbridge.bridge.normalize.calls import MAX_DEPTH, inline_calls
from tfbridge.bridge.normalize.captures import simplify_captures
from tfbridge.bridge.normalize.carrying import carry_variables
from tfbridge.bridge.normalize.conditions import raise_conditions
from tfbridge.bridge.normalize.frames import raise_frames
from tfbridge.bridge.normalize.fused import expand_fused_ops
from tfbridge.bridge.normalize.generators import split_generators
from tfbridge.bridge.normalize.pools import restore_pools
from tfbridge.bridge.normalize.random import pass_seeds_in, split_random_ops
from tfbridge.bridge.normalize.sums import restore_sums
from tfbridge.bridge.normalize.variables import free_weights, split_gathers
from tfbridge.bridge.normalize.writes.choices import Chooser
from tfbridge.bridge.normalize.writes.duplicates import replace_unique
from tfbridge.bridge.normalize.writes.forwarding import InPlace, forward_writes
from tfbridge.bridge.normalize.writes.handles import describe_handles, place_writes
from tfbridge.bridge.normalize.writes.precedence import has_writes
from tfbridge.runtime.options import Options


@dataclass(frozen=True)
class Normalizer:
    library: FunctionLibrary
    keep: Container[str] = ()
    """Nodes to leave as they are, since an earlier attempt found that their parts stay with TensorFlow."""
    options: Options | None = None
    """Those of a graph that TensorFlow will run. Without them, every call is inlined."""
    in_place: InPlace = lambda write: True
    infer: InferShape | None = None
    is_thrifty: bool = False
    """Whether work must pay, so that no branch with products is computed in vain."""
    left: dict[str, str] = field(default_factory=dict)
    """Filled with the writes that had to stay in the middle of the work, each with the reason."""

    def __call__(self, source: ProtoGraph) -> ProtoGraph:
        graph = source.copy()
        self._simplify(graph, self.keep, depth=0)
        split_generators(graph, self.keep, self.in_place)
        replace_unique(graph, self.keep)
        self.left.update(forward_writes(graph, self.keep, self.in_place))
        free_weights(graph)
        graph.prune()
        return graph

    def _simplify(self, graph: ProtoGraph, keep: Container[str], depth: int, is_step: bool = False) -> None:
        inline_calls(graph, self.library, keep, self.options)
        graph.prune()
        restore_pools(graph)
        place_writes(graph)
        expand_fused_ops(graph, keep)
        restore_sums(graph, keep)
        split_gathers(graph, keep)
        split_random_ops(graph, keep)
        is_step = is_step or has_writes(graph)
        if depth < MAX_DEPTH:
            self._attach_bodies(graph, keep, depth, is_step)
        chooser = Chooser(self.in_place, None if depth else self.infer, self.is_thrifty, self.left)
        # Each round raises the innermost loops and conditions that are left.
        while True:
            pass_seeds_in(graph)
            if is_step or has_writes(graph):
                chooser.flatten(graph, is_body=depth > 0)
            carry_variables(graph, self.in_place, depth > 0, self.left)
            simplify_captures(graph)
            flatten_assert_guards(graph)
            forward_messages(graph)
            graph.prune()
            if not (raise_conditions(graph, keep) or raise_frames(graph, keep)):
                break

    def _attach_bodies(self, graph: ProtoGraph, keep: Container[str], depth: int, is_step: bool) -> None:
        for node in graph.having(kinds.STRUCTURED):
            names = [] if node.name in keep else body_names(node)
            bodies = [body for name in names if (body := self.library.body(name))]
            if bodies and len(bodies) == len(names):
                for body in bodies:
                    describe_handles(graph, node, body)
                    self._simplify(body, (), depth + 1, is_step)
                graph.add(replace(node.provisional(), bodies=tuple(bodies)))
