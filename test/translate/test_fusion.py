"""TensorFlow programs, and the most launches that each may take on the GPU."""

import pytest

from test.support.numbers import f32
from test.support.oracle import check, tf


def standardized(x, axis):
    centred = x - tf.reduce_mean(x, axis, keepdims=True)
    variance = tf.reduce_mean(centred * centred, axis, keepdims=True)
    return centred * tf.math.rsqrt(variance + 1e-5)


def swap_last(x):
    return tf.transpose(x, [0, 2, 1])


def to_channels_last(x):
    return tf.transpose(x, [0, 2, 3, 1])


def test_sum_in_a_wider_type():
    def wide_sum(x, y):
        return tf.cast(tf.cast(x, tf.float64) + tf.cast(y, tf.float64), tf.float32)

    check(wide_sum, f32[2, 3], f32[2, 3], kernels=1)


def test_value_used_on_two_paths():
    def diamond(x, y):
        total = x + y
        return (total + x) * (total + y)

    check(diamond, f32[2, 3], f32[2, 3], kernels=1)


def test_several_outputs_share_a_launch():
    def outputs(x, y, z):
        total = x + y
        return total, total * x, x - z

    check(outputs, f32[2, 3], f32[2, 3], f32[2, 3], kernels=1)


@pytest.mark.parametrize(
    ("view", "before", "after"),
    [
        (swap_last, f32[3, 16, 10], f32[3, 10, 16]),
        (lambda x: tf.reshape(swap_last(x), [3, 40, 2, 2]), f32[3, 16, 10], f32[3, 40, 2, 2]),
        (lambda x: tf.reshape(x, [3, 7, 2, 5]), f32[6, 35], f32[3, 7, 2, 5]),
    ],
    ids=["transpose", "transpose_and_reshape", "reshape_without_common_axes"],
)
def test_pointwise_work_on_both_sides_of_a_view(view, before, after):
    check(lambda x, y, scale: view(x + y) * scale, before, before, after, kernels=1)


def test_activation_between_a_reshape_and_a_transpose():
    def shuffled(x, residual):
        active = tf.nn.relu(tf.reshape(x, [2, 2, 2, 2, 5, 5]))
        return tf.transpose(active, [0, 4, 5, 1, 2, 3]) + residual

    check(shuffled, f32[2, 8, 5, 5], f32[2, 5, 5, 2, 2, 2], kernels=1)


def test_outputs_in_different_layouts():
    def both(x, gate, residual):
        gated = x * gate
        return gated, tf.nn.relu(to_channels_last(gated) + residual)

    check(both, f32[2, 64, 4, 4], f32[2, 64, 4, 4], f32[2, 4, 4, 64], kernels=1)


def test_function_after_padding_applies_to_the_border_too():
    check(lambda x: tf.exp(tf.pad(x, [[1, 1], [1, 1]])), f32[30, 30], kernels=1)


def test_sum_along_a_transposed_axis():
    check(lambda x, y: tf.tanh(tf.reduce_sum(swap_last(x * y), 2)), *[f32[8, 16, 32]] * 2, kernels=1)


def test_softmax():
    check(tf.nn.softmax, f32[64, 1000], kernels=1)


def test_layer_norm():
    check(lambda x, gain, bias: standardized(x, 2) * gain + bias, f32[4, 16, 768], *[f32[768]] * 2, kernels=1)


def test_layer_norm_over_the_channels_of_a_channels_first_image():
    def norm(image):
        return tf.transpose(standardized(to_channels_last(image), 3), [0, 3, 1, 2])

    check(norm, f32[2, 32, 6, 6], kernels=1)


def test_two_sums_over_the_same_rows():
    check(lambda x: tf.reduce_sum(x, 1) + tf.reduce_sum(x * x, 1), f32[64, 256], kernels=1)


def test_group_norm_with_a_residual():
    def norm(x, residual):
        return tf.reshape(standardized(tf.reshape(x, [2, 4, 640]), 2), x.shape) + residual

    check(norm, f32[2, 40, 8, 8], f32[2, 40, 8, 8], kernels=1)


def test_rms_norm_applied_after_its_rows_are_split():
    def norm(x, gain):
        inverse = tf.math.rsqrt(tf.reduce_mean(x * x, 2, keepdims=True))
        return tf.reshape(x, [8, 1, 8, 1, 32]) * tf.reshape(inverse, [8, 1, 1, 1, 1]) * gain

    check(norm, f32[8, 1, 256], f32[8, 1, 32], kernels=1)


def test_product_takes_in_the_transposes_on_all_three_sides():
    check(lambda x, y: swap_last(swap_last(x) @ swap_last(y)), f32[8, 64, 32], f32[8, 128, 64], kernels=1)


def test_scaled_scores_of_split_heads():
    def scores(*projections):
        queries, keys = (tf.transpose(tf.reshape(x, [2, 32, 4, 16]), [0, 2, 1, 3]) for x in projections)
        return queries @ tf.transpose(keys, [0, 1, 3, 2]) * 0.25

    check(scores, f32[2, 32, 64], f32[2, 32, 64], kernels=1)


def test_activation_joins_the_product_across_views():
    def merged_heads(x, y):
        return tf.nn.relu(tf.reshape(tf.transpose(x @ y, [1, 0, 2]), [32, 256]))

    check(merged_heads, f32[4, 32, 16], f32[4, 16, 64], kernels=1)


def test_function_of_a_viewed_constant_costs_no_launch():
    def projected(x):
        table = tf.reshape(tf.range(128.0) / 99, [8, 16])
        return x @ tf.tanh(tf.transpose(table))

    check(projected, f32[4, 32, 16], kernels=1)


def test_sums_along_different_axes_may_take_a_launch_each():
    check(lambda x: tf.reduce_sum(x - tf.reduce_sum(x, 2, keepdims=True), 1), f32[16, 49, 64], kernels=2)


def test_row_sum_read_from_other_rows():
    check(lambda x: x - tf.transpose(tf.reduce_sum(x, 1, keepdims=True)), f32[128, 128], kernels=2)


def test_pointwise_work_on_both_sides_of_a_scan_makes_no_cycle():
    def around_scan(x, y):
        weights = tf.exp(x + y)
        return weights + tf.cumsum(weights, 1)

    check(around_scan, f32[64, 64], f32[64, 64], kernels=3)


def test_centring_a_whole_matrix():
    check(lambda x: x - tf.reduce_mean(x, [0, 1], keepdims=True), f32[512, 512], kernels=3)


@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("reduce", [tf.reduce_mean, tf.reduce_sum, tf.reduce_max], ids=lambda f: f.__name__)
def test_a_reduction_in_steps(reduce, keepdims):
    def twice(x):
        return reduce(reduce(x, 1, keepdims=keepdims), -2, keepdims=keepdims)

    check(twice, f32[2, 5, 1, 7, 12], kernels=1)


def test_a_group_s_mean_in_steps():
    def centred(x):
        groups = tf.reshape(x, [2, 25, 3, 4])
        mean = tf.reduce_mean(tf.reduce_mean(groups, 1, keepdims=True), 3, keepdims=True)
        return tf.reshape(groups - mean, x.shape)

    check(centred, f32[2, 5, 5, 12], kernels=1)


def test_reductions_of_two_kinds_or_with_a_shared_middle_keep_their_meaning():
    def mixed(x):
        sums, means = tf.reduce_sum(x, 1), tf.reduce_mean(x * x, 0)
        return (
            tf.reduce_max(sums, 0),
            means,
            tf.reduce_mean(means, 1),
            tf.reduce_max(tf.reduce_max(x, 2) / -2, 0),
        )

    check(mixed, f32[4, 5, 6])


@pytest.mark.parametrize("equation", ["bsd,bsd->bs", "bsd,bsd->sb", "bds,bds->bs"])
def test_rms_norm_by_einsum(equation):
    def normalized(x):
        squares = tf.einsum(equation, x, x)
        rows = tf.transpose(squares) if equation.endswith("sb") else squares
        return x * tf.expand_dims(tf.math.rsqrt(rows / 20), equation.index("d"))

    check(normalized, f32[3, 4, 20], kernels=1)
