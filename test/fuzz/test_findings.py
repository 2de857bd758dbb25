"""What the fuzzers found, each cut down to a small test."""

import functools

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, f16, f32, f64
from test.support.oracle import check, check_error

tf = pytest.importorskip("tensorflow")
raw = tf.raw_ops


def test_a_cluster_in_one_branch_leaves_grappler_no_cycle(capfd):
    variable = tf.Variable([1.0, 2.0])

    @tf.function(autograph=False)
    def choose(x, n):
        return tf.cond(n > 1, lambda: variable * x, lambda: tf.cos(x))

    x = tf.constant([0.5, 3.0])
    expected = [choose(x, tf.constant(n)) for n in (0, 2)]
    tfbridge.enable(**ON_CPU)
    try:
        with counted() as added:
            results = [choose(x, tf.constant(n)) for n in (0, 2)]
    finally:
        tfbridge.disable()
    assert added.cluster_runs >= 2
    assert "topological" not in capfd.readouterr().err
    assert_close(np.stack(results), np.stack(expected))


@pytest.mark.parametrize("hold", [tf.Variable, tf.identity], ids=["variable", "captured"])
def test_a_bfloat16_scalar_is_exported(hold):
    scale = hold(tf.constant(1.5, tf.bfloat16))
    check(lambda x: tf.cast(x, tf.bfloat16) * scale, f32[3])


def test_the_gradient_of_a_filter_with_an_empty_window_is_empty():
    def gradient(x, dy):
        return raw.Conv2DBackpropFilter(
            input=x, filter_sizes=[0, 2, 4, 4], out_backprop=dy, strides=[1, 2, 2, 1], padding="SAME"
        )

    check(gradient, f32[2, 1, 5, 4], f32[2, 1, 3, 4])


def test_a_fetch_that_grappler_fuses_away_is_not_taken_for_the_bridge_s_fault():
    def outcome(open_session):
        with tf.Graph().as_default() as graph:
            x = tf.compat.v1.placeholder("float32", [3])
            gate = tf.sigmoid(x)
            fetches = [gate, x * gate, tf.cos(x)]
        try:
            with open_session(graph=graph) as session:
                return np.stack(session.run(fetches, {x: [1, 2, 3]})).round(4).tolist()
        except tf.errors.OpError as error:
            return error.message

    with counted(runtime_fallbacks=0):
        assert outcome(functools.partial(tfbridge.Session, **ON_CPU)) == outcome(tf.compat.v1.Session)


def test_a_cycle_that_grappler_made_is_not_taken_for_the_bridge_s_fault():
    variable = tf.Variable(np.zeros((1, 1, 1, 0)))

    @tfbridge.function(**ON_CPU, strict=True)
    def split(x, axis):
        first, empty, _ = tf.split(x, [1, 0, 0], axis)
        value = raw.LogSoftmax(logits=tf.transpose(empty, [1, 2, 0, 3]))
        raw.AssignVariableOp(resource=variable.handle, value=raw.PreventGradient(input=value))
        return first

    with counted(runtime_fallbacks=0):
        assert split(tf.ones([1, 1, 1, 1], "float64"), tf.constant(-1)).numpy().item() == 1


@pytest.mark.parametrize(("op", "factors"), [(tf.multiply, [2, -np.inf, 1]), (tf.divide, [2, 0, 1])])
def test_a_constant_with_one_infinite_scale_is_not_folded_into_the_weights(op, factors):
    weight = tf.Variable([[1.0, 0.0, 2.0], [3.0, 1.0, -1.0]])
    check(lambda x: op(x @ weight, np.float32(factors)), f32[4, 2])


def test_an_assert_s_condition_must_be_a_scalar():
    def guarded(condition, x):
        with tf.control_dependencies([raw.Assert(condition=condition, data=[x])]):
            return x + 1

    check_error(guarded, np.array([True]), f32[3], match="must be a scalar")


def test_a_batch_norm_s_unused_statistics_must_still_be_vectors():
    def normalized(x, vector, variance):
        return raw.FusedBatchNormV2(x=x, scale=vector, offset=vector, mean=vector, variance=variance).y

    check_error(normalized, f32[2, 3, 3, 2], f32[2], f32[2, 1], match="variance")


def test_the_index_that_sets_a_list_s_item_must_be_a_scalar():
    def replaced(rows, index):
        items = raw.TensorListFromTensor(tensor=rows, element_shape=[2])
        items = raw.TensorListSetItem(input_handle=items, index=index, item=[1.0, 2.0])
        return raw.TensorListStack(input_handle=items, element_shape=[2], element_dtype="float32")

    check_error(replaced, f32[3, 2], np.int32([0]), match="must be a scalar")


def test_a_list_s_pieces_must_have_the_length_that_concat_declares():
    def rejoined(lengths):
        def function(x, shape):
            items = raw.TensorListSplit(tensor=x, element_shape=[-1, 2], lengths=lengths)
            return raw.TensorListConcatV2(
                input_handle=items, element_shape=shape, leading_dims=np.int64([]), element_dtype="float32"
            ).tensor

        return function

    check(rejoined([2, 2]), f32[4, 2], np.int32([2, 2]))
    check_error(rejoined([2, 3]), f32[5, 2], np.int32([2, 2]), match="the shapes of the elements differ")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_a_batch_norm_takes_a_rank_of_5_in_a_2d_layout(layout):
    def normalized(x, shape, scale, offset):
        x = tf.reshape(x, shape)  # The trace would refuse a known rank.
        statistics = {"mean": offset, "variance": scale * scale}
        return raw.FusedBatchNormV3(
            x=x, scale=scale, offset=offset, **statistics, data_format=layout, is_training=False
        ).y

    # In float16, because oneDNN's kernels refuse it.
    check(normalized, f16[144], np.int32([2, 3, 2, 4, 3]), f32[3], f32[3], dynamic=True)


def test_unset_elements_of_a_list_with_a_fed_size_keep_their_leading_dims():
    def rejoined(leading_dims):
        def function(x, size):
            items = raw.TensorListSplit(tensor=x, element_shape=[-1, 2], lengths=[6])
            return raw.TensorListConcatV2(
                input_handle=raw.TensorListResize(input_handle=items, size=size),
                element_shape=[-1, 2],
                leading_dims=np.int64(leading_dims),
                element_dtype="float32",
            ).tensor

        return function

    check(rejoined([6, 6, 6]), f32[6, 2], np.int32(3))
    check(rejoined([6, 2, 0]), f32[6, 2], np.int32(3))


def test_infinity_reaches_the_gradient_of_an_aligned_image_of_one_row():
    grads = np.ones([1, 2, 5, 1], np.float32)
    grads[0, 1, 1] = -np.inf
    image = tf.zeros([1, 1, 4, 1])
    check(lambda x: raw.ResizeBilinearGrad(grads=x, original_image=image, align_corners=True), grads)


@pytest.mark.parametrize("numbers", [[7, 7], [7, 8]])
def test_a_counted_size_of_1_broadcasts_where_shapes_may_be_incompatible(numbers):
    def differ(x, y):
        return raw.NotEqual(x=tf.unique(x).y, y=y, incompatible_shape_error=False)

    check(differ, np.int32(numbers), np.int32([6, 7, 8]))


def test_a_pool_s_window_may_be_counted():
    def pooled(x, numbers, strides):
        ksize = tf.size(tf.unique(numbers).y) + np.int32([0, 1, 1, 0])
        return raw.MaxPoolV2(input=x, ksize=ksize, strides=strides, padding="SAME")

    check(pooled, f32[1, 4, 4, 2], np.int32([7, 7]), np.int32([1, 2, 2, 1]))


@pytest.mark.parametrize("op", ["Conv", "Conv3D"])
def test_a_long_stride_starts_at_the_volume_s_edge(op):
    def convolved(padding):
        return lambda x, w: getattr(raw, op)(input=x, filter=w, strides=[1, 1, 3, 1, 1], padding=padding)

    # Neither pads here, but TensorFlow's own SAME kernel starts at the second row.
    check(convolved("SAME"), f64[2, 3, 3, 3, 2], f64[1, 1, 1, 2, 3], reference=convolved("VALID"))
