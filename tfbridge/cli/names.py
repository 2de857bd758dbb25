"""Shortens the names of TensorFlow's nodes for people."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence

_WRAPPERS = re.compile(r"(?:(?:tfbridge_scope_\w+|(?:Stateful)?PartitionedCall(?:_\d+)?)/)+")


def short(name: str) -> str:
    """The name without the calls and the scope that were wrapped around the whole model."""
    wrappers = _WRAPPERS.match(name)
    return name[wrappers.end() :] if wrappers else name


def common_scope(names: Sequence[str]) -> str:
    """The scope that all the names are in, with its slash."""
    levels = zip(*(name.split("/")[:-1] for name in names))
    return "".join(
        f"{level[0]}/" for level in itertools.takewhile(lambda level: len(set(level)) == 1, levels)
    )


def abridged(names: Sequence[str], most: int = 4) -> str:
    """As in "dense/{MatMul, BiasAdd, Relu}"."""
    names = [short(name) for name in names]
    scope = common_scope(names) if len(names) > 1 else ""
    listed = ", ".join(name.removeprefix(scope) for name in names[:most])
    listed += f" and {len(names) - most} more" if len(names) > most else ""
    return f"{scope}{{{listed}}}" if scope else listed


def tally(ops: Iterable[str]) -> str:
    """As in "2 MatMul, Relu"."""
    return ", ".join(op if count == 1 else f"{count} {op}" for op, count in Counter(ops).items())
