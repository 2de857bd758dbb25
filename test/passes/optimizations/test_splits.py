"""Which products are split by their columns."""

import pytest

from test.support.kernels import dot
from test.support.numbers import f32
from test.support.rewrites import check_pass
from tfbridge.passes.optimizations.splits import split_products


def two_ways(wide, narrow):
    def function(b, x, residual, weight):
        product = dot(b, x, weight)
        return b.add(residual, b.slice_axis(product, 1, wide)), b.slice_axis(product, 1, narrow)

    return function


@pytest.mark.parametrize(("wide", "narrow"), [(range(14), range(14, 16)), (range(2, 16), range(1))], ids=str)
def test_a_residuals_columns_become_a_product_of_their_own(wide, narrow):
    inputs, ops = [f32[1024, 4], f32[1024, 14]], "Slice Dot add Slice Dot"
    check_pass(two_ways(wide, narrow), *inputs, weights=[f32[4, 16]], step=split_products, ops=ops)


@pytest.mark.parametrize(
    ("rows", "depth", "wide", "narrow"),
    [
        (8, 4, range(14), range(14, 16)),
        (1024, 32, range(14), range(14, 16)),
        (1024, 4, range(8), range(8, 16)),
        (1024, 4, range(14), range(8, 16)),
        (1024, 4, range(14), range(15, 13, -1)),
    ],
    ids=["few rows", "deep", "halves", "overlapping", "reversed"],
)
def test_other_products_stay_whole(rows, depth, wide, narrow):
    inputs = f32[rows, depth], f32[rows, len(wide)]
    check_pass(two_ways(wide, narrow), *inputs, weights=[f32[depth, 16]], step=split_products, ops=...)
