"""XLA cannot compile for the device. A call left to it runs on the CPU, on copies of its variables."""

from dataclasses import replace

from tfbridge.bridge.device.through_host import temporary_variable
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, alias
from tfbridge.bridge.graph.library import FunctionLibrary
from tfbridge.bridge.graph.terms import Speller
from tfbridge.bridge.normalize.calls import callee
from tfbridge.bridge.normalize.writes.handles import dtype_of_variable, variable_of
from tfbridge.translate import Ref

_READS = kinds.VARIABLE_READS | {"ResourceGather", "ResourceGatherNd"}


def lend_variables(graph: ProtoGraph, call: ProtoNode, library: FunctionLibrary) -> None:
    """`call` lies on the CPU already."""
    function = callee(call, library) or ""
    signature, body = library.header(function).signature, library.body(function)
    inputs, fillings, copies = list(call.inputs), [], {}
    inner, returns = graph.fresh(f"{call.name}/on_host"), {}

    def on(device: str, *after: str) -> Speller:
        return Speller(graph, ProtoNode(inner, "NoOp", device=device), after)

    for port, (handle, argument) in enumerate(zip(call.inputs, signature.input_arg)):
        if argument.type != RESOURCE:
            continue
        source = variable_of(graph, handle)
        home, enum = graph.nodes[source.node].device, dtype_of_variable(graph, source)
        if home == call.device or not enum:
            continue
        if (variable := graph.origin(handle)) not in copies:
            value = on(home, *call.controls).read(handle, enum)
            copies[variable], filling = temporary_variable(graph, value.ref, enum, call.device)
            fillings.append(filling)
        inputs[port] = copies[variable]
        if variable not in returns and (body is None or _may_write(body, body.arguments[port])):
            value = on(call.device, inner).read(inputs[port], enum)
            returns[variable] = on(home).write("AssignVariableOp", handle, value)
    if copies:
        graph.add(replace(call, name=inner, inputs=tuple(inputs), controls=(*call.controls, *fillings)))
        types = [output.type for output in signature.output_arg]
        outputs = [Ref(inner, number) for number in range(len(types))]
        graph.add(alias(call, call.name, outputs, types, [inner, *returns.values()]))


def _may_write(body: ProtoGraph, argument: str) -> bool:
    return any(
        node.op not in _READS and position not in node.get("_read_only_resource_inputs").list.i
        for node in body.nodes.values()
        for position, ref in enumerate(node.inputs)
        if ref.node == argument
    )
