"""Every tiling of a kernel without a product gives the same numbers."""

import numpy as np
import pytest

from test.support.kernels import build, check, on_both_devices, run
from test.support.numbers import Random, boolean, c64, f16, f32, i32
from tfbridge.backends.gpu.candidates.offers import default_launch
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.target import H100
from tfbridge.ir import ArgSort, Combine, Fn, Gather, Scan, Scatter, Window
from tfbridge.ir.types import BF16, BOOL, DTYPES, F32, FLOATS, I64, INTEGERS, REALS


def by_name(dtypes):
    return pytest.mark.parametrize("dtype", sorted(dtypes, key=str), ids=str)


def normalize(b, x, axes):
    def mean(y):
        return b.mul(b.reduce(Combine.SUM, y, axes), 1 / np.prod([x.shape[axis] for axis in axes]))

    d = b.sub(x, mean(x))
    return b.mul(d, b.apply(Fn.RSQRT, b.add(mean(b.mul(d, d)), 1e-5)))


@on_both_devices
@pytest.mark.parametrize(
    ("spec", "perm"),
    [
        (f32[67, 130], [1, 0]),
        (f16[2, 9, 8, 64], [0, 3, 1, 2]),
        (f16[3, 17, 4, 32], [0, 2, 1, 3]),
        (f32[5, 5, 5, 5, 5, 5], [5, 3, 1, 4, 0, 2]),
        (boolean[2, 31, 20, 3], [0, 3, 1, 2]),
        (c64[21, 34], [1, 0]),
    ],
)
def test_transposes_are_exact(backend, spec, perm):
    check(backend, lambda b, x: b.transpose(x, perm), spec, kernels=["pointwise"], tolerance=0)


def awkward_values(dtype):
    if dtype in FLOATS:
        return np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 1.5, 2.5, -3.25, 7, np.inf, -np.inf, np.nan]).astype(
            dtype
        )
    if dtype in INTEGERS:
        return np.array([0, 1, 2, 7, -1, -3, -8, np.iinfo(dtype).max // 2, 100]).astype(dtype)
    return np.array([True, False])


@on_both_devices
@by_name(REALS | {BOOL})
def test_every_function(backend, dtype):
    def apply_all(b, x, y):
        fns = [fn for fn in Fn if dtype in fn.dtypes and fn not in (Fn.SELECT, Fn.COMPLEX)]
        return tuple(b.apply(fn, *(x, y)[: fn.arity]) for fn in fns)

    check(backend, apply_all, *np.meshgrid(awkward_values(dtype), awkward_values(dtype)), choices=[0])


@on_both_devices
@by_name(DTYPES)
def test_every_cast(backend, dtype):
    x = np.array([0, 1, 2.5, 7.75, 100.1]).astype(np.float32 if dtype == BF16 else dtype).astype(dtype)
    check(
        backend,
        lambda b, x: tuple(b.cast(x, to) for to in sorted(DTYPES, key=str)),
        x,
        tolerance=0,
        choices=[0],
    )


@on_both_devices
@by_name(REALS | {BOOL})
def test_every_reduction(backend, dtype):
    def reduce_all(b, x):
        return tuple(b.reduce(c, x, [axis]) for c in Combine if dtype in c.dtypes for axis in (0, 1))

    x = Random(dtype)[19, 5].draw(0)
    if dtype in FLOATS:
        x[3, 2] = np.nan
    check(backend, reduce_all, x, choices=[0])


@on_both_devices
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((9, 200), [1]), ((3, 40, 37), [1]), ((2, 50, 4, 10), [1, 3]), ((2, 17000), [1]), ((1200, 24), [0])],
)
def test_a_norm_is_one_kernel(backend, shape, axes):
    check(backend, lambda b, x: normalize(b, x, axes), f32[shape], kernels=["reduction"])


@on_both_devices
@pytest.mark.parametrize(("shape", "axes"), [((3, 70001), [1]), ((4099, 32), [0]), ((300, 2, 301), [0, 2])])
def test_few_long_rows_are_split_across_blocks(backend, shape, axes):
    def sums(b, x):
        return b.reduce(Combine.SUM, b.apply(Fn.EXP, x), axes)

    check(backend, sums, f32[shape], kernels=["reduction"], choices=["in stages"])


@on_both_devices
@pytest.mark.parametrize(("shape", "axis"), [((5, 33), 1), ((33, 20), 0), ((2, 40000), 1)])
def test_scans(backend, shape, axis):
    check(backend, lambda b, x: b.emit(Scan(Combine.SUM, axis), x), i32[shape], kernels=["scan"])


@on_both_devices
def test_pooling_is_one_kernel(backend):
    def pool(b, x):
        padded = b.pad(x, [0, 1, 1, 0], [0, 1, 1, 0], -np.inf)
        return b.reduce(Combine.MAX, b.emit(Window(2, 3, 2), b.emit(Window(1, 3, 2), padded)), [4, 5])

    check(backend, pool, f32[2, 9, 8, 16], kernels=["reduction"], tolerance=0)


@on_both_devices
def test_gather_clamps_and_scatter_drops_indices_out_of_range(backend):
    def both(b, table, indices, updates):
        spread = b.broadcast(b.reshape(indices, [6, 1]), [6, 20])
        return b.emit(Gather(0), table, spread), b.emit(Scatter(Combine.SUM, 0), table, spread, updates)

    check(backend, both, f32[5, 20], np.array([4, -1, 2, 2, 5, 2**63 - 1], I64), f32[6, 20])


@on_both_devices
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "uint64"])
def test_scatters_keep_the_extremes(backend, dtype):
    def both(b, *operands):
        return tuple(b.emit(Scatter(combine, 0), *operands) for combine in (Combine.MAX, Combine.MIN))

    updates = f32[30, 4].draw(0) * 50
    updates[::7, 0] = 0 if dtype == "uint64" else np.nan
    table, updates = (x.astype(I64 if dtype == "uint64" else x.dtype) for x in (updates[:9], updates))
    check(backend, both, table.astype(dtype), i32[30, 4], updates.astype(dtype), tolerance=0, choices=[0])


@on_both_devices
@pytest.mark.parametrize("length", [13, 700])
def test_sorting(backend, length):
    check(backend, lambda b, x: b.emit(ArgSort(length), x), i32[2, length], choices=[0])


@on_both_devices
def test_a_wide_concatenation_is_written_in_place_by_its_parts(backend):
    def stacked(b, *parts):
        return b.cast(b.concat([b.reduce(Combine.SUM, part, [1]) for part in parts], 1), F32)

    check(backend, stacked, *[f32[3, 20]] * 10, kernels=["reduction"], choices=[0])


@on_both_devices
@pytest.mark.parametrize("fn", [Fn.ERF, Fn.ERFC])
def test_the_error_function_is_within_one_step_for_every_float16(backend, fn):
    x = np.arange(2**16, dtype="uint16").view("float16")
    graph, arrays = build(lambda b, x: b.apply(fn, x), x)
    (result,) = run(backend, graph, arrays)
    exact = fn.meaning(x.astype("float64"))
    assert np.array_equal(np.isnan(result), np.isnan(x))
    assert (np.abs(result - exact)[~np.isnan(x)] <= np.spacing(np.abs(result[~np.isnan(x)]))).all()


@on_both_devices
def test_many_small_parts_of_one_result_are_one_kernel(backend):
    def side_by_side(b, *parts):
        return b.concat([b.mul(part, part) for part in parts], 1)

    check(backend, side_by_side, *[f32[5, 3]] * 12, kernels=["pointwise"])


@on_both_devices
def test_pairs_are_transposed_in_tiles_that_span_both_directions(backend):
    check(backend, lambda b, x: b.transpose(x, [1, 0, 2]), f32[70, 50, 2], choices=["crossed"])


@on_both_devices
@pytest.mark.parametrize("fn", [Fn.ERF, Fn.ERFC])
def test_the_error_function_is_within_one_step_for_every_bfloat16(backend, fn):
    x = np.arange(2**16, dtype="uint16").view(BF16)
    (result,) = run(backend, *build(lambda b, x: b.apply(fn, x), x))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(result.astype("float64"), fn.meaning(x.astype("float64")), 2**-7, 2**-125)


@on_both_devices
@pytest.mark.parametrize(("starts", "is_one_load"), [((0, 1), True), ((2, 3), True), ((1, 2), False)])
def test_neighbours_that_fill_a_word_are_loaded_together(backend, starts, is_one_load):
    def difference(b, x):
        return b.sub(*(b.slice_axis(x, 1, range(start, start + 130, 2)) for start in starts))

    check(backend, difference, f32[67, 134], kernels=["pointwise"], tolerance=0)
    check(backend, difference, i32[67, 134], kernels=["pointwise"], tolerance=0)
    (kernel,) = lower(build(difference, f32[67, 134])[0]).kernels
    assert (default_launch(kernel, H100, Numbers()).call.code.text.count("tl.load(") == 1) == is_one_load
