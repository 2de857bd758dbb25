"""Changes to a whole GraphDef, with its functions."""

import secrets
from collections.abc import Iterator
from typing import Any


def all_nodes(graph_def: Any) -> Iterator[Any]:
    yield from graph_def.node
    for function in graph_def.library.function:
        yield from function.node_def


def unpin(graph_def: Any) -> bool:
    """Clear the devices that the nodes were saved with, and return whether there were any."""
    pinned = [node for node in all_nodes(graph_def) if node.device]
    for node in pinned:
        node.ClearField("device")
    return bool(pinned)


def rename_functions(graph_def: Any) -> None:
    """TensorFlow refuses a function whose name it already knows with another body, or other shapes."""
    suffix = secrets.token_hex(4)
    renamed = {f.signature.name: f"{f.signature.name}_{suffix}" for f in graph_def.library.function}
    for function in graph_def.library.function:
        function.signature.name = renamed[function.signature.name]
    for node in all_nodes(graph_def):
        node.op = renamed.get(node.op, node.op)
        for attr in node.attr.values():
            for function in [attr.func] if attr.HasField("func") else attr.list.func:
                function.name = renamed.get(function.name, function.name)
