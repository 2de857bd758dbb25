"""tfbridge.function works wherever tf.function does, and bridges nothing else."""

import gc
import inspect
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, draw, f32

A, B, SQUARE = draw([f32[3, 4], f32[4, 5], f32[4, 4]])
bridged = tfbridge.function(backend="CPU")


class Dense(tf.Module):
    def __init__(self, weight):
        self.weight = tf.Variable(weight)

    @bridged
    def __call__(self, x, scale=1.0):
        """Multiply."""
        return (x @ self.weight) * scale

    @tfbridge.function(input_signature=[tf.TensorSpec([None, 4])], backend="CPU")
    def serve(self, x):
        return x @ self.weight


def test_keyword_and_nested_arguments():
    @bridged
    def fn(pair, *, named, flip=False):
        y = pair["a"] @ pair["b"][0]
        return {"y": (tf.transpose(y) if flip else y, None), "sum": named + named}

    with counted() as added:
        result = fn({"a": A, "b": [B]}, named=A, flip=True)
    assert added.cluster_runs >= 1 and result["y"][1] is None
    assert_close(result["y"][0], (A @ B).T)
    assert_close(result["sum"], A + A)
    assert fn.__name__ == "fn" and list(inspect.signature(fn).parameters) == ["pair", "named", "flip"]


def test_methods_keep_their_instances_apart_and_do_not_keep_them_alive():
    first, second = Dense(B), Dense(2 * B)
    with counted(cluster_runs=4):
        assert_close(first(A), A @ B)
        assert_close(second(A, scale=3.0), 6 * A @ B)
        assert_close(first.serve(A), A @ B)
        assert_close(first.serve(A[:2]), A[:2] @ B)
    assert first.serve.experimental_get_tracing_count() == 1
    assert first.__call__.__doc__ == "Multiply."
    alive = weakref.ref(first)
    del first
    gc.collect()
    assert alive() is None


def test_the_caller_and_other_functions_stay_with_tensorflow():
    inner = tfbridge.function(lambda x: x @ SQUARE, backend="CPU", strict=True)

    @tf.function
    def outer(x):
        for _ in tf.range(3):
            x = inner(x)
        return x @ B

    with counted(cluster_runs=3):
        assert_close(outer(A), A @ SQUARE @ SQUARE @ SQUARE @ B)
    with counted(cluster_runs=0):
        tf.function(tf.matmul)(A, B)
    assert not tfbridge.is_enabled()


@pytest.mark.parametrize(("options", "clusters"), [({}, 1), ({"strict": True}, 2)])
def test_a_nested_function_joins_its_callers_cluster_if_their_options_are_the_same(options, clusters):
    inner = tfbridge.function(lambda x: x @ SQUARE, backend="CPU")
    with counted(cluster_runs=clusters):
        assert_close(tfbridge.function(lambda x: inner(x) @ B, backend="CPU", **options)(A), A @ SQUARE @ B)
    tfbridge.enable(**ON_CPU, **options)
    with counted(cluster_runs=clusters):
        assert_close(tf.function(lambda x: inner(x) @ B)(A), A @ SQUARE @ B)


@pytest.mark.parametrize("wrap", [lambda fn: fn, tf.function], ids=["eager", "traced"])
def test_forward_and_backward_are_both_bridged(wrap):
    layer = Dense(B)

    def gradients(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer.serve(x)
        return y, *tape.gradient(y, [x, layer.weight])

    with counted(cluster_runs=2):
        _, by_x, by_weight = wrap(gradients)(tf.constant(A))
    ones = np.ones((3, 5), np.float32)
    assert_close(by_x, ones @ B.T)
    assert_close(by_weight, A.T @ ones)


def test_autograph_and_variables_made_on_the_first_call():
    made = []

    @bridged
    def fn(x, flag):
        if not made:
            made.append(tf.Variable(SQUARE, name="late"))
        y = x @ made[0]
        if flag:
            y = y + y
        return y

    with counted() as added:
        assert_close(fn(A, tf.constant(True)), 2 * A @ SQUARE)
        assert_close(fn(A, tf.constant(False)), A @ SQUARE)
    assert added.cluster_runs >= 2 and made[0].name == "late:0"


def test_concrete_functions_and_functions_that_are_already_traced():
    specs = [tf.TensorSpec([None, 4]), tf.TensorSpec([4, 5])]
    plain = tf.function(lambda a, b: a @ b, specs)
    with counted(cluster_runs=4):
        assert_close(bridged(tf.matmul).get_concrete_function(*specs)(tf.constant(A), tf.constant(B)), A @ B)
        assert_close(bridged(plain)(A, B), A @ B)
        assert_close(bridged(bridged(plain))(A, B), A @ B)
        assert_close(bridged(tf.function(lambda a, b: a @ b, jit_compile=True))(A, B), A @ B)
        plain(A, B)
    with pytest.raises(TypeError, match="callable"):
        tfbridge.function("matmul")


def test_a_saved_model_holds_no_trace_of_the_bridge(tmp_path):
    layer = Dense(B)
    layer(tf.constant(A))
    layer.outer = tf.function(lambda x: layer.serve(x) + 1, [tf.TensorSpec([None, 4])])
    layer.outer(A)
    tf.saved_model.save(layer, tmp_path, signatures=layer.serve)
    content = (tmp_path / "saved_model.pb").read_bytes()
    assert not any(text in content for text in (b"Tfbridge", b"tfbridge_scope", b"_noinline"))
    loaded = tf.saved_model.load(tmp_path)
    with counted(cluster_runs=0):
        assert_close(loaded(tf.constant(A)), A @ B)
        assert_close(loaded.outer(A), A @ B + 1)
        assert_close(loaded.signatures["serving_default"](x=tf.constant(A))["output_0"], A @ B)


@pytest.mark.parametrize("nested", [False, True])
def test_freezing(nested):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    layer = Dense(B)
    fn = tf.function(lambda x: layer.serve(x)) if nested else layer.serve
    frozen = convert_variables_to_constants_v2(fn.get_concrete_function(tf.TensorSpec([None, 4])))
    assert b"Tfbridge" not in frozen.graph.as_graph_def().SerializeToString()
    assert_close(frozen(tf.constant(A))[0], A @ B)


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("through_saved_model", [False, True])
def test_a_concrete_function_converts_to_tflite(nested, through_saved_model):
    layer = Dense(B)
    fn = tf.function(lambda x: layer.serve(x)) if nested else layer.serve
    concrete = fn.get_concrete_function(tf.TensorSpec(A.shape))
    converter = tf.lite.TFLiteConverter.from_concrete_functions(
        [concrete], layer if through_saved_model else None
    )
    lite = tf.lite.Interpreter(model_content=converter.convert())
    lite.resize_tensor_input(lite.get_input_details()[0]["index"], A.shape)
    lite.allocate_tensors()
    lite.set_tensor(lite.get_input_details()[0]["index"], A)
    lite.invoke()
    assert_close(lite.get_tensor(lite.get_output_details()[0]["index"]), A @ B)
    with counted(cluster_runs=1):
        assert_close(concrete(tf.constant(A)), A @ B)


def test_traces_of_one_function_are_not_taken_for_each_other():
    inner = bridged(lambda x, scale: (x @ B) * scale)
    with counted(cluster_runs=2):
        assert_close(tf.function(lambda x: inner(x, 1.0) - inner(x, 3.0))(A), -2 * A @ B)


def test_strict_names_the_op():
    with pytest.raises(tf.errors.UnimplementedError, match="BesselJ0"):
        tfbridge.function(lambda a: tf.raw_ops.BesselJ0(x=a @ B), backend="CPU", strict=True)(A)


def test_a_shape_error_while_tracing_is_detailed():
    with pytest.raises(ValueError, match=r"(?s)scores.*\[3,4\] \(rank 2\)"):
        bridged(lambda a, b: tf.matmul(a, b, name="scores"))(A, A)
