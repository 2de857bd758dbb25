"""Separates the work that depends on weights alone, so that it runs once for each change of them."""

import hashlib
from dataclasses import replace

from tfbridge.ir import (
    Builder,
    Cast,
    Constant,
    Control,
    Convolving,
    Graph,
    Iota,
    Node,
    PackedProduct,
    Pad,
    Parameter,
    Reshape,
    Scan,
    Scatter,
    Slice,
    Value,
    View,
)
from tfbridge.ir.types import FLOATS, I8, U8
from tfbridge.passes.analysis.dependence import weight_only
from tfbridge.passes.analysis.labels import Product
from tfbridge.passes.engine.checking import check
from tfbridge.passes.engine.dead_code import is_always_kept, remove_dead_code
from tfbridge.passes.engine.splats import is_splat
from tfbridge.passes.simplify.constants import FOLDING_LIMIT

_PADDING_GROWTH = 16
"""Padding channels for alignment makes a filter up to about this many times larger."""
_SMALL_TABLE = 1 << 20
"""A result of up to this many elements is kept, where making it would take kernels of its own."""


def split_weight_work(graph: Graph, every_product: bool = False) -> tuple[Graph, Graph]:
    """Returns (prepare, main). `prepare` takes the weights; its outputs follow them as weights of `main`.

    What `main` can read in place, and what would take more room than its sources, stays in `main`,
    except for the small operands of products and, with `every_product`, their results.
    """
    prepared = _choose(graph, every_product)
    nodes = [node for node in graph.nodes if node in prepared]
    static = weight_only(graph)
    prepare = Graph([node for node in graph.nodes if node in static], [], nodes, graph.weights)
    b = Builder()
    copies: dict[Value, Value] = {}
    for node in graph.nodes:
        if node in prepared:
            copies[node] = b.parameter(f"prepared{len(b.nodes)}", node.type)
        else:
            copies[node] = Node(
                node.op, tuple(copies[value] for value in node.inputs), node.type, node.origins
            )
            b.nodes.append(copies[node])
    ports = (
        [copies[value] for value in group] for group in (graph.inputs, graph.outputs, graph.weights + nodes)
    )
    main = replace(b.finish(*ports), updates=graph.updates)
    return check(remove_dead_code(prepare)), check(remove_dead_code(main))


def structural_keys(prepare: Graph) -> list[bytes]:
    """One key for each output, equal just where the same is computed from weights in the same positions."""
    positions = {weight: position for position, weight in enumerate(prepare.weights)}
    keys: dict[Value, bytes] = {}
    for node in prepare.nodes:
        what = node.op.fingerprint if isinstance(node.op, Constant) else positions.get(node, node.op)
        text = repr((what, str(node.type), [keys[value] for value in node.inputs]))
        keys[node] = hashlib.sha256(text.encode()).digest()
    return [keys[value] for value in prepare.outputs]


def _choose(graph: Graph, every_product: bool) -> set[Value]:
    """The last weight-only values on each path that are worth keeping in memory."""
    compact = _compact_values(graph)
    if every_product:
        compact |= {node for node in weight_only(graph) if isinstance(node.op, Product | Convolving)}
    # As an operand of a product these reach memory anyway, however little they are made from.
    tables = {node for node in weight_only(graph) if _is_small_table(node)}
    packed = {
        x for node in graph.nodes if isinstance(node.op, PackedProduct) for x in node.inputs[1:] if x.inputs
    }
    needed = set(graph.outputs)
    needed_whole: set[Value] = set()  # Library calls cannot read through just any view.
    prepared = set()
    for node in reversed(graph.nodes):
        if node not in needed and not is_always_kept(node):
            continue
        in_place = isinstance(node.op, Reshape) or (isinstance(node.op, View) and node not in needed_whole)
        is_kept = node in compact or (node in tables and node in needed_whole)
        if node in packed or (is_kept and not in_place):
            prepared.add(node)
            continue
        needed.update(node.inputs)
        if isinstance(node.op, Convolving | Control) or (
            isinstance(node.op, Reshape) and node in needed_whole
        ):
            needed_whole.update(node.inputs)
        elif isinstance(node.op, Product):
            needed_whole.update(value for value in node.inputs if not isinstance(value.op, Slice))
    return prepared


def _is_small_table(node: Node) -> bool:
    is_computed = bool(node.inputs) and not isinstance(node.op, View)
    return is_computed and node.size <= FOLDING_LIMIT


def _widens_bytes(node: Node) -> bool:
    """Large weights of eight bits are widened when they are used."""
    from_bytes = isinstance(node.op, Cast) and node.inputs[0].dtype in (I8, U8)
    return from_bytes and node.dtype in FLOATS and node.size > FOLDING_LIMIT


def _compact_values(graph: Graph) -> set[Value]:
    """The computed weight-only values that are no larger than the stored data that they are made from."""
    static = weight_only(graph)
    stored: dict[Value, int] = {}
    compact = set()
    for node in graph.nodes:
        if node not in static:
            continue
        if isinstance(node.op, Iota) or is_splat(node):
            stored[node] = 0
        elif isinstance(node.op, Parameter | Constant):
            stored[node] = node.size
        elif _widens_bytes(node):
            stored[node] = stored[node.inputs[0]] // node.dtype.itemsize
        else:
            sources = sum(stored[value] for value in node.inputs)
            growth = _PADDING_GROWTH if isinstance(node.op, Pad) and node.inputs[0].size == sources else 1
            if (isinstance(node.op, Scatter | Scan) and node.size <= _SMALL_TABLE) or node.size <= max(
                sources * growth, 1
            ):
                compact.add(node)
            stored[node] = node.size if node in compact else sources
    return compact
