"""Rewrites of the IR that keep its meaning."""

from tfbridge.passes.assumptions import Assumption, Judge, trust_weights
from tfbridge.passes.batch_parts import BatchPart, batch_part
from tfbridge.passes.complex_numbers import split_complex
from tfbridge.passes.convolutions import pad_channels
from tfbridge.passes.pieces import Piece, independent_pieces, weight_sources
from tfbridge.passes.pipeline import optimize
from tfbridge.passes.scatters import widen_scatter
from tfbridge.passes.sorting import expand_sort
from tfbridge.passes.weight_work import split_weight_work, structural_keys

__all__ = [
    "Assumption",
    "BatchPart",
    "Judge",
    "Piece",
    "batch_part",
    "expand_sort",
    "independent_pieces",
    "optimize",
    "pad_channels",
    "split_complex",
    "split_weight_work",
    "structural_keys",
    "trust_weights",
    "weight_sources",
    "widen_scatter",
]
