import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import f32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import raw

MODES = ["MIN_COMBINED", "MIN_FIRST", "SCALED"]
RANGES = [(-1.3, 2.1), (0.5, 6.0), (0.0, 0.0), (-64.0, 63.5)]
VALUES = np.concatenate([np.arange(-8, 8, 0.25), f32[64].draw(0), [-np.inf, 1e9]]).astype(np.float32)


def there_and_back(x, low, high, kind, mode, **attrs):
    # With it, oneDNN leaves the ops to TensorFlow's own kernels.
    attrs.setdefault("narrow_range", mode == "MIN_FIRST")
    codes, low, high = raw.QuantizeV2(x, low, high, kind, mode, **attrs)
    attrs.pop("round_mode", None)
    return tf.bitcast(codes, kind[1:]), low, high, raw.Dequantize(codes, low, high, mode, **attrs)


@pytest.mark.parametrize("kind", ["qint8", "quint8", "qint16", "quint16"])
@pytest.mark.parametrize("mode", MODES)
def test_the_same_integers_in_every_mode(mode, kind):
    check(lambda x: [there_and_back(x, *ends, kind, mode) for ends in RANGES], VALUES)


@pytest.mark.parametrize("mode", MODES[:2])
def test_qint32(mode):
    check(lambda x: there_and_back(x, -9.0, 9.5, "qint32", mode), VALUES[:-2])


def test_a_range_for_each_slice():
    def both(x, low, high):
        scaled = there_and_back(
            x, low, high, "qint8", "SCALED", axis=1, narrow_range=True, round_mode="HALF_TO_EVEN"
        )
        codes, *_ = raw.QuantizeV2(x, low, high, "quint8", axis=1)
        return scaled, raw.Dequantize(codes, low, high, axis=1, dtype="bfloat16")

    check(both, VALUES[:60].reshape(5, 3, 4), np.float32([-63.5, 0, -1]), np.float32([63.5, 2, 0.5]))


def test_quantised_tensors_cross_a_clusters_edge():
    table = tf.constant(np.arange(-60, 60).reshape(20, 6), tf.qint8)

    def model(codes):
        x = raw.Dequantize(codes, -1.0, 1.0, "SCALED") @ raw.Dequantize(table, -1.0, 1.0, "SCALED")
        return raw.QuantizeV2(x, -3.0, 3.0, "quint8")[0]

    codes = tf.constant(np.arange(-20, 20).reshape(2, 20), tf.qint8)
    with counted(cluster_runs=1):
        result = tfbridge.function(tf.function(model, autograph=False), **ON_CPU)(codes)
    assert result.dtype == tf.quint8
    np.testing.assert_array_equal(result.numpy(), model(codes).numpy())
    assert (
        "int8"
        in str(tfbridge.explain(tf.function(model, autograph=False), codes)).partition("products in")[2]
    )


def test_errors():
    def quantize(axis):
        return lambda *x: tf.bitcast(raw.QuantizeV2(*x, "qint8", axis=axis)[0], tf.int8)

    one, two = np.float32(1), np.float32(2)
    check_error(quantize(-1), f32[2], two, one, match="max_range cannot be less")
    check_error(quantize(-1), f32[2], f32[2], two, match=["min_range must have 1 element", "has 2"])
    check_error(quantize(1), f32[2, 3], f32[2], f32[2], match=["min_range", "dimension 1 of input"])
    check_error(quantize(2), f32[2, 3], f32[3], f32[3], match="rank 2")
