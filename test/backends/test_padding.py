"""Programs whose ports are larger than a call's tensors."""

import numpy as np
import pytest

from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.padding import Trim
from tfbridge.ir import Builder, Combine, Fn, TensorType
from tfbridge.ir.types import F32, I32
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

on_each_backend = pytest.mark.parametrize(
    "name", ["CPU", "INTERPRETER", pytest.param("GPU", marks=pytest.mark.gpu)]
)


def doubling(backend):
    """Gives 2x, the count that it was passed, and whether that is at most 8."""
    b = Builder()
    x, count = b.parameter("x", TensorType(F32, (8,))), b.parameter("count", TensorType(I32, (1,)))
    fits = b.reshape(b.apply(Fn.LE, count, b.constant(np.int32([8]))), ())
    graph = b.finish([x, count], [b.apply(Fn.ADD, x, x), b.apply(Fn.ABS, count), fits])
    return backend.compile(graph, Settings(ends_in_verdict=True), {})


@on_each_backend
@pytest.mark.parametrize("to_host", [True, False])
def test_a_short_input_fills_the_start_and_a_result_is_cut(name, to_host):
    backend = open_backend(Options(backend=name))
    program, weights = doubling(backend), WeightSet()
    trim = Trim(True, lambda counts: [(int(counts[0]) // 2, 2)])
    for rows in 3, 4, 0, 1, 3:
        x = np.arange(2 * rows, dtype=F32).reshape(rows, 2)
        given = x if to_host else backend.upload(x, Settings())
        result, counts, holds = program.run([given, np.int32([2 * rows])], weights, to_host, trim)
        assert (type(result) is np.ndarray) == (to_host or name == "CPU")
        np.testing.assert_array_equal(np.asarray(result), 2 * x, strict=True)
        assert counts.tolist() == [2 * rows] and holds
    result, counts, holds = program.run([given, np.int32([20])], weights, to_host, trim)
    assert result is None and counts.tolist() == [20] and not holds


@pytest.mark.parametrize("name", ["CPU", "INTERPRETER"])
def test_padding_is_poisoned_where_speed_does_not_matter(name):
    b = Builder()
    x, ids = b.parameter("x", TensorType(F32, (4,))), b.parameter("ids", TensorType(I32, (4,)))
    totals = [
        b.reduce(Combine.SUM, x, [0], keep_dims=False),
        b.reduce(Combine.MAX, ids, [0], keep_dims=False),
    ]
    program = open_backend(Options(backend=name)).compile(b.finish([x, ids], totals), Settings(), {})
    inputs = [np.ones(2, F32), np.ones(2, I32)]
    total, largest = program.run(inputs, WeightSet(), True, Trim(False, lambda _: [(), ()]))
    assert np.isnan(total) and largest == np.iinfo(I32).max
