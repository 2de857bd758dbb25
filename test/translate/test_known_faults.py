"""Inputs that translators and compilers are known to get wrong, traced with and without their sizes."""

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU
from test.support.numbers import assert_close, draw, f32
from test.support.oracle import check, check_error, tf

raw = tf.raw_ops
pytestmark = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])


def agree(fn, reference, *inputs, dynamic):
    """Holds the bridge to NumPy as well, in case TensorFlow shares a fault."""
    assert_close(check(fn, *inputs, dynamic=dynamic), reference(*draw(inputs)))


def batch_product(x, y):
    return raw.BatchMatMulV2(x=x, y=y)


def test_permutation_that_moves_nothing_is_not_taken_for_a_transposed_operand(dynamic):
    def affine(x, w, bias):
        return tf.matmul(raw.Transpose(x=x, perm=[0, 1]), w) + bias

    agree(affine, lambda x, w, bias: x @ w + bias, f32[4, 4], f32[4, 3], f32[3], dynamic=dynamic)


def test_conjugate_transpose_that_moves_nothing_still_conjugates(dynamic):
    column = np.complex64([[2j], [1 - 3j]])
    agree(
        lambda z: raw.ConjugateTranspose(x=z, perm=[0, 1]) + 1,
        lambda z: np.conj(z) + 1,
        column,
        dynamic=dynamic,
    )


def test_permutation_may_count_from_the_end(dynamic):
    agree(lambda x: raw.Transpose(x=x, perm=[-1, 0]), np.transpose, f32[2, 3], dynamic=dynamic)


def test_missing_permutation_reverses_the_axes(dynamic):
    agree(tf.transpose, np.transpose, f32[2, 3, 4], dynamic=dynamic)


def test_constant_operand_keeps_its_batch(dynamic):
    rows = f32[18, 1, 80].draw(7)
    agree(lambda x: batch_product(x, rows), lambda x: x @ rows, f32[18, 5, 1], dynamic=dynamic)


@pytest.mark.parametrize(
    ("x", "y"),
    [(f32[1, 3, 4], f32[6, 4, 5]), (f32[16, 0], f32[0, 16]), (f32[2**17, 1, 1], f32[2**17, 1, 1])],
    ids=["left_batch_of_one", "nothing_to_contract", "batch_beyond_a_grid_axis"],
)
def test_product_of_awkward_shapes(x, y, dynamic):
    agree(batch_product, np.matmul, x, y, dynamic=dynamic)


@pytest.mark.parametrize(
    ("equation", "operands"),
    [("abc,cd,def->abd", [f32[2, 3, 4], f32[4, 5], f32[5, 2, 3]]), ("...,...->...", [f32[()], f32[2, 3]])],
    ids=["labels_of_one_operand_only", "scalar_under_an_ellipsis"],
)
def test_einsum(equation, operands, dynamic):
    agree(lambda *x: tf.einsum(equation, *x), lambda *x: np.einsum(equation, *x), *operands, dynamic=dynamic)


def test_outer_sizes_of_one_do_not_excuse_inner_sizes_that_differ(dynamic):
    def product(a, b):
        return raw.MatMul(a=a, b=b)

    operands = f32[1, 4], f32[6, 1]
    message = check_error(product, *operands, match="the contracted dimensions differ: 4 vs 6")
    signature = [tf.TensorSpec([None, None])] * 2 if dynamic else None
    with pytest.raises(tf.errors.InvalidArgumentError if dynamic else ValueError) as raised:
        tfbridge.function(product, signature, **ON_CPU)(*map(tf.constant, draw(operands)))
    assert message.partition(": ")[2] in str(raised.value)
