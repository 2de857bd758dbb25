import pytest
import tensorflow as tf

import tfbridge


def product(x, y):
    return x @ y


def first_version(x, y):
    return tf.raw_ops.BatchMatMul(x=x, y=y)


def through_autograph_and_a_call(x, y):
    if tf.reduce_sum(x) > 0:
        x = tf.function(product)(x, y)
    return x


class Scores(tf.keras.layers.Layer):
    def call(self, x, y):
        return tf.matmul(x, y, name="scores")


CASES = {
    "operator": (product, [2, 3, 4], [2, 5, 6], ["BatchMatMulV2", "[2,3,4]", "rank 3", "4 vs 5", "adj_x"]),
    "unknown sizes": (product, [None, 3, 4], [None, 5, 6], ["[?,3,4]", "4 vs 5"]),
    "rewrapped": (through_autograph_and_a_call, [3, 4], [5, 6], ["MatMul", "[3,4]", "4 vs 5"]),
    "keras": (lambda x, y: Scores()(x, y), [3, 4], [5, 6], ["scores", "4 vs 5"]),
    "rank": (lambda x, y: tf.matmul(x, y), [4], [4, 2], ["[4]", "rank 1"]),
    "einsum label": (lambda x, y: tf.einsum("ij,jk->ik", x, y), [3, 4], [5, 6], ["ij,jk->ik", "'j'"]),
    "einsum syntax": (lambda x, y: tf.einsum("i.j,jk->ik", x, y), [3, 4], [4, 6], ["i.j,jk->ik", "[3,4]"]),
    "einsum count": (lambda x, y: tf.einsum("ij->i", x, y), [3, 4], [4, 6], ["ij->i", "[4,6]"]),
    "permutation": (lambda x, y: tf.transpose(x, [0, 2, 1]), [3, 4], [], ["Transpose", "[0,2,1]", "rank 2"]),
    "axis too large": (lambda x, y: tf.transpose(x, [0, 2]), [3, 4], [], ["Transpose", "[0,2]", "rank 2"]),
    "batches": (product, [2, 3, 4], [5, 4, 6], ["[5,4,6]", "dimension 0", "2 vs 5"]),
    "version 1 ranks": (first_version, [2, 3, 4], [4, 6], ["BatchMatMul", "rank 3", "rank 2"]),
    "version 1 batches": (first_version, [2, 3, 4], [1, 4, 6], ["BatchMatMul", "dimension 0", "2 vs 1"]),
    "hint": (product, [2, 3, 4], [2, 6, 4], ["4 vs 6", "adj_y=True"]),
    "einsum rank": (lambda x, y: tf.einsum("ijk,jk->ik", x, y), [3, 4], [4, 6], ["ijk,jk->ik", "rank 2"]),
    "einsum output": (lambda x, y: tf.einsum("ij,jk->iz", x, y), [3, 4], [4, 6], ["ij,jk->iz", "'z'"]),
    "einsum of three": (lambda x, y: tf.einsum("ij,jk,kl", x, y, y), [3, 4], [5, 5], ["'j'", "[3,4]"]),
}


@pytest.mark.parametrize("case", CASES)
def test_every_way_in_gives_the_detailed_text(case, tmp_path):
    fn, *shapes, texts = CASES[case]
    specs = list(map(tf.TensorSpec, shapes))
    tensors = [tf.ones([size or 2 for size in shape]) for shape in shapes]
    ways = [
        lambda: tfbridge.function(fn, specs, backend="CPU")(*tensors),
        lambda: tfbridge.export(fn, tmp_path / "m", specs),
    ]
    if all(spec.shape.is_fully_defined() for spec in specs):
        ways.append(lambda: tfbridge.explain(fn, *tensors))
    for way in ways:
        with pytest.raises(tfbridge.ShapeError) as caught:
            way()
        assert isinstance(caught.value, ValueError)
        assert [text for text in texts if text not in str(caught.value)] == [], str(caught.value)
    assert tf.debugging.is_traceback_filtering_enabled()


def test_a_users_own_error_passes_even_after_a_shape_error_that_they_caught():
    def fn(x):
        try:
            return x @ x
        except ValueError:
            raise ValueError("my own words") from None

    with pytest.raises(ValueError, match="my own words") as caught:
        tfbridge.explain(fn, tf.ones([2, 3]))
    assert not isinstance(caught.value, tfbridge.ShapeError)
