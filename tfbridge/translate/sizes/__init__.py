"""Sizes that only a call knows. Translators compute with them as with integers, and the IR gets bounds."""

from tfbridge.translate.sizes.graphs import with_bounds
from tfbridge.translate.sizes.size import (
    NeedsExact,
    Size,
    at_most,
    bound,
    bounds,
    is_padded,
    larger,
    same,
    smaller,
)
from tfbridge.translate.sizes.sizing import ALL, Given, Sizes, Sizing

__all__ = [
    "ALL",
    "Given",
    "NeedsExact",
    "Size",
    "Sizes",
    "Sizing",
    "at_most",
    "bound",
    "bounds",
    "is_padded",
    "larger",
    "same",
    "smaller",
    "with_bounds",
]
