"""A network's first convolution, with the pixels of a stride as channels."""

import numpy as np
import pytest

from test.support.numbers import f32
from test.support.rewrites import build_graph, check_pass, op_names
from tfbridge.ir import Convolution, Geometry, evaluate
from tfbridge.passes import optimize
from tfbridge.passes.optimizations.cells import convolve_cells


def convolving(strides, before=None, after=None, dilations=None, groups=1):
    none, ones = (0,) * len(strides), (1,) * len(strides)
    geometry = Geometry(strides, dilations or ones, before or none, after or none, groups)
    return lambda b, image, filters: b.emit(Convolution(geometry), image, filters)


@pytest.mark.parametrize(
    "convolve, image, filters, expected",
    [
        (convolving((2, 2), (2, 2), (2, 2)), f32[2, 12, 10, 3], f32[6, 6, 3, 5], (3, 3, 12, 5)),
        (convolving((2, 3), (1, 0), (0, 2)), f32[1, 12, 11, 2], f32[4, 3, 2, 4], (2, 1, 12, 4)),
        (convolving((1, 2), (1, 3), (1, 3)), f32[1, 5, 7, 1], f32[3, 2, 1, 4], (3, 1, 2, 4)),
        (convolving((5,)), f32[2, 43, 1], f32[10, 1, 4], (2, 5, 4)),
        (convolving((2, 2, 2)), f32[1, 5, 6, 7, 3], f32[2, 4, 2, 3, 2], (1, 2, 1, 24, 2)),
    ],
)
def test_a_filter_of_whole_cells_loses_its_strides(convolve, image, filters, expected):
    graph = check_pass(convolve, image, filters, step=convolve_cells)
    (result,) = graph.outputs
    assert (result.inputs[1].shape, set(result.op.geometry.strides)) == (expected, {1})


def test_patches_become_a_product():
    names = op_names(check_pass(convolving((4, 4)), f32[2, 9, 8, 3], f32[4, 4, 3, 6]))
    assert "BatchMatMulTranspose" in names and "Convolution" not in names


@pytest.mark.parametrize(
    "convolve, channels, filters",
    [
        (convolving((2, 2)), 3, f32[3, 3, 3, 4]),
        (convolving((1, 1)), 3, f32[2, 2, 3, 4]),
        (convolving((2, 2)), 4, f32[2, 2, 4, 4]),
        (convolving((2, 2), dilations=(2, 1)), 3, f32[2, 2, 3, 4]),
        (convolving((2, 2), groups=3), 3, f32[2, 2, 1, 3]),
    ],
)
def test_other_convolutions_stay(convolve, channels, filters):
    check_pass(convolve, f32[1, 8, 8, channels], filters, step=convolve_cells, ops="Convolution")


@pytest.mark.parametrize("taps", [3, 4])
def test_an_infinite_pixel_reaches_only_its_own_windows(taps):
    image = np.ones((1, 9, 9, 3), np.float32)
    image[0, 3, 8, 1] = image[0, 5, 3, 0] = np.inf
    graph, inputs, _ = build_graph(convolving((2, 2)), [image, np.ones((taps, taps, 3, 2), np.float32)])
    np.testing.assert_array_equal(evaluate(optimize(graph), inputs, []), evaluate(graph, inputs, []))
