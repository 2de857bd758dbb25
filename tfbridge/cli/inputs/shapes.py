"""Reads --shape, and gives a size to each dimension that neither it nor the model does."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from tfbridge.cli.command import CommandError, UsageError, listing
from tfbridge.cli.terminal import format_port
from tfbridge.ir import Shape
from tfbridge.ir.types import format_shape
from tfbridge.runtime.warming.box import Span, span
from tfbridge.translate import Port

Sizes: TypeAlias = tuple[int | None, ...]
Spans: TypeAlias = tuple[int | Span | None, ...]

DEFAULT_BATCH = 1
DEFAULT_SIZE = 128
_MOST_ELEMENTS = 2**56
"""Beyond this, NumPy cannot even count the bytes."""
_UNKNOWN = ("?", "none", "-1")


def parse_shapes(texts: Sequence[str], ports: Sequence[Port]) -> list[dict[str, Sizes]]:
    """Shapes by input name. An input's second shape goes into a second dict, and so on."""
    rounds = [ends(each) for each in parse_spans(texts, ports)]
    if any(lowest != widest for lowest, widest in rounds):
        raise UsageError("Only tfbridge warm takes a range of sizes in --shape.")
    return [lowest for lowest, _ in rounds]


def ends(spans: Mapping[str, Spans]) -> tuple[dict[str, Sizes], dict[str, Sizes]]:
    """The lowest shapes and the widest."""
    lowest, widest = (
        {name: tuple(x[end] if isinstance(x, Span) else x for x in each) for name, each in spans.items()}
        for end in (0, 1)
    )
    return lowest, widest


def parse_spans(texts: Sequence[str], ports: Sequence[Port]) -> list[dict[str, Spans]]:
    """As `parse_shapes`, where a size may be a range."""
    rounds: list[dict[str, Spans]] = [{}]
    for text in texts:
        name, _, spelled = text.rpartition("=")
        sizes = _parse_sizes(text, spelled)
        targets = [find_port(name.strip(), ports, "--shape")] if name else list(ports)
        fitting = [port for port in targets if fits(sizes, port)]
        if not fitting:
            raise CommandError(f"--shape {text} fits no input. The model takes {describe_ports(ports)}.")
        for port in fitting:
            if port.name in rounds[-1] and all(port.name in each for each in rounds):
                rounds.append({})
            next(each for each in rounds if port.name not in each)[port.name] = _merged(sizes, port)
    return rounds


def _parse_sizes(text: str, spelled: str) -> Spans:
    spelled = re.sub(r"\s*:\s*", ":", spelled)
    parts = re.split(r"\s*[,x\s]\s*", spelled.strip("[]() ").removesuffix(",").lower())
    if parts == [""]:
        return ()
    if not all(re.fullmatch(r"\d+(:\d+)?", part) or part in _UNKNOWN for part in parts):
        raise UsageError(f"--shape {text} is not a shape. Write it as 8,128 or NAME=8,128.")
    return tuple(None if part in _UNKNOWN else _parse_size(text, part) for part in parts)


def _parse_size(text: str, part: str) -> int | Span:
    least, _, most = part.partition(":")
    try:
        return span(int(least), int(most)) if most else int(least)
    except ValueError as error:
        raise UsageError(f"--shape {text}: {error}") from None


def find_port(name: str, ports: Sequence[Port], where: str) -> Port:
    for port in ports:
        if name in (port.name, f"{port.name}:0"):
            return port
    raise CommandError(f"{where} names {name!r}, which is no input. The model takes {describe_ports(ports)}.")


def describe_ports(ports: Sequence[Port]) -> str:
    return listing(f"{port.name}: {format_port(port)}" for port in ports)


def fits(sizes: Spans, port: Port) -> bool:
    if port.shape is None:
        return True
    return len(sizes) == len(port.shape) and all(
        None in pair or pair[0] == pair[1] for pair in zip(sizes, port.shape)
    )


def _merged(sizes: Spans, port: Port) -> Spans:
    return tuple(own if size is None else size for size, own in zip(sizes, port.shape or sizes))


def complete(ports: Sequence[Port], known: Mapping[str, Sizes]) -> tuple[list[Shape], list[str]]:
    """A shape for each input, and a note for each that we had to choose.

    Inputs mostly share their batch and their length, so an unknown size follows one that the user gave.
    """
    followed: dict[int, int] = {}
    for port in ports:
        for axis, size in enumerate(known.get(port.name, ())):
            if size is not None and (port.shape is None or port.shape[axis] is None):
                followed.setdefault(axis, size)
    shapes, notes = [], []
    for port in ports:
        sizes = known.get(port.name, port.shape)
        if sizes is None:
            raise CommandError(
                f"The input {port.name!r} has no known rank. Pass --shape {port.name}=SIZES, "
                f"or --shape {port.name}= for a scalar."
            )
        defaults = [followed.get(axis, DEFAULT_SIZE if axis else DEFAULT_BATCH) for axis in range(len(sizes))]
        shapes.append(tuple(default if size is None else size for size, default in zip(sizes, defaults)))
        if math.prod(size or 1 for size in shapes[-1]) > _MOST_ELEMENTS:
            raise CommandError(
                f"The input {port.name!r} cannot be {format_shape(shapes[-1])}: no memory holds it."
            )
        if None in sizes:
            declared, taken = format_shape(sizes), format_shape(shapes[-1])
            notes.append(f"The input {port.name!r} is {declared}, and was taken as {taken}. --shape sets it.")
    return shapes, notes
