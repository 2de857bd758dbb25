"""The files of Keras 2 give its own answers, and none gets to run code."""

import json
import sys
import zipfile

import h5py
import numpy as np
import pytest

import tfbridge
from test.support.command import command, refusal, result
from test.support.numbers import assert_close, f32
from test.support.saved_models import tf

keras = pytest.importorskip("tf_keras")
layers = keras.layers
pytestmark = pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5 file")
each_format = pytest.mark.parametrize("name", ["m.h5", "m.keras"])
X, EXTRA = f32[2, 5, 4].draw(0), f32[2, 3].draw(1)


def own_loss(expected, actual):
    return tf.reduce_sum(expected - actual)


@each_format
def test_a_model_with_ops_as_layers_gives_its_own_answers(name):
    x, extra = keras.Input([5, 4], name="x"), keras.Input([3], name="extra")
    inner = keras.Sequential([layers.Dense(4, "hard_sigmoid"), layers.Dense(4, tf.nn.leaky_relu)])
    y = tf.concat([inner(x) * 2 + x, tf.nn.gelu(x[:, ::-1]) @ tf.transpose(x[:, :4], [0, 2, 1])], -1)
    y = layers.GRU(3)(layers.BatchNormalization()(tf.cast(tf.clip_by_value(y, -3, 3), "float32")))
    model = keras.Model({"x": x, "extra": extra}, tf.math.l2_normalize(y + extra, -1))
    model.compile("adam", own_loss)
    model.save(name)
    command("export", name, "m.safetensors")
    inputs = {"x": X, "extra": EXTRA}
    assert_close(tfbridge.load("m.safetensors")(inputs), model(inputs).numpy())


@each_format
def test_a_sequential_model_verifies(name):
    keras.Sequential([layers.Conv1D(2, 3, activation=tf.nn.relu, input_shape=[5, 4])]).save(name)
    assert result("verify", name)["passed"]


@each_format
def test_a_lambda_is_not_run(name, tmp_path):
    function = lambda x: (open("ran", "w").close(), x)[1]  # noqa: E731
    keras.Sequential([layers.Lambda(function, input_shape=[2])]).save(name)
    (tmp_path / "ran").unlink()
    assert "holds Python code" in refusal("explain", name)
    assert not (tmp_path / "ran").exists()


def save_edited(name, edit, extra_member=None):
    """Dense and then an op, with the configuration of those two layers edited."""
    x = keras.Input([2])
    keras.Model(x, tf.abs(layers.Dense(2)(x))).save(name)

    def edited(text):
        configuration = json.loads(text)
        edit(*configuration["config"]["layers"][1:])
        return json.dumps(configuration)

    if name.endswith(".h5"):
        with h5py.File(name, "r+") as file:
            file.attrs["model_config"] = edited(file.attrs["model_config"])
        return
    with zipfile.ZipFile(name) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members |= {"config.json": edited(members["config.json"])} | ({extra_member: ""} if extra_member else {})
    with zipfile.ZipFile(name, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)


@each_format
def test_a_module_that_the_file_names_is_not_imported(name, tmp_path, monkeypatch):
    (tmp_path / "my_layers.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    save_edited(name, lambda dense, _: dense.update(module="my_layers", class_name="Mine"))
    assert "needs the Python code of 'Mine'" in refusal("explain", name)
    assert "my_layers" not in sys.modules


@pytest.mark.parametrize("symbol", ["io.write_file", "raw_ops.WriteFile", "numpy_function", "load_library"])
def test_an_op_layer_may_only_compute(symbol):
    save_edited("m.h5", lambda _, op: op["config"].update(function=symbol))
    assert f"needs the Python code of {symbol!r}" in refusal("explain", "m.h5")


@pytest.mark.parametrize(
    ("module", "function"),
    [("builtins", "print"), ("os", "getcwd"), ("keras.src.activations", "sys.getsizeof")],
)
def test_an_activation_may_not_be_any_function(module, function):
    activation = {"module": module, "class_name": "function", "config": function, "registered_name": None}
    save_edited("m.keras", lambda dense, _: dense["config"].update(activation=activation))
    assert f"needs the Python code of {function!r}" in refusal("explain", "m.keras")


def test_pickled_weights_are_not_read():
    save_edited("m.keras", lambda *_: None, "model.weights.npz")
    assert "holds Python code" in refusal("explain", "m.keras")


def test_weights_alone_are_called_that():
    keras.Sequential([layers.Dense(2, input_shape=[2])]).save_weights("m.h5")
    assert "holds weights, but no model" in refusal("explain", "m.h5")


def test_a_model_in_memory_is_exported_with_its_inputs_names():
    x, extra = keras.Input([3], name="first"), keras.Input([3], name="second")
    tfbridge.export(keras.Model({"b": x, "a": extra}, x - 2 * extra), "m.safetensors")
    assert_close(tfbridge.load("m.safetensors")(b=EXTRA, a=np.ones_like(EXTRA)), EXTRA - 2)
