"""update_config, tfbridge.Session and rewrite."""

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, draw, f32
from tfbridge.runtime.options import Options

v1 = tf.compat.v1

A, B, LARGE = draw([f32[3, 64], f32[64, 5], f32[64, 256]])


@pytest.fixture
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def x(graph):
    return v1.placeholder(tf.float32, [None, 64], name="x")


def test_a_session_bridges_one_op_and_no_other_session(x):
    y = tf.transpose(x)
    with tfbridge.Session(backend="CPU") as bridged, v1.Session() as stock:
        with counted(cluster_runs=1):
            assert_close(bridged.run(y, {x: A}), A.T)
        with counted(cluster_runs=0):
            stock.run(y, {x: A})
    assert not tfbridge.is_enabled()


def test_callables_are_bridged(x):
    from tensorflow.core.protobuf.config_pb2 import CallableOptions

    y, z = x @ B, x + x
    with tfbridge.Session(backend="CPU") as session, counted(cluster_runs=2):
        assert_close(session.make_callable(y, [x])(A), A @ B)
        call = session._make_callable_from_options(CallableOptions(feed=[x.name], fetch=[z.name]))
        assert_close(call(A)[0], A + A)


def test_fetch_sets_get_their_own_kernels_and_share_constants(x):
    hidden = x @ LARGE
    doubled, flipped = hidden + hidden, tf.transpose(hidden)
    with tfbridge.Session(backend="CPU") as session, counted(cluster_runs=6, weight_uploads=1):
        for _ in range(2):
            assert_close(session.run(hidden, {x: A}), A @ LARGE)
            assert_close(session.run(doubled, {x: A}), 2 * A @ LARGE)
            assert_close(session.run(flipped, {x: A}), (A @ LARGE).T)


def test_an_inner_tensor_can_be_fed(x):
    hidden = 2 * x
    y = hidden @ B
    with tfbridge.Session(backend="CPU") as session, counted(cluster_runs=2):
        assert_close(session.run(y, {x: A}), 2 * A @ B)
        assert_close(session.run(y, {hidden: A}), A @ B)


def test_reference_variables_are_never_stale(x):
    weight = v1.Variable(B, use_resource=False)
    y, double = x @ weight, v1.assign_add(weight, weight)
    with tfbridge.Session(backend="CPU") as session:
        session.run(weight.initializer)
        for factor in (1, 2, 4):
            with counted(cluster_runs=1):
                assert_close(session.run(y, {x: A}), factor * A @ B)
            session.run(double.op)


def test_a_variable_assigned_twice_from_one_array_is_never_stale(x):
    # TensorFlow adopts an aligned feed's memory, so both states of the variable have one address.
    memory = np.zeros(B.size + 16, np.float32)
    fed = memory[-memory.ctypes.data % 64 // 4 :][: B.size].reshape(B.shape)
    weight, value = v1.Variable(B, use_resource=True), v1.placeholder(tf.float32, B.shape)
    y, assign = x @ weight, weight.assign(value, read_value=False)
    with tfbridge.Session(backend="CPU") as session:
        for factor in (1, 2):
            fed[:] = factor * B
            session.run(assign, {value: fed})
            with counted(cluster_runs=1):
                assert_close(session.run(y, {x: A}), factor * A @ B)


def test_a_strict_session_raises(x):
    y = x @ B
    q = tf.raw_ops.BesselJ0(x=y)
    with tfbridge.Session(backend="CPU", strict=True) as session:
        with pytest.raises(tf.errors.UnimplementedError, match="BesselJ0"):
            session.run(q, {x: A})
        assert_close(session.run(y, {x: A}), A @ B)


def test_update_config(x):
    from tfbridge.bridge.state import state

    config = v1.ConfigProto(allow_soft_placement=True)
    assert tfbridge.update_config(config, backend_name="CPU", device_id="") is config
    assert config.allow_soft_placement and tfbridge.is_enabled()
    with v1.Session(config=config) as session, counted(cluster_runs=1):
        assert_close(session.run(tf.transpose(x), {x: A}), A.T)
    tfbridge.update_config(config, device_id="1")
    assert (state.options.backend, state.options.device) == ("CPU", 1)


@pytest.mark.parametrize("order", ["ce", "ec", "cee"])
def test_update_config_offloads_everything_whenever_enable_comes(x, order):
    config = v1.ConfigProto()
    for step in order:
        tfbridge.enable() if step == "e" else tfbridge.update_config(config, "CPU")
    with v1.Session(config=config) as session, counted(cluster_runs=1):
        assert_close(session.run(tf.transpose(x), {x: A}), A.T)


def test_options_given_to_enable_outweigh_update_config_and_disable_forgets_it():
    from tfbridge.bridge.state import state

    tfbridge.enable(offload="profitable", precision="float16", backend="INTERPRETER")
    tfbridge.update_config(v1.ConfigProto(), "CPU")
    assert state.options == Options("CPU", "profitable", precision="float16")
    tfbridge.enable(strict=True)
    assert state.options == Options("CPU", "all", strict=True)
    tfbridge.disable()
    tfbridge.enable()
    assert state.options == Options(offload="profitable")


def test_bad_configs_are_refused():
    with pytest.raises(TypeError, match="ConfigProto"):
        tfbridge.update_config({})
    with pytest.raises(ValueError, match="device"):
        tfbridge.update_config(v1.ConfigProto(), device_id="first")
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with pytest.raises(ValueError, match="disable_meta_optimizer"):
        tfbridge.Session(config=config)
    assert not tfbridge.is_enabled()


def test_a_rewritten_graph_runs_with_the_plugin_off(graph, x):
    y = tf.matmul(x, LARGE, name="y")
    before = graph.as_graph_def()
    after = tfbridge.rewrite(before, ["y:0"], backend="CPU")
    assert before == graph.as_graph_def()
    assert (
        after
        == tfbridge.rewrite(before, y, [x], backend="CPU")
        == tfbridge.rewrite(after, "y", backend="CPU")
    )
    ops = [node.op for node in after.node]
    assert ops.count("TfbridgeEncapsulate") == 1 and "MatMul" not in ops
    with tf.Graph().as_default(), v1.Session() as session, counted(cluster_runs=1):
        tf.import_graph_def(after, name="imported")
        assert_close(session.run("imported/y:0", {"imported/x:0": A}), A @ LARGE)


def test_rewrite_refuses_what_it_cannot_do(graph, x):
    tf.raw_ops.BesselJ0(x=x, name="q")
    graph_def = graph.as_graph_def()
    with pytest.raises(ValueError, match="output 'z' is not in the graph"):
        tfbridge.rewrite(graph_def, ["z"])
    with pytest.raises(ValueError, match="at least one output"):
        tfbridge.rewrite(graph_def, [])
    with pytest.raises(TypeError, match="GraphDef"):
        tfbridge.rewrite(graph, ["q"])
    with pytest.raises(RuntimeError, match="BesselJ0 'q'"):
        tfbridge.rewrite(graph_def, ["q"], strict=True)
    unchanged = tfbridge.rewrite(graph_def, ["q"])
    assert unchanged == graph_def and unchanged is not graph_def


def test_a_damaged_cluster_is_an_error_and_not_a_crash(graph, x):
    graph_def = tfbridge.rewrite(tf.transpose(x, name="y").graph.as_graph_def(), "y", backend="CPU")
    next(node for node in graph_def.node if "cluster" in node.attr).attr["cluster"].s = b"\xff\0"
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        with pytest.raises(tf.errors.UnimplementedError, match="does not hold a tfbridge cluster"):
            session.run("y:0", {"x:0": A})


@pytest.mark.parametrize("way", ["enable", "Session"])
def test_a_partial_run_does_not_wait_for_a_later_feed(way):
    a, b = f32[2, 3].draw(0), f32[3, 4].draw(1)
    with tf.Graph().as_default() as graph:
        x, scale = tf.compat.v1.placeholder(tf.float32), tf.compat.v1.placeholder(tf.float32)
        early = x @ b
        late = early * scale
    config = tf.compat.v1.ConfigProto(operation_timeout_in_ms=60_000)
    if way == "enable":
        tfbridge.enable(**ON_CPU)
        session = tf.compat.v1.Session(graph=graph, config=config)
    else:
        session = tfbridge.Session(graph=graph, config=config, **ON_CPU)
    with session, counted(cluster_runs=2):
        feeds = {x: a, scale: 2}
        session.run([early, late], feeds)
        handle = session.partial_run_setup([early, late], [x, scale])
        assert_close(session.partial_run(handle, early, {x: a}), a @ b)
        assert_close(session.partial_run(handle, late, {scale: 2}), a @ b * 2)
        assert_close(session.run(late, feeds), a @ b * 2)
