"""The passes, in the order in which they run."""

from collections.abc import Callable

from tfbridge.ir import DType, Graph
from tfbridge.passes.checking import Pass, check
from tfbridge.passes.concats import flatten_concats
from tfbridge.passes.convolutions import fold_padding, lower_pointwise_convolutions, pad_channels
from tfbridge.passes.joins import join_products
from tfbridge.passes.moves import move_unary_ops
from tfbridge.passes.precision import lowering_precision_to
from tfbridge.passes.regrouping import regroup_products
from tfbridge.passes.scales import fold_scales
from tfbridge.passes.simplify import simplify

Observer = Callable[[str, Graph], None]


def pipeline(compute_dtype: DType | None) -> list[Pass]:
    return [
        flatten_concats,
        simplify,
        regroup_products,
        fold_padding,
        fold_scales,
        join_products,
        # After joining: each of these has its own activation, which a joined product could not fuse.
        lower_pointwise_convolutions,
        # After everything that changes weights, so that they are rounded once.
        *([] if compute_dtype is None else [lowering_precision_to(compute_dtype)]),
        pad_channels,
        move_unary_ops,  # Also simplifies what the passes above have built.
        flatten_concats,
    ]


def optimize(graph: Graph, compute_dtype: DType | None = None, observe: Observer | None = None) -> Graph:
    """Run the pipeline. `observe` sees each pass's name and result.

    With `compute_dtype`, float32 products and convolutions run in that type.
    """
    for step in pipeline(compute_dtype):
        graph = check(step(graph))
        if observe:
            observe(step.__name__, graph)
    return graph
