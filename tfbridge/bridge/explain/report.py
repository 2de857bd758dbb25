"""What `explain` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfbridge.bridge.cluster.clustering import Fallback
from tfbridge.bridge.cluster.rewriting import Cluster, summarize
from tfbridge.runtime.planning import Plan

_MAX_NAMES = 12


@dataclass(frozen=True)
class PlannedCluster(Cluster):
    plan: Plan | None = None
    problem: str = ""
    """Why there is no plan. A cluster that is known to be refused is not listed; its ops are fallbacks."""


@dataclass(frozen=True)
class Crossing(Fallback):
    bytes_crossing: int = 0
    """What it reads from clusters and hands to them in each call, as far as the shapes are known."""


@dataclass(frozen=True, repr=False)
class Report:
    """How the bridge would run a model. `str(report)` is for people."""

    clusters: list[PlannedCluster]
    fallbacks: list[Crossing]
    """The compute ops that stay with TensorFlow, each with `node`, `op` and `reason`."""
    notes: list[str]

    @property
    def plans(self) -> list[Plan]:
        return [cluster.plan for cluster in self.clusters if cluster.plan]

    @property
    def kernels(self) -> list[Any]:
        """The launches per call of the GPU's default plan, each with `kind`, `tf_nodes` and `within`."""
        return [kernel for plan in self.plans for kernel in plan.kernels]

    @property
    def ir(self) -> str:
        return "\n\n".join(plan.ir for plan in self.plans)

    @property
    def offloaded(self) -> float:
        """The share of the compute ops that clusters hold."""
        inside = sum(len(cluster.nodes) for cluster in self.clusters)
        return inside / (inside + len(self.fallbacks)) if self.fallbacks else 1.0

    def __str__(self) -> str:
        lines = [summarize(self.clusters, self.fallbacks)]
        if unplanned := len(self.clusters) - len(self.plans):
            lines[0] += f" For {unplanned} of them, only a call can show whether the bridge runs it."
        for cluster in self.clusters:
            lines += ["", cluster.describe()]
            lines += _describe_plan(cluster.plan) if cluster.plan else [f"  No plan: {cluster.problem}"]
        if self.fallbacks:
            lines += ["", "Left to TensorFlow:"]
        for each in self.fallbacks:
            cost = f"; {format_bytes(each.bytes_crossing)} cross PCIe" if each.bytes_crossing else ""
            lines.append(f"  {each.op} '{each.node}': {each.reason}{cost}")
        return "\n".join([*lines, "", *self.notes]).rstrip()

    __repr__ = __str__


def _describe_plan(plan: Plan) -> list[str]:
    moved = sum(kernel.bytes_moved for kernel in plan.kernels)
    unfused = format_bytes(plan.bytes_unfused)
    lines = [
        f"  Precision: {plan.precision}",
        f"  Kernels: {len(plan.kernels)}, moving {format_bytes(moved)}; unfused, {unfused}",
    ]
    for number, kernel in enumerate(plan.kernels, 1):
        previous = plan.kernels[number - 2] if number > 1 else None
        lines += [f"{'':7}{'| ' * at}{x.kind} '{x.tf_node}':" for at, x in kernel.entered_after(previous)]
        kind = "| " * len(kernel.within) + kernel.kind
        lines.append(
            f"  {number:4} {kind:12} {format_bytes(kernel.bytes_moved):>9}  {_names(kernel.tf_nodes)}"
        )
    if plan.refusals:
        lines.append("  Not fused:")
    return lines + [f"    {_names(refusal.tf_nodes)}: {refusal.reason}" for refusal in plan.refusals]


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MAX_NAMES} more" if len(names) > _MAX_NAMES else ""
    return ", ".join(names[:_MAX_NAMES]) + more


def format_bytes(count: int) -> str:
    for scale, unit in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"
