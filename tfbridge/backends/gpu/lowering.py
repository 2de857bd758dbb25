"""Removes from a graph what kernels cannot express, and schedules the rest."""

from tfbridge.backends.gpu.fusion.schedule import Schedule, schedule
from tfbridge.backends.gpu.target import ASSUMED, Target
from tfbridge.ir import Graph
from tfbridge.ir.collector import collector_paused
from tfbridge.passes import expand_sort, split_complex, widen_scatter

LOWERINGS = [split_complex, expand_sort, widen_scatter]


@collector_paused()
def lower(graph: Graph, target: Target = ASSUMED) -> Schedule:
    for lowering in LOWERINGS:
        graph = lowering(graph)
    return schedule(graph, target)
