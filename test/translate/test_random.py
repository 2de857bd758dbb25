"""The stateless random ops give TensorFlow's own bits."""

import numpy as np
import pytest

from test.support.numbers import Random, f32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import INF, NAN, check_dtypes, dtypes_of, raw

SEED = np.int64([-3, 2**40 + 7])
KEY = np.uint64([0xFEDCBA9876543210])
COUNTER = np.uint64([2**64 - 3, 2**32 - 1])
"""Its low half overflows after three blocks."""
PHILOX = 1


def with_key(op, shape, *rest, dtypes=None):
    def fn(key, counter):
        return [raw[op](shape, key, counter, PHILOX, *rest, dtype=each) for each in dtypes or dtypes_of(op)]

    return fn


@pytest.mark.parametrize("seed", [SEED, np.int32([-1, 5])], ids=["int64", "int32"])
def test_key_and_counter(seed):
    def scrambled(seed):
        both = raw.StatelessRandomGetKeyCounter(seed), raw.StatelessRandomGetKeyCounterAlg(seed)
        return [*both[0], *both[1], raw.StatelessRandomGetAlg()]

    check(scrambled, seed)


@pytest.mark.parametrize("shape", [[], [0, 3], [3, 7], [5, 2, 8]], ids=str)
@pytest.mark.parametrize("op", ["StatelessRandomUniformV2", "StatelessRandomUniformFullIntV2"])
def test_uniform_numbers_are_exact(op, shape):
    check(with_key(op, np.int32(shape)), KEY, COUNTER, tolerance=0)


@pytest.mark.parametrize("shape", [[], [0], [13, 23]], ids=str)
@pytest.mark.parametrize("op", ["StatelessRandomNormalV2", "StatelessTruncatedNormalV2"])
def test_normal_numbers(op, shape):
    check(with_key(op, np.int32(shape)), KEY, COUNTER)


def test_ops_that_take_the_seed_itself():
    def uniform(seed):
        whole = raw.StatelessRandomUniformFullInt([7], seed, dtype="int64")
        return (
            raw.StatelessRandomUniform([2, 5], seed),
            raw.StatelessRandomUniformInt([9], seed, -4, 9),
            whole,
        )

    check(uniform, SEED, tolerance=0)
    check(lambda seed: [raw.StatelessRandomNormal([9], seed), raw.StatelessTruncatedNormal([50], seed)], SEED)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_integers_in_a_range(dtype):
    def ranges(key, counter, ends):
        pairs = (0, 3), (1, 2), (0, 1), (2, 3)
        return [raw.StatelessRandomUniformIntV2([3, 5], key, counter, 3, ends[i], ends[j]) for i, j in pairs]

    limits = np.iinfo(dtype)
    check(ranges, KEY, COUNTER, np.array([limits.min, -5, 6, limits.max], dtype))


def test_an_empty_range_is_an_error_unless_nothing_is_drawn():
    def integers(shape):
        return lambda seed, low, high: raw.StatelessRandomUniformInt(shape, seed, low, high)

    check_error(integers([3]), SEED, *np.int32([4, 4]), match="minval must be less than maxval, but is 4")
    check(integers([0]), SEED, *np.int32([4, 4]))


def test_a_longer_counter_and_a_constant_seed():
    check(
        with_key("StatelessRandomUniformV2", [6], dtypes=["float32"]), KEY, np.uint64([1, 2, 3]), tolerance=0
    )
    check(lambda x: x + tf.random.stateless_uniform([4, 50], [1, 2]), f32[4, 50], tolerance=0)


@pytest.mark.parametrize("alg", ["philox", "auto_select"])
def test_public_functions(alg):
    def drawn(seed):
        first, second = tf.unstack(tf.random.split(seed, alg=alg))
        third = tf.random.fold_in(second, 3, alg=alg)
        return tf.random.stateless_uniform([11], first, -2, 3, alg=alg), tf.random.stateless_normal(
            [6], third, alg=alg
        )

    check(drawn, np.int32([7, 8]))


def dropout(x, seed, **keywords):
    return tf.nn.experimental.stateless_dropout(x, 0.25, seed, **keywords)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_dropout_joins_the_kernel_beside_it(dtype):
    """The other kernel scrambles the seed."""
    check(lambda x, seed: tf.nn.relu(dropout(x, seed)), Random(dtype)[3, 5, 24], SEED, kernels=2, tolerance=0)


def test_dropout_of_whole_rows_and_of_unknown_sizes():
    check(
        lambda x, seed: dropout(x, seed, noise_shape=[tf.shape(x)[0], 1]),
        f32[9, 5],
        SEED,
        dynamic=True,
        tolerance=0,
    )


def test_dropout_and_its_gradient_around_a_product():
    def step(x, w, seed):
        with tf.GradientTape() as tape:
            tape.watch(w)
            loss = tf.reduce_sum(tf.nn.softmax(dropout(x @ w, seed)) ** 2)
        return loss, tape.gradient(loss, w)

    check(step, f32[6, 8], f32[8, 20], SEED)


@pytest.mark.parametrize(
    ("shape", "samples"), [((3, 11), 7), ((2, 1), 3), ((1, 8), 40), ((0, 2), 3), ((2, 2), 0)]
)
def test_multinomial(shape, samples):
    check_dtypes(
        "StatelessMultinomial" if samples == 7 else ["float32"],
        lambda logits, seed: raw.StatelessMultinomial(logits, samples, seed),
        shape,
        SEED,
    )


def test_multinomial_never_draws_a_logit_that_is_not_finite():
    logits = np.float32([[-INF, 0, NAN, 1, INF], [-INF] * 5, [3e38, 0, -3e38, 3e38, -INF]])
    check(lambda x, seed: raw.StatelessMultinomial(x, 9, seed, output_dtype="int32"), logits, SEED)


@pytest.mark.parametrize(
    ("counter", "alg", "says"),
    [
        (COUNTER, 2, "ThreeFry only under XLA"),
        (COUNTER, 7, "but is 7"),
        (COUNTER[:1], 1, "at least 2 elements"),
    ],
)
def test_a_generator_that_tensorflow_lacks(counter, alg, says):
    check_error(lambda *x: raw.StatelessRandomUniformV2([3], *x), KEY, counter, np.int32(alg), match=says)


def test_gamma_has_tensorflows_numbers_through_its_rejections():
    def drawn(seed, alpha):
        samples = tf.random.stateless_gamma([100, 5], seed, alpha, dtype=alpha.dtype)
        return tf.math.log(samples)

    check(drawn, np.int32([3, 4]), np.float64([0.05, 0.9, 1, 1.01, 7]))
    key, counter, alg = np.uint64([1]), np.uint64([2, 3]), np.int32(1)
    inputs = np.int32([2, 3]), key, counter, alg, np.float32([1, 2])
    check_error(raw.StatelessRandomGammaV3, *inputs, match=["must end with that of alpha", "[2,3]"])
