"""What lets floats that were rounded to a few levels be held in eight bits."""

from dataclasses import dataclass

from tfbridge.ir.elementwise import Pointwise
from tfbridge.ir.graph import require
from tfbridge.ir.sources import Check
from tfbridge.ir.types import FLOATS, Array, TensorType


@dataclass(frozen=True)
class Level(Pointwise):
    """(x, lowest) -> x. It says that a finite x is meant to be one of `count` integers from `lowest`.

    It is a hint from a translator to the passes, and never reaches a backend.
    """

    count: int

    def infer(self, x: TensorType, lowest: TensorType) -> TensorType:
        require(x == lowest and x.dtype in FLOATS, "Level takes floats of one type", x, lowest)
        return x

    def evaluate(self, x: Array, lowest: Array) -> Array:
        return x


@dataclass(frozen=True)
class Premise(Check):
    """A Check that a rewrite adds, of what it needs. If it fails, the call is run without such rewrites."""

    parts: tuple[str, ...] = ("A value does not fit the eight bits that it was to be held in.",)
