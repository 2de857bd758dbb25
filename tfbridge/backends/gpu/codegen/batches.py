"""The small kernels that go with a library's call on a batch of matrices."""

from collections.abc import Mapping

from tfbridge.backends.gpu.codegen.source import fixed_launch
from tfbridge.backends.gpu.kernel_ir.calls import Launch, Pointer

BLOCK = 128


def _launch(lines: list[str], pointers: Mapping[str, Pointer], count: int, **numbers: int) -> Launch:
    """Runs the lines for each `at` below `count`."""
    numbers["count"] = count
    start = [f"at = tl.program_id(0).to(tl.int64) * {BLOCK} + tl.arange(0, {BLOCK})", "inside = at < count"]
    return fixed_launch(start + lines, pointers, numbers, "i64", blocks=-(-count // BLOCK), warps=BLOCK // 32)


def write_addresses(first: Pointer, step_bytes: int, table: Pointer) -> Launch:
    """Fills a table with each matrix's address. On the GPU, so that a recording can replay it."""
    line = "tl.store(table + at, first.to(tl.int64) + at * step, inside)"
    return _launch([line], {"first": first, "table": table}, table.buffer.type.size, step=step_bytes)


def write_row_order(pivots: Pointer, swaps: Pointer, order: Pointer) -> Launch:
    """Turns pivots, which count from 1, into LowerUpper's results. Each row undoes the exchanges."""
    lines = [
        "row = (at % rows).to(tl.int32)",
        "own = pivots + (at - row)",
        "for turn in range(rows):",
        "    step = (rows - 1 - turn).to(tl.int32)",
        "    other = tl.load(own + step, inside, 1) - 1",
        "    row = tl.where(row == step, other, tl.where(row == other, step, row))",
        "tl.store(order + at, row.to(tl.float32), inside)",
        "tl.store(swaps + at, (tl.load(pivots + at, inside, 1) - 1).to(tl.float32), inside)",
    ]
    type = pivots.buffer.type
    return _launch(lines, {"pivots": pivots, "swaps": swaps, "order": order}, type.size, rows=type.shape[1])
