"""Show what runs where, and why. Needs no GPU.

Usage: tfbridge explain MODEL [--shape NAME=SIZES] [--html FILE] [--ir PASS]

Prints the share of ops that is offloaded, the clusters with the kernels of the GPU's default plan,
the fusions that were refused, and each op that stays with TensorFlow, with its reason and the bytes
that it makes cross PCIe.

Examples:
  tfbridge explain saved_model/
  tfbridge explain model.keras --shape 8,224,224,3 --html graph.html
  tfbridge explain frozen.pb --outputs logits --ir simplify
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from absl import flags

from tfbridge.cli import names
from tfbridge.cli.command import Result, UsageError, define_options, expect_arguments, guess, read_options
from tfbridge.cli.files import output_path
from tfbridge.cli.graph_page import write_page
from tfbridge.cli.inputs import define_input_flags, describe, one_example
from tfbridge.cli.models import define_model_flags, open_model
from tfbridge.cli.models.base import PlacedCluster, PlacedFallback
from tfbridge.cli.terminal import format_bytes, plural, say, table, working
from tfbridge.ir import format_graph
from tfbridge.ir.types import F16
from tfbridge.passes.optimizations.pipeline import pipeline
from tfbridge.runtime.planning import Plan, PlannedKernel

EXAMPLES_OF_A_REFUSAL = 2


@dataclass
class RefusedFusions:
    tf_nodes: Sequence[str]
    reason: str


@dataclass
class Stage:
    after: str
    text: str


@dataclass
class ExplainedCluster:
    name: str
    ops: dict[str, str]
    problem: str
    precision: str | None
    kernels: list[PlannedKernel]
    bytes_unfused: int
    refusals: list[RefusedFusions]
    ir: list[Stage]

    def show(self) -> None:
        say(f"\nCluster {self.name}: {names.tally(sorted(self.ops.values()))}")
        if self.problem:
            say(f"  No plan: {self.problem}")
            return
        moved, unfused = sum(k.bytes_moved for k in self.kernels), format_bytes(self.bytes_unfused)
        say(f"  Precision: {self.precision}")
        say(f"  {plural(len(self.kernels), 'kernel')}, moving {format_bytes(moved)}; unfused, {unfused}")
        rows: list[tuple[object, ...]] = []
        for number, kernel in enumerate(self.kernels, 1):
            entered = kernel.entered_after(self.kernels[number - 2] if number > 1 else None)
            rows += [("", "| " * at + x.kind, "", names.short(x.tf_node)) for at, x in entered]
            kind = "| " * len(kernel.within) + kernel.kind
            rows.append((number, kind, format_bytes(kernel.bytes_moved), names.abridged(kernel.tf_nodes)))
        table((">", "", ">", ""), rows, indent=4)
        places = defaultdict(list)
        for refusal in self.refusals:
            places[refusal.reason].append(" -> ".join(map(names.short, refusal.tf_nodes)))
        for reason, pairs in places.items():
            say(f"  Not fused in {plural(len(pairs), 'place')}, as {reason}:")
            for pair in pairs[:EXAMPLES_OF_A_REFUSAL]:
                say(f"    {pair}")
        for stage in self.ir:
            say(f"\nThe IR of {self.name} after {stage.after}:\n{stage.text}")


@dataclass
class Explanation(Result):
    model: str
    inputs: dict[str, str]
    outputs: list[str]
    compute_ops: int
    offloaded: float
    """The share of the compute ops."""
    clusters: list[ExplainedCluster]
    fallbacks: list[PlacedFallback]
    notes: list[str]
    html: str | None

    @property
    def summary(self) -> str:
        kernels = sum(len(cluster.kernels) for cluster in self.clusters)
        inside = self.compute_ops - len(self.fallbacks)
        # Rounded down, so that 100% means all.
        share = int(100 * self.offloaded + 1e-9)
        unplanned = sum(bool(cluster.problem) for cluster in self.clusters)
        caveat = f" There is no plan for {plural(unplanned, 'cluster')}." if unplanned else ""
        return (
            f"{inside:,} of {plural(self.compute_ops, 'compute op')} ({share}%) "
            f"offloaded, in {plural(len(self.clusters), 'cluster')} with {plural(kernels, 'kernel')}.{caveat}"
        )

    def show(self) -> None:
        say(f"Model:   {self.model}\nInputs:  {describe(self.inputs)}\nOutputs: {', '.join(self.outputs)}")
        for cluster in self.clusters:
            cluster.show()
        if self.fallbacks:
            say("\nLeft to TensorFlow:")
            rows = [
                (f.op, names.short(f.node), format_bytes(f.bytes_crossing), f.reason) for f in self.fallbacks
            ]
            table(("Op", "Node", ">Over PCIe", "Reason"), rows)
        say("\n".join(["", *self.notes, self.summary]))
        if self.html:
            say(f"Wrote {self.html}")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("html", None, "Write a page with the graph to this file.", flag_values=values)
    text = f"Print the IR after one of {', '.join(_stage_names())}; or after the last, or all."
    flags.DEFINE_string("ir", None, text, flag_values=values)
    define_input_flags(values)
    define_model_flags(values)
    define_options(values, "offload", "precision", "strict")


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Explanation:
    (path,) = expect_arguments(arguments, "MODEL")
    stages = [*_stage_names(), "last", "all"]
    if values.ir not in (None, *stages):
        raise UsageError(
            f"--ir names no pass.{guess(values.ir, stages)} The choices are {', '.join(stages)}."
        )
    page = None if values.html is None else output_path(values.html, path, values.inputs)
    model = open_model(path, values)
    with working("Planning the kernels"):
        example = one_example(model, values)
        with example.blamed():
            placed = model.place(example.arrays, read_options(values))
    inside = sum(len(cluster.ops) for cluster in placed.clusters)
    total = inside + len(placed.fallbacks)
    explanation = Explanation(
        model=str(model.location),
        inputs=example.described,
        outputs=model.output_names,
        compute_ops=total,
        offloaded=inside / total if total else 1.0,
        clusters=[_explained(cluster, values.ir) for cluster in placed.clusters],
        fallbacks=placed.fallbacks,
        notes=[*model.notes, *example.notes, *placed.notes],
        html=str(page) if page else None,
    )
    if page:
        with working("Drawing the graph"):
            write_page(page, model, placed, example.described, [explanation.summary, *explanation.notes])
    return explanation


def _stage_names() -> list[str]:
    return ["translate", *dict.fromkeys(step.__name__ for step in pipeline(F16))]


def _explained(cluster: PlacedCluster, wanted_stage: str | None) -> ExplainedCluster:
    plan = cluster.plan
    if plan is None:
        return ExplainedCluster(cluster.name, cluster.ops, cluster.problem, None, [], 0, [], [])
    refusals = [RefusedFusions(refusal.tf_nodes, refusal.reason) for refusal in plan.refusals]
    stages = _stages(plan, wanted_stage) if wanted_stage else []
    return ExplainedCluster(
        cluster.name, cluster.ops, "", plan.precision, plan.kernels, plan.bytes_unfused, refusals, stages
    )


def _stages(plan: Plan, wanted: str) -> list[Stage]:
    chosen = plan.stages[-1:] if wanted == "last" else [s for s in plan.stages if wanted in (s[0], "all")]
    if not chosen:
        raise UsageError(f"The pass {wanted} runs only with --precision float16 or bfloat16.")
    return [Stage(name, format_graph(graph)) for name, graph in chosen]
