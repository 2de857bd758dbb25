"""Index expressions against plain integer arithmetic, at every value of their axes."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tfbridge.ir.index import Axis, Digit, Index, flatten, unflatten

repeatable = settings(max_examples=300, deadline=None, derandomize=True, database=None)
shapes = st.lists(st.sampled_from([1, 2, 3, 4, 5, 6, 8]), min_size=1, max_size=3)
steps = st.lists(
    st.tuples(st.sampled_from("+-*c//%%"), st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12]), st.integers(0, 3)),
    max_size=12,
)


def values(index, grid):
    total = np.full(next(iter(grid.values())).shape, index.constant)
    for atom, weight in index.terms.items():
        if isinstance(atom, Digit):
            source = values(atom.source, grid)
            assert source.min() >= 0
            total += weight * (source // atom.divisor % atom.extent)
        else:
            total += weight * grid[atom]
    return total


def axes_and_grid(shape):
    axes = [Axis(extent) for extent in shape]
    return axes, dict(zip(axes, np.indices(shape)))


def expressions(grid, steps):
    """Each expression that the steps build, with what it should come to."""
    built = [(axis.index, numbers) for axis, numbers in grid.items()]
    for operation, number, back in steps:
        (x, xs), (y, ys) = built[-1], built[-1 - back % len(built)]
        match operation:
            case "+":
                built.append((x * number + y, xs * number + ys))
            case "-":
                built.append((x - y, xs - ys))
            case "*":
                built.append((y * number, ys * number))
            case "c":
                built.append((y + (number - 4), ys + number - 4))
            case "/":
                built.append((y // number, ys // number))
            case "%":
                built.append((y % number, ys % number))
    return built


@repeatable
@given(shapes, steps)
def test_arithmetic_and_bounds(shape, steps):
    _, grid = axes_and_grid(shape)
    for index, expected in expressions(grid, steps):
        np.testing.assert_array_equal(values(index, grid), expected)
        assert index.low <= expected.min() and expected.max() <= index.high


@repeatable
@given(shapes, steps)
def test_substitution_splits_an_axis(shape, steps):
    (outer, inner, *others), grid = axes_and_grid([2, *shape])
    whole = Axis(2 * inner.extent)
    before = {whole: grid[outer] * inner.extent + grid[inner]} | {axis: grid[axis] for axis in others}
    index, expected = expressions(before, steps)[-1]
    split = index.substitute({whole: outer.index * inner.extent + inner.index}.get)
    np.testing.assert_array_equal(values(split, grid), expected)


@repeatable
@given(shapes, st.data())
def test_unflatten_undoes_flatten(shape, data):
    axes, grid = axes_and_grid(shape)
    other = data.draw(st.permutations(shape))
    position = flatten([axis.index for axis in axes], shape)
    expected = np.unravel_index(np.arange(math.prod(shape)).reshape(shape), other)
    np.testing.assert_array_equal([values(index, grid) for index in unflatten(position, other)], expected)
    assert unflatten(position, shape) == [axis.index for axis in axes]


def test_digits_join_again():
    position = Axis(24).index
    assert flatten(unflatten(position, (2, 3, 4)), (2, 3, 4)) == position
    assert position // 24 == Index({})
