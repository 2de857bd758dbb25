"""The passes, in the order in which they run."""

import functools
from collections.abc import Callable

from tfbridge.ir import DType, Graph
from tfbridge.passes.engine.checking import Pass, check
from tfbridge.passes.loops.batching import batch_turns
from tfbridge.passes.loops.tidying import tidy_loops
from tfbridge.passes.optimizations.assumptions import Judge, trust_weights
from tfbridge.passes.optimizations.bodies import optimize_bodies
from tfbridge.passes.optimizations.cells import convolve_cells
from tfbridge.passes.optimizations.convolutions import (
    fold_padding,
    lower_pointwise_convolutions,
    pad_channels,
)
from tfbridge.passes.optimizations.joins import join_products
from tfbridge.passes.optimizations.moves import move_unary_ops
from tfbridge.passes.optimizations.precision import lowering_precision_to
from tfbridge.passes.optimizations.quantized.channels import align_int8_channels
from tfbridge.passes.optimizations.quantized.folding import fold_quantization
from tfbridge.passes.optimizations.quantized.packing import join_packed_products
from tfbridge.passes.optimizations.regrouping import regroup_products
from tfbridge.passes.optimizations.scales import fold_scales
from tfbridge.passes.optimizations.sparse_updates import scatter_into_state
from tfbridge.passes.optimizations.splits import split_products
from tfbridge.passes.simplify.concats import flatten_concats
from tfbridge.passes.simplify.rules import simplify

Observer = Callable[[str, Graph], None]


def _given(step: Callable[..., Graph], *settings: object) -> Pass:
    return functools.wraps(step)(lambda graph: step(graph, *settings))


def pipeline(compute_dtype: DType | None, judge: Judge = trust_weights) -> list[Pass]:
    return [
        _given(fold_quantization, compute_dtype, judge),
        flatten_concats,
        simplify,
        tidy_loops,
        batch_turns,
        _given(
            optimize_bodies, lambda body, its_judge: optimize(body, compute_dtype, None, its_judge), judge
        ),
        scatter_into_state,
        # It computes in float64, which a call for half precision does not want.
        *([regroup_products] if compute_dtype is None else []),
        fold_padding,
        _given(fold_scales, compute_dtype, judge),
        join_products,
        join_packed_products,
        convolve_cells,
        # After joining: each of these has its own activation, which a joined product could not fuse.
        lower_pointwise_convolutions,
        split_products,
        # After everything that changes weights, so that they are rounded once.
        *([] if compute_dtype is None else [lowering_precision_to(compute_dtype)]),
        pad_channels,
        align_int8_channels,
        move_unary_ops,  # Also simplifies what the passes above have built.
        flatten_concats,
    ]


def optimize(
    graph: Graph,
    compute_dtype: DType | None = None,
    observe: Observer | None = None,
    judge: Judge = trust_weights,
) -> Graph:
    """Run the pipeline. `observe` sees each pass's name and result.

    With `compute_dtype`, float32 products and convolutions run in that type. The result is right for
    weights that meet the assumptions that `judge` has granted.
    """
    for step in pipeline(compute_dtype, judge):
        graph = check(step(graph))
        if observe:
            observe(step.__name__, graph)
    return graph
