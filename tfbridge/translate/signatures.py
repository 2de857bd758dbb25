"""Translates a cluster for one signature, or for a range of them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from tfbridge.errors import ShapeError, UnsupportedError
from tfbridge.ir import Array, Builder, Graph, TensorType, Value
from tfbridge.ir.types import I32
from tfbridge.translate.driver import Translation
from tfbridge.translate.host_values import loops_to_unroll
from tfbridge.translate.nodes import Subgraph
from tfbridge.translate.sizes import ALL, Given, NeedsExact, Sizes, Sizing, bounds, is_padded, with_bounds
from tfbridge.translate.sizes.builder import Asks
from tfbridge.translate.sizes.formulas import Symbol
from tfbridge.translate.sizes.size import formula_of

MOST_PADDED_BYTES = 32 << 20
"""A counted size gets room for its bound, unless a tensor would then pass this and four times any operand."""
FRUGAL_CAPACITY = 32


def translate(subgraph: Subgraph, types: Sequence[TensorType], host_values: Mapping[int, Array]) -> Graph:
    """The IR for one signature: the types of the inputs and then the weights, and the `host_ports` values.

    An update that changes its input's type cannot take its place, and is a plain output.
    """
    try:
        graph, sizes = translate_sized(subgraph, types, host_values, Sizing())
    except NeedsExact as need:
        site = str(min(map(str, need.causes)))
    else:
        if not (sizes.asks or sizes.counted):
            return graph
        site = sizes.asks or sizes.counted[0].name
    raise UnsupportedError(f"'{site.rpartition('#')[0]}' needs a size that is not known before the run.")


def translate_sized(
    subgraph: Subgraph, types: Sequence[TensorType], host_values: Mapping[int, Array], sizing: Sizing
) -> tuple[Graph, Sizes]:
    """As `translate`, for every size up to the bounds, which `types` and `host_values` hold too.

    Raises:
      NeedsExact: An op cannot take these sizes padded, or they may break one of its rules.
    """
    limit = max([MOST_PADDED_BYTES, *(4 * type.nbytes for type in types)])
    while True:
        b = Translation(sizing)
        b.unrolled = loops_to_unroll(subgraph)
        try:
            graph, sizes = _translated(b, subgraph, types, host_values)
        except NeedsExact:
            # An axis may be too long for its counts only because the room is too generous.
            if not _costly(b, limit) - sizing.capacities.keys():
                raise
        except ShapeError as error:
            if b.ledger.causes:
                raise NeedsExact(b.ledger.causes.values()) from error
            raise
        if not (costly := _costly(b, limit) - sizing.capacities.keys()):
            return graph, sizes
        sizing = replace(sizing, capacities={**sizing.capacities, **dict.fromkeys(costly, FRUGAL_CAPACITY)})


def _costly(b: Translation, limit: int) -> set[str]:
    """The counted sizes in tensors that would be too large with room for their bounds."""
    names = set()
    for node in b.nodes if b.reports else ():
        if is_padded(*node.shape) and math.prod(bounds(node.shape)) * node.dtype.itemsize > limit:
            names |= {symbol.name for size in node.shape for symbol in formula_of(size).symbols}
    return names & {symbol.name for symbol in b.reports if symbol.most > FRUGAL_CAPACITY}


def _argument(
    b: Translation, port: int, parameter: Value, shape: Sequence[int], value: Array | None
) -> Value:
    if value is None:
        return b.unflattened(parameter, shape) if is_padded(*shape) else parameter
    if is_padded(*shape):
        raise b.ledger.needs_exact(map(formula_of, shape))
    if not any(given.port == port for given in b.sizing.bounds):
        return b.constant(value)
    elements = [
        _size(b, Given(port, at, True), element) for at, element in enumerate(value.reshape(-1).tolist())
    ]
    return b.reshape(b.constant(elements, value.dtype), value.shape)


def _size(b: Translation, given: Given, fixed: int) -> int:
    if given not in b.sizing.bounds:
        return fixed
    name = f"{'value' if given.of_value else 'axis'} {given.axis} of {given.port}"
    return b.new_size(Symbol(name, 1, b.sizing.bounds[given]), given)


def _translated(
    b: Translation, subgraph: Subgraph, types: Sequence[TensorType], host_values: Mapping[int, Array]
) -> tuple[Graph, Sizes]:
    parameters, arguments, flat = [], [], set()
    for at, (declared, type) in enumerate(zip(subgraph.inputs + subgraph.weights, types, strict=True)):
        shape = [_size(b, Given(at, axis), size) for axis, size in enumerate(type.shape)]
        if is_padded(*shape):
            flat.add(at)
        parameters.append(
            b.parameter(declared.name, TensorType(type.dtype, (type.size,)) if at in flat else type)
        )
        arguments.append(_argument(b, at, parameters[-1], shape, host_values.get(at)))
    updates, asks = subgraph.updated_ports(), None
    b.state.update(parameters[port] for port in updates.values())
    try:
        outputs = b.inline(subgraph, arguments)
    except Asks as question:
        outputs, updates, asks = [question.value], {}, question.site
    for at, port in updates.items():
        if is_padded(*outputs[at].shape, *arguments[port].shape):
            raise b.ledger.needs_exact(map(formula_of, outputs[at].shape + arguments[port].shape))
    updates = {at: port for at, port in updates.items() if outputs[at].type == types[port]}
    shapes = {at: tuple(map(formula_of, x.shape)) for at, x in enumerate(outputs) if is_padded(*x.shape)}
    outputs = [b.flattened(x) if at in shapes else x for at, x in enumerate(outputs)]
    needed = b.may_outgrow.union(*(formula.symbols for shape in shapes.values() for formula in shape))
    counted = tuple(symbol for symbol in b.reports if symbol in needed)
    if counted:
        outputs.append(b.concat([b.reshape(b.reports[symbol], [1]) for symbol in counted], 0))
    b.settle_guards()
    graph = Graph(
        b.nodes, parameters[: len(subgraph.inputs)], outputs, parameters[len(subgraph.inputs) :], updates
    )
    sizes = Sizes(
        {symbol.name: cause for symbol, cause in b.ledger.causes.items() if isinstance(cause, Given)},
        tuple(b.ledger.host_guards),
        tuple(b.borrowed),
        counted,
        frozenset(flat),
        shapes,
        asks,
        is_exact=not b.ledger.causes or (b.sizing.exact is ALL and not b.sizing.bounds),
    )
    return _with_size_input(graph, list(b.borrowed.values())) if b.ledger.causes else graph, sizes


def _with_size_input(graph: Graph, borrowed: Sequence[Value]) -> Graph:
    b = Builder()
    added = [b.parameter("sizes", TensorType(I32, (len(borrowed),)))] if borrowed else []
    elements = {x: b.reshape(b.part(added[0], 0, at, 1), ()) for at, x in enumerate(borrowed)}
    return with_bounds(replace(graph, nodes=b.nodes + graph.nodes, inputs=graph.inputs + added), elements)
