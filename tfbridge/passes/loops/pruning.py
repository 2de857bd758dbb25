"""Removes the results, carried values and operands of loops and branches that nothing needs."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from tfbridge.ir import Builder, Control, Graph, Node, Parameter, Result, Value, While
from tfbridge.passes.engine.dead_code import is_always_kept, remove_dead_code
from tfbridge.passes.loops.regions import has_controls


def prune(graph: Graph) -> Graph:
    if not has_controls(graph):
        return graph
    ports = range(len(graph.inputs) + len(graph.weights))
    return replace(_narrowed(graph, graph.outputs, ports), updates=graph.updates)


def _narrowed(graph: Graph, outputs: Sequence[Value], ports: Collection[int]) -> Graph:
    """The graph with these outputs, and of its inputs and then weights those at `ports`."""
    live, read = _liveness(graph, outputs)
    live.update(x for port, x in enumerate((*graph.inputs, *graph.weights)) if port in ports)
    b = Builder()
    copies: dict[Value, Value] = {}
    results: dict[Node, dict[int, Value]] = {}
    for node in filter(live.__contains__, graph.nodes):
        b.origins = node.origins
        if isinstance(node.op, Control):
            results[node] = _emit_narrowed(b, node.op, [copies.get(x) for x in node.inputs], read[node])
        elif isinstance(node.op, Result):
            copies[node] = results[node.inputs[0]][node.op.position]
        else:
            copies[node] = Node(node.op, tuple(copies[x] for x in node.inputs), node.type, node.origins)
            b.nodes.append(copies[node])
    groups = ([copies[x] for x in group if x in live] for group in (graph.inputs, outputs, graph.weights))
    return remove_dead_code(b.finish(*groups))


def _emit_narrowed(
    b: Builder, op: Control, operands: Sequence[Value | None], read: Collection[int]
) -> dict[int, Value]:
    results, ports = _needs(op, read)
    graphs = [_narrowed(graph, _outputs(op, graph, results), ports) for graph in op.graphs]
    if isinstance(op, While):
        graphs = [replace(graphs[0], updates={i: i for i in range(len(results))})]
    first, *rest = (x for port, x in enumerate(operands, -1) if x and (port < 0 or port in ports))
    return dict(zip(sorted(results), b.control(op.with_graphs(graphs), first, rest)))


def _liveness(graph: Graph, outputs: Sequence[Value]) -> tuple[set[Value], dict[Node, set[int]]]:
    """The nodes that the outputs and the checks need, and which results of each While and Case they read."""
    live = set(outputs)
    read: dict[Node, set[int]] = defaultdict(set)
    for node in reversed(graph.nodes):
        if node not in live and (isinstance(node.op, Parameter) or not is_always_kept(node)):
            continue
        live.add(node)
        if isinstance(node.op, Control):
            live.update([node.inputs[0]], (node.inputs[1 + port] for port in _needs(node.op, read[node])[1]))
        else:
            live.update(node.inputs)
            if isinstance(node.op, Result):
                read[node.inputs[0]].add(node.op.position)
    return live, read


def _needs(op: Control, read: Collection[int]) -> tuple[set[int], set[int]]:
    """The results that must stay if these are read, and the ports that must."""
    results = set(read)
    while True:
        ports = set()
        for graph in op.graphs:
            live, _ = _liveness(graph, _outputs(op, graph, results))
            ports |= {port for port, x in enumerate((*graph.inputs, *graph.weights)) if x in live}
        if not isinstance(op, While):
            return results, ports
        carried = {port for port in ports if port < op.carried}
        if carried <= results:
            return results, ports | results
        results |= carried


def _outputs(op: Control, graph: Graph, results: Collection[int]) -> list[Value]:
    return [graph.outputs[at] for at in sorted(results)] + graph.outputs[-1:] * isinstance(op, While)
