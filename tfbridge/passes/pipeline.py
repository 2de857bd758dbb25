"""The passes, in the order in which they run."""

from collections.abc import Callable

from tfbridge.ir import DType, Graph
from tfbridge.passes.checking import Pass, check
from tfbridge.passes.concats import flatten_concats
from tfbridge.passes.simplify import simplify

Observer = Callable[[str, Graph], None]
PIPELINE: list[Pass] = [flatten_concats, simplify, flatten_concats]


def optimize(graph: Graph, compute_dtype: DType | None = None, observe: Observer | None = None) -> Graph:
    """Run the pipeline. `observe` sees each pass's name and result."""
    for step in PIPELINE:
        graph = check(step(graph))
        if observe:
            observe(step.__name__, graph)
    return graph
