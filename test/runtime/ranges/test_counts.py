"""Sizes that come from data, in calls that follow one another."""

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted, warnings_in
from test.support.numbers import assert_close, f32
from test.support.oracle import tf


def exported(tmp_path, function, *specs, **options):
    tfbridge.export(tf.function(function, autograph=False), tmp_path / "model", specs)
    return tfbridge.load(tmp_path / "model", **{"backend": "CPU"} | options)


def sums(values, ids):
    return tf.math.segment_sum(values, ids)


def ids_up_to(last):
    return np.int32([0, 0, last // 2, last])


VALUES = np.float32([1, 2, 4, 8])
SPECS = tf.TensorSpec([None]), tf.TensorSpec([None], tf.int32)


def test_room_that_a_count_has_needed_stays(tmp_path):
    model = exported(tmp_path, sums, *SPECS)
    for last, compiles in (2, 1), (3, 0), (7000, 1), (8000, 0), (1, 0), (15_000, 1), (7000, 0):
        with counted(cluster_compiles=compiles, cluster_runs=1, bytes_to_host=4 * (last + 1)):
            assert_close(model(VALUES, ids_up_to(last)), sums(VALUES, ids_up_to(last)))


def test_a_call_that_outgrows_its_program_takes_a_wider_one_that_has_the_room(tmp_path):
    model = exported(tmp_path, sums, *SPECS)
    model(VALUES, ids_up_to(2))
    model(VALUES[:3], ids_up_to(7000)[1:])
    for _ in range(2):
        with counted(cluster_compiles=0):
            assert_close(model(VALUES, ids_up_to(6000)), sums(VALUES, ids_up_to(6000)))


def test_under_determinism_a_count_gets_the_same_room_whatever_came_before(tmp_path):
    model = exported(tmp_path, sums, *SPECS, deterministic=True)
    programs = []
    for last in 2, 7000, 50_000, 7000, 2:
        programs.append(model._executable.compiled([VALUES, ids_up_to(last)]))
    assert programs[:2] == programs[:-3:-1] and len(set(programs)) == 3


@pytest.mark.parametrize("backend", ["CPU", "INTERPRETER"])
def test_a_step_that_outgrows_its_room_writes_once(tmp_path, backend):
    total = tf.Variable([0.0, 0.0], name="total")

    def step(values, ids):
        found = sums(values, ids)
        total.assign_add([1.0, tf.reduce_mean(found)])
        return found

    model = exported(tmp_path, step, *SPECS, backend=backend)
    with counted(cluster_compiles=2):
        for last in 3, 1999, 7:
            assert_close(model(VALUES, ids_up_to(last)), step(VALUES, ids_up_to(last)))
    assert_close(model.variables["total"], total.numpy())


def test_a_wrong_call_does_not_make_counts_exact(tmp_path):
    def kept_rows(x, bias):
        return tf.boolean_mask(x, x[:, 0] > 0) + bias

    model = exported(tmp_path, kept_rows, tf.TensorSpec([None, None]), tf.TensorSpec([None]))
    bias = f32[3].draw(0)
    model(f32[5, 3].draw(0), bias)
    for rows in 5, 30:
        with pytest.raises(tfbridge.ShapeError, match="3 vs 4"):
            model(f32[rows, 3].draw(0), f32[4].draw(0))
    with counted(cluster_compiles=1):
        for rows in range(16, 1, -1):
            assert_close(model(x := f32[rows, 3].draw(rows), bias), kept_rows(x, bias))


def reordered(x):
    return tf.transpose(x, tf.argsort(x[0, 0, 0]))


def test_a_value_from_data_compiles_once_for_each_and_is_named(caplog):
    bridged, rng = tfbridge.function(reordered, **ON_CPU), np.random.default_rng(0)
    inputs = [rng.standard_normal((2, 3, 5, 4), np.float32) for _ in range(30)]
    orders = {tuple(np.argsort(x[0, 0, 0])) for x in inputs}
    with counted(cluster_runs=30, cluster_compiles=1 + len(orders)):
        for x in inputs:
            assert_close(bridged(x).numpy(), reordered(x).numpy())
    (warning,) = warnings_in(caplog, "keeps compiling")
    assert "'transpose' finds in the data" in warning
    (cluster,) = tfbridge.explain(reordered, inputs[0]).clusters
    assert "each value that 'transpose' finds" in cluster.problem


def test_a_function_s_own_name_for_an_input_is_in_the_warning(caplog):
    bridged = tfbridge.function(lambda x, axes: tf.sin(tf.transpose(x, axes)), **ON_CPU)
    x, rng = tf.ones([2, 3, 4, 5]), np.random.default_rng(0)
    for _ in range(20):
        bridged(x, tf.constant(rng.permutation(4)))
    (warning,) = warnings_in(caplog, "keeps compiling")
    assert "its input 'axes'" in warning
