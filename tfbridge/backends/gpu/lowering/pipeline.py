"""Removes from a graph what kernels cannot express, and schedules the rest."""

from tfbridge.backends.gpu.fusion.schedule import Schedule, schedule
from tfbridge.backends.gpu.lowering.complex_numbers import split_complex
from tfbridge.backends.gpu.lowering.scatters import widen_scatter
from tfbridge.backends.gpu.lowering.singular_values import widen_singular_values
from tfbridge.backends.gpu.lowering.sorting import expand_sort
from tfbridge.backends.gpu.lowering.stacked_state import restacked, unstack_state
from tfbridge.backends.gpu.target import ASSUMED, Target
from tfbridge.ir import Graph
from tfbridge.ir.collector import collector_paused

LOWERINGS = [widen_singular_values, split_complex, expand_sort, widen_scatter]


@collector_paused()
def lower(graph: Graph, target: Target = ASSUMED, ends_in_verdict: bool = False) -> Schedule:
    graph, parts = unstack_state(graph)
    for lowering in LOWERINGS:
        graph = lowering(graph)
    return restacked(schedule(graph, target, ends_in_verdict), parts)
