"""Ops that only move elements, so their results are exact."""

import functools
import itertools

import numpy as np
import pytest

from test.support import oracle
from test.support.numbers import f32
from test.support.oracle import tf
from test.translate import helpers
from test.translate.helpers import raw, rounded_once

check = functools.partial(oracle.check, tolerance=0)
check_dtypes = functools.partial(helpers.check_dtypes, tolerance=0)
NONE = np.int32([])


ON_A_2_BY_4_BY_4_BY_4 = {
    "BatchToSpaceND": lambda x: raw.BatchToSpaceND(x, [2], [[1, 2]]),
    "BroadcastTo": lambda x: raw.BroadcastTo(x[:, :1], [2, 2, 3, 4, 4]),
    "ConcatV2": lambda x: raw.ConcatV2([x, x[:, 1:3]], 1),
    "DepthToSpace": lambda x: raw.DepthToSpace(x, block_size=2),
    "EnsureShape": lambda x: raw.EnsureShape(x, shape=[2, None, 4, None]),
    "ExpandDims": lambda x: raw.ExpandDims(x, -2),
    "Fill": lambda x: raw.Fill([2, 3], x[1, 2, 3, 0]),
    "Identity": raw.Identity,
    "MirrorPad": lambda x: raw.MirrorPad(x[0, 0], [[1, 3], [2, 0]], mode="REFLECT"),
    "OnesLike": raw.OnesLike,
    "Pack": lambda x: raw.Pack([x[0], x[1]], axis=-2),
    "Pad": lambda x: raw.Pad(x[0, 0], [[1, 0], [2, 3]]),
    "PadV2": lambda x: raw.PadV2(x[0, 0], [[0, 2], [1, 1]], x[1, 1, 1, 1]),
    "PreventGradient": raw.PreventGradient,
    "Reshape": lambda x: raw.Reshape(x, [8, -1]),
    "ReverseV2": lambda x: raw.ReverseV2(x, [-1, 1]),
    "Roll": lambda x: raw.Roll(x, [1, -5], [1, 3]),
    "Slice": lambda x: raw.Slice(x, [1, 0, 1, 2], [1, -1, 2, -1]),
    "Snapshot": raw.Snapshot,
    "SpaceToBatchND": lambda x: raw.SpaceToBatchND(x, [3], [[1, 1]]),
    "SpaceToDepth": lambda x: raw.SpaceToDepth(x, block_size=2),
    "Split": lambda x: raw.Split(2, x, num_split=2),
    "SplitV": lambda x: raw.SplitV(x, [1, -1], -1, num_split=2),
    "Squeeze": lambda x: raw.Squeeze(x[:1]),
    "StopGradient": raw.StopGradient,
    "StridedSlice": lambda x: x[1, ::-2, ..., 1:],
    "StridedSliceGrad": lambda x: raw.StridedSliceGrad([9, 5], [1, 4], [8, 0], [2, -1], x[0, 0]),
    "Tile": lambda x: raw.Tile(x[0, 0], [2, 3]),
    "Unpack": lambda x: raw.Unpack(x, num=2, axis=0),
    "ZerosLike": raw.ZerosLike,
}


@pytest.mark.parametrize("op", ON_A_2_BY_4_BY_4_BY_4)
def test_dtypes(op):
    check_dtypes(op, ON_A_2_BY_4_BY_4_BY_4[op], (2, 4, 4, 4))


def test_identity_n_with_mixed_dtypes():
    check(lambda *x: raw.IdentityN(x), f32[2], np.int8([[1]]), True)


def test_constants_of_every_dtype():
    check_dtypes("Const", lambda x: tf.stack([x, tf.constant(np.arange(3).astype(x.dtype.name))]), (3,))


@pytest.mark.parametrize("shape", [(), (2, 0), (2, 3, 4)], ids=str)
def test_shape_queries(shape):
    def queries(x):
        types = {"out_type": "int32"}, {"out_type": "int64"}
        return raw.Rank(x), [
            (raw.Shape(x, **t), raw.Size(x, **t), raw.ShapeN([x, x[None]], **t)) for t in types
        ]

    check(queries, f32[shape], dynamic=True)


@pytest.mark.parametrize(
    ("shape", "target"),
    [
        ((1, 1), []),
        ((), [1, -1]),
        ((6, 4), [2, -1, 3]),
        ((0, 4), [-1, 2]),
        ((0, 6), [0, -1, 2]),
        ((3, 0), [0, 5]),
    ],
    ids=str,
)
def test_reshape_to_a_fed_shape(shape, target):
    check(raw.Reshape, f32[shape], np.int64(target), dynamic=True)


def test_expand_dims_and_squeeze():
    def both(x):
        squeezed = [raw.Squeeze(x, axis=axes) for axes in ([], [0], [-2], [0, 2], [2, -2])]
        return squeezed, [raw.ExpandDims(x, axis) for axis in (-5, -1, 0, 4, [2])]

    check(both, f32[1, 3, 1, 2], dynamic=True)


SUBSCRIPTS = np.s_[
    -1,
    ::-1,
    ...,
    None,
    1:1,
    3:1,
    -99:99,
    99:-99:-2,
    (..., 2),
    (1, 2, 3),
    (None, 0, ..., None, slice(None, None, -3)),
    (slice(1, None, 2), None, slice(-2, None), -4),
    (slice(None), slice(3, 0, -1), slice(None, None, 9)),
]


def test_strided_slices():
    check(lambda x: [x[subscript] for subscript in SUBSCRIPTS], f32[4, 5, 6], dynamic=True)


def test_strided_slice_gradients():
    def gradients(x):
        with tf.GradientTape(persistent=True) as tape:
            tape.watch(x)
            slices = [x[subscript] for subscript in SUBSCRIPTS]
        return [tape.gradient(y, x, y) for y in slices]

    check(gradients, f32[4, 5, 6], dynamic=True)


def test_strided_slice_with_random_masks():
    """Masks that overlap, which Python's syntax cannot spell."""
    rng, x, cases = np.random.default_rng(0), f32[3, 4, 5].draw(0), []
    while len(cases) < 40:
        count = rng.integers(1, 5)
        bounds = *rng.integers(-6, 7, (2, count)), rng.choice([-2, -1, 1, 1, 1, 3], count)
        masks = {f"{name}_mask": rng.integers(16) for name in ("begin", "end", "new_axis", "shrink_axis")}
        masks["ellipsis_mask"] = rng.choice([0, 0, 1, 2, 4])
        try:
            raw.StridedSlice(x, *bounds, **masks)
        except tf.errors.InvalidArgumentError:
            continue
        cases.append((bounds, masks))
    check(lambda x: [raw.StridedSlice(x, *bounds, **masks) for bounds, masks in cases], x)


@pytest.mark.parametrize(
    ("begin", "size"), [([0, 0], [-1, -1]), ([3, 1], [0, 2]), ([1, 4], [2, -1])], ids=str
)
def test_slice_with_fed_bounds(begin, size):
    check(raw.Slice, f32[3, 4], np.int64(begin), np.int64(size))


def test_joins_and_cuts_with_empty_parts():
    def parts(x, nothing):
        return (
            raw.ConcatV2([nothing, x, nothing, x], -1),
            raw.ConcatV2([nothing, nothing], 0),
            raw.Pack([nothing, nothing], axis=1),
            raw.Pack([x], axis=2),
            raw.Split(1, nothing, num_split=3),
            raw.Split(0, x, num_split=1),
            raw.SplitV(x, [0, 4, -1], 1, num_split=3),
            raw.Unpack(x, num=4, axis=-1),
            raw.Unpack(nothing, num=3),
        )

    check(parts, f32[3, 4], f32[3, 0])


def test_concat_of_many_parts():
    check(lambda *x: raw.ConcatV2(x, 1), *(f32[2, size % 3 + 1, 2] for size in range(40)))


def test_concat_offset():
    check(lambda *shapes: raw.ConcatOffset(-2, shapes), *np.int32([[2, 3, 5], [2, 0, 5], [2, 7, 5]]))


def test_roll_and_reverse():
    def moved(x):
        rolls = [(1, 0), (-7, -1), ([1, 2], [1, 1]), ([3, 0], [0, 1])]
        return [raw.Roll(x, *roll) for roll in rolls], [raw.ReverseV2(x, axes) for axes in (NONE, [0, -1])]

    check(moved, f32[3, 4])
    check(moved, f32[0, 4])
    check(lambda x: raw.ReverseV2(x, NONE) + 1, f32[()])


def test_pads():
    def padded(x, nothing, scalar):
        return (
            raw.Pad(x, [[0, 0], [0, 0]]),
            raw.Pad(nothing, np.int64([[1, 1], [0, 2]])),
            raw.Pad(scalar, np.zeros((0, 2), np.int32)),
            raw.PadV2(x, [[2, 0], [0, 1]], -np.inf),
            raw.PadV2(raw.Pad(x, [[1, 1], [1, 1]]), [[1, 0], [0, 1]], scalar),
            raw.MirrorPad(x, [[3, 1], [0, 4]], mode="SYMMETRIC"),
            raw.MirrorPad(x, [[2, 2], [3, 0]], mode="REFLECT"),
        )

    check(padded, f32[3, 4], f32[0, 2], f32[()])


def test_repeats():
    def repeated(x, scalar):
        tiles = [raw.Tile(x, counts) for counts in ([1, 1, 1], [2, 3, 1], [1, 0, 2])]
        stretched = [raw.BroadcastTo(x, shape) for shape in ([2, 1, 3], [2, 0, 3], [2, 2, 4, 3])]
        return tiles, stretched, raw.Tile(scalar, NONE), [raw.Fill(dims, scalar) for dims in (NONE, [0, 2])]

    check(repeated, f32[2, 1, 3], f32[()])


@pytest.mark.parametrize(
    ("block", "margins"),
    [([2, 3], [[0, 0], [0, 0]]), ([3, 1], [[2, 0], [1, 0]]), ([1, 4, 2], [[0, 0], [1, 1], [0, 0]])],
    ids=str,
)
def test_space_to_batch_and_back(block, margins):
    def there_and_back(x):
        batches = raw.SpaceToBatchND(x, block, margins)
        return batches, raw.BatchToSpaceND(batches[::-1], block, margins)

    check(there_and_back, f32[2, 4, 6, 2])


@pytest.mark.parametrize("shape", [(2, 3, 6, 18), (0, 3, 3, 9)], ids=str)
def test_depth_and_space_in_blocks_of_three(shape):
    check(lambda x: (raw.SpaceToDepth(x, block_size=3), raw.DepthToSpace(x, block_size=3)), f32[shape])


@pytest.mark.parametrize(
    ("source", "target"), [("NHWC", "NCHW"), ("NCHW", "WHCN"), ("NDHWC", "NCDHW"), ("NCDHW", "NWHDC")]
)
def test_data_format_vec_permute(source, target):
    def permuted(*vectors):
        return [raw.DataFormatVecPermute(x, src_format=source, dst_format=target) for x in vectors]

    count = len(source)
    check_dtypes("DataFormatVecPermute", permuted, (count,), (count, 2), (count - 2,), (count - 2, 2))


@pytest.mark.parametrize("bounds", [(0, 7, 1), (3, 18, 4), (5, -6, -3), (2, 2, 1)], ids=str)
def test_range(bounds):
    check_dtypes("Range", raw.Range, *(functools.partial(np.array, bound) for bound in bounds))


@pytest.mark.parametrize("bounds", [(0, 1, 0.1), (1, -0.3, -0.07), (0.1, 0.4, 0.1)], ids=str)
def test_range_of_fractions(bounds):
    operands = (functools.partial(np.array, bound) for bound in bounds)
    helpers.check_dtypes(helpers.floats_of("Range"), raw.Range, *operands)


def test_broadcast_gradient_args():
    shapes = [NONE, [1], [3], [1, 1], [2, 3], [2, 1], [1, 3], [4, 1, 1], [0, 1, 3]]
    pairs = [pair for pair in itertools.product(shapes, repeat=2) if not {4, 0} <= {*pair[0], *pair[1]}]
    check(lambda: [raw.BroadcastGradientArgs(*pair) for pair in pairs])


@pytest.mark.parametrize(
    ("mode", "paddings"), [("REFLECT", [[2, 1], [0, 0], [1, 3]]), ("SYMMETRIC", [[2, 2], [1, 0], [0, 4]])]
)
def test_mirror_pad_gradient(mode, paddings):
    def gradient(x):
        return raw.MirrorPadGrad(x, paddings, mode)

    check_dtypes("MirrorPadGrad", gradient, (6, 2, 8), reference=rounded_once(gradient))
