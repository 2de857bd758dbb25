"""What a candidate is."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel

Step: TypeAlias = Kernel | Launch
"""A kernel among the steps is a copy, a stage or an epilogue, which has candidates of its own."""
Candidate: TypeAlias = Callable[[Numbers], list[Step]]
Offer: TypeAlias = dict[str, Candidate]
"""Candidates by name, the default first."""

LIBRARY_ALGORITHMS = 3
COMPILED = "compiled"
"""Ends the name of a candidate that a library compiles for each size, and that no other size borrows."""


def written(write: Callable[..., Launch], *arguments: object) -> Candidate:
    """One generated kernel. Its writer takes the numbers last."""
    return lambda numbers: [write(*arguments, numbers)]


def composed(steps: Callable[..., Sequence[Step]], *arguments: object) -> Candidate:
    return lambda numbers: list(steps(*arguments))
