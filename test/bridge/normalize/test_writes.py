"""Variable writes: what they compute, who sees them, and when they are left alone."""

import threading

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.graphs import check_rewrite, rewritten, run
from tfbridge.bridge.cluster import clustering, encapsulate
from tfbridge.bridge.graph.nodes import op_def
from tfbridge.bridge.normalize.writes.formulas import FORMULAS

X = np.linspace(-1, 2, 12, dtype="f").reshape(4, 3)


@pytest.fixture(params=["replayed", "collapsed"])
def form(request, monkeypatch):
    """Collapsed is the form of variables that live with the program."""
    monkeypatch.setattr(clustering, "is_resident", lambda write: request.param == "collapsed")
    return request.param


def compare(step, initial, *calls, runs=1):
    """Assert stock TensorFlow's results and variables after each call of `step(variables, *arguments)`."""

    def closed(*arguments):
        return step(variables, *arguments)

    histories = []
    for bridged in (False, True):
        variables = [tf.Variable(value) for value in initial]
        function = tfbridge.function(closed, **ON_CPU) if bridged else tf.function(closed)
        with counted(cluster_runs=bridged * runs * len(calls)):
            histories.append(
                [[function(*map(tf.constant, call)), [v.numpy() for v in variables]] for call in calls]
            )
    for expected, actual in zip(*map(tf.nest.flatten, histories), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-6)


def clusters_of(result):
    return [encapsulate.decode(node).subgraph for node in result.graph_def.node if node.op == encapsulate.OP]


@pytest.mark.parametrize("op", [op for op in FORMULAS if op.startswith("ResourceApply")])
def test_an_optimizer_op_has_tensorflows_meaning(op, form):
    definition = op_def(op)
    handles = [each.name for each in definition.input_arg if each.type == tf.resource]
    flags = [each for each in definition.attr if each.type == "bool" and each.name != "use_locking"]

    def step(variables, x):
        inputs = {each.name: 0.3 + 0.05 * i for i, each in enumerate(definition.input_arg)}
        inputs |= {name: variable.handle for name, variable in zip(handles, variables)}
        special = {"grad": x * 2, "delta": x * 2, "lr_power": -0.4, "global_step": np.int64(2)}
        inputs |= {name: value for name, value in special.items() if name in inputs}
        for setting in (False, True):
            getattr(tf.raw_ops, op)(**inputs, **{flag.name: setting for flag in flags})
        return [variable * 1.5 for variable in variables]

    compare(step, [abs(X) + 1 + 9 * (name == "ms") for name in handles], [X])


def test_rows_are_scattered_into_the_read_value(form):
    def step(variables, rows, x):
        (v,) = variables
        v.scatter_add(tf.IndexedSlices(x, rows))
        v.scatter_sub(tf.IndexedSlices(x[0, 0], rows))
        v.scatter_update(tf.IndexedSlices(x[0], rows[1]))
        v.scatter_nd_add(rows[:, None], x)
        v.scatter_nd_sub([[1, 2]], x[0, :1])
        v.scatter_nd_update([[2]], x[:1])
        return v * 2

    compare(step, [X], [[3, 0, 3], X[:3]], [[1, 2, 0], X[1:]])


@pytest.mark.parametrize(
    "write",
    [
        lambda v, x: v.assign(x),
        lambda v, x: v.assign_add(x),
        lambda v, x: v.assign_sub(x),
        lambda v, x: v.scatter_add(tf.IndexedSlices(x, [0, 1])),
        lambda v, x: v.scatter_add(tf.IndexedSlices(x, [4])),
        lambda v, x: tf.raw_ops.ResourceApplyGradientDescent(var=v.handle, alpha=0.1, delta=x),
    ],
)
def test_a_write_that_does_not_fit_fails_and_changes_nothing(write, form):
    v = tf.Variable(X)

    @tf.function(input_signature=[tf.TensorSpec(None)])
    def step(x):
        write(v, x * 2)
        return v * 2

    with pytest.raises(tf.errors.InvalidArgumentError):
        tfbridge.function(step, **ON_CPU)(X[:1])
    np.testing.assert_array_equal(v.numpy(), X)


def test_a_collapsed_variable_is_one_read_and_one_update(form):
    with tf.Graph().as_default() as graph:
        v = tf.Variable(X)
        with tf.control_dependencies([v.assign_add(v * v, read_value=False)]):
            last = v.assign_sub(tf.sin(v.read_value()), read_value=False)
    result = rewritten(graph, last)
    (subgraph,) = clusters_of(result)
    assert len(subgraph.inputs) == 1
    assert subgraph.updates == ({0: subgraph.inputs[0].name} if form == "collapsed" else {})


def test_a_python_function_between_writes_sees_and_changes_the_variable(form):
    def step(variables, x):
        (v,) = variables
        with tf.control_dependencies([v.assign_add(x * x)]):
            seen = tf.py_function(lambda: v.assign(v * 3) + 0, [], tf.float32)
        with tf.control_dependencies([seen]):
            v.assign_sub(x * 2)
            return seen, v * 2

    compare(step, [X], [X], [X], runs=2)


def test_a_parameter_may_be_the_captured_variable(form):
    v = tf.Variable(X)

    def step(other, x):
        with tf.control_dependencies([v.assign_add(x * 2)]):
            return other * 2

    bridged = tfbridge.function(step, **ON_CPU)
    bridged(tf.Variable(X), X * 0)
    with counted(cluster_runs=2):
        np.testing.assert_allclose(bridged(v, X), X * 6, rtol=1e-6)


def test_two_handles_of_one_name_are_one_variable(form):
    def build(x):
        first, second = (
            tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=X.shape, shared_name="v") for _ in "ab"
        )
        with tf.control_dependencies([tf.raw_ops.AssignVariableOp(resource=first, value=x * x)]):
            return tf.raw_ops.ReadVariableOp(resource=second, dtype=tf.float32) * 2

    assert "may be the same variable" in check_rewrite(build, X, clusters=2).describe()


def test_a_session_may_fetch_the_first_write_alone(form):
    with tf.Graph().as_default() as graph:
        v = tf.Variable(X)
        first = v.assign(v * 2, read_value=False)
        with tf.control_dependencies([first]):
            second = v.assign(v.read_value() * 5, read_value=False)
            with tf.control_dependencies([second]):
                total = tf.reduce_sum(v.read_value())
        now = v.read_value()
    graph_def = rewritten(graph, [first, total]).graph_def
    for fetch, factor in ((first, 2), (total, 10)):
        with counted(cluster_runs=1):
            np.testing.assert_allclose(
                run(graph_def, [now], {}, [v.initializer.name, fetch.name])[0], X * factor
            )


def test_threads_that_add_to_one_variable_lose_no_update():
    count, total = tf.Variable(0.0), tf.Variable(0.0)

    def step(x):
        count.assign_add(tf.reduce_sum(x))
        tf.cond(x[0] > 0, lambda: total.assign_add(x[0]), lambda: total.assign_sub(x[0]))
        return total / count

    bridged, x = tfbridge.function(step, **ON_CPU), tf.ones([2])
    bridged(x)
    threads = [threading.Thread(target=lambda: [bridged(x) for _ in range(50)]) for _ in range(4)]
    with counted(cluster_runs=200):
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert (count.numpy(), total.numpy()) == (402, 201)


def test_a_branch_that_writes_becomes_a_choice(form):
    def step(variables, x, flag):
        v, w = variables

        def taken():
            v.assign_add(x)
            tf.cond(v[0, 0] < -2.5, lambda: w.assign(v * w), lambda: w.assign_sub(x))
            return v + w

        return tf.cond(flag, taken, lambda: v.assign(x / 0.5) * 3) + w

    compare(step, [X, X * 2], *([X, flag] for flag in (True, True, False, True)))


def test_checks_hold_only_in_the_branch_that_is_taken(form):
    def step(variables, index, flag):
        def taken():
            tf.debugging.Assert(index != 2, ["not two"])
            return variables[0].assign_add(tf.gather(tf.constant([1.0, 2.0, 3.0]), index))

        return tf.cond(flag, taken, lambda: 0.0)

    compare(step, [1.0], [1, True], [9, False], [2, False])
    v = tf.Variable(1.0)
    bridged = tfbridge.function(lambda *arguments: step([v], *arguments), **ON_CPU)
    for index in (2, 9):
        with pytest.raises(tf.errors.InvalidArgumentError):
            bridged(tf.constant(index), tf.constant(True))
    assert v.numpy() == 1


def test_a_branch_that_could_fail_when_not_taken_stays_a_branch():
    v = tf.Variable(12)

    def step(n):
        return tf.cond(n > 0, lambda: v.assign(v // n), lambda: v + 1)

    assert tfbridge.function(step, **ON_CPU)(tf.constant(0)) == 13
    assert tfbridge.function(step, **ON_CPU)(tf.constant(5)) == v.numpy() == 2


def test_a_step_that_cannot_pay_keeps_its_graph():
    with tf.Graph().as_default() as graph:
        table, count = tf.Variable(tf.zeros([100_000, 64])), tf.Variable(0.0)
        with tf.control_dependencies([table.scatter_add(tf.IndexedSlices(tf.ones([1, 64]), [7]))]):
            step = [table.sparse_read([7]), count.assign_add(1.0) * 2]
    assert not rewritten(graph, step, {"offload": "profitable"}).clusters


def test_a_row_update_beside_work_that_pays_leaves_its_table_on_the_host():
    with tf.Graph().as_default() as graph:
        table, x = tf.Variable(tf.zeros([5000, 2048])), tf.compat.v1.placeholder(tf.float32, [2048, 2048])
        with tf.control_dependencies([table.scatter_add(tf.IndexedSlices((x @ x @ x @ x)[:1], [7]))]):
            step = table.sparse_read([7])
    (subgraph,) = clusters_of(rewritten(graph, step, {"offload": "profitable"}))
    assert (len(subgraph.inputs), subgraph.weights) == (1, ())


@pytest.mark.parametrize(("rows", "is_forwarded"), [(4096, True), (None, False)])
def test_a_call_that_may_be_handed_back_repeats_no_addition(rows, is_forwarded):
    with tf.Graph().as_default() as graph:
        v, x = tf.Variable(tf.zeros([1024, 1024])), tf.compat.v1.placeholder(tf.float32, [rows, 1024])
        gradient = tf.matmul(x, x @ v @ v @ v @ v, transpose_a=True)
        with tf.control_dependencies([v.assign_add(gradient, read_value=False)]):
            norm = tf.reduce_sum(v.read_value())
    (cluster,) = rewritten(graph, norm, {"offload": "profitable"}).clusters
    assert ("AddN" in cluster.ops) == is_forwarded


def test_a_gather_that_only_its_indices_order_sees_the_write(form):
    def build(x):
        v = tf.Variable(X)
        with tf.control_dependencies([v.assign(x * x, read_value=False)]):
            rows = tf.constant([2, 0])
        return v.sparse_read(rows) * 2

    check_rewrite(build, X + 1)
