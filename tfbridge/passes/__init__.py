"""Rewrites of the IR that keep its meaning."""

from tfbridge.passes.optimizations.assumptions import Assumption, Judge, trust_weights
from tfbridge.passes.optimizations.convolutions import pad_channels
from tfbridge.passes.optimizations.ordered_sums import order_sums
from tfbridge.passes.optimizations.pipeline import optimize
from tfbridge.passes.partition.batch_parts import BatchPart, batch_part
from tfbridge.passes.partition.pieces import Piece, independent_pieces, weight_sources
from tfbridge.passes.partition.weight_work import split_weight_work, structural_keys

__all__ = [
    "Assumption",
    "BatchPart",
    "Judge",
    "Piece",
    "batch_part",
    "independent_pieces",
    "optimize",
    "order_sums",
    "pad_channels",
    "split_weight_work",
    "structural_keys",
    "trust_weights",
    "weight_sources",
]
