"""Has TensorFlow's own CPU kernels do a node's work: downloads its operands, and uploads what it made."""

import contextlib
import ctypes
from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.graph_pb2 import GraphDef

from tfbridge.bridge.device.operands import Operand, check, dims
from tfbridge.bridge.execute.original import OriginalNodes
from tfbridge.bridge.graph.graph import RESOURCE, ProtoGraph, ProtoNode, placeholder, type_attr
from tfbridge.bridge.graph.library import bare
from tfbridge.bridge.native import c_api, device_api, private
from tfbridge.errors import InputError
from tfbridge.ir import Array
from tfbridge.runtime.resident.library import host_bytes
from tfbridge.translate import Ref

_FIRST_INPUT = ctypes.c_int(0)


def temporary_variable(graph: ProtoGraph, value: Ref, enum: int, device: str = "") -> tuple[Ref, str]:
    """The handle of a variable that lasts for one run, and the node that gives it the value."""
    dtype, name = type_attr(enum), graph.fresh(f"{value.node}/on_host")
    attr = {
        "dtype": dtype,
        "shape": AttrValue(shape={"unknown_rank": True}),
        "shared_name": AttrValue(s=private.context.anonymous_name().encode()),
    }
    handle = graph.add(ProtoNode(name, "VarHandleOp", (), (value.node,), attr, device))
    filling = graph.fresh(f"{name}/assign")
    graph.add(ProtoNode(filling, "AssignVariableOp", (handle, value), (), {"dtype": dtype}, device))
    return handle, filling


def one_node(node: ProtoNode, enums: Sequence[int], written: Sequence[int]) -> OriginalNodes:
    """It is fed a value for each variable, and after the node's outputs it gives those of `written`."""
    graph = ProtoGraph({})
    graph.reserve([node.name])
    feeds = [graph.add(placeholder(graph.fresh(f"input_{i}"), enum)) for i, enum in enumerate(enums)]
    inputs, waits = list(feeds), []
    for port, declared in enumerate(node.input_types()):
        if declared == RESOURCE:
            # StatefulRandomBinomial loses its update if the variable shares its tensor, as with a feed.
            own = ProtoNode(graph.fresh("own"), "DeepCopy", (feeds[port],), (), {"T": type_attr(enums[port])})
            inputs[port], filling = temporary_variable(graph, graph.add(own), enums[port])
            waits.append(filling)
    graph.add(ProtoNode(node.name, node.op, tuple(inputs), tuple(waits), bare(node).attr))
    fetches = [Ref(node.name, number) for number in range(len(node.output_types()))]
    for port in written:
        name, attr = graph.fresh(f"written_{port}"), {"dtype": type_attr(enums[port])}
        fetches.append(graph.add(ProtoNode(name, "ReadVariableOp", (inputs[port],), (node.name,), attr)))
    graph_def = GraphDef(versions={"producer": tf.version.GRAPH_DEF_VERSION})
    for each in graph.ordered():
        each.write(graph_def.node.add())
    feed_names, fetch_names = ([f"{ref.node}:{ref.output}" for ref in refs] for refs in (feeds, fetches))
    return OriginalNodes(graph_def, feed_names, fetch_names, [node.name])


def run_on_host(
    nodes: OriginalNodes,
    context: int,
    status: int,
    operands: Sequence[Operand],
    outputs: Sequence[int],
    updates: Mapping[int, int],
    in_first_input: bool = False,
) -> None:
    """`outputs` are the fetches that the kernel gives. `updates` maps others to the ports they replace.

    No variable changes until all that can fail is done.
    """
    with _fetched(nodes, operands, status) as fetched:
        uploads = []
        for position, port in updates.items():
            _, _, shape, (block, _) = operands[port]
            if (found := fetched[position][2]) != shape:
                raise InputError(f"A variable of shape {shape} cannot take a value of shape {found}.")
            if block:
                data = _bytes_of(fetched[position])
                uploads.append((block, block.home.upload(data)))
        for index, position in enumerate(outputs):
            _set_output(context, status, index, fetched[position], in_first_input)
        for block, memory in uploads:
            block.take(memory)


def _bytes_of(on_host: Operand) -> Array:
    return host_bytes(on_host[3][1], c_api.tensor_byte_size(on_host[0]))


@contextlib.contextmanager
def _fetched(nodes: OriginalNodes, operands: Sequence[Operand], status: int) -> Iterator[list[Operand]]:
    record = nodes.record
    feeds, fetches = (c_api.Pointer * len(operands))(), (c_api.Pointer * nodes.fetch_count)()
    with contextlib.ExitStack() as cleanup:
        for port, (tensor, enum, shape, (block, offset)) in enumerate(operands):
            if block:
                nbytes = c_api.tensor_byte_size(tensor)
                tensor = c_api.allocate_tensor(enum, dims(shape), len(shape), nbytes)
                cleanup.callback(c_api.delete_tensor, tensor)
                host_bytes(c_api.tensor_data(tensor), nbytes)[:] = block.read(offset, nbytes)
            feeds[port] = tensor
        inputs, outputs = (record.feeds, feeds, len(feeds)), (record.fetches, fetches, len(fetches))
        device_api.run_session(
            record.session, None, *inputs, *outputs, record.targets, record.target_count, None, status
        )
        for fetched in fetches:
            cleanup.callback(c_api.delete_tensor, fetched)
        check(status)
        yield list(map(device_api.describe, fetches))


def _set_output(context: int, status: int, index: int, value: Operand, in_first_input: bool) -> None:
    tensor, enum, shape, _ = value
    if device_api.output_is_on_host(context, index, status):
        device_api.set_output(context, index, tensor, status)
        check(status)
        return
    data = _bytes_of(value)
    if in_first_input:
        forwarded = ctypes.byref(ctypes.c_int())
        output = device_api.forward_or_allocate_output(
            context, ctypes.byref(_FIRST_INPUT), 1, index, dims(shape), len(shape), forwarded, status
        )
    else:
        output = device_api.allocate_output(context, index, enum, dims(shape), len(shape), data.size, status)
    check(status)
    try:
        block, offset = device_api.describe(output)[3]
        if block:
            block.write(offset, data)
        elif data.size:
            raise TypeError(f"output {index} has a type that the device cannot hold")
    finally:
        c_api.delete_tensor(output)
