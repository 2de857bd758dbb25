"""Fourier transforms."""

import numpy as np
import pytest

from test.support.numbers import c64, c128, f32, f64
from test.support.oracle import check, check_error, tf
from test.translate.helpers import raw

RANKS = {1: "", 2: "2D", 3: "3D"}


@pytest.mark.parametrize("rank", RANKS)
def test_complex_transforms(rank):
    def both(*inputs):
        return [raw[f"{way}FFT{RANKS[rank]}"](x) for x in inputs for way in ("", "I")]

    check(both, c64[2, 3, 4, 6], c128[7, 1, 5], c64[1, 1, 1], c64[0, 2, 3, 4])


@pytest.mark.parametrize("lengths", [[8], [7], [2], [1], [4, 6], [3, 5], [1, 4], [3, 1], [2, 3, 4]], ids=str)
def test_real_transforms_crop_and_ignore_what_no_real_signal_has(lengths):
    forward, inverse = (raw[f"{way}RFFT{RANKS[len(lengths)]}"] for way in ("", "I"))

    def each(x, z, wide_x, wide_z):
        return [
            forward(x, lengths),
            inverse(z, lengths),
            forward(wide_x, lengths, tf.complex128),
            inverse(wide_z, lengths, tf.float64),
        ]

    check(each, f32[3, 4, 8], c64[3, 4, 5], f64[2, 4, 9], c128[2, 5, 6])


def test_an_operand_survives_its_transform():
    def fn(z):
        doubled = z + z
        return raw.IRFFT(doubled, [8]), raw.IFFT(doubled[1:]), doubled

    check(fn, c64[3, 5])


def test_an_empty_signal_has_a_spectrum_of_zeros():
    """TensorFlow leaves that memory as it finds it."""
    zeros = tf.zeros([2, 3], tf.complex64)
    check(lambda x: raw.RFFT(x, [4]), f32[2, 0], reference=lambda x: zeros)


def test_the_work_before_a_transform_is_part_of_its_step():
    check(lambda x, window: tf.abs(tf.signal.rfft(x * window)), f32[4, 16], f32[16], kernels=2)


@pytest.mark.parametrize(
    ("op", "inputs", "texts"),
    [
        ("FFT2D", [c64[4]], ["at least rank 2"]),
        ("RFFT", [f32[2, 3], np.int32([4])], ["dimension 1 to be at least 4", "it is 3"]),
        ("IRFFT", [c64[2, 2], np.int32([4])], ["dimension 1 to be at least 3", "it is 2"]),
        ("RFFT2D", [f32[2, 3], np.int32([2])], ["each of 2 axes", "has 1"]),
        ("RFFT", [f32[2, 3], np.int32([-1])], ["cannot be negative"]),
    ],
)
def test_errors(op, inputs, texts):
    check_error(raw[op], *inputs, match=[op, *texts])
