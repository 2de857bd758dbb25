"""Saves small models in each form that the command reads. All but `save_function`'s compute `dense`."""

import contextlib

import numpy as np
import pytest

import tfbridge

tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

_rng = np.random.default_rng(0)
KERNEL, BIAS = _rng.standard_normal((20, 16), np.float32), _rng.standard_normal(16, np.float32)
PIN = "/job:worker/task:3/device:GPU:1"
LOCAL_PIN = "/device:GPU:1"
"""A Session can run a graph with this one, by soft placement."""


def dense(x):
    return np.maximum(x @ KERNEL + BIAS, 0)


def spec(*shape, dtype="float32", name="x"):
    return tf.TensorSpec(shape, dtype, name)


def save_function(path, function, *specs, **variables):
    """A SavedModel of `function(*inputs, **variables)`, or a bundle if the path says so."""
    module = tf.Module()
    module.weights_by_name = {name: tf.Variable(value) for name, value in variables.items()}
    module.call = tf.function(lambda *xs: function(*xs, **module.weights_by_name), specs, autograph=False)
    if path.suffix == ".safetensors":
        tfbridge.export(module.call, path)
    else:
        tf.saved_model.save(module, str(path), module.call.get_concrete_function())
    return path


def save_dense(path, device=None):
    def function(x, kernel, bias):
        with tf.device(device):
            return {"y": tf.nn.relu(tf.nn.bias_add(x @ kernel, bias))}

    return save_function(path, function, spec(None, 20), kernel=KERNEL, bias=BIAS)


@contextlib.contextmanager
def session():
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as opened:
        yield opened


def dense_graph(weight=tf.constant, device=None):
    x = v1.placeholder(tf.float32, [None, 20], "x")
    kernel, bias = weight(KERNEL), weight(BIAS)
    with tf.device(device):
        return x, tf.nn.relu(tf.nn.bias_add(tf.matmul(x, kernel, name="product"), bias), "y")


def write_graph(path, build=dense_graph, as_text=False):
    with tf.Graph().as_default() as graph:
        build()
    tf.io.write_graph(graph, str(path.parent), path.name, as_text)
    return path


def reference_variable(value):
    return v1.Variable(value, use_resource=False)


def resource_variable(value):
    return v1.Variable(value, use_resource=True)


def save_checkpoint(prefix, build):
    with session() as opened:
        build()
        opened.run(v1.global_variables_initializer())
        v1.train.Saver().save(opened, str(prefix))
    return prefix.with_name(f"{prefix.name}.meta")


def save_v1(path, build, tag_sets=(["serve"],), signatures=("serving_default",)):
    """`build` returns the input and the output."""
    builder = v1.saved_model.Builder(str(path))
    with session() as opened:
        x, y = build()
        opened.run(v1.global_variables_initializer())
        signature = v1.saved_model.predict_signature_def({"features": x}, {"scores": y})
        by_name = dict.fromkeys(signatures, signature)
        builder.add_meta_graph_and_variables(opened, tag_sets[0], by_name, main_op=v1.tables_initializer())
        for tags in tag_sets[1:]:
            builder.add_meta_graph(tags, by_name)
    builder.save()
    return path


def keras_dense():
    import keras

    x = keras.Input([20], name="x")
    model = keras.Model(x, keras.layers.Dense(16, "relu", name="dense")(x))
    model.set_weights([KERNEL, BIAS])
    return model
