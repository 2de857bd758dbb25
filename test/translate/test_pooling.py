import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, tf
from test.translate.helpers import INF, NAN, channels_first, channels_last, check_dtypes, raw, rounded_once

WINDOWS = {
    "tiling": ((2, 2), (2, 2), "VALID"),
    "overlapping": ((3, 3), (2, 2), "SAME"),
    "dense": ((3, 2), (1, 1), "SAME"),
    "with_gaps": ((1, 2), (3, 4), "VALID"),
    "with_gaps_and_padding": ((2, 2), (3, 4), "SAME"),
    "whole_image": ((7, 8), (1, 1), "VALID"),
}


def attrs(window, strides, padding, first=False):
    """`first` puts the channels first."""
    spatial = "DHW"[-len(window) :]
    ksize, strides = ([1, 1, *sizes] if first else [1, *sizes, 1] for sizes in (window, strides))
    data_format = f"NC{spatial}" if first else f"N{spatial}C"
    return {"ksize": ksize, "strides": strides, "padding": padding, "data_format": data_format}


def max_pool(x, **attrs):
    y = raw.MaxPool(x, **attrs)
    return y, raw.MaxPoolGrad(x, y, y, **attrs)


def average_pool(x, **attrs):
    op = "AvgPool3D" if x.shape.rank == 5 else "AvgPool"
    y = raw[op](x, **attrs)
    return y, raw[f"{op}Grad"](x.shape, y, **attrs)


def volume_pools(x, **attrs):
    return raw.MaxPool3D(x, **attrs), *average_pool(x, **attrs)


def check_both_layouts(pool, x, *window):
    def last(x):
        return pool(x, **attrs(*window))

    def both(x):
        return last(x), [channels_last(y) for y in pool(channels_first(x), **attrs(*window, first=True))]

    check(both, x, reference=lambda x: [last(x)] * 2)


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize("pool", [max_pool, average_pool])
def test_result_and_gradient(pool, window):
    check_both_layouts(pool, f32[2, 7, 8, 3], *WINDOWS[window])


def test_a_window_larger_than_the_image():
    window = (9, 9), (5, 5), "SAME"
    check_both_layouts(max_pool, f32[2, 7, 8, 3], *window)

    def by_linearity(x):
        """Without oneDNN, TensorFlow's AvgPoolGrad miscounts a window that overhangs both ends."""
        shares = raw.AvgPool(tf.reshape(tf.eye(56), [56, 7, 8, 1]), **attrs(*window))
        y = raw.AvgPool(x, **attrs(*window))
        return y, tf.reshape(tf.einsum("phw,nhwc->npc", shares[..., 0], y), x.shape)

    check(lambda x: average_pool(x, **attrs(*window)), f32[2, 7, 8, 3], reference=by_linearity)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_volumes(padding):
    check_both_layouts(volume_pools, f32[1, 5, 4, 6, 2], (3, 2, 2), (2, 1, 3), padding)


@pytest.mark.parametrize(
    ("op", "pool", "rank"),
    [("MaxPool", max_pool, 2), ("AvgPool", average_pool, 2), ("MaxPool3D", volume_pools, 3)],
)
def test_dtypes(op, pool, rank):
    def run(x):
        return pool(x, **attrs((3,) * rank, (2,) * rank, "SAME"))

    check_dtypes(op, run, (1, *(4,) * rank, 2), reference=rounded_once(run))


def test_explicit_padding():
    padded = attrs((3, 3), (2, 1), "EXPLICIT") | {"explicit_paddings": [0, 0, 2, 1, 0, 2, 0, 0]}
    check(lambda x: max_pool(x, **padded), f32[1, 5, 6, 2])


def test_padding_never_wins_and_the_first_of_equals_takes_the_gradient():
    check(lambda x: max_pool(x, **attrs(*WINDOWS["overlapping"])), np.full((1, 5, 4, 1), -3, np.float32))


@pytest.mark.parametrize("pool", [max_pool, average_pool])
def test_special_values(pool):
    """In float64, because TensorFlow's float32 pools treat NaN differently with and without oneDNN."""
    image = np.float64([[NAN, 1, 2, NAN, -INF, -INF, INF, 1], [2, 0, 1, 0, -INF, -INF, 0, -INF]])
    check(lambda x: pool(x, **attrs(*WINDOWS["tiling"]))[0], image[None, ..., None])


@pytest.mark.parametrize("pool", [max_pool, average_pool])
def test_empty_batch(pool):
    check(lambda x: pool(x, **attrs(*WINDOWS["tiling"])), f32[0, 4, 4, 2])


def test_unknown_sizes():
    check(
        lambda x: tf.nn.avg_pool1d(tf.nn.max_pool1d(x, 3, 2, "SAME"), 2, 1, "SAME"),
        f32[2, 9, 3],
        dynamic=True,
    )


def fed_max_pool(x, ksize, strides, **attrs):
    y = raw.MaxPoolV2(x, ksize, strides, **attrs)
    return y, raw.MaxPoolGradV2(x, y, y, ksize, strides, **attrs)


@pytest.mark.parametrize("window", ["overlapping", "with_gaps"])
def test_a_window_that_is_an_input(window):
    check_both_layouts(fed_max_pool, f32[2, 7, 8, 3], *WINDOWS[window])


def test_a_fed_window_in_every_dtype():
    window = np.int32([1, 2, 3, 1]), np.int32([1, 2, 2, 1])
    check_dtypes("MaxPoolV2", lambda *x: fed_max_pool(*x, padding="SAME"), (1, 4, 5, 2), *window)


def max_pool_3d_gradient(x, **attrs):
    y = raw.MaxPool3D(x, **attrs)
    return [raw.MaxPool3DGrad(x, y, y, **attrs)]


@pytest.mark.parametrize(
    "window",
    [((2, 2, 2), (2, 2, 2), "VALID"), ((3, 2, 3), (2, 1, 2), "SAME"), ((1, 2, 1), (2, 3, 3), "VALID")],
)
def test_gradient_of_a_volume(window):
    check_both_layouts(max_pool_3d_gradient, f32[2, 4, 5, 5, 2], *window)


def test_every_tie_in_a_volume_gets_the_gradient():
    """TensorFlow's own kernel does that. oneDNN's picks one."""
    x = np.array([1, 1, 0, 1, 2, -1, 2, 0]).reshape(1, 2, 2, 2, 1)
    expected = np.array([1, 1, 0, 1, 2, 0, 2, 0]).reshape(x.shape)
    check_dtypes(
        "MaxPool3DGrad",
        lambda x: max_pool_3d_gradient(x, **attrs((1, 2, 2), (1, 1, 1), "VALID")),
        x.tolist(),
        reference=lambda x: tf.cast(expected, x.dtype),
    )
