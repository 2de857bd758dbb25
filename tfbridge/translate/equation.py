"""Reads an Einsum equation, and matches its labels to the operands' dimensions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tfbridge.ir import Shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.unknown import count_unknown

Label: TypeAlias = str | int
"""A character, or a negative number for a dimension under the ellipsis, counted from its end."""

ELLIPSIS = "..."


@dataclass(frozen=True)
class Labelling:
    """A label for each dimension of each operand and of the result."""

    inputs: list[list[Label]]
    output: list[Label]
    sizes: dict[Label, int]


def label_dimensions(equation: str, shapes: Sequence[Shape]) -> Labelling:
    """Raises Mismatch if the equation is malformed or the shapes do not fit it."""
    inputs, output = _parse(equation, len(shapes))
    try:
        labelling = _match(equation, inputs, output, shapes)
    except Mismatch as mismatch:
        notes = {_operand(i): f"subscripts '{subscripts}'" for i, subscripts in enumerate(inputs)}
        notes |= {name: f"{notes[name]} -> {note}" for name, note in mismatch.notes.items()}
        hint = _swap_hint(equation, inputs, output, shapes) or mismatch.hint
        raise Mismatch(mismatch.rule, notes, hint) from None
    # These come last since tf.einsum allows both, and its callers should hear of their real fault.
    if "->" not in equation:
        raise _malformed(equation, "it must have '->' and the output's subscripts")
    if len(shapes) > 2:
        raise _malformed(equation, f"the op takes 1 or 2 operands, but it has subscripts for {len(shapes)}")
    return labelling


def _operand(number: int) -> str:
    return f"inputs[{number}]"


def _malformed(equation: str, reason: str) -> Mismatch:
    return Mismatch(f"the equation '{equation}' is malformed: {reason}")


def _parse(equation: str, operand_count: int) -> tuple[list[str], str]:
    left, arrow, output = equation.partition("->")
    if "->" in output:
        raise _malformed(equation, f"it must have one '->', but has {equation.count('->')}")
    inputs = left.split(",")
    if len(inputs) != operand_count:
        counts = f"the number of operands is {operand_count}, but it has subscripts for {len(inputs)}"
        raise _malformed(equation, counts)
    for subscripts in *inputs, output:
        if "." in subscripts.replace(ELLIPSIS, "", 1):
            raise _malformed(equation, f"periods may only spell one ellipsis, but '{subscripts}' has others")
    for label in output.replace(ELLIPSIS, ""):
        if not any(label in subscripts for subscripts in inputs):
            raise _malformed(equation, f"the output's label '{label}' is in no operand's subscripts")
    return inputs, output if arrow else ELLIPSIS


def _expand(subscripts: str, covered: int) -> list[Label]:
    before, ellipsis, after = subscripts.partition(ELLIPSIS)
    return [*before, *range(-covered if ellipsis else 0, 0), *after]


def _covered(equation: str, number: int, subscripts: str, rank: int) -> int:
    """How many of an operand's dimensions its ellipsis stands for."""
    named, has_ellipsis = len(subscripts.replace(ELLIPSIS, "")), ELLIPSIS in subscripts
    if rank < named or (rank > named and not has_ellipsis):
        raise Mismatch(
            f"in '{equation}', the subscripts '{subscripts}' need {'at least ' * has_ellipsis}rank {named}, "
            f"but {_operand(number)} has rank {rank}",
            hint="An ellipsis, '...', stands for any further dimensions." if rank > named else None,
        )
    return rank - named


def _match(equation: str, inputs: list[str], output: str, shapes: Sequence[Shape]) -> Labelling:
    covered = [_covered(equation, i, inputs[i], len(shape)) for i, shape in enumerate(shapes)]
    labels = [_expand(subscripts, count) for subscripts, count in zip(inputs, covered)]
    places: dict[Label, list[tuple[int, int]]] = {}
    for number, operand_labels in enumerate(labels):
        for axis, label in enumerate(operand_labels):
            places.setdefault(label, []).append((number, axis))
    sizes = {label: _size(equation, label, where, shapes) for label, where in places.items()}
    if max(covered) and ELLIPSIS not in output:
        number = covered.index(max(covered))
        raise Mismatch(
            f"in '{equation}', the ellipsis covers dimension {inputs[number].index(ELLIPSIS)} of "
            f"{_operand(number)}, so the output must have an ellipsis too"
        )
    return Labelling(labels, _expand(output, max(covered)), sizes)


def _size(equation: str, label: Label, places: list[tuple[int, int]], shapes: Sequence[Shape]) -> int:
    """The size of a label, given the operand and the axis of each of its places."""
    named = isinstance(label, str)
    seen = [(number, axis, shapes[number][axis]) for number, axis in places]
    binding = [place for place in seen if not count_unknown(place[2]) and (named or place[2] != 1)]
    first = (binding or seen)[0]
    other = next((place for place in binding if place[2] != first[2]), None)
    if other is None:
        return first[2]
    notes: dict[str, str] = {}
    for number, axis, size in first, other:
        earlier = f"{notes[_operand(number)]}, " if _operand(number) in notes else ""
        notes[_operand(number)] = f"{earlier}dimension {axis} is {size}"
    fault = f"the label '{label}' has two sizes" if named else "the dimensions under '...' cannot broadcast"
    hint = "A size of 1 broadcasts only under an ellipsis." if 1 in (first[2], other[2]) else None
    raise Mismatch(f"in '{equation}', {fault}: {first[2]} vs {other[2]}", notes, hint)


def _swap_hint(equation: str, inputs: list[str], output: str, shapes: Sequence[Shape]) -> str | None:
    if len(shapes) != 2:
        return None
    try:
        _match(equation, inputs, output, shapes[::-1])
    except Mismatch:
        return None
    certain = not any(count_unknown(*shape) for shape in shapes)
    return f"With the operands swapped the shapes {'would' if certain else 'could'} fit."
