"""Reads TensorFlow's protos from files, binary or text."""

from collections.abc import Callable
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
