"""How a translator says that its operands break the op's rules, and the message that users get."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfbridge.ir import Array, TensorType
from tfbridge.translate.nodes import TFNode

MOST_ELEMENTS_SHOWN = 16


class ListedOperand(NamedTuple):
    """`elements` is given for an input that is read on the host, such as an axis or a shape."""

    name: str
    type: TensorType
    elements: Array | None


def name_node(node: TFNode) -> str:
    """How each message about a node begins."""
    return f"{node.op} '{node.name}': "


class Mismatch(Exception):
    """Raised by a translator. The driver adds the node and every operand's shape.

    Args:
      rule: What is required and the values seen, as in "the contracted dimensions differ: 64 vs 32".
      notes: More about an operand, by the name of its parameter: "x", or "values[1]" for one of a list.
      hint: A sentence on what would mend it.
    """

    def __init__(self, rule: str, notes: Mapping[str, str] | None = None, hint: str | None = None) -> None:
        super().__init__(rule)
        self.rule, self.notes, self.hint = rule, notes or {}, hint

    def describe(self, node: TFNode, operands: Sequence[ListedOperand]) -> str:
        heads = [f"{operand.name}: {operand.type}" for operand in operands]
        width = max(map(len, heads), default=0)
        lines = [f"{name_node(node)}{self.rule}."]
        for head, (name, type, elements) in zip(heads, operands):
            remarks = [f"(rank {type.rank})"]
            if elements is not None and elements.size <= MOST_ELEMENTS_SHOWN:
                remarks.append("holding " + str(elements.tolist()).replace(" ", ""))
            if name in self.notes:
                remarks.append(self.notes[name])
            lines.append(f"  {head:{width}} {', '.join(remarks)}")
        return "\n".join([*lines, f"  {self.hint}"] if self.hint else lines)
