"""XLA cannot compile for the device. A call left to it runs on the CPU, on copies of its variables."""

from dataclasses import replace

from tfbridge.bridge.device.through_host import temporary_variable
from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, alias, type_attr
from tfbridge.bridge.graph.library import FunctionLibrary
from tfbridge.bridge.normalize.calls import callee
from tfbridge.bridge.normalize.writes.handles import variable_of
from tfbridge.translate import Ref

_READS = kinds.VARIABLE_READS | {"ResourceGather", "ResourceGatherNd"}


def lend_variables(graph: ProtoGraph, call: ProtoNode, library: FunctionLibrary) -> None:
    """`call` lies on the CPU already."""
    function = callee(call, library) or ""
    signature, body = library.header(function).signature, library.body(function)
    inputs, fillings, copies = list(call.inputs), [], {}
    inner, returns = graph.fresh(f"{call.name}/on_host"), {}

    def add(op: str, enum: int, device: str, *refs: Ref, after: tuple[str, ...] = ()) -> Ref:
        name = graph.fresh(f"{inner}/{op}")
        return graph.add(ProtoNode(name, op, refs, after, {"dtype": type_attr(enum)}, device))

    for port, (handle, argument) in enumerate(zip(call.inputs, signature.input_arg)):
        source = graph.nodes[variable_of(graph, handle).node] if argument.type == RESOURCE else None
        if source is None or source.device == call.device or not (enum := _dtype_of(source)):
            continue
        if (variable := graph.origin(handle)) not in copies:
            value = add("ReadVariableOp", enum, source.device, handle, after=call.controls)
            copies[variable], filling = temporary_variable(graph, value, enum, call.device)
            fillings.append(filling)
        inputs[port] = copies[variable]
        if variable not in returns and (body is None or _may_write(body, body.arguments[port])):
            value = add("ReadVariableOp", enum, call.device, inputs[port], after=(inner,))
            returns[variable] = add("AssignVariableOp", enum, source.device, handle, value).node
    if copies:
        graph.add(replace(call, name=inner, inputs=tuple(inputs), controls=(*call.controls, *fillings)))
        types = [output.type for output in signature.output_arg]
        outputs = [Ref(inner, number) for number in range(len(types))]
        graph.add(alias(call, call.name, outputs, types, [inner, *returns.values()]))


def _dtype_of(source: ProtoNode) -> int | None:
    if source.op == "VarHandleOp":
        return int(source.attr["dtype"].type)
    return next(iter(source.get("_handle_dtypes").list.type), None)


def _may_write(body: ProtoGraph, argument: str) -> bool:
    return any(
        node.op not in _READS and position not in node.get("_read_only_resource_inputs").list.i
        for node in body.nodes.values()
        for position, ref in enumerate(node.inputs)
        if ref.node == argument
    )
