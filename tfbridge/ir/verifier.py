"""Checks the rules that every graph keeps, before and after each pass."""

from tfbridge.ir.control import Control, Result
from tfbridge.ir.graph import Graph, Node, require
from tfbridge.ir.sources import Parameter


def verify(graph: Graph) -> None:
    defined: set[Node] = set()
    for node in graph.nodes:
        require(node not in defined, "a node appears once", node)
        require(defined.issuperset(node.inputs), "inputs come before their users", node)
        inferred = node.op.infer(*(value.type for value in node.inputs))
        require(inferred == node.type, "a node has the type that its op infers", node, inferred)
        _verify_control(node)
        defined.add(node)
    parameters = {node for node in graph.nodes if isinstance(node.op, Parameter)}
    declared = [*graph.inputs, *graph.weights]
    complete = parameters == set(declared) and len(parameters) == len(declared)
    require(complete, "each parameter is one input or one weight", parameters, declared)
    require(defined.issuperset(graph.outputs), "outputs are in the graph", graph.outputs)
    require(len(set(graph.updates.values())) == len(graph.updates), "an input has one update", graph.updates)
    for output, port in graph.updates.items():
        new, old = graph.outputs[output], graph.inputs[port]
        require(new.type == old.type, "an update has the type of its input", new, old)


def _verify_control(node: Node) -> None:
    controls = [value.op for value in node.inputs if isinstance(value.op, Control)]
    require(bool(controls) == isinstance(node.op, Result), "a While or a Case is read by Results alone", node)
    if isinstance(node.op, Result):
        given = controls[0].result_types[node.op.position :][:1]
        require(given == [node.type], "a Result has the type of what it reads", node, given)
    if isinstance(node.op, Control):
        for graph in node.op.graphs:
            verify(graph)
