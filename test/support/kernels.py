"""Runs IR on the GPU backend's kernels, each way that it can be run, against the IR's NumPy meaning."""

import contextlib
import gc
import itertools
import pickle
from unittest import mock

import pytest

from test.support.declines import CANDIDATES, family
from test.support.numbers import TF32_TOLERANCE, assert_close, draw
from tfbridge.backends.base import Settings, WeightSet, arranged
from tfbridge.backends.gpu.candidates.offers import candidates
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.tuning.planner import Planner
from tfbridge.ir import Builder, TensorType, evaluate
from tfbridge.passes import optimize
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

on_both_devices = pytest.mark.parametrize(
    "backend", ["INTERPRETER", pytest.param("GPU", marks=pytest.mark.gpu)]
)


def device_of(backend):
    return open_backend(Options(backend=backend)).device


def held_bytes(backend):
    gc.collect()
    device = device_of(backend)
    with device:
        device.drop_scratch()
    return device.held_bytes


def build(function, *inputs, weights=0):
    """The graph of `function(builder, *values)`, and arrays for it. The last `weights` inputs are weights."""
    arrays, b = draw(inputs), Builder()
    values = [b.parameter(f"p{i}", TensorType.of(array)) for i, array in enumerate(arrays)]
    outputs = function(b, *values)
    count = len(values) - weights
    return b.finish(
        values[:count], outputs if isinstance(outputs, tuple) else [outputs], values[count:]
    ), arrays


def dot(b, x, y):
    return b.product(x, "ik", y, "kj", "ij")


def run(backend, graph, arrays, tf32=False):
    backend, settings, count = open_backend(Options(backend=backend)), Settings(tf32), len(graph.inputs)
    stored = pickle.dumps(backend.plan(graph, settings, {}, tuned=True))
    program = backend.load(pickle.loads(stored), settings)
    plain = [backend.upload(array, settings) for array in arrays[count:]]
    weights = WeightSet(arranged(plain[i], arrangement, settings) for i, arrangement in program.reads)
    return program.run(arrays[:count], weights, to_host=True)


def choosing(choice):
    """Makes every kernel take its candidate of this number, counting round, or whose name starts so."""

    def pick(self, kernel, site, options):
        names = list(options)
        if isinstance(choice, int):
            return names[choice % len(names)]
        return next((name for name in names if name.startswith(choice)), names[0])

    return mock.patch.multiple(Planner, choose=pick, _is_unsettled=lambda *_: False)


@contextlib.contextmanager
def counting_declines():
    """A library may decline a candidate and a tile may not fit. Any other cause is a fault."""
    choose, decline = Planner.choose, Planner.decline

    def chosen(self, *arguments):
        CANDIDATES["tried", family(name := choose(self, *arguments))] += 1
        return name

    def declined(self, kernel, name, error):
        assert any(cause in str(error) for cause in ("no plan suits", "no algorithm", "shared memory")), error
        CANDIDATES["declined", family(name)] += 1
        decline(self, kernel, name, error)

    with mock.patch.multiple(Planner, choose=chosen, decline=declined):
        yield


def check_graph(backend, graph, arrays, kernels=None, tolerance=None, tf32=False, choices=None):
    """Check the numbers under `choices` of candidate, by default all, and return the schedule.

    A choice is a number, or the start of a name.
    """
    count, target = len(graph.inputs), device_of(backend).target
    expected = evaluate(graph, arrays[:count], arrays[count:])
    optimized = optimize(graph)
    schedule = lower(optimized, target)
    if kernels is not None:
        assert [str(kernel.kind) for kernel in schedule.kernels] == kernels
    names = [list(candidates(kernel, tf32, target)) for kernel in schedule.kernels]
    for choice in range(max(map(len, names), default=1)) if choices is None else choices:
        assert isinstance(choice, int) or any(n.startswith(choice) for each in names for n in each), names
        with choosing(choice), counting_declines():
            results = run(backend, optimized, arrays, tf32)
        for result, wanted in itertools.zip_longest(results, expected):
            assert_close(result, wanted, TF32_TOLERANCE if tf32 and tolerance is None else tolerance)
    return schedule


def check(backend, function, *inputs, weights=0, **options):
    return check_graph(backend, *build(function, *inputs, weights=weights), **options)
