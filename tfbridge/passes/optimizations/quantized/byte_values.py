"""The range of bytes that are unpacked from other bytes, found by trying all 256."""

import numpy as np

from tfbridge.ir import Array, Concat, Pointwise, Value, View, evaluate_node
from tfbridge.passes.engine.splats import splat_value
from tfbridge.passes.optimizations.quantized.operands import BYTES, MOST_STEPS, Viewed


def byte_range(value: Value) -> tuple[int, int]:
    """The least and the greatest that an element can be."""
    while isinstance(value.op, View):
        value = value.inputs[0]
    if isinstance(value.op, Concat):
        lows, highs = zip(*map(byte_range, value.inputs))
        return min(lows), max(highs)
    leaves: set[Value] = set()
    table = _table(value, leaves, {})
    if table is None or len(leaves) > 1:
        return np.iinfo(value.dtype).min, np.iinfo(value.dtype).max
    return int(table.min()), int(table.max())


def _table(value: Value, leaves: set[Value], known: dict[Value, Array | None]) -> Array | None:
    """The value for each that the one leaf may have."""
    if Viewed.of(value).source.size == 1:
        value = Viewed.of(value).source
    if value in known or len(known) > MOST_STEPS:
        return known.get(value)
    known[value] = None
    if (number := splat_value(value)) is not None:
        known[value] = np.full(256, number)
    elif isinstance(value.op, Pointwise):
        tables = [table for x in value.inputs if (table := _table(x, leaves, known)) is not None]
        if len(tables) == len(value.inputs):
            known[value] = evaluate_node(value, tables)
    elif value.dtype in BYTES:
        leaves.add(value)
        known[value] = np.arange(256).astype(value.dtype)
    return known[value]
