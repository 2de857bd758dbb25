"""Text generation is one cluster, and gives TensorFlow's tokens."""

import keras
import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.decoders import LENGTH, VOCABULARY, Decoder, empty_cache, generate, greedy
from test.support.oracle import check, tf

GIVEN = np.arange(LENGTH) < [[2], [4]]
TOKENS = np.random.default_rng(1).integers(2, VOCABULARY, GIVEN.shape, np.int32) * GIVEN


def penalised(logits, tokens, at):
    """Tokens that have been used are less likely, and the first few are forced from a table."""
    used = tf.reduce_max(tf.one_hot(tokens[:, :at], VOCABULARY), 1)
    free = greedy(logits - 3 * used, tokens, at)
    return tf.cond(at < 4, lambda: free * 0 + tf.constant([5, 6, 7, 8])[at], lambda: free)


@pytest.mark.parametrize(("step", "choose"), [("with_one_cache", greedy), ("with_last_row", penalised)])
def test_a_loop_gives_tensorflows_tokens(step, choose):
    step = getattr(Decoder(), step)
    tokens = check(lambda *prompt: generate(step, choose, *prompt), TOKENS, GIVEN)
    assert len(np.unique(tokens)) > 6


def test_even_a_small_decoder_pays_for_its_trip():
    step, given = Decoder().with_one_cache, tf.constant(GIVEN)
    function = tf.function(lambda tokens: generate(step, greedy, tokens, given), autograph=False)
    with counted(cluster_runs=1):
        tfbridge.function(function, backend="CPU", offload="profitable")(tf.constant(TOKENS))


@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_sampler_goes_on_from_call_to_call(jit_compile):
    def calls(wrap, jit_compile):
        step, seeds = Decoder().with_one_cache, keras.random.SeedGenerator(4)

        def sample(logits, tokens, at):
            best, places = tf.math.top_k(logits, 5)
            return tf.gather(places, keras.random.categorical(best, 1, seed=seeds), batch_dims=1)[:, 0]

        inner = tf.function(lambda *x: generate(step, sample, *x), jit_compile=jit_compile, autograph=False)
        function = wrap(tf.function(lambda *x: inner(*x), autograph=False))
        return [function(tf.constant(TOKENS), tf.constant(GIVEN)).numpy() for _ in range(2)]

    with counted(cluster_runs=2, cluster_compiles=1):
        actual = calls(lambda function: tfbridge.function(function, **ON_CPU), jit_compile)
    np.testing.assert_array_equal(actual, calls(lambda function: function, jit_compile=False))
    assert (actual[0] != actual[1]).any()


@pytest.mark.parametrize("backend", ["CPU", "INTERPRETER"])
def test_a_bundle_streams_tokens_from_a_cache_in_its_variables(backend, tmp_path):
    decoder, cache, length = (
        Decoder(),
        tf.Variable(empty_cache(2), name="cache"),
        tf.Variable(0, name="length"),
    )

    def step(tokens, restarts):
        at = tf.where(restarts, 0, length)
        logits, new = decoder.with_one_cache(tokens, cache, at)
        cache.assign(new)
        length.assign(at + 1)
        return tf.argmax(logits, -1, tf.int32)

    path, function = tmp_path / "step", tf.function(step, autograph=False)
    tfbridge.export(function, path, [tf.TensorSpec([2], tf.int32), tf.TensorSpec([], tf.bool)])
    bundle, token = tfbridge.load(path, backend=backend), TOKENS[:, 0]
    with counted(cluster_compiles=1):
        for turn in range(LENGTH + 3):
            expected = function(token, tf.constant(turn == 3))
            token = bundle(token, turn == 3)
            np.testing.assert_array_equal(token, expected)
    with counted() as added, pytest.raises(ValueError, match=f"has begin {LENGTH} and size 1"):
        bundle(token, False)
    assert added.bytes_to_device + added.bytes_to_host < cache.numpy().nbytes / 4
    assert bundle.variables["length"] == LENGTH
    np.testing.assert_allclose(bundle.variables["cache"], cache.numpy(), atol=1e-4)
