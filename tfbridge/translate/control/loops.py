"""Translates a loop: as a While, or turn by turn where that is faster or the only way.

The body is drafted until what it hands the next turn fits the forms that it was given.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tfbridge.errors import ShapeError, UnsupportedError
from tfbridge.ir import Builder, Check, Control, Fn, Node, Parameter, Value
from tfbridge.ir.types import I32
from tfbridge.passes.analysis.ranges import Range
from tfbridge.passes.loops.counters import Counters
from tfbridge.passes.loops.open_loop import Carried, OpenLoop
from tfbridge.translate.control import forms
from tfbridge.translate.control.drafts import FIRST_ROOM, Draft
from tfbridge.translate.control.edges import fail_unless, forms_for_outside, pass_on_state, truth
from tfbridge.translate.control.forms import Form, Packed, Room, Unlike, Varying
from tfbridge.translate.control.known_rows import with_known_rows
from tfbridge.translate.driver import Translation
from tfbridge.translate.host_values import invariants
from tfbridge.translate.mismatch import name_node
from tfbridge.translate.nodes import Subgraph, TFNode
from tfbridge.translate.sizes.padding import plain_type

MAX_UNROLLED_NODES = 100_000
"""No loop is unrolled further once the cluster has this many IR nodes."""
SHORT_TURNS, SHORT_NODES = 2, 256
"""A loop that is known to have no more turns, or no more nodes in all of them, is unrolled."""
SHORT_GROWTH = 32
"""So is one of this many turns whose shapes change."""
SHORT_FOR_THE_HOST = 256
"""And one of this many in which translation wants a value that changes, such as the counter."""
MOST_DRAFTS = 16
LIKELY_TURNS = 1 << 14
"""Lists get room at once for a loop that may stop early, unless its bound is greater."""


class _IsShort(Exception):
    pass


def run_loop(b: Translation, node: TFNode, cond: Subgraph, body: Subgraph, variables: list[Any]) -> list[Any]:
    must_unroll, is_wanted = False, node in b.unrolled
    while len(b.nodes) < MAX_UNROLLED_NODES:
        # A node for each turn, so that a loop that computes nothing reaches the limit too.
        b.constant(0)
        starts = truth(b, b.inline(cond, variables)[0])
        known = b.ranges.of(starts).only
        if known == 0:
            return variables
        if known is None or not must_unroll:
            restore, put_off = b.checkpoint(), b.put_off
            try:
                return _Rolling(
                    b, cond, body, variables, starts if known is None else b.constant(True)
                ).results(is_wanted)
            except _IsShort:
                pass
            except (Unlike, UnsupportedError) as reason:
                if known is None:
                    raise _refusal(b, node, starts, reason) from None
            restore()
            must_unroll, b.put_off = True, put_off
        variables = b.inline(body, variables)
    raise UnsupportedError(f"{name_node(node)}unrolling it passes the limit of {MAX_UNROLLED_NODES:,} nodes.")


def _refusal(b: Translation, node: TFNode, starts: Value, reason: Exception) -> Exception:
    if sizes := b.sizes_behind([starts]):
        return b.ledger.needs_exact(size.formula for size in sizes)
    why = str(reason).removesuffix(".")
    return UnsupportedError(f"{name_node(node)}its trip count is not known before the run, and {why}.")


@dataclass
class _Turn:
    """A draft of the body whose outputs have the forms of its inputs."""

    draft: Draft
    loop: OpenLoop
    counters: Counters


class _Rolling:
    def __init__(
        self, b: Translation, cond: Subgraph, body: Subgraph, variables: list[Any], starts: Value
    ) -> None:
        self._b, self._cond, self._body, self._starts = b, cond, body, starts
        self._site, unchanged = b.new_site(), invariants(body)
        self._changing = [at for at in range(len(variables)) if at not in unchanged]
        self._variables = variables
        self._first = [forms.pack(b, variables[at]) for at in self._changing]
        self._forms = [forms.thawed(first.form) for first in self._first]
        self._spans: dict[int, Range] = {}
        """By a leaf's position, the range that a counter is taken to stay in."""
        self._rooms: dict[str, Room] = {}
        self._restore, self._drafts = b.checkpoint(), 0

    def results(self, unrolling_is_wanted: bool) -> list[Any]:
        b, put_off = self._b, self._b.put_off
        try:
            with self._probing():
                turn = self._settled()
        except ShapeError as error:
            if self._drafts > 1:
                raise UnsupportedError(str(error)) from error
            if b.known(self._starts) is not None:
                raise
            fail_unless(b, b.apply(Fn.NOT, self._starts), error)
            return self._variables
        self._require_long(turn, unrolling_is_wanted)
        if b.put_off > put_off and not b.probing:
            while True:
                self._spans = self._likely_spans(turn)
                turn = self._settled()
                found = self._likely_spans(turn)
                if all(at in found and span.holds(found[at]) for at, span in self._spans.items()):
                    break
        return self._emit(turn)

    @contextlib.contextmanager
    def _probing(self) -> Iterator[None]:
        self._b.probing += 1
        try:
            yield
        finally:
            self._b.probing -= 1

    def _likely_spans(self, turn: _Turn) -> dict[int, Range]:
        loop = turn.loop
        spans = turn.counters.spans(
            loop.most_turns if loop.turns or (loop.most_turns or 0) <= LIKELY_TURNS else None
        )
        return {at: spans[each] for at, each in enumerate(loop.carried) if each in spans}

    def _settled(self) -> _Turn:
        while self._drafts < MOST_DRAFTS:
            self._drafts += 1
            self._restore()
            if turn := self._drafted():
                return turn
        raise Unlike("what it carries keeps changing its shape")

    def _require_long(self, turn: _Turn, unrolling_is_wanted: bool) -> None:
        turns = turn.loop.turns
        if unrolling_is_wanted:
            is_short = (turns or 0) <= SHORT_FOR_THE_HOST
        else:
            most = SHORT_GROWTH if any(map(forms.has_rooms, self._forms)) else SHORT_TURNS
            is_short = turns is not None and (turns <= most or turns * len(turn.draft.nodes) <= SHORT_NODES)
        if is_short and self._b.known(self._starts) is not None:
            raise _IsShort

    def _drafted(self) -> _Turn | None:
        """None if the forms had to be widened."""
        b = self._b
        draft, outer_sizes = b.new_draft(), set(b.ledger.causes)
        with b.drafting(draft):
            ports = [b.parameter("carried", type) for form in self._forms for type in forms.leaf_types(form)]
            b.assumed.update((ports[at], span) for at, span in self._spans.items() if at < len(ports))
            outputs = b.inline(self._body, self._holding(ports))
            following = [forms.pack(b, outputs[at]) for at in self._changing]
            outside = forms_for_outside(b, draft, following, outer_sizes, _may_leave)
            widened = [self._widened(at, form) for at, form in enumerate(outside)]
            if widened != self._forms:
                self._forms = widened
                return None
            leaves = [x for at, thing in enumerate(following) for x in self._leaves(at, thing)]
            for at in invariants(self._body):
                outputs[at] = self._variables[at]
            goes_on = truth(b, b.inline(self._cond, outputs)[0])
        starts = [x for pair in zip(self._first, self._forms) for x in forms.conform(b, *pair)]
        inside = Builder()
        inside.nodes = draft.nodes
        loop = OpenLoop(inside, self._starts, list(map(Carried, starts, ports, leaves)), goes_on)
        counters = Counters(loop, b.ranges)
        loop.turns, loop.most_turns = counters.turns()
        return _Turn(draft, loop, counters)

    def _holding(self, leaves: Sequence[Value]) -> list[Any]:
        variables = list(self._variables)
        for at, packed in zip(self._changing, forms.split(self._forms, leaves)):
            variables[at] = forms.unpack(self._b, packed)
            pass_on_state(self._b, self._variables[at], variables[at])
        return variables

    def _widened(self, at: int, following: Form) -> Form:
        """An axis that grows gets a capacity once, and what passes it is reported."""
        old = self._forms[at]
        new = forms.join(self._b, old, following)
        if new is old or not isinstance(new, Varying):
            return new
        assert isinstance(old, Varying)
        shape = list(new.shape)
        for axis in new.rooms:
            if new.bounds[axis] > old.bounds[axis]:
                site, least = self._site_of(at, axis), new.bounds[axis]
                room = max(self._b.sizing.capacities.get(site, max(FIRST_ROOM, 2 * least)), least)
                shape[axis] = self._rooms.setdefault(site, Room(room))
        new = replace(new, shape=tuple(shape))
        return old if (new.rooms, new.bounds) == (old.rooms, old.bounds) else new

    def _site_of(self, at: int, axis: int) -> str:
        name, _, number = self._site.rpartition("#")
        return f"{name}#{number}.{at}.{axis}"

    def _leaves(self, at: int, following: Packed) -> list[Value]:
        form = self._forms[at]
        leaves = forms.conform(self._b, following, form)
        if isinstance(form, Varying):
            own = forms.thawed(following.form)
            assert isinstance(own, Varying)
            for axis, count in zip(form.rooms, leaves):
                if own.bounds[axis] > form.bounds[axis]:
                    self._b.report(self._site_of(at, axis), form.bounds[axis], count)
        return leaves

    def _emit(self, turn: _Turn) -> list[Any]:
        b, loop = self._b, turn.loop
        carried, peaks = list(loop.carried), {}
        for symbol, count in turn.draft.reports.items():
            peak = peaks[symbol] = loop.carry(b.constant(0, I32))
            peak.following = loop.inside.apply(Fn.MAX, peak.current, count)
        last = loop.close(b, plain_type)
        for symbol, peak in peaks.items():
            b.report_from_inside(symbol, last[peak])
        spans = turn.counters.spans(loop.most_turns and loop.most_turns + 1)
        for each, stride in turn.counters.strides.items():
            if each in spans and loop.turns and b.known(self._starts) is not None:
                last[each] = b.add(each.start, stride * loop.turns)
            elif each in spans and (loop.most_turns or 0) <= LIKELY_TURNS:
                b.assumed[last[each]] = spans[each]
        last |= with_known_rows(b, turn.draft, loop, turn.counters, self._forms)
        return self._holding([last[each] for each in carried])


def _may_leave(node: Node) -> bool:
    return not isinstance(node.op, Parameter | Check | Control)
