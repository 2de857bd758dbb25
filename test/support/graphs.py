"""Builds TF1 graphs, rewrites them, and holds the result to the graph that it came from."""

import numpy as np
import pytest

import tfbridge
from test.support.numbers import assert_close, draw
from tfbridge.runtime.options import Options

tf = pytest.importorskip("tensorflow")


def foreign(x):
    """An op that has no translator, and leaves a float32 tensor as it is."""
    return tf.raw_ops.DeepCopy(x=x)


def turned(i, x):
    """A square matrix, transposed if the counter is odd. Only an unrolled loop can do that."""
    return tf.ensure_shape(tf.transpose(x, [i % 2, 1 - i % 2]), x.shape)


def foreign_for_xla(x):
    """The same for rows of four, by an op that XLA can compile."""
    return tf.raw_ops.BiasAddV1(value=x, bias=[0.0] * 4)


def rewritten(graph, fetches, options=None, **keywords):
    from tfbridge.bridge.cluster.rewriting import rewrite_graph
    from tfbridge.bridge.execute import op  # noqa: F401

    names = [each.name for each in tf.nest.flatten(fetches)]
    return rewrite_graph(
        graph.as_graph_def(), Options(backend="CPU", **options or {}), fetches=names, **keywords
    )


def run(graph_def, fetches, feeds, first=()):
    """Run a graph just as it stands, after the nodes named in `first`."""
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default():
        tf.import_graph_def(graph_def, name="")
        with tf.compat.v1.Session(config=config) as session:
            for name in first:
                session.run(name)
            return session.run([each.name for each in fetches], {x.name: value for x, value in feeds.items()})


def check_rewrite(build, *inputs, clusters=1, left=(), runs=None, **keywords):
    """Assert the number of clusters, the op types left to TensorFlow, and TensorFlow's own answers."""
    arrays = draw(inputs)
    with tf.Graph().as_default() as graph:
        placeholders = [tf.compat.v1.placeholder(x.dtype, [None] * x.ndim) for x in arrays]
        fetches = tf.nest.flatten(build(*placeholders))
        first = [tf.compat.v1.global_variables_initializer().name]
    result = rewritten(graph, fetches, **keywords)
    assert clusters is None or len(result.clusters) == clusters, result.describe()
    assert left is None or {each.op for each in result.fallbacks} == set(left), result.describe()
    feeds = dict(zip(placeholders, arrays))
    before = tfbridge.stats()
    actual = run(result.graph_def, fetches, feeds, first)
    assert tfbridge.stats().runtime_fallbacks == before.runtime_fallbacks
    ran = tfbridge.stats().cluster_runs - before.cluster_runs
    assert ran == (len(result.clusters) if runs is None else runs)
    for got, expected in zip(actual, run(graph.as_graph_def(), fetches, feeds, first)):
        if expected is not None:
            assert_close(got, expected)
    return result


def check_one_cluster(fn, *inputs, tmp_path, dynamic=True):
    """Assert that all of `fn` is one cluster with TensorFlow's answer, by the plugin and by a bundle."""
    arrays = draw(inputs)
    specs = [tf.TensorSpec([None] * x.ndim if dynamic else x.shape, x.dtype) for x in arrays]
    traced = tf.function(fn, input_signature=specs)
    expected = tf.nest.flatten(traced(*arrays))
    tfbridge.export(traced, tmp_path / "model.safetensors")
    bundle = tfbridge.load(tmp_path / "model.safetensors", backend="CPU")
    for bridged in (bundle, tfbridge.function(traced, backend="CPU", strict=True)):
        before = tfbridge.stats()
        actual = tf.nest.flatten(bridged(*arrays))
        after = tfbridge.stats()
        assert (after.cluster_runs, after.runtime_fallbacks) == (
            before.cluster_runs + 1,
            before.runtime_fallbacks,
        )
        for got, wanted in zip(actual, expected, strict=True):
            assert_close(np.asarray(got), wanted.numpy())
    return bundle
