"""Translates a choice between subgraphs."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfbridge.errors import ShapeError, UnsupportedError
from tfbridge.ir import Check, Concat, Constant, Elementwise, Fn, Node, Pointwise, Reduce, Value, View
from tfbridge.ir.types import I32
from tfbridge.passes.loops.regions import Region, emit_case
from tfbridge.translate.control import forms
from tfbridge.translate.control.drafts import Draft
from tfbridge.translate.control.edges import fail_unless, forms_for_outside
from tfbridge.translate.control.forms import Form, Packed, Unlike
from tfbridge.translate.driver import Translation
from tfbridge.translate.nodes import Subgraph
from tfbridge.translate.sizes import Size, bounds
from tfbridge.translate.sizes.padding import plain_type
from tfbridge.translate.sizes.size import formula_of

FEW_ELEMENTS = 16
"""Work on so few costs less than deciding not to do it."""


def choose(b: Translation, index: Value, branches: Sequence[Subgraph], arguments: Sequence[Any]) -> list[Any]:
    """The outputs of the branch that an int32 scalar names, or of the last one."""
    if (known := _known(b, index)) is None:
        restore = b.checkpoint()
        try:
            return _choose_in_the_run(b, index, branches, arguments)
        except (Unlike, UnsupportedError) as reason:
            restore()
            if b.is_in_region:
                raise UnsupportedError(
                    f"'{b.origins[-1]}' cannot run inside a loop or a branch: {reason}"
                ) from None
        known = int(b.answer(b.new_site(), index))
    return b.inline(branches[known if 0 <= known < len(branches) else -1], arguments)


def _known(b: Translation, index: Value) -> int | None:
    """A choice by sizes that the host knows is that of their bounds. Others get their own programs."""
    elements = b.elements(index)
    number = None if elements is None else elements.item()
    if not isinstance(number, Size):
        return b.ranges.of(index).only if number is None else number
    if number.formula.is_counted:
        return None
    b.ledger.equate(number.formula, formula_of(number.formula.at_bounds))
    return number.formula.at_bounds


@dataclass
class _Branch:
    draft: Draft
    results: list[Packed]
    error: ShapeError | None = None


def _choose_in_the_run(
    b: Translation, index: Value, subgraphs: Sequence[Subgraph], arguments: Sequence[Any]
) -> list[Any]:
    branches = [_drafted(b, subgraph, arguments) for subgraph in subgraphs]
    if all(branch.error for branch in branches):
        # Outside a region the host can learn which of the faults is the one to report.
        raise (ShapeError if b.is_in_region else UnsupportedError)(str(branches[0].error))
    join = functools.partial(forms.join, b)
    common: list[Form] = [
        functools.reduce(join, (result.form for result in results))
        for results in zip(*(branch.results for branch in branches))
    ]
    reported = [symbol for branch in branches for symbol in branch.draft.reports]
    regions = []
    for branch in branches:
        with b.drafting(branch.draft):
            leaves = [x for pair in zip(branch.results, common) for x in forms.conform(b, *pair)]
            leaves += [branch.draft.reports.get(symbol) or b.constant(0, I32) for symbol in reported]
        regions.append(Region(branch.draft.nodes, leaves, stored=plain_type))
    if all(_is_little(x) for each in regions for x in each.nodes) and all(map(_is_few, regions[0].outputs)):
        leaves = _run_all(b, index, branches, regions)
    else:
        leaves = emit_case(b, index, regions)
    for symbol, count in zip(reported, leaves[len(leaves) - len(reported) :]):
        b.report_from_inside(symbol, count)
    return [forms.unpack(b, result) for result in forms.split(common, leaves)]


def _drafted(b: Translation, subgraph: Subgraph, arguments: Sequence[Any]) -> _Branch:
    draft, outer_sizes = b.new_draft(), set(b.ledger.causes)
    with b.drafting(draft):
        try:
            results = [forms.pack(b, output) for output in b.inline(subgraph, arguments)]
        except ShapeError as error:
            fail_unless(b, b.constant(False), error)
            return _Branch(draft, [Packed(None)] * len(subgraph.outputs), error)
        outside = forms_for_outside(b, draft, results, outer_sizes, _may_leave)
        return _Branch(draft, [Packed(form, forms.conform(b, x, form)) for x, form in zip(results, outside)])


def _is_few(node: Node) -> bool:
    return math.prod(bounds(node.shape)) <= FEW_ELEMENTS


def _is_little(node: Node) -> bool:
    if isinstance(node.op, View | Constant | Check):
        return True
    return isinstance(node.op, Pointwise | Reduce | Concat) and all(map(_is_few, (node, *node.inputs)))


def _may_leave(node: Node) -> bool:
    return _is_little(node) and not isinstance(node.op, Check)


def _run_all(
    b: Translation, index: Value, branches: Sequence[_Branch], regions: Sequence[Region]
) -> list[Value]:
    """Computes every branch and selects. A branch's checks count only if it is chosen."""
    chosen = [b.apply(Fn.EQ, index, number) for number in range(len(branches) - 1)]
    if len(branches) == 2 and index.op == Elementwise(Fn.SELECT):
        condition, *numbers = index.inputs
        chosen = [condition] if [b.ranges.of(x).only for x in numbers] == [0, 1] else chosen
    others = [b.apply(Fn.NOT, each) for each in chosen]
    others.append(functools.reduce(functools.partial(b.apply, Fn.OR), chosen, b.constant(False)))
    for branch, is_dead in zip(branches, others):
        for node in branch.draft.nodes:
            if isinstance(node.op, Check):
                b.emit(node.op, b.apply(Fn.OR, is_dead, node.inputs[0]), *node.inputs[1:])
            elif node not in branch.draft.shared:
                b.nodes.append(node)
    leaves = list(regions[-1].outputs)
    for is_chosen, region in zip(chosen, regions):
        leaves = [b.select(is_chosen, own, other) for own, other in zip(region.outputs, leaves)]
    return leaves
