"""Writes non-maximum suppression: one block for each class of each image.

The block packs the boxes that pass the score threshold, and cuts them into tiles. It holds one tile in
registers, and takes boxes from it for as long as they beat the best that any other tile had when last seen.
Scores only lose rank, so the other tiles can pay their penalties later, or never. The result is the same for
any order of the boxes. A rough sort by score only saves changes of tile.
"""

from tfbridge.backends.gpu.codegen.source import Numbers, Source
from tfbridge.backends.gpu.codegen.tiling import power_of_two
from tfbridge.backends.gpu.kernel_ir.calls import Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Taken
from tfbridge.ir.types import F32, I32, TensorType

TILE, SMALLEST_TILE = 512, 128
BOXES_A_THREAD = 2
PACKED_TILES = 4
"""How many tiles of scores each step of the packing reads. The rough sort has a bucket for each lane."""

_PACK = """
row = tl.program_id(0).to(tl.int64)
boxes = {boxes} + row // {classes} * {size} * 4
scores = {scores} + row * {size}
places = {places} + row * {size}
current = {current} + row * {size}
spare = {spare} + row * ({size} + {stride})
taken = {result} + row * {count} * 2
floor = tl.load({rules})
most_overlap = tl.load({rules} + 1)
decay = tl.load({rules} + 2)
undefined = tl.load({rules} + 3)
out = tl.full([], 0xFF800000, tl.uint32).to(tl.float32, bitcast=True)
none = tl.full([], -(2**63), tl.int64)
lanes = tl.arange(0, {tile})
for clearing in range(({count} * 2 + {tile} - 1) // {tile}):
    cleared = lanes + clearing * {tile}
    tl.store(taken + cleared, tl.where(cleared < {count}, -1, 0), mask=cleared < {count} * 2)
total = tl.full([], 0, tl.int32)
length = tl.minimum(tl.load({rules} + 4), 2.0**30).to(tl.int32)
length = tl.minimum(length, {size})
wide = tl.arange(0, {stride})
packed = tl.full([], 0, tl.int32)
while packed < length:
    read = wide + packed
    given = tl.load(scores + read, mask=read < length, other=out)
    passes = given > floor
    ends = rows.running_sum(passes.to(tl.int32), 0) + total
    tl.store(places + ends - 1, read, mask=passes)
    tl.store(spare + ends - 1, read, mask=passes)
    tl.store(current + ends - 1, given, mask=passes)
    total = rows.max_of_all(ends)
    packed = packed + {stride}
"""

_SWEEP = """
swept = tl.full([], 0, tl.int32)
while swept < total:
    there = wide + swept < total
    moved = tl.load(spare + wide + swept, mask=there, other=0)
    worth = tl.load(scores + moved)
    swept = swept + {stride}
"""

_BUCKET = """
share = (highest - worth) / (highest - lowest) * {stride}
bucket = buckets + tl.where((share >= 0) & (share < {stride}), share, {stride} - 1.0).to(tl.int32)
"""

_SORT_ROUGHLY = """
if total > {tile}:
    buckets = spare + {size}
    tl.store(buckets + wide, wide * 0)
    tl.debug_barrier()
    highest = out
    lowest = 0.0 - out
    {sweep}
        highest = tl.maximum(highest, rows.max_of_all(tl.where(there, worth, out)))
        lowest = tl.minimum(lowest, rows.min_of_all(tl.where(there, worth, 0.0 - out)))
    {sweep}
        {bucket}
        tl.atomic_add(bucket, 1, mask=there, sem='relaxed')
    tl.debug_barrier()
    members = tl.load(buckets + wide, volatile=True)
    tl.store(buckets + wide, rows.running_sum(members, 0) - members)
    tl.debug_barrier()
    {sweep}
        {bucket}
        slot = tl.atomic_add(bucket, 1, mask=there, sem='relaxed')
        tl.store(places + slot, moved, mask=there)
        tl.store(current + slot, worth, mask=there)
"""

_PENALISE = """
their_top = tl.load(boxes + winner * 4)
their_left = tl.load(boxes + winner * 4 + 1)
their_bottom = tl.load(boxes + winner * 4 + 2)
their_right = tl.load(boxes + winner * 4 + 3)
their_area = (their_bottom - their_top) * (their_right - their_left)
height = tl.maximum(tl.minimum(bottom, their_bottom) - tl.maximum(top, their_top), 0.0)
width = tl.maximum(tl.minimum(right, their_right) - tl.maximum(left, their_left), 0.0)
shared = height * width
union = area + their_area - shared
# Most boxes share nothing, and a division of zero takes the slow path.
apart = (area <= 0) | (their_area <= 0) | ((shared == 0) & (union > 0))
overlap = tl.where(apart, 0.0, tl.div_rn(tl.where(apart, 1.0, shared), tl.where(apart, 1.0, union)))
weight = tl.where(overlap != overlap, undefined, libdevice.exp(decay * overlap * overlap))
score = tl.where((overlap > most_overlap) | (place == winner), out, score * weight)
score = tl.where(score > floor, score, out)
"""

_RANK = """
bits = (tl.minimum(score, first) + 0.0).to(tl.int32, bitcast=True)
ordered = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).to(tl.int64)
keys = tl.where(score > floor, (ordered << 32) | (0x7FFFFFFF - place).to(tl.int64), none)
best = rows.max_of_all(keys)
"""

_CHOOSE = """
tiles = tl.arange(0, {tiles})
hopes = tl.where(tiles * {tile} < total, -1 - none, none)
paid = tl.full([{tiles}], 0, tl.int32)
kept = tl.full([], 0, tl.int32)
hope = rows.max_of_all(hopes)
while (kept < {count}) & (hope > none):
    tl.debug_barrier()
    tile = rows.min_of_all(tl.where(hopes == hope, tiles, {tiles}))
    rival = rows.max_of_all(tl.where(tiles == tile, none, hopes))
    turn = rows.max_of_all(tl.where(tiles == tile, paid, 0))
    slots = lanes + tile * {tile}
    place = tl.load(places + slots, mask=slots < total, other=0)
    score = tl.load(current + slots, mask=slots < total, other=out)
    first = tl.load(scores + place)
    top = tl.load(boxes + place * 4)
    left = tl.load(boxes + place * 4 + 1)
    bottom = tl.load(boxes + place * 4 + 2)
    right = tl.load(boxes + place * 4 + 3)
    area = (bottom - top) * (right - left)
    while turn < kept:
        winner = tl.load(taken + turn)
        {penalise}
        turn = turn + 1
    {rank}
    while (kept < {count}) & (best > rival):
        winner = 0x7FFFFFFF - (best & 0x7FFFFFFF).to(tl.int32)
        tl.store(taken + kept + lanes * 0, place, mask=keys == best)
        tl.store(taken + {count} + kept + lanes * 0, score.to(tl.int32, bitcast=True), mask=keys == best)
        kept = kept + 1
        {penalise}
        {rank}
    tl.store(current + slots, score, mask=slots < total)
    hopes = tl.where(tiles == tile, best, hopes)
    paid = tl.where(tiles == tile, kept, paid)
    hope = tl.maximum(best, rival)
"""


def _lines(text: str) -> list[str]:
    """With each step that is named on a line of its own written out in its place."""
    steps = {"{penalise}": _PENALISE, "{rank}": _RANK, "{sweep}": _SWEEP, "{bucket}": _BUCKET}
    return [
        line[: -len(line.lstrip())] + inner
        for line in text.strip().splitlines()
        for inner in steps.get(line.strip(), line).strip().splitlines()
    ]


def write_suppression(kernel: Kernel, most_boxes: int, numbers: Numbers) -> Launch:
    (store,), (taken,) = kernel.stores, kernel.every(Taken)
    images, classes, size, count = taken.sizes
    tile = min(max(power_of_two(size), 32), most_boxes)
    stride = tile * (PACKED_TILES if size > tile else 1)
    lengths = (I32, size), (F32, size), (I32, size + stride)
    scratch = [Buffer(TensorType(dtype, (images, classes, length))) for dtype, length in lengths]
    buffers = [*(x.buffer for x in taken.sources), *scratch, store.buffer]
    source = Source(kernel, numbers)
    pointers = [source.pointer(Pointer(buffer)) for buffer in buffers]
    names = {
        **dict(zip(("boxes", "scores", "rules", "places", "current", "spare", "result"), pointers)),
        "classes": source.number(classes),
        "size": source.number(size),
        "count": source.number(count),
        "tile": tile,
        "tiles": max(power_of_two(-(-size // tile)), 2),
        "stride": stride,
    }
    for line in _lines(_PACK) + _lines(_SORT_ROUGHLY) * (size > tile) + _lines(_CHOOSE):
        source.line(line.format_map(names))
    return source.finish(images * classes, max(tile // (32 * BOXES_A_THREAD), 1))
