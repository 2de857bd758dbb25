import contextlib

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.graphs import check_one_cluster, check_rewrite, foreign, foreign_for_xla, turned
from test.support.numbers import assert_close, f32
from tfbridge.errors import InputError, UnsupportedError
from tfbridge.translate.control import loops

v1 = tf.compat.v1
SQUARE = f32[4, 4]


@contextlib.contextmanager
def dataflow_control():
    """Make tf.cond and tf.while_loop build Switch and Merge nodes themselves."""
    v1.disable_control_flow_v2()
    try:
        yield
    finally:
        v1.enable_control_flow_v2()


def counted(fn, *args):
    before = tfbridge.stats().cluster_runs
    return fn(*args), tfbridge.stats().cluster_runs - before


def test_asserts_do_not_split_a_model_and_still_fire(tmp_path):
    weight = tf.Variable(SQUARE.draw(1))

    def model(x):
        tf.debugging.assert_less(tf.shape(x)[0], 5, message="too many rows")
        y = x @ weight
        with tf.control_dependencies([tf.debugging.assert_less(y, 100.0, message="too large")]):
            return y @ weight

    bundle = check_one_cluster(model, SQUARE, tmp_path=tmp_path)
    bridged = tfbridge.function(model, [tf.TensorSpec([None, 4])], backend="CPU")
    for call, error in ((bundle, InputError), (bridged, tf.errors.InvalidArgumentError)):
        with pytest.raises(error, match="too many rows"):
            call(f32[5, 4].draw(0))
        with pytest.raises(error, match="too large"):
            call(SQUARE.draw(0) * 1e4)
        assert_close(call(SQUARE.draw(0)), model(SQUARE.draw(0)))


def test_an_assert_shows_its_strings_and_the_first_elements_of_its_data(tmp_path):
    def model(x):
        tf.Assert(tf.reduce_all(x > 0), ["seen", x, "end"], summarize=2)
        return x + 1

    bundle = check_one_cluster(model, np.array([1, 2], "int32"), tmp_path=tmp_path)
    with pytest.raises(InputError, match=r"assertion failed: \[seen\] \[0 1\]\.\.\. \[end\]"):
        bundle(np.arange(5, dtype="int32"))


@pytest.mark.parametrize("rows", [2, 4])
def test_conditions_known_from_shapes_are_resolved(rows, tmp_path):
    weight = tf.Variable(SQUARE.draw(1))

    def model(x):
        n = tf.shape(x)[0]
        y = tf.cond(n > 3, lambda: tf.cond(n > 9, lambda: -x, lambda: x @ weight), lambda: x + 1)
        y = tf.cond(n > 3, lambda: y * 2, lambda: tf.concat([y, y], 0))
        return tf.switch_case(n - 2, [lambda: y + 3, lambda: y * y]) @ weight

    check_one_cluster(model, f32[rows, 4], tmp_path=tmp_path)


@pytest.mark.parametrize("steps", [0, 3])
def test_nested_loops_with_lists_variables_and_conditions_are_one_cluster(steps, tmp_path):
    weight = tf.Variable(SQUARE.draw(1))

    def model(x):
        rows = tf.TensorArray("float32", tf.shape(x)[0], element_shape=[1, 4])
        state = tf.ones([1, 4])
        for i in tf.range(tf.shape(x)[0]):
            for _ in tf.range(i + 1):
                state = tf.tanh(state @ weight + tf.reshape(x[i], [1, 4]))
            if i % 2 == 0:
                state = -state
            rows = rows.write(i, state)
        return rows.stack(), state

    check_one_cluster(model, f32[steps, 4], tmp_path=tmp_path)


def test_map_scan_and_growing_lists_are_one_cluster(tmp_path):
    def model(x):
        growing = tf.TensorArray("float32", 0, dynamic_size=True).write(2, x)
        lists = tf.map_fn(lambda row: row * 2, x), tf.scan(tf.add, x), growing.gather([2, 0])
        return *lists, growing.size()

    check_one_cluster(model, SQUARE, tmp_path=tmp_path)


def test_keras_lstm_and_gru_are_one_cluster(tmp_path):
    layers = tf.keras.layers
    recurrent = [layers.Bidirectional(layers.LSTM(4, return_sequences=True)), layers.GRU(4)]
    model = tf.keras.Sequential(
        [layers.Input([None], dtype="int32"), layers.Embedding(9, 4, mask_zero=True), *recurrent]
    )
    ids = np.array([[1, 5, 2, 0], [3, 8, 8, 4]], "int32")
    bundle = check_one_cluster(lambda x: model(x), ids, tmp_path=tmp_path)
    assert_close(bundle(ids[:1, :3]), model(ids[:1, :3]))


def test_a_gradient_through_a_loop_is_right():
    weight = tf.Variable(SQUARE.draw(1))

    def gradient(x):
        with tf.GradientTape() as tape:
            y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ weight)), (0, x))[1]
        return tape.gradient(y, weight)

    x = tf.constant(SQUARE.draw(0))
    actual, runs = counted(tfbridge.function(gradient, backend="CPU"), x)
    assert runs > 0
    assert_close(actual, gradient(x))


def test_the_gradient_of_stacked_recurrent_layers_is_one_cluster():
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input([None, 4]), layers.LSTM(3, return_sequences=True), layers.GRU(2)]
    )

    def gradients(x):
        with tf.GradientTape() as tape:
            y = model(x)
        return tape.gradient(y, model.trainable_variables)

    x = tf.constant(f32[2, 5, 4].draw(0))
    actual, runs = counted(tfbridge.function(gradients, backend="CPU"), x)
    assert runs == 1
    for ours, theirs in zip(actual, gradients(x), strict=True):
        assert_close(ours, theirs)


def test_a_loop_with_a_foreign_op_stays_and_has_clusters_in_its_frame():
    def model(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) < 50.0, lambda y: [foreign(y @ x)], [x])[0] @ x

    x = tf.fill([2, 2], 2.0)
    actual, runs = counted(tfbridge.function(model, backend="CPU"), x)
    assert_close(actual, model(x))
    assert runs == 4 + 3 + 1
    with pytest.raises(Exception, match="DeepCopy"):
        tfbridge.function(model, backend="CPU", strict=True)(x)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_dead_branch_runs_no_cluster(sign):
    def build(x):
        return tf.cond(tf.reduce_sum(x) > 0, lambda: foreign(x @ x), lambda: x + x) @ x

    with dataflow_control():
        check_rewrite(
            build, np.full((2, 2), sign, "float32"), clusters=4, left=["Switch", "Merge", "DeepCopy"], runs=3
        )


def test_version_1_loops_and_conditions_are_raised():
    def build(x):
        def step(i, y):
            return i + 1, tf.cond(i < 1, lambda: y @ x, lambda: y + x)

        return tf.while_loop(lambda i, y: i < tf.shape(x)[0], step, (0, x))

    with dataflow_control():
        check_rewrite(build, SQUARE)


def test_a_result_that_a_loop_reaches_only_through_its_back_edge_is_not_merged_with_its_input():
    def build(x):
        def step(i, a, b):
            return i + 1, foreign(b), b

        return tf.while_loop(lambda i, a, b: i < 2, step, (0, x, x @ x))[1] @ x

    with dataflow_control():
        result = check_rewrite(build, SQUARE, clusters=4, left=None, runs=2 + 3 + 2)
    assert any("DeepCopy" in each.reason for each in result.fallbacks if each.op == "LoopCond")


def test_a_loop_beyond_the_limit_is_refused_and_tensorflow_runs_it(tmp_path, monkeypatch):
    monkeypatch.setattr(loops, "MAX_UNROLLED_NODES", 200)
    weight = tf.Variable(np.eye(4, dtype="float32"))

    def model(x):
        return tf.while_loop(lambda i, y: i < 500, lambda i, y: (i + 1, turned(i, y) @ weight + 1), (0, x))[1]

    x = tf.constant(SQUARE.draw(0))
    tfbridge.export(model, tmp_path / "long", [tf.TensorSpec([4, 4])])
    with pytest.raises(UnsupportedError, match="limit of 200 nodes"):
        tfbridge.load(tmp_path / "long", backend="CPU")(x)
    before = tfbridge.stats().runtime_fallbacks
    assert_close(tfbridge.function(model, backend="CPU")(x), tf.function(model)(x))
    assert tfbridge.stats().runtime_fallbacks == before + 1


def test_a_call_marked_for_xla_is_taken_in_whole_or_not_at_all(tmp_path):
    weight = tf.Variable(SQUARE.draw(1))
    inner = tf.function(lambda x: tf.tanh(x @ weight), jit_compile=True)
    check_one_cluster(lambda x: inner(inner(x) @ x), SQUARE, tmp_path=tmp_path)
    partly = tf.function(lambda x: foreign_for_xla(x @ x), jit_compile=True)
    result = check_rewrite(lambda x: partly(x) @ x, SQUARE, left=["PartitionedCall"])
    assert "BiasAddV1" in result.fallbacks[0].reason


def test_an_inlined_call_keeps_its_effects_and_their_order():
    def build(x):
        variable = v1.Variable(np.ones((4, 4), "float32"), use_resource=True)

        @tf.function
        def step(y):
            variable.assign_add(y @ y)
            return y + 1

        with tf.control_dependencies([step(step(x))]):
            return variable.read_value() @ x

    check_rewrite(build, SQUARE, clusters=None)


def test_the_gradient_through_an_array_that_grows_is_one_cluster(tmp_path):
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            start = 0, tf.TensorArray(tf.float32, 0, dynamic_size=True)
            _, array = tf.while_loop(
                lambda i, _: i < 3,
                lambda i, a: (i + 1, a.write(i, tf.sin(x * tf.cast(i, tf.float32)))),
                start,
            )
            total = tf.reduce_sum(array.stack() ** 2) + tf.reduce_sum(array.gather([2, 0]))
        return tape.gradient(total, x)

    check_one_cluster(gradient, f32[2, 4], tmp_path=tmp_path, dynamic=False)
