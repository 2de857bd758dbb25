"""A small selection of the accuracy table's models, through the plugin, and the kernels that they take."""

from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close
from tools.models import sequences, tasks


@pytest.mark.parametrize("name", ["dlrm", "lstm", "keras_transformer", "unet"])
def test_model_is_one_cluster_with_tensorflows_answers(name, tmp_path):
    result = tasks.export_and_check_one(name, tmp_path, backend="CPU", precision=None)
    assert result.faults == []
    assert (result.clusters, result.offloaded) == (1, 1)
    assert max(result.error, result.plugin_error) <= 1e-5


def test_a_recurrent_layer_with_dropout_is_one_cluster_and_exports(tmp_path):
    layer = keras.layers.Bidirectional(keras.layers.GRU(4, dropout=0.2, recurrent_dropout=0.2))
    network = keras.Sequential([keras.Input((3, 2)), layer])
    seed = layer.forward_layer.cell.seed_generator.state
    x = np.linspace(-1, 1, 12, dtype=np.float32).reshape(2, 3, 2)
    start, expected = seed.numpy(), tf.function(network)(x).numpy()
    step = seed.numpy() - start

    tfbridge.enable(strict=True, **ON_CPU)
    try:
        with counted(cluster_runs=1):
            assert_close(tf.function(lambda x: network(x))(x), expected)
    finally:
        tfbridge.disable()
    assert step.any() and (seed.numpy() == start + 2 * step).all()

    network.export(tmp_path / "saved", verbose=False)
    for model in network, tf.saved_model.load(tmp_path / "saved"):
        tfbridge.export(model, tmp_path / "model.tfb")
        [output] = tf.nest.flatten(tfbridge.load(tmp_path / "model.tfb", backend="CPU")(x))
        assert_close(output, expected)


def test_a_bundle_advances_its_own_copy_of_a_seed(tmp_path):
    seeds = keras.random.SeedGenerator(1)
    tfbridge.export(lambda: seeds.next(), tmp_path / "model.tfb")
    bundle = tfbridge.load(tmp_path / "model.tfb", backend="CPU")
    drawn = [bundle().tolist() for _ in range(3)]
    assert drawn == [seeds.next().numpy().tolist() for _ in range(3)] == [[1, 0], [1, 1], [1, 2]]


def kernels_of(network, batch=2):
    specs = [tf.TensorSpec((batch, *x.shape[1:]), x.dtype) for x in network.inputs]
    report = tfbridge.explain(network, *specs)
    assert len(report.clusters) == 1 and not report.fallbacks
    return Counter(kernel.kind for kernel in report.kernels)


@pytest.mark.parametrize("dropout", [0.0, 0.1], ids=["einsum", "batch_matmul"])
@pytest.mark.parametrize("masked", [False, True], ids=["unmasked", "masked"])
def test_a_bert_layer_takes_at_most_eight_kernels(masked, dropout):
    x, mask = keras.Input((128, 768)), keras.Input((1, 128), dtype="bool")
    y = sequences.encoder_layer(x, heads=12, mask=mask if masked else None, dropout=dropout)
    kernels = kernels_of(keras.Model([x, mask] if masked else x, y))
    assert kernels.total() <= 8
    assert kernels["attention"] == 1


def test_a_residual_block_takes_one_kernel_for_each_convolution():
    y = x = keras.Input((14, 14, 64))
    for channels, size in [(16, 1), (16, 3), (64, 1)]:
        y = keras.layers.BatchNormalization()(keras.layers.Conv2D(channels, size, padding="same")(y))
        y = keras.layers.ReLU()(x + y if channels == 64 else y)
    assert kernels_of(keras.Model(x, y)).total() == 3
