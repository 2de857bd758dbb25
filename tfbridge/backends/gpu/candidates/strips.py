"""A reduction over a sliding window, with several neighbouring windows in each lane.

The windows overlap, so a lane loads each element once and uses it many times. In a depthwise filter's
gradient the taps slide along the image instead, which is the same thing.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tfbridge.backends.gpu.codegen.functions import COMBINERS
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, bytes_touched
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Change,
    Guard,
    Load,
    Reduction,
    Scalar,
    apply,
    axes_of,
    inside,
    literal,
    load,
    needed,
    postorder,
)
from tfbridge.ir import Fn
from tfbridge.ir.index import Axis, Digit, Index
from tfbridge.ir.types import BOOL

WHOLE = 9
"""An axis up to this long is unrolled whole."""
MOST_STEPS = 4
"""The most steps along one axis that undo a step along the other: a stride or a dilation."""


class Slide(NamedTuple):
    row: Axis
    reduced: Axis


def slides(kernel: Kernel) -> list[Slide]:
    """The pairs of axes along which the largest operand is read again, the innermost first."""
    if kernel.passes > 1 or len(kernel.every(Reduction)) != 1:
        return []
    loads = [x for x in postorder(kernel.every(Reduction)) if isinstance(x, Load)]
    found = {}
    for x in sorted(loads, key=bytes_touched)[-2:]:
        for index in [x.offset, *(atom.source for atom in x.offset.atoms if isinstance(atom, Digit))]:
            for row, reduced in itertools.product(kernel.rows, kernel.reduced):
                (short, inner), (long, _) = sorted(
                    ((abs(index.stride(a)), a) for a in (row, reduced)), key=lambda p: p[0]
                )
                overlaps = short and long % short == 0 and long // short <= min(MOST_STEPS, inner.extent - 1)
                if overlaps and len(axes_of([x.offset])) > 2:
                    found[Slide(row, reduced)] = -kernel.rows.index(row)
    return sorted(found, key=found.__getitem__)


class _Unrolling:
    """An axis as an outer one, and a few places within each of its steps."""

    def __init__(self, axis: Axis, width: int) -> None:
        dividing = (n for n in (width, width - 1) if axis.extent % n == 0)
        count = axis.extent if axis.extent <= min(WHOLE, 2 * width) else next(dividing, width)
        self.outer = Axis(-(-axis.extent // count))
        self.places = [self.outer.index * count + place for place in range(count)]
        self._extent = axis.extent

    def guard(self, place: Index) -> Guard:
        return needed([Bound(place, self._extent)])


def in_strips(kernel: Kernel, slide: Slide, width: int) -> Kernel:
    (reduction,) = kernel.every(Reduction)
    combine, dtype = reduction.combine, reduction.dtype
    rows, terms = _Unrolling(slide.row, width), _Unrolling(slide.reduced, width)
    overhangs = any(each.guard(each.places[-1]) for each in (rows, terms))
    reduced = _exchanged(kernel.reduced, slide.reduced, terms.outer)
    identity = literal(combine.identity(dtype), dtype)

    def change(mapping: dict[Axis, Index]) -> Change:
        return Change(mapping, functools.partial(_safe, overhangs=overhangs))

    stores = []
    for row in rows.places:
        elements = [
            apply(
                Fn.SELECT,
                inside(terms.guard(place)),
                change({slide.row: row, slide.reduced: place}).scalar(reduction.operand),
                identity,
            )
            for place in terms.places
        ]
        total = functools.reduce(functools.partial(apply, COMBINERS[combine]), elements)
        finishing = change({slide.row: row})
        finishing.done[reduction] = Reduction(dtype, combine, total, frozenset(reduced)) if reduced else total
        for store in (store.rebuilt(finishing) for store in kernel.stores):
            stores.append(Store(store.buffer, store.offset, store.value, store.guard + rows.guard(row)))
    return Kernel(_exchanged(kernel.rows, slide.row, rows.outer), reduced, tuple(stores), kernel.origins)


def _exchanged(axes: Sequence[Axis], old: Axis, new: Axis) -> tuple[Axis, ...]:
    return tuple(each for axis in axes if (each := new if axis is old else axis).extent > 1)


def _safe(scalar: Scalar, overhangs: bool) -> Scalar:
    """What a strip reads beyond the axis's end is never used, but must lie inside the buffer."""
    if not isinstance(scalar, Load):
        return scalar
    if inside(scalar.guard) is literal(False, BOOL):
        return literal(0, scalar.dtype)
    within = needed([Bound(scalar.offset, scalar.buffer.type.size)] * overhangs)
    return load(scalar.buffer, scalar.offset, needed(scalar.guard + within))
