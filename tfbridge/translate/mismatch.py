"""How a translator says that its operands break the op's rules, and the message that users get."""

from collections.abc import Mapping, Sequence

from tfbridge.ir import DType
from tfbridge.ir.types import format_shape
from tfbridge.translate.nodes import TFNode


class Mismatch(Exception):
    """Raised by a translator. The driver adds the node and every operand's shape.

    Args:
      rule: What is required and the values seen, as in "the contracted dimensions differ: 64 vs 32".
      notes: More about an operand, by the name of its parameter.
      hint: A sentence on what would mend it.
    """

    def __init__(self, rule: str, notes: Mapping[str, str] | None = None, hint: str | None = None) -> None:
        super().__init__(rule)
        self.rule, self.notes, self.hint = rule, notes or {}, hint

    def describe(self, node: TFNode, operands: Sequence[tuple[str, DType, Sequence[int | None]]]) -> str:
        heads = [f"{name}: {dtype.name}{format_shape(shape)}" for name, dtype, shape in operands]
        width = max(map(len, heads), default=0)
        lines = [f"{node.op} '{node.name}': {self.rule}."]
        for head, (name, _, shape) in zip(heads, operands):
            note = f", {self.notes[name]}" if name in self.notes else ""
            lines.append(f"  {head:{width}} (rank {len(shape)}){note}")
        return "\n".join([*lines, f"  {self.hint}"] if self.hint else lines)
