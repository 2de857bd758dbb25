"""Quantised models as users have them run with narrow products, and give TensorFlow's answers."""

import keras
import numpy as np
import pytest

import tfbridge
from test.support.numbers import draw, f32
from test.support.oracle import check, tf
from test.translate.helpers import raw
from tfbridge.ir import BatchMatMulTranspose, Convolution, PackedProduct, Premise, TensorType
from tfbridge.ir.control import all_nodes
from tfbridge.runtime import bundle
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import prepare

RNG = np.random.default_rng(0)


@pytest.fixture
def planned(tmp_path):
    """What a function becomes, with its weights' values judged."""

    def plan(fn, *inputs):
        arrays, path = draw(inputs), tmp_path / "model.safetensors"
        specs = [tf.TensorSpec(x.shape, x.dtype) for x in arrays]
        tfbridge.export(tf.function(lambda *x: fn(*x), autograph=False), path, specs)
        contents = bundle.read(path)
        weights = [contents.weights[port.name] for port in contents.subgraph.weights]
        types = list(map(TensorType.of, [*arrays, *weights]))

        def judge(assumption):
            return assumption.holds([weights[at] for at in assumption.sources])

        return prepare(contents.subgraph, types, {}, Options(), judge=judge)

    return plan


def products(prepared):
    def name(node):
        return f"packed {node.op.bits}" if isinstance(node.op, PackedProduct) else node.inputs[0].dtype.name

    kinds = BatchMatMulTranspose | Convolution | PackedProduct
    return [name(node) for node in all_nodes(prepared.main) if isinstance(node.op, kinds)]


def held_bytes(prepared):
    read = {x for node in prepared.main.nodes for x in node.inputs}
    return sum(weight.type.nbytes for weight in prepared.main.weights if weight in read)


def premises(prepared):
    return sum(isinstance(node.op, Premise) for node in all_nodes(prepared.optimized))


def quantized(layer, shape, *mode, **config):
    layer.build(shape)
    for weight in layer.weights:
        weight.assign(RNG.standard_normal(weight.shape).astype(np.float32) / 8)
    layer.quantize(*mode, **config)
    return layer


MODES = {"int8": "int8", "int4": "packed 4", "float8": "float8_e4m3fn"}


@pytest.mark.parametrize("mode", MODES)
def test_keras_dense_and_einsum_layers(mode, planned):
    dense = quantized(keras.layers.Dense(9, "relu"), (2, 3, 200), mode)
    heads = quantized(keras.layers.EinsumDense("abc,cde->abde", (3, 2, 4), bias_axes="de"), (2, 3, 256), mode)
    for layer in (dense, heads) if mode == "float8" else ():
        layer.inputs_scale.assign(0.013)
        layer.kernel_scale.assign(0.002)

    def both(x, y):
        return dense(x), heads(y)

    assert products(planned(both, f32[2, 3, 200], f32[2, 3, 256])) == [MODES[mode]] * 2
    check(both, f32[2, 3, 200], f32[2, 3, 256])


@pytest.mark.parametrize(("mode", "bits"), [("int8", 8), ("int4", 4), ("float8", 8)])
def test_weights_stay_narrow_inside_a_loop(mode, bits, planned):
    layer = quantized(keras.layers.Dense(384, "tanh"), (1, 384), mode)

    def repeated(x, turns):
        return tf.while_loop(lambda i, x: i < turns, lambda i, x: (i + 1, layer(x)), (0, x))[1]

    prepared = planned(repeated, f32[1, 384], np.int32(2))
    assert products(prepared) == [MODES[mode]]
    assert held_bytes(prepared) < 1.25 * 384**2 * bits / 8
    check(repeated, f32[1, 384], np.int32(1))


def quantized_copies(prepared):
    return len({x.inputs[0] for x in prepared.main.nodes if isinstance(x.op, BatchMatMulTranspose)})


def test_float8_layers_that_learned_one_scale_share_their_input_until_a_scale_changes(planned):
    layers = [quantized(keras.layers.Dense(n), (70, 8), "float8") for n in (5, 4, 3)]
    model = keras.Model(given := keras.Input([8]), keras.ops.hstack([layer(given) for layer in layers]))
    model.compile("sgd", "mse", jit_compile=False)
    model.fit(*draw([f32[70, 8], f32[70, 12]]), verbose=0)
    assert 0 < layers[0].inputs_scale.numpy() < 0.1

    def heads(x):
        return [layer(x) for layer in layers]

    bridged, (x,) = tfbridge.function(heads, backend="CPU", strict=True), draw([f32[70, 8]])
    for copies in 1, 2:
        assert quantized_copies(planned(heads, x)) == copies
        check(heads, x)
        for actual, expected in zip(bridged(x), heads(x), strict=True):
            np.testing.assert_allclose(actual, expected, atol=1e-5)
        layers[2].inputs_scale.assign(0.001)


@pytest.mark.parametrize(("divisors", "copies"), [((0.0, 0.0), 1), ((0.0, -0.0), 2)])
def test_only_scales_with_the_same_bits_are_equal(divisors, copies, planned):
    kind, scales = tf.dtypes.experimental.float8_e4m3fn, [tf.Variable(np.array(x, "f")) for x in divisors]
    kernels = [tf.cast(weight(4, 3), kind) for _ in scales]

    def layers(x):
        codes = [tf.cast(tf.clip_by_value(x / scale, -2, 2), kind) for scale in scales]
        return [tf.cast(each, tf.float32) @ tf.cast(w, tf.float32) for each, w in zip(codes, kernels)]

    assert quantized_copies(planned(layers, f32[70, 4])) == copies
    check(layers, f32[70, 4])


def test_the_gradients_of_a_float8_layer():
    layer = quantized(keras.layers.Dense(5), (3, 8), "float8")

    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            loss = tf.reduce_sum(layer(x, training=True) * np.float32([0.3, -1.1, 2.6, 0.7, 5]))
        return tape.gradient(loss, [x, *(weight.value for weight in layer.trainable_weights)])

    check(gradients, f32[3, 8], reference=tf.function(gradients, autograph=False))


def test_weights_alone_in_int8_and_with_one_scale_for_each_column(planned):
    configs = keras.quantizers.Int8QuantizationConfig, keras.quantizers.Int4QuantizationConfig
    eight = quantized(keras.layers.Dense(6), (2, 50), config=configs[0](activation_quantizer=None))
    four = [quantized(keras.layers.Dense(n), (2, 50), config=configs[1](block_size=-1)) for n in (5, 4)]

    def layers(x):
        return [layer(x) for layer in (eight, *four)]

    assert products(planned(layers, f32[2, 50])) == ["packed 8", "packed 4"]
    check(layers, f32[2, 50])


def test_int8_times_unpacked_four_bits_keeps_them_packed(planned):
    packed = tf.Variable(RNG.integers(-128, 128, (40, 3), np.int8))

    def product(x):
        return tf.matmul(x, keras.quantizers.unpack_int4(packed.read_value(), 6, -1), output_type=tf.int32)

    x = RNG.integers(-128, 128, (2, 40), np.int8)
    assert products(planned(product, x)) == ["packed 4"]
    check(product, x)


def test_groups_out_of_order_are_not_taken_for_runs(planned):
    layer = quantized(keras.layers.Dense(300), (1, 256), "int4")
    layer.g_idx.assign(np.arange(256) % 2)
    prepared = planned(layer, f32[1, 256])
    assert products(prepared) == ["float32"]
    assert held_bytes(prepared) < 1.25 * 300 * 256
    check(layer, f32[1, 256])


@pytest.mark.parametrize(("zero", "product"), [(3.0, "packed 8"), (2.5, "float32"), (300.0, "float32")])
def test_a_zero_that_is_a_float_must_be_a_small_integer(zero, product, planned):
    codes, zeros = (
        tf.Variable(RNG.integers(0, 256, (4, 8, 3), np.uint8)),
        tf.Variable(tf.fill([4, 1, 3], zero)),
    )
    scales = weight(4, 1, 3)

    def grouped(x):
        return x @ tf.reshape((tf.cast(codes, tf.float32) - zeros) * scales, [32, 3])

    assert products(planned(grouped, f32[2, 32])) == [product]
    check(grouped, f32[2, 32])


def weight(*shape):
    return tf.Variable(RNG.standard_normal(shape).astype(np.float32))


def fake(x, low, high, **attrs):
    return raw.FakeQuantWithMinMaxVars(x, float(low), float(high), **attrs)


def test_fake_quant_convolutions_need_one_premise(planned):
    first, second, bias = weight(3, 3, 3, 4), weight(3, 3, 2, 4), weight(4)
    limits = np.array([2, 3, 2.5, 1], np.float32)

    def network(x):
        filters = raw.FakeQuantWithMinMaxVarsPerChannel(first, -limits, limits, narrow_range=True)
        x = tf.pad(fake(x, -1, 3), [[0, 0], [1, 0], [0, 1], [0, 0]])
        x = fake(tf.nn.relu(tf.nn.conv2d(x, filters, 2, "SAME") + bias), 0, 6)
        return x + tf.nn.conv2d(x, fake(second, -1, 2), 1, "SAME")

    prepared = planned(network, f32[2, 6, 6, 3])
    assert set(products(prepared)) == {"int8"}
    assert premises(prepared) == 1
    check(network, f32[2, 6, 6, 3])


@pytest.mark.parametrize(("highs", "copies"), [((3.0, 3.0), 1), ((3.0, 2.0), 2)])
def test_fake_quant_with_equal_ranges_is_done_once(highs, copies, planned):
    limits, kernels = [(tf.Variable(-1.0), tf.Variable(high)) for high in highs], [weight(4, 3), weight(4, 2)]

    def layers(x):
        return [raw.FakeQuantWithMinMaxVars(x, *each) @ fake(w, -2, 2) for each, w in zip(limits, kernels)]

    prepared = planned(layers, f32[70, 4])
    assert products(prepared) == ["int8"] * 2 and quantized_copies(prepared) == copies
    check(layers, f32[70, 4])


PAIRS = {
    "given_range": lambda x: tf.quantization.quantize_and_dequantize_v2(x, -2.0, 2.0, range_given=True),
    "measured_range": lambda x: tf.quantization.quantize_and_dequantize_v2(x, 0.0, 0.0),
    "unsigned": lambda x: raw.QuantizeAndDequantizeV2(x, 0.0, 2.0, signed_input=False, range_given=True),
    "four_bits": lambda x: raw.FakeQuantWithMinMaxArgs(x, -1, 2, num_bits=4),
}


@pytest.mark.parametrize("pair", PAIRS)
def test_pairs_fold_and_nan_still_gives_tensorflows_answer(pair, planned):
    kernel, (x,) = weight(2, 7, 5), draw([f32[2, 7, 3]])

    def product(x):
        return tf.matmul(PAIRS[pair](x), PAIRS[pair](kernel), adjoint_a=True)

    assert products(planned(product, x)) == ["int8"]
    check(product, x)
    x[1, 2, 1] = np.nan
    assert np.isnan(check(product, x)).sum() == 5


UNFIT = {
    "nine_bits": lambda x: fake(x, -1, 1, num_bits=9),
    "scale_along_the_depth": lambda x: raw.FakeQuantWithMinMaxVarsPerChannel(x, [-1.0] * 4, [1.0, 2, 3, 4]),
    "empty_range": lambda x: fake(x, 1, 1),
    "huge_range": lambda x: fake(x, -1e30, 1e30),
}


@pytest.mark.parametrize("pair", UNFIT)
def test_what_int8_would_change_stays_float(pair, planned):
    kernel = weight(4, 3)

    def product(x):
        return UNFIT[pair](x) @ fake(kernel, -2, 2)

    assert "int8" not in products(planned(product, f32[2, 4]))
    check(product, f32[2, 4])


def test_integer_products_of_signed_and_unsigned_bytes(planned):
    x, y = RNG.integers(0, 256, (2, 5, 3), np.uint8), RNG.integers(-128, 128, (4, 5), np.int8)

    def product(x, y):
        return raw.BatchMatMulV3(x, y, "int32", adj_x=True, adj_y=True)

    assert products(planned(product, x, y)) == ["int8"]
    check(product, x, y)


def test_weights_that_are_stored_in_float8(planned):
    kind = tf.dtypes.experimental.float8_e4m3fn
    small, large = (tf.cast(weight(n, 4), kind) for n in (2, 600))

    def products_of(x):
        rounded = tf.cast(tf.cast(x, kind), tf.float32)
        return [tf.matmul(rounded, tf.cast(w, tf.float32), transpose_b=True) for w in (small, large)]

    assert set(products(planned(products_of, f32[3, 4]))) == {"float8_e4m3fn"}
    check(products_of, f32[3, 4])


@pytest.mark.parametrize("source", ["float16", "bfloat16", "float32", "float64"])
def test_casts_through_float8(source):
    x = np.array([0, -0.0, 0.3, 17, 464, 480, -6e4, 61440, 1e-3, 1e-5, np.inf, np.nan]).astype(source)
    kinds = tf.dtypes.experimental.float8_e4m3fn, tf.dtypes.experimental.float8_e5m2
    check(lambda x: [tf.cast(tf.cast(x, kind), source) for kind in kinds], x, tolerance=0)
