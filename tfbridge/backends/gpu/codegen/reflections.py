"""Writes Householder's QR decomposition of real matrices: one block for each, working in place.

The routine has its matrix transposed, so the column that a step reflects is a row here.
"""

from tfbridge.backends.gpu.codegen.source import fixed_launch
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.kernel_ir.calls import Launch, Pointer
from tfbridge.ir import Householder
from tfbridge.ir.types import F32

TILE_BYTES, BYTES_A_WARP, MOST_WARPS = 1 << 16, 1 << 12, 16

_STEPS = """
block = tl.program_id(0).to(tl.int64)
matrix = matrices + block * count * length
lanes = tl.arange(0, {width})[None, :]
below = tl.arange(0, {height})[:, None]
for step in range(diagonal):
    tl.debug_barrier()
    live = (lanes >= step) & (lanes < length)
    own = matrix + step * length
    head = tl.load(own + step)
    tail = tl.load(own + lanes, mask=live & (lanes > step), other=0)
    # Squares could overflow, or vanish, where the norm does not.
    largest = rows.max_along(tl.abs(tail), 1)
    done = largest == 0
    unit = tl.where(done, 1, tl.maximum(largest, tl.abs(head)))
    first, rest = {divide}(head, unit), {divide}(tail, unit)
    norm = libdevice.sqrt(first * first + rows.sum_along(rest * rest, 1))
    end = tl.where(done | (head < 0), norm, 0 - norm)
    scale = tl.where(done, 0, {divide}(end - first, tl.where(done, 1, end)))
    vector = tl.where(lanes == step, 1, {divide}(rest, tl.where(done, 1, first - end)))
    for tile in range((count - step + {height} - 2) // {height}):
        later = below + step + 1 + tile * {height}
        places = matrix + later * length + lanes
        inside = live & (later < count)
        others = tl.load(places, mask=inside, other=0)
        tl.store(places, others - rows.sum_along(others * vector, 1) * scale * vector, mask=inside)
    tl.debug_barrier()
    tl.store(own + lanes, tl.where(lanes == step, tl.where(done, head, end * unit), vector), mask=live)
    tl.store(scales + block * diagonal + step + tl.full([1, 1], 0, tl.int32), scale)
"""


def write_reflections(routine: Householder, matrices: Pointer, scales: Pointer) -> Launch:
    row_bytes = (width := power_of_two(routine.columns)) * routine.dtype.itemsize
    height = min(power_of_two(routine.rows), TILE_BYTES // row_bytes)
    divide = "tl.div_rn" if routine.dtype == F32 else "tl.fdiv"
    lines = _STEPS.format(width=width, height=height, divide=divide).strip().splitlines()
    numbers = {"count": routine.rows, "length": routine.columns, "diagonal": routine.diagonal}
    pointers = {"matrices": matrices, "scales": scales}
    warps = min(max(height * row_bytes // BYTES_A_WARP, 1), MOST_WARPS)
    return fixed_launch(lines, pointers, numbers, "i32", blocks=routine.batch, warps=warps, contract=True)
