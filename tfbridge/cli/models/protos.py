"""Reads TensorFlow's protos from files, binary or text."""

import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from google.protobuf import message, text_format

from tfbridge.cli.command import CommandError, one_line


def read_proto(path: Path, kind: Any, is_whole: Callable[[Any], object], what: str) -> Any:
    """The name does not tell the form: tf.io.write_graph writes text to a .pb unless told not to."""
    data, proto = path.read_bytes(), kind()
    cause = "it is cut short, or holds something else."
    try:
        proto.ParseFromString(data)
    except message.DecodeError:
        proto.Clear()
    if not is_whole(proto):
        try:
            proto = text_format.Parse(data.decode("utf-8-sig"), kind())
        except UnicodeDecodeError:
            cause = "it is cut short, holds something else, or is text that is not in UTF-8."
        except text_format.ParseError as error:
            if b"\x12" not in data and error.GetLine():
                problem = one_line(ValueError(str(error).rpartition("': ")[2].rpartition(" : ")[2]), 160)
                cause = f"line {error.GetLine()}: {problem}"
    if not is_whole(proto):
        raise CommandError(f"{path} is not a {what}: {cause}")
    return proto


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
