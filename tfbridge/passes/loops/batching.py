"""Takes the products that are not part of a loop's recurrence out of it, as one product for all turns.

Those of rows that are known in advance go before the loop: a recurrent layer's input products. Those that
are only summed or stored go after it: the gradients of its weights and of its input.
"""

from collections.abc import Callable

from tfbridge.ir import (
    BatchMatMulTranspose,
    Builder,
    Cast,
    Combine,
    Convolution,
    DynamicSlice,
    DynamicUpdate,
    Elementwise,
    Fn,
    Graph,
    Node,
    Reduce,
    Reshape,
    Value,
)
from tfbridge.ir.types import BF16, F16, F32, I32
from tfbridge.passes.analysis.ranges import Range, Ranges
from tfbridge.passes.engine.splats import is_splat
from tfbridge.passes.loops.all_turns import (
    STACKABLE,
    for_all_turns,
    rows_back,
    rows_first,
    stacked_product,
)
from tfbridge.passes.loops.counters import Counters
from tfbridge.passes.loops.open_loop import Carried, OpenLoop
from tfbridge.passes.loops.pruning import prune
from tfbridge.passes.loops.regions import has_controls
from tfbridge.passes.loops.tidying import each_loop
from tfbridge.passes.simplify.rules import simplify

FREE_BYTES = 512 << 20
MOST_GROWTH = 8
"""A stack beyond the free size may be this many times the largest value that the loop has anyway."""
MOST_IDLE_ROWS = 1024
"""No more rows are kept for the turns that a loop may never take."""

_HEAVY = BatchMatMulTranspose | Convolution


def batch_turns(graph: Graph) -> Graph:
    if not has_controls(graph):
        return graph
    graph = prune(each_loop(graph, _products_before))
    return simplify(prune(each_loop(graph, lambda b, loop: _ProductsAfter(b, loop).results())))


class _Rows:
    """The values of a body that follow from invariants and from their rows at one moving index."""

    def __init__(self, b: Builder, loop: OpenLoop, index: Value, count: int) -> None:
        self._b, self.index, self.count = b, index, count
        self.varying = loop.varying()
        self.members: dict[Value, None] = {}
        self.stacks: dict[Value, Value] = {}
        self._order = {node: place for place, node in enumerate(loop.inside.nodes)}
        largest = max(x.type.nbytes for node in loop.inside.nodes for x in (node, *node.inputs))
        self._most_bytes = max(FREE_BYTES, MOST_GROWTH * largest)
        for node in loop.inside.nodes:
            changing = [x for x in node.inputs if x in self.varying]
            if isinstance(node.op, DynamicSlice) and _rows_at(node) == (index, count):
                if changing == [index]:
                    self.members[node] = None
            elif changing and all(x in self.members for x in changing) and self.can_stack(node):
                self.members[node] = None

    def affords(self, value: Value) -> bool:
        return self.count * value.type.nbytes <= self._most_bytes

    def can_stack(self, node: Node) -> bool:
        if isinstance(node.op, Convolution) and not self.varying.isdisjoint(node.inputs[1:]):
            return False
        return isinstance(node.op, STACKABLE) and self.affords(node)

    def stack(self, value: Value) -> Value:
        """For a member, or a value that follows from members and from what is in `stacks`."""
        missing, pending = set(), [value]
        while pending:
            node = pending.pop()
            if node in self.varying and node not in self.stacks and node not in missing:
                missing.add(node)
                pending += () if isinstance(node.op, DynamicSlice) else node.inputs
        for node in sorted(missing, key=self._order.__getitem__):
            if isinstance(node.op, DynamicSlice):
                self.stacks[node] = rows_first(self._b, node.inputs[0], node.op.axes[0])
            else:
                self.stacks[node] = for_all_turns(self._b, node, self.stacks)
        return self.stacks[value]


def _rows_at(node: Node) -> tuple[Value, int] | None:
    """The index of the row that a node reads or writes, and how many rows there are."""
    if not isinstance(node.op, DynamicSlice | DynamicUpdate) or len(node.op.axes) != 1:
        return None
    block, axis = node if isinstance(node.op, DynamicSlice) else node.inputs[1], node.op.axes[0]
    return (node.inputs[-1], node.inputs[0].shape[axis]) if block.shape[axis] == 1 else None


def _walks(loop: OpenLoop, counters: Counters) -> dict[tuple[Value, int], bool]:
    """The indices that move by one row a turn over much of a tensor, and whether each stays inside it."""
    walks: dict[tuple[Value, int], bool] = {}
    ranges = counters.ranges(loop.most_turns)
    for node in loop.inside.nodes:
        if (walk := _rows_at(node)) and counters.stride(walk[0]) in (1, -1):
            assert isinstance(node.op, DynamicSlice | DynamicUpdate)
            if loop.most_turns is None or 2 * loop.most_turns >= walk[1]:
                inside = node.op.inside or Range(0, walk[1] - 1).holds(ranges.of(walk[0]))
                walks[walk] = walks.get(walk, False) or inside
    return walks


def _products_before(b: Builder, loop: OpenLoop) -> list[Value]:
    loop.share_invariants(b)
    for (index, count), inside in _walks(loop, Counters(loop, Ranges())).items():
        rows = _Rows(b, loop, index, count)
        for node in rows.members:
            if isinstance(node.op, _HEAVY):
                stack, loop.inside.origins = rows.stack(node), node.origins
                row = loop.inside.emit(DynamicSlice((0,), (1, *node.shape), inside), stack, index)
                loop.replacements[node] = loop.inside.reshape(row, node.shape)
    return list(loop.close(b).values())


class _ProductsAfter:
    """The loop stores the products' operands in their turn's row. Rows that no turn reaches hold zeros."""

    def __init__(self, b: Builder, loop: OpenLoop) -> None:
        self._b, self._loop, self._own = b, loop, list(loop.carried)
        loop.share_invariants(b)
        self._readers, self._counters = loop.readers(), Counters(loop, Ranges())
        walks = [walk for walk, inside in _walks(loop, self._counters).items() if inside]
        self._rows = _Rows(b, loop, *(walks[0] if walks else self._count_turns()))
        self._stored: dict[Value, Carried] = {}
        self._last: dict[Carried, Value] = {}

    def results(self) -> list[Value]:
        finishes: dict[Carried, Callable[[], Value]] = {}
        for plan in (self._summed_product, self._stored_product, self._summed_rows):
            for each in self._own if self._rows.count > 1 else ():
                is_passive = self._readers[each.current] == [each.following]
                if is_passive and self._readers[each.following] == [None] and (finish := plan(each)):
                    finishes[each] = finish
        self._last = self._loop.close(self._b)
        self._rows.stacks.update((value, self._last[each]) for value, each in self._stored.items())
        return [finishes[each]() if each in finishes else self._last[each] for each in self._own]

    def _count_turns(self) -> tuple[Value, int]:
        turn = self._loop.carry(self._b.constant(0, I32))
        turn.following = self._loop.inside.add(turn.current, 1)
        self._counters = Counters(self._loop, Ranges())
        most = self._loop.most_turns or 0
        return turn.current, self._loop.turns or (most if most <= MOST_IDLE_ROWS else 0)

    def _term(self, total: Carried) -> tuple[Node, list[Node]] | None:
        """What each turn adds to a total, and the reshapes and casts on its way there."""
        if total.following.op != Elementwise(Fn.ADD) or (
            total.start.dtype == F16 and not is_splat(total.start)
        ):
            return None
        node = total.following.inputs[total.following.inputs[0] is total.current]
        steps: list[Node] = []
        while node in self._rows.varying and len(self._readers[node]) == 1:
            # A sum in float16 could overflow where the total does not.
            if not isinstance(node.op, Reshape) and (node.op != Cast(F32) or node.inputs[0].dtype != BF16):
                return node, steps[::-1]
            steps.append(node)
            node = node.inputs[0]
        return None

    def _added(self, total: Carried, term: Value, steps: list[Node]) -> Value:
        for step in steps:
            term = self._b.emit(step.op, term)
        return self._b.add(total.start, term)

    def _summed_product(self, total: Carried) -> Callable[[], Value] | None:
        product, steps = self._term(total) or (None, [])
        if not product or not isinstance(product.op, BatchMatMulTranspose):
            return None
        if not all(x in self._rows.varying and self._rows.affords(x) for x in product.inputs):
            return None
        for x in product.inputs:
            self._store(x)

        def finish() -> Value:
            stacks = {x: self._reached_rows(x) for x in product.inputs}
            self._b.origins = product.origins
            return self._added(total, stacked_product(self._b, product, stacks, summed=True), steps)

        return finish

    def _summed_rows(self, total: Carried) -> Callable[[], Value] | None:
        """A bias's gradient, where its terms are stored anyway."""
        term, steps = self._term(total) or (None, [])
        if not term or not isinstance(term.op, Reduce) or term.op.combine is not Combine.SUM:
            return None
        (x,), axes = term.inputs, [0, *(axis + 1 for axis in term.op.axes)]
        if x not in self._stored:
            return None

        def finish() -> Value:
            self._b.origins = term.origins
            summed = self._b.reduce(Combine.SUM, self._rows.stack(x), axes)
            return self._added(total, self._b.reshape(summed, term.shape), steps)

        return finish

    def _stored_product(self, table: Carried) -> Callable[[], Value] | None:
        write, rows = table.following, self._rows
        if not isinstance(write.op, DynamicUpdate) or _rows_at(write) != (rows.index, rows.count):
            return None
        node, axis = write.inputs[1], write.op.axes[0]
        while True:
            changing = [x for x in node.inputs if x in rows.varying and x not in rows.members]
            if len(changing) != 1 or len(self._readers[node]) != 1 or not rows.can_stack(node):
                return None
            if isinstance(node.op, _HEAVY):
                break
            node = changing[0]
        if not rows.affords(changing[0]):
            return None
        self._store(changing[0])

        def finish() -> Value:
            b, written = self._b, rows.stack(write.inputs[1])
            return rows_back(b, self._where_reached(written, rows_first(b, table.start, axis)), axis)

        return finish

    def _store(self, value: Value) -> None:
        if value not in self._stored and value not in self._rows.members:
            stack = self._loop.carry(self._b.full((self._rows.count, *value.shape), 0, value.dtype))
            inside = self._loop.inside
            inside.origins = value.origins
            row = inside.reshape(value, (1, *value.shape))
            stack.following = inside.emit(DynamicUpdate((0,), True), stack.current, row, self._rows.index)
            self._stored[value] = stack

    def _reached_rows(self, value: Value) -> Value:
        stack = self._rows.stack(value)
        return (
            stack if value in self._stored else self._where_reached(stack, self._b.constant(0, stack.dtype))
        )

    def _where_reached(self, stack: Value, otherwise: Value) -> Value:
        b, rows = self._b, self._rows
        if self._loop.turns == rows.count:
            return b.select(self._loop.starts, stack, otherwise)
        first = self._index_at({each.current: each.start for each in self._loop.carried}, rows.index)
        end = self._index_at({each.current: last for each, last in self._last.items()}, rows.index)
        if self._counters.stride(rows.index) == -1:
            first, end = b.add(end, 1), b.add(first, 1)
        place = b.iota((rows.count, *[1] * (stack.rank - 1)), 0)
        return b.select(
            b.apply(Fn.AND, b.apply(Fn.GE, place, first), b.apply(Fn.LT, place, end)), stack, otherwise
        )

    def _index_at(self, counters: dict[Value, Value], node: Value) -> Value:
        if node in counters or node not in self._rows.varying:
            return counters.get(node, node)
        return self._b.emit(node.op, *(self._index_at(counters, x) for x in node.inputs))
