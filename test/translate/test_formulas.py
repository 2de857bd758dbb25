"""A translator's formula leaves the range, or cancels, only where TensorFlow's does."""

import numpy as np

from test.support.numbers import f32
from test.support.oracle import check
from test.translate.helpers import raw


def test_a_batch_norm_subtracts_a_large_mean_before_it_scales():
    def norm(*inputs):
        return raw.FusedBatchNormV3(*inputs, epsilon=0.001, is_training=False)[0]

    def spelled_out(x, scale, offset, mean, variance):
        return (x - mean) * (scale / (variance + 0.001) ** 0.5) + offset

    x, mean, variance = f32[2, 4, 4, 3].draw(0) + 1e4, np.full(3, 1e4, "float32"), np.float32([0.5, 1, 3])
    check(norm, x, f32[3], f32[3], mean, variance, reference=spelled_out)


def test_the_gradient_of_a_reciprocal_root_forms_no_cube():
    for y, dy in (1e15, 1e-20), (1e-17, 1e25):
        check(raw.RsqrtGrad, np.full(9, y, "float32"), np.full(9, dy, "float32"))


def test_l2_loss_halves_before_it_sums():
    check(raw.L2Loss, np.full(5, 1e19, "float32"))
