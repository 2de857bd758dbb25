"""The passes, in the order in which they run."""

from collections.abc import Callable

from tfbridge.ir import DType, Graph

Observer = Callable[[str, Graph], None]
PIPELINE: list[Callable[[Graph], Graph]] = []


def optimize(graph: Graph, compute_dtype: DType | None = None, observe: Observer | None = None) -> Graph:
    """Run the pipeline. `observe` sees each pass's name and result."""
    for step in PIPELINE:
        graph = step(graph)
        if observe:
            observe(step.__name__, graph)
    return graph
