"""Ops that read shapes, or move elements to places that are known before the run."""

import math

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import COMPLEX, F16, FLOATS, I32, I64


def _index_dtype(g):
    return g.pick([I32, I32, I64])


def _with(shape, axis, size):
    changed = list(shape)
    changed[axis] = size
    return changed


@generates("Shape Size")
def shape(g, op):
    g.emit(op, g.operand(), out_type=_index_dtype(g))


@generates("ShapeN")
def shape_n(g, op):
    x = g.operand()
    g.emit(op, [x, *(g.operand(dtypes={x.dtype}) for _ in range(g.between(0, 2)))], out_type=_index_dtype(g))


@generates("Rank")
def rank(g, op):
    g.emit(op, g.operand())


@generates("EnsureShape")
def ensure_shape(g, op):
    x = g.operand()
    g.emit(op, x, shape=[None if g.chance(0.3) else size for size in x.shape])


@generates("Reshape", weight=8)
def reshape(g, op):
    x = g.operand()
    sizes = list(g.factors(x.size, g.between(x.size != 1, 5)))
    if sizes and g.chance(0.4):
        sizes[g.axis(len(sizes))] = -1
    g.emit(op, x, g.ints(sizes))


@generates("Transpose", weight=8)
@generates("ConjugateTranspose")
def transpose(g, op):
    # Grappler turns some conjugate transposes into a Conj, which fails for real numbers.
    dtypes = COMPLEX if op == "ConjugateTranspose" and g.chance(0.8) else None
    x = g.operand(least_rank=2 * g.chance(0.9), dtypes=dtypes)
    g.emit(op, x, g.ints(g.random.sample(range(x.rank), x.rank)))


@generates("ExpandDims")
def expand_dims(g, op):
    x = g.operand()
    g.emit(op, x, g.ints(g.axis(x.rank + 1)))


@generates("Squeeze")
def squeeze(g, op):
    x = g.operand()
    g.emit(op, x, axis=[axis for axis in g.axes(x.rank) if x.shape[axis] == 1])


@generates("BroadcastTo", weight=2)
def broadcast_to(g, op):
    x = g.operand()
    g.emit(op, x, g.ints([*g.shape(g.between(0, 1)), *(g.size() if n == 1 else n for n in x.shape)]))


@generates("Tile", weight=2)
def tile(g, op):
    x = g.operand()
    g.emit(op, x, g.ints([g.pick([1] * 9 + [2] * 6 + [3, 3, 0]) for _ in x.shape]))


@generates("Fill")
def fill(g, op):
    g.emit(op, g.ints(g.shape(g.between(0, 3))), g.like(g.dtype(), ()))


@generates("Range")
def range_(g, op):
    dtype = g.dtype()
    start, delta = g.between(-4, 4), g.pick([1, 1, 2, -1, -3, *([0.5, 0.3] if dtype in FLOATS else [])])
    if dtype.kind == "u":
        start, delta = abs(start), abs(delta)
    limit = start + delta * (g.size() + (0.5 if dtype in FLOATS else 0))
    fed_share = 1 if dtype == F16 else 0.4  # The op's shape function cannot read a float16 constant.
    bounds = [np.asarray(bound, dtype) for bound in (start, limit, delta)]
    g.emit(op, *(g.on_host(bound, fed_share) for bound in bounds))


@generates("BroadcastArgs BroadcastGradientArgs")
def broadcast_gradient_args(g, op):
    x, dtype = g.operand(), _index_dtype(g)
    g.emit(op, g.emit("Shape", x, out_type=dtype), g.ints(g.broadcast_shape(x.shape), dtype))


@generates("ConcatV2", weight=4)
def concat(g, op):
    x = g.operand(least_rank=1)
    axis = g.axis(x.rank)
    shapes = [x.shape if g.chance(0.5) else _with(x.shape, axis, g.size()) for _ in range(g.between(1, 3))]
    parts = [x, *(g.like(x.dtype, each) for each in shapes)]
    g.emit(op, g.random.sample(parts, len(parts)), g.ints(axis))


@generates("ConcatOffset")
def concat_offset(g, op):
    x = g.operand(least_rank=1)
    axis = g.axis(x.rank)
    others = [g.ints(_with(x.shape, axis, g.size()), I32) for _ in range(g.between(1, 2))]
    g.emit(op, g.ints(axis, I32), [g.emit("Shape", x), *others])


@generates("Pack", weight=2)
def pack(g, op):
    x = g.operand()
    g.emit(op, [x, *(g.like(x.dtype, x.shape) for _ in range(g.between(0, 2)))], axis=g.axis(x.rank + 1))


@generates("Unpack")
def unpack(g, op):
    x = g.operand(least_rank=1)
    if axes := [axis for axis in range(-x.rank, x.rank) if 0 < x.shape[axis] < 6]:
        axis = g.pick(axes)
        g.emit(op, x, num=x.shape[axis], axis=axis)


@generates("Split")
def split(g, op):
    x = g.operand(least_rank=1)
    axis = g.axis(x.rank)
    g.emit(op, g.ints(axis, I32), x, num_split=g.pick([n for n in range(1, 5) if x.shape[axis] % n == 0]))


@generates("SplitV")
def split_v(g, op):
    x = g.operand(least_rank=1)
    axis = g.axis(x.rank)
    cuts = sorted(g.between(0, x.shape[axis]) for _ in range(g.between(0, 2)))
    sizes = np.diff([0, *cuts, x.shape[axis]])
    if g.chance(0.4):
        sizes[g.axis(len(sizes))] = -1
    g.emit(op, x, g.ints(sizes), g.ints(axis, I32), num_split=len(sizes))


@generates("Slice", weight=2)
def slice_(g, op):
    x, dtype = g.operand(), _index_dtype(g)
    begin = [g.between(0, size // 2) for size in x.shape]
    sizes = [-1 if g.chance(0.4) else g.between(min(n, 1), n - start) for n, start in zip(x.shape, begin)]
    g.emit(op, x, g.ints(begin, dtype), g.ints(sizes, dtype))


def _subscripts(g, shape):
    """The columns and the masks of a strided slice, and the shape that it gives."""
    entries = []
    for size in shape:
        ends = [g.pick([None, None, g.between(-size - 1, size + 1)]) for _ in "be"]
        is_index = size and g.chance(0.2)
        entries.append(g.axis(size) if is_index else slice(*ends, g.pick([1, 1, 1, 2, 3, -1, -2])))
    if g.chance(0.4):
        start = g.between(0, len(entries))
        entries[start : g.between(start, len(entries))] = [...]
    if not entries or g.chance(0.2):
        entries.insert(g.between(0, len(entries)), None)
    rows, masks = [], dict.fromkeys(["begin", "end", "ellipsis", "new_axis", "shrink_axis"], 0)
    for position, entry in enumerate(entries):
        if isinstance(entry, slice):
            rows.append([entry.start or 0, entry.stop or 0, entry.step])
            masks["begin"] |= (entry.start is None) << position
            masks["end"] |= (entry.stop is None) << position
        else:
            rows.append([entry, entry + 1, 1] if isinstance(entry, int) else [0, 0, 1])
            masks[{None: "new_axis", ...: "ellipsis"}.get(entry, "shrink_axis")] |= 1 << position
    attrs = {f"{name}_mask": mask for name, mask in masks.items()}
    return list(zip(*rows)), attrs, np.empty(shape)[tuple(entries)].shape


@generates("StridedSlice", weight=5)
def strided_slice(g, op):
    x, dtype = g.operand(least_rank=g.chance(0.9)), _index_dtype(g)
    columns, masks, _ = _subscripts(g, x.shape)
    g.emit(op, x, *(g.ints(column, dtype) for column in columns), **masks)


@generates("StridedSliceGrad")
def strided_slice_grad(g, op):
    x, dtype = g.operand(least_rank=1), _index_dtype(g)
    columns, masks, sliced = _subscripts(g, x.shape)
    g.emit(op, *(g.ints(each, dtype) for each in (x.shape, *columns)), g.like(x.dtype, sliced), **masks)


@generates("TensorStridedSliceUpdate")
def strided_slice_update(g, op):
    x, dtype = g.operand(least_rank=1), _index_dtype(g)
    columns, masks, sliced = _subscripts(g, x.shape)
    value = g.like(x.dtype, sliced[g.pick([0, 0, 1]) :])
    g.emit(op, x, *(g.ints(column, dtype) for column in columns), value, **masks)


def _block(g, x):
    """A block's sizes, and starts that may have to be clamped."""
    sizes = [g.pick([size, g.between(min(size, 1), size)]) for size in x.shape]
    return sizes, np.array([g.between(-2, size + 1) for size in x.shape], _index_dtype(g))


@generates("XlaDynamicSlice")
def dynamic_slice(g, op):
    x = g.operand(least_rank=1)
    sizes, starts = _block(g, x)
    g.emit(op, x, g.on_host(starts, 0.7), g.constant(np.array(sizes, starts.dtype)))


@generates("XlaDynamicUpdateSlice")
def dynamic_update_slice(g, op):
    x = g.operand(least_rank=1)
    sizes, starts = _block(g, x)
    g.emit(op, x, g.like(x.dtype, sizes), g.on_host(starts, 0.7))


@generates("ReverseSequence")
def reverse_sequence(g, op):
    x = g.operand(least_rank=2)
    batch = g.between(0, x.rank - 1)
    along = g.pick([axis for axis in range(x.rank) if axis != batch])
    lengths = np.array([g.between(0, x.shape[along]) for _ in range(x.shape[batch])], _index_dtype(g))
    g.emit(op, x, g.on_host(lengths, 0.7), seq_dim=along, batch_dim=batch)


@generates("ReverseV2", weight=2)
def reverse(g, op):
    x = g.operand()
    g.emit(op, x, g.ints(g.axes(x.rank)))


@generates("Roll")
def roll(g, op):
    x = g.operand(least_rank=1)
    axes = [g.axis(x.rank) for _ in range(g.between(1, 3))]
    g.emit(op, x, g.ints([g.between(-7, 7) for _ in axes]), g.ints(axes))


@generates("Pad PadV2", weight=2)
def pad(g, op):
    x = g.operand()
    margins = g.ints(g.arrays.choice([0, 0, 0, 1, 2], (x.rank, 2)))
    g.emit(op, x, margins, *([g.like(x.dtype, ())] if op == "PadV2" else []))


@generates("MirrorPad MirrorPadGrad")
def mirror_pad(g, op):
    x, mode = g.operand(), g.pick(["REFLECT", "SYMMETRIC"])
    margins = [[g.between(0, max(min(n - (mode == "REFLECT"), 2), 0)) for _ in "ba"] for n in x.shape]
    if op == "MirrorPadGrad":
        x = g.like(x.dtype, [size + sum(pair) for size, pair in zip(x.shape, margins)])
    g.emit(op, x, g.ints(np.reshape(margins, (x.rank, 2))), mode=mode)


@generates("SpaceToDepth DepthToSpace")
def depth_blocks(g, op):
    x, block = g.operand(rank=4), g.pick([2, 2, 3])
    multiples = (1, block, block, 1) if op == "SpaceToDepth" else (1, 1, 1, block**2)
    if any(size % multiple for size, multiple in zip(x.shape, multiples)):
        x = g.fresh(x.dtype, [g.between(1, 2) * multiple for multiple in multiples])
    g.emit(op, x, block_size=block)


@generates("SpaceToBatchND")
def space_to_batch(g, op):
    x = g.operand(least_rank=2)
    block = [g.between(1, 3) for _ in range(g.between(1, min(x.rank - 1, 3)))]
    before = [g.between(0, 2) for _ in block]
    margins = [[low, -(low + size) % step] for low, size, step in zip(before, x.shape[1:], block)]
    g.emit(op, x, g.ints(block), g.ints(margins))


@generates("BatchToSpaceND")
def batch_to_space(g, op):
    x = g.operand(least_rank=2)
    count = g.between(1, min(x.rank - 1, 3))
    block = g.factors(g.pick([n for n in range(1, 9) if x.shape[0] % n == 0][-2:]), count)
    crops = [
        [g.between(0, math.ceil(size * step / 4)) for _ in "ba"] for size, step in zip(x.shape[1:], block)
    ]
    g.emit(op, x, g.ints(block), g.ints(crops))


@generates("DataFormatVecPermute")
def permute_format(g, op):
    source, target = g.random.sample(g.pick([["NHWC", "NCHW", "HWNC"], ["NDHWC", "NCDHW"]]), 2)
    sizes = (len(source) - 2 * g.chance(0.3), *([2] if g.chance(0.3) else []))
    g.emit(op, g.like(_index_dtype(g), sizes), src_format=source, dst_format=target)


@generates("MatrixBandPart")
def band_part(g, op):
    x, dtype = g.operand(least_rank=2), _index_dtype(g)
    g.emit(op, x, *(g.ints(g.between(-1, size), dtype) for size in x.shape[-2:]))


def _alignment(g):
    return g.pick(["LEFT_LEFT", "LEFT_RIGHT", "RIGHT_LEFT", "RIGHT_RIGHT"])


@generates("MatrixDiagPartV3")
def diagonal_part(g, op):
    x = g.operand(least_rank=2)
    k = sorted(g.between(min(1 - x.shape[-2], 0), max(x.shape[-1] - 1, 0)) for _ in range(g.between(1, 2)))
    g.emit(op, x, g.ints(k, I32), g.like(x.dtype, ()), align=_alignment(g))


@generates("MatrixDiagV3")
def diagonal_matrix(g, op):
    x, lower = g.operand(least_rank=1), g.between(-2, 1)
    k = [lower, lower + x.shape[-2] - 1] if x.rank > 1 and g.chance(0.5) else [lower]
    sizes = g.pick([(-1, -1), (-1, x.shape[-1] + 3), (x.shape[-1] + 3, -1)])
    g.emit(op, x, g.ints(k, I32), *(g.ints(n, I32) for n in sizes), g.like(x.dtype, ()), align=_alignment(g))
