"""Calls of many sizes: what they compile, and that their answers are those of exact programs."""

import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfbridge
from test.support.bridge import counted, warnings_in
from test.support.clusters import PLAIN, bundle, constant, perceptron
from test.support.numbers import assert_close, f32
from test.support.state import Step, subgraph
from tfbridge.backends.base import Settings
from tfbridge.errors import InputError, NotProfitable, ShapeError
from tfbridge.ir.types import F32, I32, TensorType
from tfbridge.runtime import programs
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.ranges import router, tightening
from tfbridge.runtime.weights import Weight, Weights

on_each_backend = pytest.mark.parametrize(
    "backend", ["CPU", "INTERPRETER", pytest.param("GPU", marks=pytest.mark.gpu)]
)


def centring(**options):
    """x - mean(x, 1), for any rank."""
    nodes = [constant("axis", 1), ("mean", "Mean", ["x", "axis"], {"keep_dims": True})]
    return bundle([*nodes, ("out", "Sub", ["x", "mean"], {})], ["x"], **{"backend": "CPU"} | options)


def assert_centres(model, *shape):
    x = f32[shape].draw(sum(shape))
    assert_close(np.asarray(model(x)), x - x.mean(1, keepdims=True) if x.size else x)


def cluster(lines, results, backend="CPU", **samples):
    return Executable(subgraph(samples, lines, results), Options(backend=backend))


def all_bounds(model):
    families = getattr(model, "_executable", model).router._families.values()
    return [entry.bounds for family in families for entry in family.entries() if entry.sizes]


@pytest.fixture
def tightens(monkeypatch):
    monkeypatch.setattr(router, "TIMED_BACKENDS", {"CPU"})


def test_random_shapes_take_few_programs_and_a_second_pass_none():
    model, shapes = centring(), np.random.default_rng(0).integers(1, [65, 513], (70, 2)).tolist()
    with counted(cluster_runs=70) as added:
        for shape in shapes:
            assert_centres(model, *shape)
    assert added.cluster_compiles <= 5
    with counted(cluster_compiles=0):
        for shape in shapes:
            assert_centres(model, *shape)


def test_sizes_that_only_grow_take_a_program_an_octave():
    model = centring()
    with counted(cluster_compiles=9):
        for length in range(1, 257):
            assert_centres(model, 3, length)
    assert {bounds.least[0] for bounds in all_bounds(model)} == {3}


@on_each_backend
def test_only_true_bytes_cross(backend):
    model = centring(backend=backend)
    for shape in (2, 9), (7, 30), (0, 4), (1, 1):
        assert_centres(model, *shape)
    with counted(cluster_compiles=0, bytes_to_device=60, bytes_to_host=60):
        assert_centres(model, 3, 5)


@on_each_backend
def test_resident_inputs_give_resident_results_of_their_true_shapes(backend):
    model, reference = perceptron(width=16, depth=2, backend=backend)
    executable = model._executable
    inputs = [f32[rows, 16].draw(rows) for rows in (3, 8, 5, 1, 8, 7)]
    resident = [executable.backend.upload(x, Settings()) for x in inputs]
    with counted(cluster_compiles=2, bytes_to_host=0):
        results = [executable.run([x], model._weights, to_host=False)[0] for x in resident]
    for x, result in zip(inputs, results):
        assert_close(np.asarray(result), reference(x))


def test_a_large_batch_and_a_long_row_are_not_joined_in_one_huge_program():
    model = centring()
    for shape in (1000, 2), (2, 1000):
        assert_centres(model, *shape)
    assert [bounds.most for bounds in all_bounds(model)] == [(1000, 2), (2, 1024)]


def test_a_wrong_call_is_refused_with_its_own_sizes_and_teaches_nothing():
    add = cluster(["sum = AddV2 x y"], ["sum"], x=np.zeros(1, F32), y=np.zeros(1, F32))
    for size in 3, 9:
        add.run([np.ones(size, F32)] * 2)
    for sizes in (5, 7), (5, 700):
        with pytest.raises(ShapeError, match=f"{sizes[0]} vs {sizes[1]}"):
            add.run([np.ones(size, F32) for size in sizes])
    with counted(cluster_compiles=1):
        for size in 6, 20, 30:
            assert add.run([np.ones(size, F32)] * 2)[0].tolist() == [2] * size
    assert max(bounds.most for bounds in all_bounds(add)) == (32, 32)


def test_an_axis_that_is_sometimes_broadcast_keeps_its_range():
    add = cluster(["sum = AddV2 x y"], ["sum"], x=np.zeros(1, F32), y=np.zeros(1, F32))
    with counted() as added:
        for size in [*range(30, 1, -1)]:
            x, y = f32[size].draw(0), f32[size if size % 2 else 1].draw(1)
            assert_close(add.run([x, y])[0], x + y)
    assert added.cluster_compiles <= 4


def test_bounds_keep_the_difference_that_two_inputs_always_have():
    lines = [("one", np.ones(1, F32)), ("axis", np.int32(0)), "longer = ConcatV2 x one axis"]
    add = cluster([*lines, "sum = Mul longer y"], ["sum"], x=np.zeros(1, F32), y=np.zeros(1, F32))
    with counted(cluster_compiles=2):
        for size in 9, 16, 3, 12, 1:
            x, y = f32[size].draw(0), f32[size + 1].draw(1)
            assert_close(add.run([x, y])[0], np.append(x, F32.type(1)) * y)


def test_a_host_valued_size_ranges_too():
    fill = cluster(["out = Fill dims x"], ["out"], dims=np.zeros(2, I32), x=F32.type(0))
    with counted(cluster_compiles=2):
        for rows in 3, 14, 9, 1, 16:
            (out,) = fill.run([np.int32([rows, 2]), np.asarray(F32.type(rows))])
            np.testing.assert_array_equal(out, np.full((rows, 2), rows, F32), strict=True)


def test_an_input_that_keeps_compiling_is_named_once(caplog):
    model, x = (
        cluster(["out = Transpose x order"], ["out"], x=F32.type(0), order=I32.type(0)),
        f32[2, 3, 4, 5],
    )
    rng, x = np.random.default_rng(0), x.draw(0)
    for order in (rng.permutation(4).astype(I32) for _ in range(40)):
        np.testing.assert_array_equal(model.run([x, order])[0], x.transpose(order))
    (warning,) = warnings_in(caplog, "keeps compiling")
    assert "the value of its input 'order'" in warning


def test_growing_sizes_are_no_cause_for_a_warning(caplog):
    model = centring()
    for power in range(12):
        assert_centres(model, 2, 2**power + 1)
    assert not warnings_in(caplog, "keeps compiling")


@on_each_backend
def test_state_is_written_once_whatever_the_batch_and_not_by_a_call_that_fails(backend):
    table = np.arange(12, dtype=F32).reshape(3, 4)
    inputs = {"ids": np.int32([0]), "table": table, "total": np.zeros(4, F32)}
    lines = [("axis", np.int32(0)), "rows = GatherV2 table ids axis", "part = Sum rows axis"]
    step = Step(backend, inputs, [*lines, "sum = AddV2 total part"], ["rows"], {"total": "sum"})
    total = inputs["total"]
    for ids in [0, 1], [2, 2, 0, 1, 1], [1], [0, 7, 1], [], [2, 0, 2]:
        if 7 in ids:
            with pytest.raises(InputError, match="7"):
                step(ids=np.int32(ids))
        else:
            np.testing.assert_array_equal(step(ids=np.int32(ids))[0], table[ids])
            total = total + table[ids].sum(0)
        np.testing.assert_array_equal(step.values()["total"], total)


def test_under_determinism_a_program_does_not_depend_on_earlier_calls():
    model = centring(deterministic=True)
    for shape in (2, 9), (7, 30), (3, 5), (2, 9):
        assert_centres(model, *shape)
    assert [bounds.least for bounds in all_bounds(model)] == [(2, 9), (7, 30), (3, 5)]


def test_a_range_that_memory_cannot_hold_gives_way_to_a_tighter_one():
    executable = (model := centring(backend="INTERPRETER"))._executable
    device = executable.backend.device
    device.drop_scratch()
    model = centring(backend="INTERPRETER", memory_limit=device.held_bytes + 70_000)
    for shape in (2, 9), (65, 65), (60, 60):
        assert_centres(model, *shape)
    assert (128, 128) not in [bounds.most for bounds in all_bounds(model)]


def test_each_call_of_a_range_must_pay_for_its_own_trip():
    model, reference = perceptron(width=512, depth=2, backend="CPU")
    model._executable = Executable(model._executable.subgraph, Options("CPU", "profitable"), False)
    with counted(cluster_compiles=2):
        for rows in 900, 1000, 800:
            assert_close(model(x := f32[rows, 512].draw(0)), reference(x))
        for _ in range(2):
            with pytest.raises(NotProfitable):
                model(f32[1, 512].draw(0))


def test_threads_that_meet_one_range_compile_it_once():
    model, start = centring(), threading.Barrier(8)
    assert_centres(model, 3, 2)

    def call(length):
        start.wait()
        assert_centres(model, 3, length)

    with counted(cluster_compiles=1), ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(17, 25)))


def test_a_shape_that_keeps_coming_gets_an_exact_program_in_the_background(tightens):
    model = centring()
    for shape in (2, 9), (7, 30), *[(3, 5)] * tightening.STREAK:
        assert_centres(model, *shape)
    tfbridge.wait_for_tuning()
    assert ((3, 5), (3, 5)) in all_bounds(model)
    with counted(cluster_compiles=0):
        assert_centres(model, 3, 5)
    assert all(route.entry.bounds.is_exact for route in model._executable.router.routes.values())


def test_tighter_programs_come_once_waste_has_paid_for_them_and_stay_few(tightens, monkeypatch):
    model, rng = centring(), np.random.default_rng(0)

    def serve():
        for length in rng.permutation(np.arange(1, 200)).tolist():
            assert_centres(model, 3, length)
            tfbridge.wait_for_tuning()

    serve()
    with counted(cluster_compiles=0):
        serve()
    monkeypatch.setattr(tightening, "PRICE_MICROSECONDS", 0.002)
    monkeypatch.setattr(tightening, "MASKING_MICROSECONDS", 0)
    monkeypatch.setattr(programs, "MOST_SPARE_PROGRAMS", 6)
    before = len(all_bounds(model))
    serve()
    assert len(all_bounds(model)) == before + 6


def test_a_dropped_model_frees_its_weights_without_the_collector():
    model, _ = perceptron(width=16, depth=1, backend="INTERPRETER")
    for rows in 3, 5:
        model(f32[rows, 16].draw(0))
    device = model._executable.backend.device
    gc.collect()
    gc.disable()
    try:
        held = device.held_bytes
        del model
        assert device.held_bytes <= held - 16 * 16 * 4
    finally:
        gc.enable()


def test_programs_routes_and_families_are_bounded(monkeypatch):
    for module, name in (programs, "MOST_PROGRAMS"), (router, "MOST_ROUTES"), (router, "MOST_FAMILIES"):
        monkeypatch.setattr(module, name, 3)
    model = centring()
    for shape in [(2,) * rank for rank in range(2, 8)] + [(2, length) for length in range(1, 40)]:
        assert_centres(model, *shape)
    kept = model._executable.router
    assert max(len(all_bounds(model)), len(kept.routes), len(kept._families)) <= 3


def test_a_range_ends_where_a_table_of_positions_does():
    table = f32[100].draw(0)
    lines = [("table", table), ("zero", np.int32([0])), "size = Shape x", "rows = Slice table zero size"]
    add = cluster([*lines, "sum = AddV2 x rows"], ["sum"], x=np.zeros(1, F32))
    with counted(cluster_compiles=2):
        for size in 9, 70, 71, 100, 85:
            assert_close(add.run([x := f32[size].draw(1)])[0], x + table[:size])
    with pytest.raises(InputError, match="101"):
        add.run([f32[101].draw(1)])


def test_a_new_shape_looks_at_no_weight(monkeypatch):
    model, reference = perceptron(width=8, depth=12, backend="CPU")
    model.warm([(1, 32), 8])
    model(f32[2, 8].draw(0))
    hashed, plain = [], TensorType.__hash__
    monkeypatch.setattr(TensorType, "__hash__", lambda type: hashed.append(type) or plain(type))
    with counted(cluster_compiles=0):
        assert_close(model(x := f32[5, 8].draw(0)), reference(x))
    assert len(hashed) < 12


def test_weights_of_other_shapes_get_programs_of_their_own():
    model = bundle([("y", "MatMul", ["x", "w"], PLAIN)], ["x"], {"w": f32[4, 3].draw(0)}, backend="CPU")
    for rows, columns in itertools.product([2, 5, 7], [3, 6]):
        x, w = f32[rows, 4].draw(0), f32[4, columns].draw(1)
        assert_close(model._executable.run([x], Weights([Weight(w)]))[0], x @ w)
    assert len(model._executable.router.families()) == 2
