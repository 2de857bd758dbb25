"""The rewrites that are always worth it, and that other passes rely on to tidy up after them."""

from tfbridge.ir import Graph
from tfbridge.passes.engine.checking import checked
from tfbridge.passes.engine.driver import rewrite
from tfbridge.passes.simplify.broadcasts import compute_before_broadcast
from tfbridge.passes.simplify.constants import drop_checks_that_hold, fold_constants, normalize_splats
from tfbridge.passes.simplify.empty import remove_empty_tensors
from tfbridge.passes.simplify.identities import cancel_inverses, drop_neutral_operands, merge_casts
from tfbridge.passes.simplify.positions import shorten_dynamic_slices
from tfbridge.passes.simplify.products import fold_operand_views, fold_result_views, normalize_products
from tfbridge.passes.simplify.reductions import merge_reductions, reduce_squares
from tfbridge.passes.simplify.slices import shorten_slices
from tfbridge.passes.simplify.stacks import cancel_restacking, slice_stacked_concats
from tfbridge.passes.simplify.view_chains import shorten_view_chains

SIMPLIFICATIONS = (
    remove_empty_tensors,  # First, so that no other rule meets an empty tensor.
    normalize_splats,
    compute_before_broadcast,
    fold_constants,
    drop_checks_that_hold,
    drop_neutral_operands,
    cancel_inverses,
    merge_casts,
    shorten_slices,
    slice_stacked_concats,
    cancel_restacking,
    shorten_dynamic_slices,
    shorten_view_chains,
    normalize_products,
    fold_operand_views,
    fold_result_views,
    reduce_squares,
    merge_reductions,
)


@checked
def simplify(graph: Graph) -> Graph:
    return rewrite(graph, SIMPLIFICATIONS)
