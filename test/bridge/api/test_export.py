import re

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.graphs import foreign
from test.support.numbers import assert_close, f32
from tfbridge.errors import UnsupportedError
from tfbridge.runtime import bundle

X, WEIGHT = f32[2, 20].draw(0), f32[20, 20].draw(1)
SPEC = tf.TensorSpec([None, 20])


@pytest.fixture
def exported(tmp_path):
    def export_and_load(model, *args, **kwargs):
        tfbridge.export(model, tmp_path / "model", *args, **kwargs)
        return tfbridge.load(tmp_path / "model", backend="CPU")

    return export_and_load


class Model(tf.Module):
    def __init__(self):
        self.weight = tf.Variable(WEIGHT)

    @tf.function(input_signature=[tf.TensorSpec([None, 20], name="features")])
    def __call__(self, x):
        return {"logits": x @ self.weight}


def test_variables_captured_tensors_and_large_constants_are_weights_each_once(exported, tmp_path):
    variable, eager = tf.Variable(WEIGHT), tf.constant(WEIGHT * 2)
    inner = tf.function(lambda x: x @ variable)
    model = exported(lambda x: (inner(inner(x)) @ eager @ WEIGHT, None), [SPEC])
    assert_close(model(x=X)[0], X @ WEIGHT @ WEIGHT @ (WEIGHT * 2) @ WEIGHT)
    assert len(bundle.read(tmp_path / "model").weights) == 3


def test_functions_of_every_kind(exported):
    model = Model()
    bridged = tfbridge.function(model.__call__, backend="CPU")
    for each in (model.__call__, model.__call__.get_concrete_function(), bridged):
        assert_close(exported(each)(features=X)["logits"], X @ WEIGHT)


def test_a_dict_of_inputs_keeps_its_keys(exported):
    model = exported(lambda given: given["b"] - given["a"], [{"a": SPEC, "b": SPEC}])
    assert_close(model({"b": X * 3, "a": X}), X * 3 - X)


def test_a_bundle_takes_the_dicts_and_lists_that_the_model_took(exported):
    def model(given, pair, last):
        return given["a"] + 2 * given["b"] + 3 * pair[0] + 4 * pair[1] + 5 * last

    loaded = exported(model, [{"a": SPEC, "b": SPEC}, [SPEC, SPEC], SPEC])
    a, b, c, d, e = (f32[2, 20].draw(seed) for seed in range(5))
    given = {"b": b, "a": a}
    with counted(cluster_runs=3):
        for result in (
            loaded(given, [c, d], e),
            loaded(given, (c, d), last=e),
            loaded(given, c, d, e.tolist()),
        ):
            assert_close(result, model(given, [c, d], e))
    with pytest.raises(TypeError, match="'a' is given twice"):
        loaded(given, c, d, e, e)


def test_a_keras_model_gives_its_own_inputs_and_runs_for_inference(exported):
    layers = tf.keras.layers
    left, right = layers.Input([20], name="left"), layers.Input([20], name="right")
    keras_model = tf.keras.Model([left, right], layers.Dense(3)(layers.Dropout(0.5)(left - right)))
    assert_close(exported(keras_model)(right=X, left=X * 2), keras_model([X * 2, X]))
    assert_close(exported(keras_model, [SPEC, SPEC])(X * 2, X), keras_model([X * 2, X]))


def test_a_saved_model_by_signature(exported, tmp_path):
    model = Model()
    tf.saved_model.save(
        model, tmp_path / "saved", {"serving_default": model.__call__, "other": model.__call__}
    )
    loaded = tf.saved_model.load(tmp_path / "saved")
    for signature in (None, "other"):
        assert_close(exported(loaded, signature=signature)(features=X)["logits"], X @ WEIGHT)
    with pytest.raises(ValueError, match="no signature 'absent'"):
        exported(loaded, signature="absent")


def test_an_op_that_cannot_run_is_named_and_can_be_cut_off(exported):
    variable = tf.Variable(WEIGHT)

    @tf.function
    def inner(text):
        return foreign(tf.matmul(tf.strings.to_number(text, name="parsed"), variable, name="product"))

    model, signature = tf.function(lambda text: inner(text)), [tf.TensorSpec([None, 20], tf.string)]
    with pytest.raises(UnsupportedError, match="StringToNumber 'StatefulPartitionedCall/parsed'"):
        exported(model, signature)
    names = {"inputs": ["StatefulPartitionedCall/parsed"], "outputs": ["StatefulPartitionedCall/product:0"]}
    assert_close(exported(model, signature, **names)(X), X @ WEIGHT)


def suggested_cut(exported, *arguments, **names):
    with pytest.raises(UnsupportedError, match="These tensors bound") as refusal:
        exported(*arguments, **names)
    lines = re.findall(r"^  (inputs|outputs): (.*)$", str(refusal.value), re.MULTILINE)
    return {role: names.split(",") for role, names in lines}


@pytest.mark.parametrize("before, after", [(True, False), (False, True), (True, True)])
def test_a_refusal_names_a_cut_that_exports_the_model(exported, before, after):
    variable = tf.Variable(WEIGHT)
    inner = tf.function(lambda x: tf.tanh(x @ variable))

    def model(x):
        y = inner(foreign(x * 2 + 1) if before else x)
        return foreign(y) * 2 + 1 if after else y

    signature = [tf.TensorSpec([None, 20])]
    cut = suggested_cut(exported, model, signature)
    assert ("inputs" in cut) == before
    assert_close(exported(model, signature, **cut)(X), np.tanh(X @ WEIGHT))
    if before and after:
        assert suggested_cut(exported, model, signature, inputs=cut["inputs"]) == cut


def test_a_refusal_names_the_end_of_a_text_front_end(exported):
    layers, text = tf.keras.layers, tf.constant([["a b"], ["c"]])
    vectorize = layers.TextVectorization(output_sequence_length=4, vocabulary=["a", "b", "c"])
    model = tf.keras.Sequential([tf.keras.Input([4], dtype="int64"), layers.Embedding(5, 3), layers.Dense(2)])
    arguments = lambda text: model(vectorize(text)), [tf.TensorSpec([None, 1], tf.string)]
    bundle = exported(*arguments, **suggested_cut(exported, *arguments))
    assert_close(bundle(vectorize(text).numpy()), model(vectorize(text)).numpy())


def test_a_graph_def_between_named_tensors(exported):
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder("float32", [None, 20], "x")
        tf.add(tf.matmul(x, WEIGHT, name="product"), 1.0, "sum")
        tf.add(x, tf.compat.v1.Variable(1.0), "unfrozen")
    graph_def = graph.as_graph_def()
    assert_close(exported(graph_def, outputs=["product", "sum"])(x=X)[1], X @ WEIGHT + 1)
    assert_close(exported(graph_def, inputs=["product"], outputs="sum")(product=X), X + 1)
    for names, error, text in [
        (None, ValueError, "Pass outputs"),
        (["prodcut"], ValueError, "It has product"),
        (["unfrozen"], UnsupportedError, "freeze"),
    ]:
        with pytest.raises(error, match=text):
            exported(graph_def, outputs=names)


@pytest.mark.parametrize(
    ("model", "signature", "error", "text"),
    [
        (lambda x: x, None, ValueError, "input_signature"),
        ("model.keras", None, TypeError, "Expected a function"),
        (lambda x: tf.RaggedTensor.from_tensor(x), [SPEC], TypeError, "dense tensors"),
    ],
)
def test_a_wrong_request_is_explained(exported, model, signature, error, text):
    with pytest.raises(error, match=text):
        exported(model, signature)


@pytest.mark.parametrize("tf32", [False, True])
def test_the_precision_and_the_tf32_switch_are_recorded(tmp_path, tf32):
    switch = tf.config.experimental
    was_on = switch.tensor_float_32_execution_enabled()
    switch.enable_tensor_float_32_execution(tf32)
    try:
        tfbridge.export(lambda: tf.constant(np.float32(1)) + 1, tmp_path / "model", precision="float16")
    finally:
        switch.enable_tensor_float_32_execution(was_on)
    contents = bundle.read(tmp_path / "model")
    assert (contents.allow_tf32, contents.precision) == (tf32, "float16")
