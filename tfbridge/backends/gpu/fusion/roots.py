"""Which values get a buffer to begin with. Every other one is recomputed wherever it is read."""

import math

from tfbridge.ir import (
    BatchMatMulTranspose,
    Broadcast,
    Cast,
    Concat,
    Constant,
    Convolving,
    DynamicSlice,
    DynamicUpdate,
    Graph,
    Node,
    PackedProduct,
    Pad,
    Parameter,
    Reduce,
    Reshape,
    Routine,
    Scan,
    Scatter,
    SortTile,
    Suppress,
    Value,
    View,
    Window,
)
from tfbridge.ir.types import EIGHT_BITS, F32, HALVES
from tfbridge.passes.analysis.scatter_chains import lineage, scatter_chains

MOST_INLINED = 64
"""Ops in one expression. This bounds both recursion and the size of a kernel."""
MOST_RECOMPUTED = 12
"""Ops in an expression that is computed more than once."""
MOST_CONCAT_PARTS = 8
MOST_QUERIES = 16
LEAST_CACHE_RATIO = 8
MOST_REGROUPINGS = 4
"""Reshapes that one index passes through. Each may nest all of the index inside every digit of the next."""


def skip_views(value: Value, kinds: type | tuple[type, ...] = View) -> Value:
    while isinstance(value.op, kinds):
        value = value.inputs[0]
    return value


def is_literal(value: Value) -> bool:
    return isinstance(value.op, Constant) and value.size == 1


def _extended_cache(product: Node, op: BatchMatMulTranspose) -> Value | None:
    """An operand that is an input with a few rows after it. A few queries read both where they lie."""
    for x, others in zip(map(skip_views, product.inputs), (op.columns, op.rows)):
        if isinstance(x.op, Concat) and len(x.inputs) == 2 and math.prod(op.sizes(others)) <= MOST_QUERIES:
            old, new = x.inputs
            is_given = isinstance(skip_views(old).op, Parameter) and x.dtype in HALVES | {F32}
            if is_given and old.size >= LEAST_CACHE_RATIO * new.size and x.op.axis < x.rank - 1:
                return x
    return None


def _must_be_stored(node: Node) -> list[Value]:
    match node.op:
        case Convolving() | Suppress():
            return [node, *(skip_views(x, Reshape) for x in node.inputs)]
        case BatchMatMulTranspose() as op if op.batch and (extended := _extended_cache(node, op)):
            operands = [*extended.inputs, *(x for x in node.inputs if skip_views(x) is not extended)]
            return [node, *(skip_views(x, (View, DynamicSlice)) for x in operands)]
        case BatchMatMulTranspose() | PackedProduct():
            return [node, *(skip_views(x, (View, DynamicSlice)) for x in node.inputs)]
        case Window():
            return [skip_views(node, (View, Pad))]
        case Parameter() | Reduce() | Routine() | Scan() | Scatter() | DynamicUpdate() | SortTile():
            return [node]
        case Constant() if not is_literal(node):
            return [node]
        case Concat() if len(node.inputs) > MOST_CONCAT_PARTS:
            return [node]
    return []


def _repeated(graph: Graph) -> tuple[set[Value], set[Value]]:
    """The values that several ops read, and those that are read through a broadcast, views looked through."""
    readers: dict[Value, set[Node]] = {node: set() for node in graph.nodes}
    stretched: set[Value] = set()
    for output in graph.outputs:
        readers[output].add(output)
    for node in reversed(graph.nodes):
        for value in node.inputs:
            if len(readers[value]) < 2:
                readers[value] |= readers[node] if isinstance(node.op, View) else {node}
            if isinstance(node.op, Broadcast) or (isinstance(node.op, View) and node in stretched):
                stretched.add(value)
    return {value for value, nodes in readers.items() if len(nodes) > 1}, stretched


def _widens(node: Node) -> bool:
    """The narrower value is the one to store."""
    return isinstance(node.op, Cast) and node.dtype.itemsize > node.inputs[0].dtype.itemsize


def _is_narrow_product(node: Node) -> bool:
    is_product = isinstance(node.op, BatchMatMulTranspose | Convolving)
    return isinstance(node.op, PackedProduct) or (is_product and node.inputs[0].dtype in EIGHT_BITS)


def _narrows(node: Node) -> bool:
    return isinstance(node.op, Cast) and node.dtype.itemsize < node.inputs[0].dtype.itemsize


def _regroups(node: Node) -> bool:
    long_axes = ([size for size in x.shape if size > 1] for x in (node, *node.inputs))
    return isinstance(node.op, Reshape) and next(long_axes) != next(long_axes)


def find_roots(graph: Graph) -> set[Value]:
    """Merging kernels later removes the buffers that turn out to stay inside one."""
    roots = {value for node in graph.nodes for value in _must_be_stored(node)}
    roots.update(skip_views(output, Reshape) for output in graph.outputs)
    shared, stretched = _repeated(graph)
    for node in reversed(graph.nodes):
        if _widens(node) and node in shared:
            shared.add(skip_views(node.inputs[0]))
    # A scatter in place cannot read a table as it goes, nor wait for another that reads its own.
    chains = scatter_chains(graph).values()
    tables = {table for chain in chains for table in lineage(chain[-1])}
    scattered = {skip_views(x) for chain in chains for scatter in chain for x in scatter.inputs[1:]}
    cost: dict[Value, int] = {}
    regroupings: dict[Value, int] = {}
    sources: dict[Value, frozenset[Value]] = {}
    for node in graph.nodes:
        if node not in roots:
            operands = set(node.inputs)
            is_view = isinstance(node.op, View)
            cost[node] = sum(cost[x] for x in operands) + (bool(operands) and not is_view)
            sources[node] = frozenset().union(*(sources[x] for x in operands))
            wide = [source.type.nbytes for source in sources[node] if 2 * source.size > node.size]
            sums = [source.size for source in sources[node] if _is_narrow_product(source)]
            # Only those with few rows are joined and sliced, and for them a launch costs more than the bytes.
            smaller = len(wide) > 1 and sum(wide) > node.type.nbytes and max(sums, default=0) <= node.size
            costly = cost[node] > MOST_RECOMPUTED
            worth_storing = (node in shared and (costly or smaller)) or (node in stretched and costly)
            worth_storing |= node in scattered and not tables.isdisjoint(sources[node])
            # A narrow product's kernel should store this, and not its own 32-bit sums.
            worth_storing |= _narrows(node) and node.size in sums
            if not is_view and (worth_storing or cost[node] > MOST_INLINED):
                roots.add(node)
            regroupings[node] = max((regroupings[x] for x in operands), default=0) + _regroups(node)
            if regroupings[node] > MOST_REGROUPINGS:
                roots.add(node)
        if node in roots:
            cost[node], regroupings[node], sources[node] = 0, 0, frozenset([node])
    return roots
