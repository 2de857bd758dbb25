"""Slices of stacks, and stacks of slices."""

import pytest

from test.support.numbers import f32
from test.support.rewrites import check_pass, op_names
from tfbridge.passes.simplify.rules import simplify


def halves(b, x, axis):
    return [b.slice_axis(x, axis, range(at, at + 2)) for at in (0, 2)]


def test_slices_that_go_back_to_their_places_are_the_whole():
    check_pass(lambda b, x: b.concat(halves(b, x, 1), 1), f32[4, 4], step=simplify, ops="")


@pytest.mark.parametrize(
    "function",
    [
        lambda b, x, y: b.concat(halves(b, x, 1)[::-1], 1),
        lambda b, x, y: b.concat([b.reshape(half, (2, 4)) for half in halves(b, x, 1)], 0),
        lambda b, x, y: b.concat([halves(b, x, 0)[0], halves(b, y, 0)[1]], 0),
    ],
    ids=["swapped", "regrouped", "of two tensors"],
)
def test_other_slices_stay(function):
    assert "Concat" in op_names(check_pass(function, f32[4, 4], f32[4, 4], step=simplify))


@pytest.mark.parametrize(("picked", "concats"), [(range(5), 1), (range(5, 6), 1), (range(1, 6), 3)])
def test_a_slice_of_a_stack_takes_whole_pieces_of_its_parts(picked, concats):
    def function(b, x, y, row):
        parts = [b.reshape(b.concat([each, row], 1), (1, 2, 6, 3)) for each in (x, y)]
        return b.slice_axis(b.concat(parts, 0), 2, picked)

    graph = check_pass(function, f32[2, 5, 3], f32[2, 5, 3], f32[2, 1, 3], step=simplify)
    assert op_names(graph).count("Concat") == concats
