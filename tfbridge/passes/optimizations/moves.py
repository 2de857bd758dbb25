"""Moves unary ops across view chains, to where they have company.

An op goes up to join the work that feeds it, or to get out from between two views that can merge. It goes
down only when there is nothing to join above, so no move undoes another.
"""

from tfbridge.ir import Broadcast, Builder, Constant, Convolving, Graph, Node, Pointwise, Reduce, Value
from tfbridge.passes.analysis.labels import Product, swapped
from tfbridge.passes.engine.driver import Rewriter, rewrite, rewrites
from tfbridge.passes.engine.splats import is_splat, splat_value
from tfbridge.passes.simplify.products import fold_into_x
from tfbridge.passes.simplify.rules import SIMPLIFICATIONS
from tfbridge.passes.simplify.view_chains import CHAIN_OPS, emit_chain, shorter_chain, view_chain


def move_unary_ops(graph: Graph) -> Graph:
    moves = move_up_to_producer, move_from_between_views, move_from_before_product, move_down_to_consumer
    return rewrite(graph, SIMPLIFICATIONS + moves)


@rewrites(Pointwise)
def move_up_to_producer(b: Rewriter, node: Node) -> Value | None:
    operand = _only_operand(node)
    views = _private_views(b, operand) if operand else []
    if views and (_broadcasts(views) or _can_be_joined(b, views[0].inputs[0])):
        return _above(b, [node], views)
    return None


@rewrites(*CHAIN_OPS)
def move_from_between_views(b: Rewriter, node: Node) -> Value | None:
    lower = [*_private_views(b, node.inputs[0]), node]
    run, top = _private_run(b, lower[0].inputs[0])
    upper = _private_views(b, top) if run else []
    if not upper or shorter_chain(upper[0].inputs[0].shape, tuple(view.op for view in upper + lower)) is None:
        return None
    return emit_chain(b, _above(b, run, upper), (view.op for view in lower))


@rewrites(Product)
def move_from_before_product(b: Rewriter, node: Node) -> Value | None:
    assert isinstance(node.op, Product)
    for side, op in enumerate((node.op, swapped(node.op))):
        run, top = _private_run(b, node.inputs[side])
        views = _private_views(b, top) if run else []
        if views and fold_into_x(op, top):
            return _with_input(b, node, side, _above(b, run, views))
    return None


@rewrites(Pointwise, Reduce)
def move_down_to_consumer(b: Rewriter, node: Node) -> Value | None:
    if _only_operand(node):
        return None
    for position, operand in enumerate(node.inputs):
        views = _private_views(b, operand)
        if not views or _broadcasts(views):
            continue
        run, top = _private_run(b, views[0].inputs[0])
        if run and not _can_be_joined(b, top):
            moved = _replay(b, run, emit_chain(b, top, (view.op for view in views)))
            return _with_input(b, node, position, moved)
    return None


def _only_operand(node: Node) -> Value | None:
    """The input of a pointwise op whose other inputs, if it has any, are splats."""
    if not isinstance(node.op, Pointwise):
        return None
    operands = [value for value in node.inputs if not is_splat(value)]
    return operands[0] if len(operands) == 1 else None


def _private_views(b: Rewriter, value: Value) -> list[Node]:
    """The chain that ends in `value`, as far back as nothing else reads it."""
    chain = view_chain(value)
    if chain and is_splat(value):
        return []
    start = len(chain)
    while start and b.has_one_user(chain[start - 1]):
        start -= 1
    return chain[start:]


def _private_run(b: Rewriter, value: Value) -> tuple[list[Node], Value]:
    """The unary ops that end in `value`, as far back as nothing else reads them, and their input."""
    run = []
    while (operand := _only_operand(value)) and b.has_one_user(value):
        run.append(value)
        value = operand
    return run[::-1], value


def _can_be_joined(b: Rewriter, value: Value) -> bool:
    return isinstance(value.op, (Pointwise, Product, Convolving, Reduce, Constant)) and b.has_one_user(value)


def _broadcasts(views: list[Node]) -> bool:
    return any(isinstance(view.op, Broadcast) for view in views)


def _above(b: Builder, run: list[Node], views: list[Node]) -> Value:
    return emit_chain(b, _replay(b, run, views[0].inputs[0]), (view.op for view in views))


def _replay(b: Builder, run: list[Node], x: Value) -> Value:
    for node in run:
        numbers = map(splat_value, node.inputs)
        x = b.emit(node.op, *[x if n is None else b.broadcast(b.constant(n), x.shape) for n in numbers])
    return x


def _with_input(b: Builder, node: Node, position: int, value: Value) -> Value:
    return b.emit(node.op, *node.inputs[:position], value, *node.inputs[position + 1 :])
