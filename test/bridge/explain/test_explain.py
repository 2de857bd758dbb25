import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.graphs import foreign, turned
from test.support.numbers import f32
from tfbridge.bridge.cluster.clustering import Fallback
from tfbridge.bridge.cluster.rewriting import Cluster, summarize
from tfbridge.errors import UnsupportedError

X = f32[64, 64].draw(0)


@pytest.mark.parametrize("x", [X, tf.constant(X), tf.TensorSpec([None, 64])], ids=["array", "tensor", "spec"])
def test_a_report_lists_kernels_with_their_nodes(x):
    weight = tf.Variable(X)
    before = tfbridge.stats()
    report = tfbridge.explain(lambda x: tf.tanh(tf.matmul(x, weight, name="dense")), x, precision="float32")
    assert (len(report.clusters), report.fallbacks, report.offloaded) == (1, [], 1)
    assert any("dense" in kernel.tf_nodes for kernel in report.kernels)
    assert "float32[64,64]" in report.ir
    assert all(
        text in str(report) for text in ("2 of 2 compute ops", "dense", "Precision: products in float32")
    )
    assert tfbridge.stats() == before


@pytest.mark.parametrize(("precision", "name"), [("tf32", "complex TF32"), ("float32", "complex64")])
def test_complex_products_say_whether_they_are_in_tf32(precision, name):
    report = tfbridge.explain(lambda z: z @ z, X.astype("complex64"), precision=precision)
    assert f"Precision: products in {name}" in str(report)


def test_a_fallback_has_its_reason_and_its_bytes():
    report = tfbridge.explain(lambda x: foreign(x @ x) @ x, X)
    (fallback,) = report.fallbacks
    assert (fallback.op, fallback.bytes_crossing, len(report.plans)) == ("DeepCopy", 2 * X.nbytes, 2)
    assert "no translator for DeepCopy; 32.8 kB cross PCIe" in str(report)
    with pytest.raises(UnsupportedError, match="DeepCopy"):
        tfbridge.explain(lambda x: foreign(x @ x), X, strict=True)


def test_shapes_that_only_a_run_shows_are_found_and_no_variable_changes():
    calls, weight = tf.Variable(0), tf.Variable(X)

    def model(text):
        calls.assign_add(1)
        numbers = tf.strings.to_number(tf.strings.split(text))
        return tf.gather(weight, tf.cast(numbers, "int32") + calls) @ weight

    report = tfbridge.explain(model, tf.constant("1 2 3"))
    assert "float32[3,64]" in report.ir
    assert calls.numpy() == 0


def test_a_fed_permutation_and_a_shape_from_data_are_planned():
    assert "[64,2]" in tfbridge.explain(lambda x, perm: tf.transpose(x, perm), X[:2], tf.constant([1, 0])).ir
    report = tfbridge.explain(
        lambda x: tf.fill([tf.reduce_sum(tf.cast(x, "int32"))], 1.0) * x[0], tf.ones([37])
    )
    assert len(report.plans) == len(report.clusters) == 1


def test_a_loop_that_stays_shows_the_clusters_inside_it():
    def model(x):
        return tf.while_loop(lambda y: tf.reduce_max(y) < 50.0, lambda y: [foreign(y @ x)], [x])

    report = tfbridge.explain(model, X)
    assert ["DeepCopy" in each.reason for each in report.fallbacks] == [True, True]
    assert {"reduction", "product"} <= {kernel.kind for plan in report.plans for kernel in plan.kernels}


def test_a_keras_model_and_a_function_with_a_signature_take_the_shapes_given():
    model = tf.keras.Sequential([tf.keras.Input([64]), tf.keras.layers.Dense(5)])
    assert "[7,5]" in tfbridge.explain(model, X[:7]).ir
    assert "[1,5]" in tfbridge.explain(model).ir
    assert (
        "[7,5]" in tfbridge.explain(tf.function(model, input_signature=[tf.TensorSpec([None, 64])]), X[:7]).ir
    )


def test_handing_back_and_reference_variables_are_reported():
    assert "cannot pay" in str(tfbridge.explain(lambda x: x + x, X, offload="profitable"))
    with tf.Graph().as_default() as graph:
        tf.compat.v1.placeholder("float32", [2, 64]) @ tf.compat.v1.Variable(X, use_resource=False)
    report = tfbridge.explain(graph.as_graph_def())
    assert report.kernels
    assert "Reference variables are copied" in str(report)


def test_sparse_gradients_and_ragged_tensors_count_as_their_components():
    table = tf.Variable(tf.ones([10, 4]))

    def gradient(ids):
        with tf.GradientTape() as tape:
            rows = tf.gather(table, ids)
            loss = tf.reduce_sum(tf.tanh(rows @ tf.ones([4, 4])))
        return tape.gradient(loss, table)

    (cluster,) = tfbridge.explain(gradient, tf.constant([1, 2])).clusters
    assert cluster.ops.count("MatMul") == 2
    report = tfbridge.explain(
        lambda x: x.with_flat_values(tf.tanh(x.flat_values)), tf.ragged.constant([[1.0], []])
    )
    assert [each.ops for each in report.clusters] == [("Tanh",)] and len(report.kernels) == 1


def long_loop(x):
    return tf.while_loop(lambda i, y: i < 300, lambda i, y: (i + 1, turned(i, y) @ x), [0, x])[1]


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    "patch, reason",
    [
        (("tfbridge.translate.control.loops.MAX_UNROLLED_NODES", 200), "limit of 200 nodes"),
        (("tfbridge.runtime.preparation.translate_sized", failing(UnsupportedError("Too odd."))), "Too odd"),
        (("tfbridge.runtime.preparation.optimize", failing(KeyError("lost"))), "Internal error"),
    ],
    ids=["unrolling", "translation", "bug"],
)
def test_a_cluster_that_a_call_would_leave_to_tensorflow_is_not_counted(monkeypatch, patch, reason):
    monkeypatch.setattr(*patch)
    x = f32[2, 2].draw(0)
    model = tf.function(lambda x: tf.add(long_loop(x), 1, name=reason.split()[0]), autograph=False)
    with counted(cluster_runs=0, runtime_fallbacks=1):
        tfbridge.function(model, backend="CPU")(x)
    report = tfbridge.explain(model, x)
    assert (report.clusters, report.offloaded) == ([], 0) and "(0%) in 0 clusters" in str(report)
    assert [reason in each.reason for each in report.fallbacks] == [True, True]
    with pytest.raises(UnsupportedError, match=reason):
        tfbridge.explain(model, x, strict=True)


def test_a_call_too_small_to_pay_is_a_fallback_that_strict_allows():
    model = tf.function(lambda x: tf.tanh(x @ x @ x), input_signature=[tf.TensorSpec([None, None])])
    report = tfbridge.explain(model, X[:2, :2], offload="profitable", strict=True)
    assert not report.clusters and ["cannot pay" in each.reason for each in report.fallbacks] == [True] * 3


def test_a_cluster_above_the_memory_limit_is_a_fallback():
    assert "memory_limit" in tfbridge.explain(tf.tanh, X, memory_limit=X.nbytes).fallbacks[0].reason
    assert not tfbridge.explain(tf.tanh, X, memory_limit=8 * X.nbytes).fallbacks


def test_a_function_for_xla_is_counted_whole_or_not_at_all():
    assert tfbridge.explain(tf.function(lambda x: x @ x, jit_compile=True), X).offloaded == 1
    partly = tf.function(lambda x: foreign(x @ x), jit_compile=True)
    for model in (partly, partly.get_concrete_function(X)):
        report = tfbridge.explain(model, X)
        assert not report.clusters and [each.op for each in report.fallbacks] == ["DeepCopy", "MatMul"]


def test_the_headline_says_100_percent_only_for_all():
    cluster = Cluster("large", ("node",) * 999, ("Tanh",) * 999)
    assert "(99%)" in summarize([cluster], [Fallback("qr", "Qr", "")])
