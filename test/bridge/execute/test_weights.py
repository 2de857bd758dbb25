"""Weights are uploaded once, never stale, and freed when replaced."""

import gc
import weakref

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, draw, f32

A, B = draw([f32[3, 128], f32[128, 128]])
bridged = tfbridge.function(backend="CPU")


@pytest.fixture
def device_copies(monkeypatch):
    """Counts the uploads that are still alive."""
    from tfbridge.backends.cpu import CpuBackend

    copies, upload = [], CpuBackend.upload

    def tracked(*args):
        copy = upload(*args)
        copies.append(weakref.ref(copy))
        return copy

    monkeypatch.setattr(CpuBackend, "upload", tracked)
    return lambda: sum(copy() is not None for copy in copies)


def test_every_kind_of_update_shows_in_the_next_call(tmp_path):
    weight, other = tf.Variable(B), tf.Variable(B)
    fn = bridged(lambda x: x @ weight + x @ other)
    checkpoint = tf.train.Checkpoint(weight=weight)
    path = checkpoint.write(tmp_path / "checkpoint")
    updates = [
        lambda: weight.assign(2 * B),
        lambda: weight.assign_add(B),
        lambda: weight[0].assign(B[1]),
        lambda: weight.scatter_add(tf.IndexedSlices(B[:1], [5])),
        lambda: weight.scatter_nd_update([[1, 2]], [50.0]),
        lambda: tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=0.5, delta=B),
        tf.function(lambda: weight.assign_sub(B)),
        lambda: checkpoint.read(path),
    ]
    with counted(weight_uploads=2):
        fn(A)
    for update in updates:
        update()
        with counted(cluster_runs=2, weight_uploads=1):
            results = fn(A), fn(A)
        for result in results:
            assert_close(result, A @ weight.numpy() + A @ B)


def test_an_update_inside_the_function_is_ordered_with_its_reads():
    weight = tf.Variable(B)

    @bridged
    def fn(x):
        before = x @ weight
        weight.assign(weight + weight)
        return before, x @ weight

    for factor in (1, 2, 4):
        with counted() as added:
            before, after = fn(A)
        assert added.cluster_runs > 0
        assert_close(before, factor * A @ B)
        assert_close(after, 2 * factor * A @ B)


def test_an_embedding_table_stays_resident_after_sparse_access():
    table, rows = tf.Variable(B), tf.constant([7, 0, 7])
    fn = bridged(lambda rows: tf.nn.embedding_lookup(table, rows) @ B[:, :2])
    tf.gather(table, rows)
    with counted(cluster_runs=3, weight_uploads=1):
        for _ in range(3):
            assert_close(fn(rows), B[rows] @ B[:, :2])
    table.scatter_update(tf.IndexedSlices(B[1:2], [7]))
    with counted(cluster_runs=2, weight_uploads=1):
        for _ in range(2):
            assert_close(fn(rows), B[[1, 0, 1]] @ B[:, :2])


def test_functions_share_a_weight_and_may_alternate_between_variables():
    first, second = tf.Variable(B), tf.Variable(2 * B)
    left, right = bridged(lambda x, w: x @ w), bridged(lambda x, w: tf.transpose(x @ w))
    with counted(cluster_runs=8, weight_uploads=2):
        for weight in (first, second) * 2:
            assert_close(left(A, weight), A @ weight.numpy())
            assert_close(right(A, weight), (A @ weight.numpy()).T)


def test_a_weight_may_change_its_shape_or_be_empty():
    weight = tf.Variable(B, shape=tf.TensorShape(None))
    fn = bridged(lambda: weight + weight)
    for value in (weight.value(), tf.reshape(weight, [64, 256]), tf.zeros([0, 2]), tf.zeros([2, 0]), 1.5):
        weight.assign(value)
        with counted(cluster_runs=1):
            assert_close(fn(), 2 * np.float32(value))


@pytest.mark.parametrize("source", ["numpy", "tensorflow", "bridge"])
def test_a_replaced_copy_is_freed_even_if_its_function_is_idle(source, device_copies):
    weight = tf.Variable(B)
    double = bridged(lambda x: x + x)
    make = {"numpy": lambda: 2 * B, "tensorflow": lambda: tf.add(B, B), "bridge": lambda: double(B)}[source]
    functions = [bridged(lambda x, n=n: tf.matmul(x, weight, name=f"{source}{n}")) for n in range(3)]
    for fn in functions * 2:
        weight.assign(make())
        with counted(weight_uploads=1):
            assert_close(fn(A), 2 * A @ B)
        assert device_copies() == 1


def test_a_dropped_model_frees_its_copies(device_copies):
    def run_a_model():
        weight = tf.Variable(B)
        with counted(weight_uploads=1):
            tf.function(lambda x: x @ weight)(A)

    tfbridge.enable(**ON_CPU)
    for _ in range(3):
        run_a_model()
    gc.collect()
    tf.function(lambda x: x + x)(A)
    assert device_copies() == 0
