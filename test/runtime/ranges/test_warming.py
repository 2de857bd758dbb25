"""What `warm` builds, and what a new process finds of it."""

import shutil

import numpy as np
import pytest

import tfbridge
from test.support.bridge import counted, warnings_in
from test.support.clusters import bundle, perceptron
from test.support.numbers import assert_close, f32
from tfbridge.backends import background
from tfbridge.errors import InputError, ShapeError
from tfbridge.ir.types import F32
from tfbridge.runtime.compiler import Compiler
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.warming import box, planners, warm
from tfbridge.runtime.warming.box import Box, Span

pytestmark = pytest.mark.stored_plans


@pytest.fixture
def few_corners(monkeypatch):
    monkeypatch.setattr(box, "FIXED_MICROSECONDS", 0)
    monkeypatch.setattr(warm, "MOST_CORNERS", 3)


def forbid_planning(monkeypatch):
    monkeypatch.setattr(Compiler, "_prepare", lambda *_: pytest.fail("a program was planned"))


def bounds_used(model):
    return {route.entry.bounds.most for route in model._executable.router.routes.values()}


def test_corners_keep_the_padding_of_uniform_calls_within_an_eighth():
    shapes = Box([(Span(1, 64), Span(16, 512))] * 2)
    corners = np.array([shapes.widest, *shapes.corners(20_000, warm.MOST_CORNERS)])
    assert (corners[:, 0] == corners[:, 1]).all()
    calls = np.random.default_rng(7).integers([1, 16], [65, 513], (500, 2))
    padded = np.where((calls[:, None] <= corners[:, 0]).all(2), corners[:, 0].prod(1), np.inf).min(1)
    assert padded.sum() < 1.125 * calls.prod(1).sum()
    assert not shapes.corners(10, warm.MOST_CORNERS), "a small model has no time to save"


def test_a_copy_of_the_cache_serves_the_whole_range_without_planning(
    open_gpu, few_corners, tmp_path, monkeypatch
):
    open_gpu(folder=tmp_path / "here")
    perceptron(width=16, depth=1)[0].warm([(1, 24), 16])
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    device = open_gpu(folder=tmp_path / "there").device
    forbid_planning(monkeypatch)
    with counted(cluster_compiles=4, cluster_runs=0):
        model, reference = perceptron(width=16, depth=1)
        model.warm()
    with counted(cluster_compiles=0):
        for rows in 24, 1, 13, 7, 2, 18, 10:
            assert_close(model(x := f32[rows, 16].draw(0)), reference(x))
    assert len(bounds_used(model)) == 4 and not device.timed


def test_a_first_call_finds_the_range_of_a_cluster_with_other_names(open_gpu, monkeypatch):
    def doubled(name):
        return bundle([(name, "AddV2", ["x", "x"], {})], ["x"], backend="CPU")._executable.subgraph

    open_gpu()
    bundle([("call/twice", "AddV2", ["x", "x"], {})], ["x"]).warm([(2, 40)])
    open_gpu()
    forbid_planning(monkeypatch)
    executable = Executable(doubled("twice"), Options(offload="all"))
    with counted(cluster_compiles=1):
        for size in 5, 40, 1:
            assert_close(executable.run([x := f32[size].draw(0)])[0], x + x)


def test_single_shapes_stay_exact_in_a_new_process(open_gpu, monkeypatch):
    open_gpu()
    model, reference = perceptron(width=16, depth=1)
    for rows in 3, 7:
        model.warm(x=(rows, 16))
    open_gpu()
    forbid_planning(monkeypatch)
    with counted(cluster_compiles=2):
        model, _ = perceptron(width=16, depth=1)
        for rows in 7, 3:
            assert_close(model(x := f32[rows, 16].draw(0)), reference(x))
    assert all(route.entry.bounds.is_exact for route in model._executable.router.routes.values())


def test_the_widest_shape_must_be_one_that_the_model_takes(caplog):
    nodes = [("flat", "Reshape", ["x", "shape"], {})]
    model = bundle(nodes, ["x"], {"shape": np.int32([-1, 4])}, backend="CPU")
    with pytest.raises(ShapeError, match="Reshape"):
        model.warm([(4, 9)])
    model.warm([(4, 64)])
    assert not warnings_in(caplog, "cannot be padded")
    with counted(cluster_compiles=0):
        assert model(np.zeros(12, F32)).shape == (3, 4)


@pytest.mark.parametrize(
    ("arguments", "error", "text"),
    [
        ({"y": (2, 16)}, TypeError, "'y' is unknown"),
        ({"x": "1:32"}, TypeError, "pairs of the least and the most"),
        ({"x": [(1, 2, 3), 16]}, TypeError, "pairs of the least and the most"),
        ({"x": [(9, 2), 16]}, ValueError, "9:2"),
        ({"x": [(0, 2), 16]}, ValueError, "0:2"),
        ({"x": [-1, 16]}, ValueError, "negative"),
        ({"x": [(1, 8), 15]}, ShapeError, "15 vs 16"),
        ({"x": np.zeros((2, 16))}, InputError, "float32"),
    ],
)
def test_a_wrong_shape_is_refused(arguments, error, text):
    with pytest.raises(error, match=text):
        perceptron(width=16, depth=1, backend="CPU")[0].warm(**arguments)


def test_under_determinism_no_range_is_warmed_or_taken_up(open_gpu):
    open_gpu()
    perceptron(width=16, depth=1)[0].warm([(1, 24), 16])
    model, _ = perceptron(width=16, depth=1, deterministic=True)
    model(f32[5, 16].draw(0))
    assert bounds_used(model) == {(5, 16)}
    with pytest.raises(InputError, match="deterministic"):
        model.warm([(1, 24), 16])


@pytest.mark.gpu
def test_other_processes_plan_most_programs(monkeypatch, caplog):
    monkeypatch.setattr(box, "FIXED_MICROSECONDS", 0)
    monkeypatch.setattr(warm, "MOST_CORNERS", 8)
    monkeypatch.setattr(planners, "LEAST_SHARE", 2)
    planned, prepare = [], Compiler._prepare
    monkeypatch.setattr(Compiler, "_prepare", lambda *given: planned.append(given[1]) or prepare(*given))
    model, reference = perceptron(width=24, depth=2, backend="GPU")
    model.warm([(1, 300), 24])
    assert len(planned) <= 1 + warm.TUNED_HERE and not warnings_in(caplog, "plans for tfbridge")
    tfbridge.wait_for_tuning()
    with counted(cluster_compiles=0):
        for rows in range(1, 300, 13):
            assert_close(model(x := f32[rows, 24].draw(0)), reference(x))
    assert len(bounds_used(model)) == 9


def test_a_program_that_loads_in_the_background_lets_calls_in_between(open_gpu, few_corners, monkeypatch):
    open_gpu()
    perceptron(width=16, depth=2)[0].warm([(1, 24), 16])
    monkeypatch.setattr("tfbridge.backends.gpu.backend.LOADING_TURN_SECONDS", 0)
    monkeypatch.setattr(background, "is_unhurried", background.is_current)
    turn, first_loaded_in = [0], {}

    def note(call):
        first_loaded_in.setdefault(call, (background.is_current(), turn[0]))

    device = open_gpu(refuses=note).device
    monkeypatch.setattr(device, "_make_current", lambda: turn.insert(0, len(turn)))
    perceptron(width=16, depth=2)[0].warm()
    turns = [number for in_background, number in first_loaded_in.values() if in_background]
    assert len(turns) > 3 and len(set(turns)) == len(turns)
