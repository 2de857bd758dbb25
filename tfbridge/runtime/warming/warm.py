"""Builds and tunes the programs for a box of shapes, and records them for later processes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tfbridge.backends.background import wait_for_tuning
from tfbridge.errors import InputError, NotProfitable, UnsupportedError
from tfbridge.ir import Shape
from tfbridge.runtime.compiler import Request
from tfbridge.runtime.programs import MOST_SPARE_PROGRAMS, Entry
from tfbridge.runtime.ranges.bounds import Bounds
from tfbridge.runtime.ranges.choosing import choose
from tfbridge.runtime.ranges.family import Family
from tfbridge.runtime.ranges.router import Router
from tfbridge.runtime.warming.box import Box
from tfbridge.runtime.warming.planners import plan_elsewhere
from tfbridge.runtime.warming.resuming import rehearse, remember
from tfbridge.runtime.weights import Weights
from tfbridge.translate import NeedsExact

MOST_CORNERS = MOST_SPARE_PROGRAMS * 7 // 8
TUNED_HERE = 4
"""Programs of very different sizes, from which all others borrow their choices of kernels."""


class Visit(NamedTuple):
    """A call of one of the model's clusters."""

    router: Router
    request: Request
    weights: Weights


class Warmed(NamedTuple):
    programs: int
    notes: list[str]


class _Range(NamedTuple):
    visit: Visit
    widest: Entry
    tighter: list[Entry]


def warm(box: Box, visit: Callable[[list[Shape]], Sequence[Visit]]) -> Warmed:
    """`visit` gives the calls that the model makes for inputs of some shapes, or raises InputError."""
    lowest = visit(box.lowest)
    if not box.has_spans:
        return _finish(lowest, list(map(_exact, lowest)), [])
    if any(each.router.compiler.options.deterministic for each in lowest):
        raise InputError(
            "With deterministic=True each shape has a program of its own, so no range can be warmed."
        )
    widest = visit(box.widest)
    ranges = _ranges(lowest, widest)
    entries = [each.widest for each in ranges.values()] + list(map(_serving, [*widest, *lowest]))
    notes = [note for family, each in ranges.items() for note in _notes(family, each.visit.router)]
    timed = {family: each for family, each in ranges.items() if each.visit.router.tightens}
    microseconds = sum(each.widest.microseconds for each in timed.values())
    for shapes in box.corners(microseconds, MOST_CORNERS) if timed else ():
        with contextlib.suppress(InputError):
            for each in visit(shapes):
                if (family := each.router.family(each.request)) in timed:
                    _add_corner(family, timed[family], each.request)
    for found in timed.values():
        _build_tighter(found)
        entries += found.tighter
    return _finish([*lowest, *widest], entries, notes)


def _exact(visit: Visit) -> Entry:
    """A shape that is named is worth kernels of its own."""
    router, request, weights = visit
    family = router.family(request)
    point = family.dimensions.point(request)
    family.entry(Bounds.exactly(point), family.counting, request.streamed).compiler = router.compiler.afresh()
    return family.exact(point, request.streamed, weights)


def _serving(visit: Visit) -> Entry:
    """The widest program's guards may refuse some sizes. Raises if the model does."""
    family = visit.router.family(visit.request)
    return choose(family, family.dimensions.point(visit.request), False, visit.weights).entry


def _ranges(lowest: Sequence[Visit], widest: Sequence[Visit]) -> dict[Family, _Range]:
    small = {each.router.family(each.request): each.request for each in reversed(lowest)}
    ranges = {}
    for each in sorted(widest, key=lambda each: each.request.volume):
        family = each.router.family(each.request)
        with contextlib.suppress(NotProfitable, UnsupportedError):
            ranges[family] = _Range(each, _reaching(family, small.get(family, each.request), each), [])
    return ranges


def _reaching(family: Family, lowest: Request, widest: Visit) -> Entry:
    """A program whose bounds are the widest call's sizes."""
    point, pinned = family.dimensions.point(widest.request), set(family.pinned)
    seen = family.including(point).including(family.dimensions.point(lowest))
    while True:
        try:
            entry = family.ready(
                seen.bounds(point, seen.leaders(point, pinned)), family.counting, widest.weights
            )
            break
        except NeedsExact as need:
            pinned |= family.dimensions.positions(need.causes)
    family.seen = seen
    family.learn(point, pinned, entry.request.sizing)
    return entry


def _notes(family: Family, router: Router) -> Iterator[str]:
    for port, at, of_value in (family.dimensions.places[at] for at in sorted(family.pinned)):
        what = f"{'Element' if of_value else 'Axis'} {at} of '{router.names[port]}'"
        yield f"{what} cannot be padded in this model, so each new size of it will compile."


def _add_corner(family: Family, found: _Range, request: Request) -> None:
    """What follows a question is compiled when it is answered, so such a program is best left wide."""
    widest, point = found.widest, family.dimensions.point(request)
    if widest.bounds.covers(point) and not widest.asks:
        entry = family.entry(Bounds(widest.bounds.least, point), family.counting, is_spare=True)
        if entry is not widest and entry not in found.tighter:
            found.tighter.append(entry)


def _build_tighter(found: _Range) -> None:
    router, _, weights = found.visit
    wait_for_tuning()
    unknown = sorted((x for x in found.tighter if not x.is_warmed), key=lambda entry: entry.bulk)
    for entry in unknown[:: max(len(unknown) // TUNED_HERE, 1)][:TUNED_HERE]:
        router.build_spare(entry, weights)
        wait_for_tuning()
    requests = [entry.request for entry in unknown if not (entry.sizes or entry.is_refused)]
    plan_elsewhere(router.ranging, requests, found.widest.granted(weights))
    for entry in found.tighter:
        router.build_spare(entry, weights)


def _finish(visits: Sequence[Visit], entries: Sequence[Entry], notes: list[str]) -> Warmed:
    built = {entry for entry in entries if entry.sizes}
    for entry in built:
        entry.is_warmed = True
    for router, weights in {each.router: each.weights for each in visits}.items():
        make_ready(router, weights)
        remember(router)
    return Warmed(len(built), notes)


def make_ready(router: Router, weights: Weights) -> None:
    """Wait until each warmed program is loaded, tuned, and has run."""
    wait_for_tuning()
    entries = [
        (family, x) for family in router.families() for x in family.entries() if x.is_warmed and x.sizes
    ]
    # The largest comes first, since the scratch memory moves when it grows.
    for family, entry in sorted(entries, key=lambda pair: -pair[1].request.volume):
        if family.takes(weights):
            rehearse(family, entry, weights)
    router.routes.forget()
