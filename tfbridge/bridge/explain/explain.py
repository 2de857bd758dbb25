"""Says how the bridge would run a model, without a GPU."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfbridge.bridge.cluster.clustering import place
from tfbridge.bridge.cluster.extraction import Extracted, extract
from tfbridge.bridge.cluster.profit import HandBack
from tfbridge.bridge.cluster.rewriting import Cluster, enforce_strict
from tfbridge.bridge.execute.kernel import describe
from tfbridge.bridge.explain.probing import Probe
from tfbridge.bridge.explain.report import Crossing, PlannedCluster, Report
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import ProtoGraph
from tfbridge.bridge.graph.library import FunctionLibrary, body_names
from tfbridge.bridge.models import tracing
from tfbridge.bridge.native.keras_jit import insists_on_xla
from tfbridge.bridge.native.xla_calls import must_compile
from tfbridge.bridge.state import disabled_by_environment, state
from tfbridge.errors import InputError, NotProfitable
from tfbridge.runtime.options import Options
from tfbridge.runtime.planning import AwaitsData, first_translation, plan
from tfbridge.translate import Ref, host_ports


def explain(fn_or_model: Any, /, *args: Any, **options: Any) -> Report:
    """Report the clusters, kernels and fallbacks of a model, for the shapes of `args`. It needs no GPU.

    Args:
      fn_or_model: A function, tf.function, concrete function, Keras model or loaded SavedModel.
      *args: Tensors, arrays or TensorSpecs. An unknown size is taken as 1.
      **options: As for `tfbridge.function`.

    Raises:
      ShapeError: The shapes break an op's rules.
      RuntimeError: `strict` is set, and a call would leave a compute op to TensorFlow.
    """
    explainer = _Explainer(Options.parse(options))
    arguments = tf.nest.map_structure(explainer.example, args)
    traced = tracing.trace(fn_or_model, arguments or None, composites=True)
    leaves = tf.nest.flatten(arguments, expand_composites=True)
    inputs = [explainer.example(x) for x in leaves if isinstance(x, tf.Tensor | tf.TensorSpec)]
    if len(inputs) != len(traced.graph.arguments):
        inputs = [explainer.example(spec) for spec in tracing.input_specs(traced)]
    explainer.add(
        traced.graph, traced.library, dict(zip(traced.graph.arguments, inputs)) | dict(traced.captures)
    )
    if explainer.fallbacks and (must_compile(fn_or_model) or insists_on_xla(fn_or_model)):
        explainer.leave_all_to_xla()
    if disabled_by_environment():
        explainer.notes.append("TFBRIDGE_DISABLE is set. No call is bridged until it is unset.")
    enforce_strict(explainer.options, explainer.fallbacks)
    return Report(explainer.clusters, explainer.fallbacks, list(dict.fromkeys(explainer.notes)))


@dataclass
class _Explainer:
    options: Options
    clusters: list[PlannedCluster] = field(default_factory=list)
    fallbacks: list[Crossing] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def example(self, argument: Any) -> Any:
        if isinstance(argument, np.ndarray | np.generic):
            return tf.constant(argument)
        if not isinstance(argument, tf.TensorSpec) or argument.shape.is_fully_defined():
            return argument
        if argument.shape.rank is None:
            raise ValueError(f"explain needs the rank of each input, and {argument} has none.")
        self.notes.append("Sizes that are not known were taken as 1.")
        shape = [1 if size is None else size for size in argument.shape]
        return tf.TensorSpec(shape, argument.dtype, argument.name)

    def add(
        self, source: ProtoGraph, library: FunctionLibrary, placeholders: Mapping[str, Any], prefix: str = ""
    ) -> None:
        placement = place(source, library, self.options, state.ops_left_alone(), inline_all=True)
        graph = placement.graph
        self.notes += placement.notes
        clusters, _ = extract(graph, placement.clusters)
        probe = Probe(graph, library, placeholders)
        running = []
        for extracted in clusters:
            plain = Cluster.of(extracted)
            cluster = PlannedCluster(prefix + plain.name, plain.nodes, plain.ops)
            try:
                self.clusters.append(self._plan(cluster, extracted, probe, bool(placement.fallbacks)))
                running.append(extracted)
            except InputError:
                raise
            except Exception as error:  # As in a call, whatever else goes wrong gives TensorFlow the cluster.
                self._leave(cluster, _why_refused(error), prefix)
        crossing = _bytes_crossing(graph, running, probe)
        for each in placement.fallbacks:
            self.fallbacks.append(
                Crossing(
                    prefix + each.node,
                    each.op,
                    each.reason,
                    crossing[each.node],
                    is_hand_back=each.is_hand_back,
                )
            )
        if any(
            graph.nodes[graph.origin(ref).node].op in kinds.REFERENCE_VARIABLES
            for each in running
            for ref in each.args
        ):
            self.notes.append(
                "Reference variables are copied to the GPU on each call. Resource variables stay there."
            )
        # TensorFlow lowers these before the plugin runs, which then finds clusters inside them.
        for node in graph.having(kinds.STRUCTURED):
            for body in filter(None, [] if node.bodies else map(library.body, body_names(node))):
                self.notes.append(
                    "The kernels of a loop or a branch that stays with TensorFlow are listed once."
                )
                self.add(body, library, {}, f"{prefix}{node.name}/")

    def leave_all_to_xla(self) -> None:
        first = self.fallbacks[0]
        reason = f"with jit_compile=True it goes to XLA together with {first.op} '{first.node}'"
        # What the profit rule hands back must not fail `strict`.
        reason = HandBack(first.reason) if all(each.is_hand_back for each in self.fallbacks) else reason
        self.fallbacks = [replace(each, bytes_crossing=0) for each in self.fallbacks]
        for cluster in self.clusters:
            self._leave(cluster, reason)
        self.clusters = []

    def _leave(self, cluster: Cluster, reason: str, prefix: str = "") -> None:
        self.fallbacks += [
            Crossing(prefix + node, op, reason, is_hand_back=isinstance(reason, HandBack))
            for node, op in zip(cluster.nodes, cluster.ops)
        ]

    def _plan(
        self, cluster: PlannedCluster, extracted: Extracted, probe: Probe, needs_results: bool
    ) -> PlannedCluster:
        """Raises what a call would meet."""
        subgraph = extracted.subgraph()
        refs, on_host = extracted.args + extracted.weights, host_ports(subgraph)
        probe.find(refs, {refs[i] for i in on_host})
        for i, ref in enumerate(refs):
            if ref not in (probe.values if i in on_host else probe.types):
                return replace(cluster, problem=f"its input '{ref.node}' is not known before the run")
        types = [probe.types[ref] for ref in refs]
        values = {i: probe.values[refs[i]] for i in on_host}
        allow_tf32 = tf.config.experimental.tensor_float_32_execution_enabled()
        if needs_results:
            _, translated, sizes = first_translation(subgraph, types, values)
            results = () if sizes.asks else enumerate(zip(extracted.graph.results, translated.outputs))
            probe.types.update((ref, x.type) for at, (ref, x) in results if at not in sizes.padded_outputs)
        try:
            return replace(cluster, plan=plan(subgraph, types, values, self.options, allow_tf32))
        except AwaitsData as reason:
            return replace(cluster, problem=str(reason))


def _why_refused(error: Exception) -> str:
    if isinstance(error, NotProfitable):
        return HandBack.of(error)
    cause = describe(error).partition("\n")[0].removesuffix(".")
    return f"TensorFlow runs its whole cluster for these shapes: {cause}"


def _bytes_crossing(graph: ProtoGraph, clusters: list[Extracted], probe: Probe) -> Counter[str]:
    """For each node outside the clusters, the bytes that it takes from them and gives to them."""

    def size(ref: Ref) -> int:
        return probe.types[ref].nbytes if ref in probe.types else 0

    inside = {node.name for cluster in clusters for node in cluster.members}
    results = {graph.origin(ref): size(ref) for cluster in clusters for ref in cluster.graph.results}
    crossing: Counter[str] = Counter()
    for node in graph.nodes.values():
        if node.name not in inside:
            crossing[node.name] += sum(results.get(ref, 0) for ref in set(map(graph.origin, node.inputs)))
    for ref in (ref for cluster in clusters for ref in cluster.args):
        crossing[graph.origin(ref).node] += size(ref)
    return crossing
