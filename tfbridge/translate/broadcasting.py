"""The check that operands broadcast by NumPy's rule, and the message when they do not."""

from collections.abc import Mapping
from itertools import combinations

from tfbridge.ir import Shape, Value, broadcast_shapes
from tfbridge.translate.mismatch import Mismatch


def broadcast_conflict(x: Shape, y: Shape) -> tuple[int, int] | None:
    """The first axis of each shape at which the two do not go together."""
    for back in range(min(len(x), len(y)), 0, -1):
        if x[-back] != y[-back] and 1 not in (x[-back], y[-back]):
            return len(x) - back, len(y) - back
    return None


def _hint(shapes: Mapping[str, Shape]) -> str | None:
    short, long = sorted(shapes, key=lambda name: len(shapes[name]))
    for added in range(1, len(shapes[long]) - len(shapes[short]) + 1):
        if not broadcast_conflict(shapes[short] + (1,) * added, shapes[long]):
            count = "a dimension" if added == 1 else f"{added} dimensions"
            return f"With {count} of size 1 at the end of {short} the shapes would fit."
    return None


def require_broadcast(**operands: Value) -> Shape:
    """The shape that the operands broadcast to. Pass each by the name of the translator's parameter."""
    for (x_name, x), (y_name, y) in combinations(operands.items(), 2):
        if conflict := broadcast_conflict(x.shape, y.shape):
            x_axis, y_axis = conflict
            raise Mismatch(
                "the shapes cannot broadcast: counted from the end, sizes must be equal or 1, "
                f"but are {x.shape[x_axis]} vs {y.shape[y_axis]}",
                {
                    x_name: f"dimension {x_axis} is {x.shape[x_axis]}",
                    y_name: f"dimension {y_axis} is {y.shape[y_axis]}",
                },
                _hint({x_name: x.shape, y_name: y.shape}),
            )
    return broadcast_shapes(*(x.shape for x in operands.values()))
