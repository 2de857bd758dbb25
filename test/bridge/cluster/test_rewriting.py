import random

import numpy as np
import pytest
import tensorflow as tf

from test.support.graphs import check_rewrite, foreign, rewritten, run
from test.support.numbers import assert_close, f32
from tfbridge.bridge.cluster import encapsulate
from tfbridge.bridge.cluster.rewriting import rewrite_graph
from tfbridge.bridge.graph.nodes import to_array, to_node
from tfbridge.errors import UnsupportedError
from tfbridge.runtime.options import Options

v1 = tf.compat.v1
SQUARE = f32[4, 4]


def cluster_nodes(result):
    return [node for node in result.graph_def.node if node.op == encapsulate.OP]


def test_an_op_without_a_translator_splits_the_graph_and_has_a_reason():
    result = check_rewrite(lambda x: foreign(x @ x) @ x, SQUARE, clusters=2, left=["DeepCopy"])
    assert "no translator for DeepCopy" in result.fallbacks[0].reason
    assert "2 of 3 compute ops" in result.describe()


def test_a_path_around_a_foreign_op_makes_no_cycle():
    check_rewrite(lambda x: (y := x @ x) + foreign(y), SQUARE, clusters=2, left=["DeepCopy"])


def test_independent_towers_share_a_cluster():
    check_rewrite(lambda x, y: (x @ x, y + y), SQUARE, SQUARE)


def test_constants_and_identities_alone_make_no_cluster():
    check_rewrite(lambda x: (tf.identity(x), tf.identity(tf.constant(1.0))), SQUARE, clusters=0)


def test_an_input_that_is_only_passed_on_does_not_enter_the_cluster():
    def build(x, y):
        with tf.control_dependencies([product := x @ x]):
            return product, tf.identity(y)

    (node,) = cluster_nodes(check_rewrite(build, SQUARE, SQUARE))
    assert len(node.attr["Targs"].list.type) == len(node.attr["Tout"].list.type) == 1


def test_every_output_of_a_fetched_node_keeps_its_name():
    check_rewrite(lambda x: tf.split(x @ x, 2), SQUARE)


def test_a_read_after_a_write_sees_the_write():
    def build(x):
        variable = v1.Variable(np.ones((4, 4), "float32"), use_resource=True)
        before = variable.read_value() @ x
        with tf.control_dependencies([variable.assign(before)]):
            return before, variable.read_value() @ x

    check_rewrite(build, SQUARE, clusters=1)


def test_only_variable_reads_and_large_constants_are_weights():
    def build(x):
        resource, reference = (
            v1.Variable(np.eye(20, dtype="float32"), use_resource=each) for each in (True, False)
        )
        return (x @ resource @ reference @ f32[20, 20].draw(1)) * np.arange(20, dtype="float32")

    (node,) = cluster_nodes(check_rewrite(build, f32[2, 20]))
    subgraph = encapsulate.decode(node).subgraph
    assert (len(subgraph.inputs), len(subgraph.weights)) == (2, 2)


def test_a_gather_from_a_variable_reads_the_table_as_a_weight_without_a_copy():
    def build(ids):
        return tf.gather(v1.Variable(f32[10, 3].draw(0), use_resource=True), ids) * 2

    result = check_rewrite(build, np.array([3, 1], "int32"))
    assert len(cluster_nodes(result)[0].attr["Tweights"].list.type) == 1
    assert "DisableCopyOnRead" in {node.op for node in result.graph_def.node}
    kept = check_rewrite(build, np.array([3, 1], "int32"), left=["ResourceGather"], disabled_ops={"GatherV2"})
    assert "GatherV2 is disabled" in kept.fallbacks[0].reason


@pytest.mark.parametrize("how", ["feeds", "preserve"])
def test_an_inner_tensor_can_still_be_fed(how):
    with tf.Graph().as_default() as graph:
        x, y = (v1.placeholder("float32", [4, 4]) for _ in range(2))
        inner = (x @ x) * 2
        out = inner @ (y @ y)
    result = rewritten(graph, out, **{how: [inner.name]})
    assert [len(cluster.nodes) for cluster in result.clusters] == [2]
    a, b = SQUARE.draw(0), SQUARE.draw(1)
    assert_close(run(result.graph_def, [out], {inner: a, y: b})[0], a @ (b @ b))


def test_nodes_that_no_fetch_needs_still_work():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [4, 4])
        inner = x @ x
        out, other = inner @ x, inner + 1
    a = SQUARE.draw(0)
    assert_close(run(rewritten(graph, out).graph_def, [other], {x: a})[0], a @ a + 1)


def test_nodes_on_another_kind_of_device_stay_and_other_hosts_get_their_own_cluster():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder("float32", [4, 4])
        for device in ("/job:a/device:CPU:0", "/job:b/device:CPU:0", "/job:b/device:GPU:0"):
            with tf.device(device):
                x = x @ x
    result = rewritten(graph, x)
    assert [node.device for node in cluster_nodes(result)] == ["/job:a/device:CPU:0", "/job:b/device:CPU:0"]
    assert "GPU:0" in result.fallbacks[0].reason


def test_a_shape_that_is_fed_or_taken_from_data_does_not_cut_the_cluster():
    def from_data(x):
        count = tf.reduce_sum(tf.cast(x @ x > 0, "int32"))
        return tf.cast(tf.range(count + 1), "float32") * x[0, 0]

    check_rewrite(from_data, SQUARE)
    check_rewrite(lambda x, perm: tf.transpose(x @ x, 1 - perm), SQUARE, np.array([0, 1], "int32"))
    check_rewrite(lambda x: tf.reshape(y := x @ x, [tf.reduce_prod(tf.shape(y))]), SQUARE)


def test_strict_names_what_would_stay():
    with pytest.raises(UnsupportedError, match="DeepCopy 'DeepCopy'"):
        check_rewrite(lambda x: foreign(x @ x), SQUARE, options={"strict": True})


def test_a_second_rewrite_changes_nothing():
    first = check_rewrite(lambda x: tf.identity(foreign(x @ x) @ x, "out"), SQUARE, clusters=2, left=None)
    assert rewrite_graph(first.graph_def, Options(), fetches=["out"]).graph_def is first.graph_def


def test_the_original_nodes_give_the_same_answer():
    def build(x):
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y @ x), (0, x))[1]

    cluster = encapsulate.decode(cluster_nodes(check_rewrite(build, SQUARE))[0])
    original, a = cluster.original(), SQUARE.draw(0)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(original.graph_def, name="")
        assert_close(session.run(original.fetches, {original.feeds[0]: a})[0], a @ a @ a @ a)
    assert cluster.options.backend == "CPU"


@pytest.mark.parametrize("content", [b"", b"[]\n", b'{"version": 2}\n'])
def test_a_cluster_of_another_format_is_refused(content):
    node = v1.NodeDef(name="old", attr={"cluster": v1.AttrValue(s=content)})
    with pytest.raises(UnsupportedError, match="'old'"):
        encapsulate.decode(node)


def test_dumps_take_no_name_from_the_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("TFBRIDGE_DUMP_DIR", str(tmp_path / "dumps"))
    check_rewrite(lambda x: tf.matmul(x, x, name="a/../../escape"), SQUARE)
    kinds = sorted(path.name.split("_")[-1] for path in tmp_path.rglob("*") if path.is_file())
    assert kinds == ["after.pb", "before.pb", "placement.txt"]


def test_a_node_has_its_defaults_and_a_repeated_value_takes_no_memory():
    node = to_node(v1.NodeDef(name="m", op="MatMul", input=["a:1", "b", "^c"]))
    assert (node.inputs, node.attrs["transpose_a"]) == ((("a", 1), ("b", 0)), False)
    splat = to_array(tf.make_tensor_proto(2.5, "float16", [1 << 20, 1 << 20]))
    assert (splat.strides, splat[7, 7], splat.dtype) == ((0, 0), 2.5, np.float16)


def test_random_graphs_with_foreign_ops_and_control_edges_keep_their_answers():
    def build(x, rng):
        values = [x]
        for _ in range(25):
            a, b = rng.choice(values), rng.choice(values)
            with tf.control_dependencies([rng.choice(values)] if rng.random() < 0.2 else []):
                step = rng.choice([tf.add, tf.matmul, lambda a, b: foreign(a), lambda a, b: tf.identity(a)])
                values.append(
                    rng.choice([tf.sin, lambda y: y * 0.25])(step(a, b)) if step is tf.matmul else step(a, b)
                )
        return rng.sample(values, 3) + values[-1:]

    for seed in range(15):
        check_rewrite(
            lambda x, seed=seed: build(x, random.Random(seed)),
            f32[3, 3].draw(0) * 0.3,
            clusters=None,
            left=None,
        )


def test_a_chain_of_50000_nodes_is_one_cluster():
    graph_def = v1.GraphDef()
    float32 = v1.AttrValue(type=tf.float32.as_datatype_enum)
    for i in range(50_000, 0, -1):
        graph_def.node.add(name=f"n{i}", op="Neg", input=[f"n{i - 1}"], attr={"T": float32})
    graph_def.node.add(name="n0", op="Placeholder", attr={"dtype": float32})
    result = rewrite_graph(graph_def, Options(), fetches=["n50000"])
    assert len(result.graph_def.node) == 3
    assert len(encapsulate.decode(cluster_nodes(result)[0]).subgraph.nodes) == 50_000
