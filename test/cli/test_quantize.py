from pathlib import Path

import numpy as np
import pytest

import tfbridge
from test.support.command import command, refusal, result
from test.support.numbers import assert_close, f32
from test.support.saved_models import save_function, spec, tf
from tfbridge.runtime import bundle as bundles
from tfbridge.runtime.quantization.calibration import best_limit

RNG = np.random.default_rng(0)


def weights(*shape, dtype=np.float32):
    return tf.Variable((RNG.standard_normal(shape) / np.prod(shape[:-1]) ** 0.5).astype(dtype))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """A residual network, in which one feature is so large that the layer `spiky` cannot round the others."""
    stem, left, right, last = weights(3, 3, 3, 8), *(weights(3, 3, 8, 8) for _ in range(3))
    spiky = tf.Variable(np.concatenate([np.zeros((5, 1)), weights(5, 8)], 1).astype(np.float32))
    head = weights(5, 2, 3)

    def model(x):
        x = tf.nn.max_pool2d(tf.nn.relu(tf.nn.conv2d(x, stem, 2, "SAME")), 2, 1, "VALID")
        x = tf.nn.relu(tf.nn.conv2d(x, left, 1, "SAME") + 0.1 + tf.nn.conv2d(x, right, 1, "SAME"))
        x = tf.reduce_mean(x + tf.nn.conv2d(x, last, 1, "SAME"), [1, 2])
        x = tf.matmul(tf.concat([x[:, :1] * 0 + 6000, x], 1), spiky, transpose_b=True, name="spiky")
        return {"scores": tf.einsum("...c,cde->...de", x, head)}

    path = tmp_path_factory.mktemp("network") / "network.safetensors"
    tfbridge.export(model, path, [tf.TensorSpec([None, 8, 8, 3], name="image")])
    return path


@pytest.fixture
def images():
    np.savez("images.npz", image=f32[11, 8, 8, 3].draw(0))
    return "images.npz"


def test_the_report_is_true_and_names_the_worst_layer(network, images):
    found = result("quantize", network, "out", "--inputs", images)
    x = np.load(images)["image"]
    expected, actual = (tfbridge.load(path)(x)["scores"] for path in (network, "out"))
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    assert found["errors"] == {"scores": pytest.approx(error, rel=1e-3)}
    assert (found["int8_layers"], found["worst_layers"][0]["name"]) == (6, "spiky")
    assert {x.dtype.name for x in bundles.read("out").weights.values() if x.size > 16} == {"int8"}
    assert bundles.read("out").version == 1
    assert "products in int8\n" in command("explain", "out").out.replace(".\n", "\n")

    better = result("quantize", network, "out", "--inputs", images, "--keep_worst", 1)
    assert better["kept_in_float"] == ["spiky"]
    assert better["errors"]["scores"] < min(0.03, error / 3)
    assert (
        "1 kept in float"
        in command("quantize", network, "named", "--inputs", images, "--keep=sp*", "--worst=0").out
    )
    np.testing.assert_array_equal(*(tfbridge.load(path)(x)["scores"] for path in ("out", "named")))


def test_stock_tensorflow_and_the_kernels_agree_on_the_bundle(network, images):
    command("quantize", network, "out.safetensors", "--inputs", images, "--worst", 0)
    command("verify", "out.safetensors", "--inputs", images)
    x = np.load(images)["image"][:1]
    assert_close(
        *(tfbridge.load("out.safetensors", backend=each)(x)["scores"] for each in ("INTERPRETER", "CPU"))
    )


def test_a_saved_model_in_float16_with_its_weights_first():
    kernel = tf.constant(weights(30, 40, dtype=np.float16))
    model = save_function(Path("m"), lambda x: tf.matmul(kernel, x), tf.TensorSpec([40, 3], tf.float16))
    np.savez("x.npz", f32[40, 3].draw(0))
    (error,) = result("quantize", model, "out", "--inputs", "x.npz")["errors"].values()
    assert 0 < error < 0.02


@pytest.mark.parametrize("equation", ["bc,cd->bd", "dec,bc->bde"])
def test_a_few_large_channels_do_not_drown_the_others(equation):
    sizes = np.where(np.arange(64) < 2, 100, 1).astype(np.float32)
    matrix = weights(64, 6).numpy() / sizes[:, None]
    kernel = tf.Variable(matrix if equation.startswith("bc") else matrix.T.reshape(2, 3, 64))

    def layer(x):
        return tf.einsum(equation, *[x, kernel][:: 1 if equation.startswith("bc") else -1])

    tfbridge.export(layer, "layer.safetensors", [spec(None, 64)])
    np.savez("x.npz", f32[20, 64].draw(0) * sizes)
    (error,) = result("quantize", "layer.safetensors", "out", "--inputs", "x.npz")["errors"].values()
    assert error < 0.02
    assert "products in int8" in command("explain", "out").out


def test_a_rare_outlier_is_clipped_only_where_that_pays():
    def limit(values):
        return best_limit(np.bincount(np.abs(np.float32(values)).view(np.uint32) >> 16))

    many = RNG.standard_normal(1_000_000)
    assert limit([*many, 12]) < 9
    assert limit([*many[:100], 12]) == pytest.approx(12, rel=0.01)
    assert limit([0, 0]) == 1


def test_it_never_overwrites_what_it_reads(network, images):
    assert "the model itself" in refusal("quantize", network, network, "--inputs", images)
    assert "the file of --inputs" in refusal("quantize", network, images, "--inputs", images)


def test_refusals_name_the_cause_and_keep_an_old_file(network, images):
    def refused(model, *flags, code=1):
        Path("out").write_text("old")
        line = refusal("quantize", model, "out", *flags, code=code)
        assert Path("out").read_text() == "old"
        return line

    assert "--inputs is missing" in refused(network, code=2)
    assert "Did you mean spiky?" in refused(network, "--inputs", images, "--keep", "spikey", code=2)
    assert "6 layers in float" in refused(network, "--inputs", images, "--keep_worst", 6, code=2)
    np.savez("nan.npz", image=np.full((1, 8, 8, 3), np.nan))
    assert "NaN or infinity" in refused(network, "--inputs", "nan.npz")
    np.savez("none.npz", image=np.zeros((0, 8, 8, 3)))
    assert "no samples of image" in refused(network, "--inputs", "none.npz")
    command("quantize", network, "done.safetensors", "--inputs", images, "--worst", 0)
    assert "no product or convolution with float weights" in refused("done.safetensors", "--inputs", images)

    total = tf.Variable(0.0)
    tfbridge.export(
        lambda x, y: total.assign_add(x * y), "counter.safetensors", [spec(), tf.TensorSpec([], name="y")]
    )
    np.savez("one.npz", y=1.0)
    assert "needs samples of every input" in refused("counter.safetensors", "--inputs", "one.npz")
    np.savez("two.npz", 1.0, 2.0)
    assert "writes variables" in refused("counter.safetensors", "--inputs", "two.npz")
