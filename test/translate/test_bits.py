import numpy as np
import pytest

from test.translate.helpers import check_dtypes, extremes, raw, words


def column(dtype):
    return extremes(dtype)[:, None]


@pytest.mark.parametrize("op", words("BitwiseAnd BitwiseOr BitwiseXor"))
def test_every_pair_of_extremes(op):
    check_dtypes(op, raw[op], column, extremes)


@pytest.mark.parametrize("op", words("LeftShift RightShift"))
def test_shifts_clamp_their_count(op):
    def counts(dtype):
        width = 8 * dtype.itemsize
        return np.concatenate([extremes(dtype), np.array([width - 1, width, width + 1], dtype)])

    check_dtypes(op, raw[op], column, counts)


@pytest.mark.parametrize("op", words("Invert PopulationCount"))
def test_ops_of_one_operand(op):
    check_dtypes(op, lambda x: (raw[op](x), raw[op](x[0])), extremes)
