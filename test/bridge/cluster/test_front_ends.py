"""A numeric model behind text or lookup ops is one cluster."""

import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import counted
from test.support.numbers import assert_close, f32

layers = tf.keras.layers
WORDS = ["a", "b", "c", "a b"]
TEXT, TOKENS, IDS = [["a b x"], ["c"]], [["a", "b"], ["c", "c"]], [[4, 7], [9, 4]]


def vectorizing(**arguments):
    return lambda: layers.TextVectorization(vocabulary=WORDS, **arguments)


def by_hand():
    table = tf.lookup.StaticVocabularyTable(
        tf.lookup.KeyValueTensorInitializer(WORDS, tf.range(4, dtype=tf.int64)), 2
    )
    return lambda text: (table.lookup(tf.strings.split(text[:, 0]))[:, :2] + 1).to_tensor()


def two_lookups():
    first = layers.IntegerLookup(vocabulary=[4, 7], num_oov_indices=2)
    second = layers.IntegerLookup(vocabulary=[2, 6])
    return lambda ids: second(first(ids + 3) * 2)


FRONT_ENDS = {
    "padded": (vectorizing(output_sequence_length=4), TEXT),
    "unpadded": (vectorizing(), TEXT),
    "ngrams": (vectorizing(output_mode="multi_hot", ngrams=2), TEXT),
    "tf_idf": (vectorizing(output_mode="tf_idf", idf_weights=[1.0, 2.0, 3.0, 4.0]), TEXT),
    "strings": (lambda: layers.StringLookup(vocabulary=WORDS, num_oov_indices=2), TOKENS),
    "no_oov": (lambda: layers.StringLookup(vocabulary=WORDS, num_oov_indices=0), TOKENS),
    "counts": (lambda: layers.StringLookup(vocabulary=WORDS, output_mode="count"), TOKENS),
    "hashing": (lambda: layers.Hashing(9, mask_value=""), TOKENS),
    "integer_hashing": (lambda: layers.Hashing(9, mask_value=4), IDS),
    "integers": (lambda: layers.IntegerLookup(vocabulary=[4, 7], num_oov_indices=2), IDS),
    "bins": (lambda: layers.Discretization([5.0], output_mode="multi_hot"), IDS),
    "two_lookups": (two_lookups, IDS),
    "by_hand": (by_hand, TEXT),
}


@pytest.mark.parametrize("make, data", FRONT_ENDS.values(), ids=FRONT_ENDS)
def test_a_model_behind_a_front_end_is_one_cluster(make, data):
    front_end, data, table = make(), tf.constant(data), tf.Variable(f32[16, 3].draw(0))

    def model(data):
        rows = tf.gather(table, tf.cast(front_end(data), tf.int32))
        return tf.tanh(tf.reduce_mean(rows, 1))

    function = tf.function(model, [tf.TensorSpec([None, data.shape[1]], data.dtype)], autograph=False)
    (cluster,) = tfbridge.explain(function, data).clusters
    assert {"GatherV2", "Tanh"} <= set(cluster.ops)
    with counted(cluster_runs=1):
        assert_close(tfbridge.function(function, backend="CPU")(data), model(data).numpy())


def test_work_ahead_of_a_string_result_is_no_front_end():
    names = layers.StringLookup(vocabulary=WORDS, invert=True)
    for model in (lambda x: names(tf.argmax(x @ x)), lambda x: tf.as_string(tf.argmax(x) + 1)):
        (cluster,) = tfbridge.explain(model, tf.ones([4, 4])).clusters
        assert "ArgMax" in cluster.ops
