"""A call runs a first choice, and the tuned program takes its place from the background."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from test.support.clocked import is_gemm
from test.support.clusters import PLAIN, bundle
from test.support.numbers import TF32_TOLERANCE, assert_close, f16, f32
from test.support.state import Step
from tfbridge import stats, wait_for_tuning
from tfbridge.backends import background
from tfbridge.backends.gpu.tuning.planner import Planner
from tfbridge.ir.types import F16

X, W = f16[64, 64].draw(0), f16[64, 64].draw(1) / 8
WIDE_X, WIDE_W, WIDE_S = f32[192, 160].draw(0), f32[160, 160].draw(1), f32[160].draw(2)


def dense(**options):
    return bundle([("y", "MatMul", ["x", "w"], PLAIN)], ["x"], {"w": W}, dtype=F16, **options)


def program_of(model, x):
    return model._executable.compiled([x], model._weights).program


def algorithm(model):
    """Of the program that gives the next answer, which must be right."""
    assert_close(model(X), (X.astype("f") @ W.astype("f")).astype(F16))
    (launch,) = program_of(model, X).launches
    return launch.call.algorithm if is_gemm(launch.call) else None


def held_bytes(gpu):
    gc.collect()
    with gpu.device:
        gpu.device.drop_scratch()
    return gpu.device.held_bytes


def test_a_call_times_nothing_and_later_runs_the_winner(open_gpu):
    gpu, model = open_gpu(), dense()
    with background.urgent():
        assert algorithm(model) != 1 and gpu.device.timed == 0
    before = stats()
    wait_for_tuning()
    assert algorithm(model) == 1
    assert threading.current_thread() not in gpu.device.timing_threads
    assert (stats().cluster_compiles, stats().weight_uploads) == (
        before.cluster_compiles,
        before.weight_uploads,
    )


def test_a_deterministic_call_waits_for_the_winner(open_gpu):
    gpu = open_gpu()
    with background.urgent():
        assert algorithm(dense(deterministic=True)) == 1
    assert gpu.device.timing_threads == {threading.current_thread()}


def test_calls_in_other_threads_stay_right_while_the_program_is_replaced(open_gpu):
    open_gpu()
    model, done = dense(), threading.Event()

    def keep_calling(_):
        while not done.is_set():
            algorithm(model)
        return algorithm(model)

    with background.urgent():
        algorithm(model)
    with ThreadPoolExecutor(3) as pool:
        last = pool.map(keep_calling, range(3))
        wait_for_tuning()
        done.set()
        assert list(last) == [1, 1, 1]


def test_a_model_that_is_gone_is_not_tuned(open_gpu):
    gpu = open_gpu()
    with background.urgent():
        algorithm(dense())
        gc.collect()
    wait_for_tuning()
    assert gpu.device.timed == 0


def test_state_takes_every_step_once_across_the_change(open_gpu):
    open_gpu()
    x, w = f32[32, 32].draw(0) / 8, f32[32, 32].draw(1)
    step = Step("GPU", {"x": x, "w": w}, ["g = MatMul x w", "new = AddV2 w g"], updates={"w": "new"})
    with background.urgent():
        step()
        first = step.program
    wait_for_tuning()
    step()
    assert step.program is not first
    assert_close(step.values()["w"], (w + x @ w) + x @ (w + x @ w))


@pytest.fixture
def winner_rearranges(monkeypatch):
    def choose(self, kernel, site, options):
        packed = [name for name in options if name.startswith("packed")]
        return packed[0] if packed and not self._in_haste else next(iter(options))

    monkeypatch.setattr(Planner, "choose", choose)


def wide(computed, **options):
    nodes = [("scaled", "Mul", ["w", "s"], {}), ("y", "MatMul", ["x", "scaled" if computed else "w"], PLAIN)]
    model = bundle(nodes[not computed :], ["x"], {"w": WIDE_W, "s": WIDE_S}, precision="tf32", **options)
    return model, WIDE_X @ (WIDE_W * WIDE_S if computed else WIDE_W)


@pytest.mark.parametrize("computed", [False, True])
def test_a_weight_is_rearranged_on_the_device_and_its_old_copy_freed(open_gpu, winner_rearranges, computed):
    gpu, (model, expected) = open_gpu(), wide(computed)
    with background.urgent():
        assert_close(model(WIDE_X), expected, TF32_TOLERANCE)
        uploads = stats().weight_uploads
    wait_for_tuning()
    assert_close(model(WIDE_X), expected, TF32_TOLERANCE)
    (read,) = program_of(model, WIDE_X).reads
    assert read.arrangement and stats().weight_uploads == uploads
    assert held_bytes(gpu) < 1.1 * WIDE_W.nbytes


@pytest.mark.parametrize("computed", [False, True])
def test_a_winner_that_reads_the_plain_weight_needs_no_second_upload(open_gpu, monkeypatch, computed):
    def choose(self, kernel, site, options):
        return next((x for x in options if self._in_haste and x.startswith("packed")), next(iter(options)))

    monkeypatch.setattr(Planner, "choose", choose)
    gpu, (model, expected) = open_gpu(), wide(computed)
    with background.urgent():
        model(WIDE_X)
        assert program_of(model, WIDE_X).reads[0].arrangement
        uploads = stats().weight_uploads
    wait_for_tuning()
    assert_close(model(WIDE_X), expected, TF32_TOLERANCE)
    assert stats().weight_uploads == uploads and held_bytes(gpu) < 1.1 * WIDE_W.nbytes


def test_a_winner_that_exceeds_the_memory_limit_gives_way(open_gpu, winner_rearranges):
    limit = 2 * WIDE_X.nbytes + WIDE_W.nbytes * 3 // 2
    gpu, (model, expected) = open_gpu(), wide(False, memory_limit=limit)
    with background.urgent():
        model(WIDE_X)
        first = program_of(model, WIDE_X)
    wait_for_tuning()
    assert program_of(model, WIDE_X) is not first
    assert_close(model(WIDE_X), expected, TF32_TOLERANCE)
    assert program_of(model, WIDE_X) is first and gpu.device.peak_bytes <= limit


@pytest.mark.gpu
def test_on_the_gpu_both_programs_give_the_answer():
    x, w = f16[1024, 1032].draw(0), f16[1032, 520].draw(1) / 32
    nodes = [("p", "MatMul", ["x", "w"], PLAIN), ("y", "Tanh", ["p"], {})]
    model, expected = bundle(nodes, ["x"], {"w": w}, dtype=F16, backend="GPU"), x.astype("f") @ w.astype("f")
    for _ in range(200):
        assert_close(model(x), np.tanh(expected).astype(F16))
    wait_for_tuning()
    assert_close(model(x), np.tanh(expected).astype(F16))
