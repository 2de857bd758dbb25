import functools
import itertools

import numpy as np
import pytest

import tfbridge
from test.support import oracle
from test.support.bridge import ON_CPU, counted
from test.support.numbers import Random, assert_close, c64, f32
from test.support.oracle import tf
from tfbridge.ir.types import DTYPES

raw = tf.raw_ops
check = functools.partial(oracle.check, tolerance=0)


@pytest.mark.parametrize("shape", [(), (5,), (3, 5), (2, 3, 5), (2, 3, 4, 5), (3, 1, 3), (2, 0, 3)], ids=str)
def test_every_permutation(shape):
    perms = [np.int32(perm) for perm in itertools.permutations(range(len(shape)))]
    check(lambda x: [raw.Transpose(x=x, perm=perm) for perm in perms], f32[shape])


@pytest.mark.parametrize("dtype", sorted(dtype.name for dtype in DTYPES))
def test_dtype(dtype):
    def both(x):
        return raw.Transpose(x=x, perm=[2, 0, 1]), raw.ConjugateTranspose(x=x, perm=[1, 0, 2])

    check(both, Random(dtype)[3, 18, 35])


@pytest.mark.parametrize(
    ("shape", "perm"),
    [
        ((131, 67), (1, 0)),
        ((128, 64), (1, 0)),
        ((2, 1031), (1, 0)),
        ((2, 17, 19, 3), (0, 3, 1, 2)),
        ((2, 3, 16, 16), (0, 2, 3, 1)),
        ((2, 33, 4, 16), (0, 2, 1, 3)),
        ((2, 3, 2, 3, 2, 3, 2, 3), (7, 5, 3, 1, 6, 4, 2, 0)),
        ((2,) * 10, (9, 0, 7, 2, 5, 4, 3, 6, 1, 8)),
    ],
    ids=str,
)
def test_one_launch_whatever_the_tiles(shape, perm):
    check(lambda x: tf.transpose(x, perm), f32[shape], kernels=1)


def test_bits_are_moved_untouched():
    bits = np.uint32([[0x80000000, 0x7FC00123, 1], [0xFF800000, 0x007FFFFF, 0xFFC00000]])
    result = check(tf.transpose, bits.view(np.float32))
    np.testing.assert_array_equal(result.view(np.uint32), bits.T)


@pytest.mark.parametrize("shape", [(), (3,), (1, 1)], ids=str)
def test_conjugates_where_nothing_moves(shape):
    check(lambda z: tf.transpose(z, conjugate=True), c64[shape])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_fed_permutation(dtype):
    check(lambda x, perm: raw.Transpose(x=x, perm=perm), f32[2, 3, 4], np.array([-1, 0, 1], dtype))


def test_computed_permutation():
    def rotations(x, shift):
        axes = tf.range(tf.rank(x))
        return tf.transpose(x, tf.roll(axes, shift, 0)), tf.transpose(x, tf.argsort(tf.shape(x)))

    check(rotations, f32[4, 2, 3], np.int32(2), dynamic=True)


def test_each_fed_permutation_gets_its_own_program():
    transpose = tfbridge.function(lambda x, perm: tf.transpose(x, perm), **ON_CPU)
    x = f32[3, 3, 3].draw(0)
    with counted(cluster_runs=3, cluster_compiles=2):
        for perm in [0, 2, 1], [2, 1, 0], [0, 2, 1]:
            assert_close(transpose(tf.constant(x), tf.constant(perm)), x.transpose(perm), tolerance=0)


def test_chain_is_one_launch():
    def chain(x):
        return tf.transpose(tf.reshape(tf.transpose(x, [1, 2, 0]), [6, 4, 2, 5]), [3, 0, 2, 1])

    check(chain, f32[10, 6, 4], kernels=1)


def test_inverse_transposes_cancel():
    def there_and_back(z):
        return tf.transpose(tf.transpose(z, [1, 2, 0], conjugate=True), [2, 0, 1], conjugate=True)

    check(there_and_back, c64[2, 3, 4])
    assert "Transpose(" not in tfbridge.explain(there_and_back, tf.TensorSpec([2, 3, 4], tf.complex64)).ir
