import numpy as np
import pytest

from test.support.numbers import f32
from test.support.oracle import check, check_error, tf
from test.translate.helpers import INF, NAN, check_dtypes, raw


@pytest.mark.parametrize("shape", [(), (0,), (3, 4)], ids=str)
def test_finite_numbers_pass(shape):
    check_dtypes("CheckNumerics", lambda x: raw.CheckNumerics(x, "loss"), shape)


@pytest.mark.parametrize(
    ("values", "found"), [([1, NAN], "NaN"), ([-INF, 1], "Inf"), ([NAN, INF], "Inf and NaN")]
)
def test_the_error_has_tensorflows_words(values, found):
    def checked(x):
        return raw.CheckNumerics(x, 'the "{loss}"') * 2

    text = f'the "{{loss}}" : Tensor had {found} values'
    with pytest.raises(tf.errors.InvalidArgumentError) as raised:
        checked(np.float32(values))
    assert text in raised.value.message
    check_error(checked, np.float32(values), match=text)


def test_a_check_whose_result_is_not_used():
    check_error(lambda x: (raw.CheckNumerics(x, "unused"), x + 1)[1], np.float32([NAN]), match="unused")


def test_in_top_k_with_ties_strange_targets_and_rows_that_are_not_finite():
    predictions = np.float32([[1, 3, 3, 2]] * 6 + [[9, 1, NAN, 0], [9, 1, -INF, 0], [INF, 1, 2, 3]])

    def within(predictions, targets, ks):
        return [raw.InTopKV2(predictions, targets, k) for k in tf.unstack(ks)]

    check_dtypes("InTopKV2", within, predictions, [0, 1, 2, 3, 4, -1, 0, 0, 0], [-1, 0, 1, 3, 9])


@pytest.mark.parametrize("shape", [(0, 3), (2, 0), (40, 7)], ids=str)
def test_in_top_k_shapes(shape):
    check(lambda x, targets: raw.InTopKV2(x, targets, 2), f32[shape], np.arange(shape[0], dtype=np.int32) % 7)
