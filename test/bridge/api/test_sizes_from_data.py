"""Programs whose sizes come from data are one cluster, and compile nothing when only the counts change."""

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, f32
from test.support.oracle import check
from test.support.recordings import flatten

ROWS, WIDTH = 12, 4


def weight(*shape):
    return tf.Variable(f32[shape].draw(sum(shape)) / 2)


def with_gradients(forward, *variables):
    def step(*inputs):
        with tf.GradientTape() as tape:
            result = forward(*inputs)
            loss = tf.reduce_sum(tf.sin(result))
        return result, [tf.convert_to_tensor(each) for each in tape.gradient(loss, variables)]

    return step


def detector():
    locate, classify, head = weight(WIDTH, 4), weight(WIDTH, 1), weight(2 * 2 * WIDTH, 3)

    def detect(image):
        cells = tf.reshape(image, [-1, WIDTH])
        centres, sides = tf.split(tf.sigmoid(cells @ locate), 2, 1)
        boxes, scores = (
            tf.concat([centres - sides / 4, centres + sides / 4], 1),
            tf.sigmoid(cells @ classify)[:, 0],
        )
        boxes, scores = (tf.boolean_mask(x, scores > 0.6) for x in (boxes, scores))
        kept = tf.image.non_max_suppression(boxes, scores, 10, 0.4)
        boxes = tf.gather(boxes, kept)
        crops = tf.image.crop_and_resize(image, boxes, tf.zeros_like(kept), [2, 2])
        return boxes, tf.gather(scores, kept), tf.nn.softmax(tf.reshape(crops, [-1, 2 * 2 * WIDTH]) @ head)

    def draw(rng, count):
        image = np.tile(-10 * classify.numpy()[:, 0], (36, 1))
        image[rng.permutation(36)[:count]] = rng.normal(size=(count, WIDTH)) + 2 * classify.numpy()[:, 0]
        return [image.reshape(1, 6, 6, WIDTH)]

    return detect, [tf.TensorSpec([1, 6, 6, WIDTH])], draw


def lookup(function, combiner, is_weighted):
    table, is_safe = weight(ROWS, WIDTH), function is tf.nn.safe_embedding_lookup_sparse

    def look_up(ids, weights):
        return function(table, ids, ids.with_values(weights) if is_weighted else None, combiner=combiner)

    def draw(rng, count):
        places = np.sort(rng.permutation(5 * 8)[:count])
        ids, weights = rng.integers(-2 * is_safe, ROWS, count), rng.uniform(-0.3 * is_safe, 2, count)
        return [tf.SparseTensor(np.stack(np.divmod(places, 8), 1), ids, [5, 8]), np.float32(weights)]

    return (
        with_gradients(look_up, table),
        [tf.SparseTensorSpec([None, None], tf.int64), tf.TensorSpec([None])],
        draw,
    )


def ragged_pooling():
    table = weight(ROWS, WIDTH)

    def pool(ids):
        rows = tf.gather(table, ids)
        padded = tf.reduce_sum(tf.tanh(rows.to_tensor(0.5)), 1)
        return tf.concat([tf.reduce_sum(rows, 1), tf.maximum(tf.reduce_max(rows, 1), -1.0), padded], 1)

    def draw(rng, count):
        splits = np.array([0, *np.sort(rng.integers(0, count + 1, 4)), count])
        return [tf.RaggedTensor.from_row_splits(rng.integers(0, ROWS, count), splits)]

    return with_gradients(pool, table), [tf.RaggedTensorSpec([None, None], tf.int64)], draw


def graph_attention():
    project, attend = weight(WIDTH, WIDTH), weight(2 * WIDTH, 1)

    def layer(nodes, adjacency):
        targets, sources = tf.unstack(tf.where(adjacency), axis=1)
        states, count = nodes @ project, tf.shape(nodes)[0]
        pairs = tf.concat([tf.gather(states, targets), tf.gather(states, sources)], 1)
        scores = tf.nn.leaky_relu(pairs @ attend)
        scores = tf.exp(scores - tf.gather(tf.math.unsorted_segment_max(scores, targets, count), targets))
        shares = scores / tf.gather(tf.math.segment_sum(scores, targets), targets)
        return tf.nn.elu(tf.math.unsorted_segment_sum(shares * tf.gather(states, sources), targets, count))

    def draw(rng, count):
        return [np.float32(rng.normal(size=(7, WIDTH))), (rng.permutation(49) < count).reshape(7, 7)]

    return with_gradients(layer, project), [tf.TensorSpec([7, WIDTH]), tf.TensorSpec([7, 7], tf.bool)], draw


def experts():
    gate, layers = weight(WIDTH, 3), [weight(WIDTH, WIDTH + 1 + n) for n in range(3)]

    def mix(tokens):
        shares = tf.nn.softmax(tokens @ gate)
        choices = tf.argmax(shares, 1, tf.int32)
        places = tf.dynamic_partition(tf.range(tf.shape(tokens)[0]), choices, 3)
        parts = zip(tf.dynamic_partition(tokens, choices, 3), layers)
        results = [tf.matmul(tf.tanh(part @ layer), layer, transpose_b=True) for part, layer in parts]
        return tf.dynamic_stitch(places, results) * tf.reduce_max(shares, 1, keepdims=True)

    def draw(rng, count):
        tokens = np.tile(rng.normal(size=WIDTH), (32, 1))
        tokens[:count] = rng.normal(size=(count, WIDTH))
        return [np.float32(tokens)]

    return with_gradients(mix, gate, *layers), [tf.TensorSpec([32, WIDTH])], draw


PLAIN, SAFE = tf.nn.embedding_lookup_sparse, tf.nn.safe_embedding_lookup_sparse
PROGRAMS = {
    "detector": detector,
    "lookup": lambda: lookup(PLAIN, "mean", False),
    "weighted_lookup": lambda: lookup(PLAIN, "sqrtn", True),
    "safe_lookup": lambda: lookup(SAFE, "sum", False),
    "safe_weighted_lookup": lambda: lookup(SAFE, "mean", True),
    "ragged_pooling": ragged_pooling,
    "graph_attention": graph_attention,
    "experts": experts,
}
COUNTS_FROM_DATA_ALONE = "detector", "graph_attention", "experts"


def assert_same(actual, expected):
    for pair in zip(flatten(actual), flatten(expected), strict=True):
        assert_close(*pair)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_one_cluster_that_serves_every_count(name):
    (program, specs, draw), rng = PROGRAMS[name](), np.random.default_rng(0)
    stock = tf.function(program, specs, autograph=False)
    bridged = tfbridge.function(stock, strict=True, **ON_CPU)

    def call(count, **expected):
        inputs = draw(rng, count)
        with counted(cluster_runs=1, **expected):
            assert_same(bridged(*inputs), stock(*inputs))

    report = tfbridge.explain(stock, *draw(rng, 20))
    assert len(report.clusters) == 1 and not report.fallbacks
    # Where an input's length is the count, the second length shows that it changes.
    for count in [20] if name in COUNTS_FROM_DATA_ALONE else [20, 30]:
        call(count)
    for count in (0, 1, 2, 30, 9) if name in COUNTS_FROM_DATA_ALONE else (17, 29, 23, 26):
        call(count, cluster_compiles=0)
    for count in () if name in COUNTS_FROM_DATA_ALONE else (0, 1):
        call(count)


@pytest.mark.parametrize("name", ["safe_weighted_lookup", "ragged_pooling"])
def test_a_bundle_takes_the_parts_of_its_inputs(name, tmp_path):
    (program, specs, draw), rng = PROGRAMS[name](), np.random.default_rng(1)
    stock = tf.function(program, specs, autograph=False)
    tfbridge.export(stock, tmp_path / "model.tfb")
    bundle, inputs = tfbridge.load(tmp_path / "model.tfb", backend="CPU"), draw(rng, 11)
    with counted(cluster_runs=1):
        assert_same(bundle(*map(np.asarray, tf.nest.flatten(inputs, expand_composites=True))), stock(*inputs))


@pytest.mark.parametrize("name", COUNTS_FROM_DATA_ALONE)
def test_a_program_on_each_backend(name):
    program, _, draw = PROGRAMS[name]()
    check(program, *draw(np.random.default_rng(2), 19))


@pytest.mark.parametrize("combiner", ["sum", "mean", "sqrtn"])
def test_every_combiner_with_and_without_weights(combiner):
    table = weight(ROWS, WIDTH)

    def look_up(indices, ids, weights, shape):
        ids = tf.SparseTensor(indices, ids, shape)
        choices = [(function, w) for function in (PLAIN, SAFE) for w in (None, ids.with_values(weights))]
        return tf.concat([function(table, ids, w, combiner=combiner) for function, w in choices], 0)

    indices, weights = np.int64([[0, 0], [0, 2], [2, 1], [2, 2]]), np.float32([0.5, 2, 1, 3])
    check(with_gradients(look_up, table), indices, np.int64([3, 7, 3, 3]), weights, np.int64([4, 3]))


def test_the_plugin_serves_batches_of_any_shape():
    table = weight(ROWS, WIDTH)
    rng, look_up = np.random.default_rng(0), lambda ids: SAFE(table, ids)
    traced = tf.function(look_up, [tf.SparseTensorSpec([None, None], tf.int64)], autograph=False)
    batches = [tf.sparse.from_dense(rng.integers(0, 3, rng.integers(9, 16, 2))) for _ in range(12)]
    tfbridge.enable(strict=True, **ON_CPU)
    try:
        with counted(cluster_runs=len(batches)) as added:
            results = [traced(ids) for ids in batches]
    finally:
        tfbridge.disable()
    assert added.cluster_compiles <= 4
    assert_same(results, [look_up(ids) for ids in batches])


def test_a_bound_too_large_for_memory_is_found_from_the_count():
    def distances(matrix):
        places = tf.cast(tf.where(matrix), tf.float32)
        return tf.norm(places[:, None] - places, axis=-1)

    bridged, rng = tfbridge.function(distances, strict=True, **ON_CPU), np.random.default_rng(0)
    # Room for the pairs of all 90,000 elements would take 65 GB.
    for count, compiles in (100, 2), (70, 0), (0, 0), (120, 0), (300, 1), (5, 0):
        matrix = (rng.permutation(90_000) < count).reshape(300, 300)
        with counted(cluster_runs=1, cluster_compiles=compiles):
            assert_close(bridged(tf.constant(matrix)), distances(matrix))


def test_a_training_step_writes_once_although_its_count_outgrows_the_first_room(tmp_path):
    table = weight(ROWS, WIDTH)

    def step(ids, rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.sin(tf.sparse.segment_mean(table, ids, rows)))
        table.assign_sub(100 * tf.convert_to_tensor(tape.gradient(loss, table)))
        return loss

    tfbridge.export(step, tmp_path / "step.tfb", [tf.TensorSpec([3], tf.int32)] * 2)
    bundle = tfbridge.load(tmp_path / "step.tfb", backend="CPU")
    for rows in [0, 0, 1], [0, 5, 2000]:
        inputs = np.int32([1, 4, 4]), np.int32(rows)
        assert_close(bundle(*inputs), step(*inputs))
    assert_close(*bundle.variables.values(), table.numpy())
