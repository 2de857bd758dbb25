"""What a bundle holds, and the limits that it must keep to."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfbridge.ir import Array
from tfbridge.translate import Subgraph

VERSION = 1
MAX_HEADER_BYTES = 64 << 20
MAX_NODES = 200_000
MAX_NESTING = 16
MAX_RANK = 32


class BundleError(ValueError):
    """The file is not a bundle, is damaged, is from a newer tfbridge, or is beyond a limit."""


@dataclass(frozen=True, eq=False)
class Contents:
    subgraph: Subgraph
    input_names: tuple[str, ...]
    structure: Any
    """The outputs' positions in the subgraph, or None, in nested lists, tuples, named tuples and dicts."""
    weights: Mapping[str, Array]
    """By the names of `subgraph.weights`. A tool may leave some out of the file and supply them later."""
    allow_tf32: bool = False
    precision: str | None = None
