"""The tuner and the planner, on the interpreter with a clock that the test sets."""

import pytest

from test.support.clocked import is_gemm
from test.support.clusters import bundle
from test.support.kernels import build, dot
from test.support.numbers import assert_close, c64, f16
from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.gpu.kernel_ir.calls import Generated, Transform
from tfbridge.backends.gpu.tuning.sites import Site
from tfbridge.errors import BackendError
from tfbridge.ir import evaluate
from tfbridge.ir.types import C64


def chosen_call(gpu, rows=64):
    graph, arrays = build(dot, f16[rows, 64], f16[64, 64])
    program = gpu.compile(graph, Settings(), vars(gpu).setdefault("history", {}))
    assert_close(program.run(arrays, WeightSet(), True)[0], evaluate(graph, arrays)[0])
    (launch,) = program.launches
    return launch.call


def test_the_fastest_candidate_runs(open_gpu):
    assert chosen_call(open_gpu()).algorithm == 1
    assert isinstance(chosen_call(open_gpu(lambda calls: 1 + is_gemm(calls[0]), identity="other")), Generated)


def test_a_winner_is_kept_for_the_same_chip_only(open_gpu):
    chosen_call(open_gpu())
    same, other = open_gpu(), open_gpu(identity="another chip")
    assert chosen_call(same) == chosen_call(other)
    assert same.device.timed == 0 and other.device.timed > 0


def test_a_candidate_that_cannot_run_is_counted_and_passed_over(open_gpu):
    gpu = open_gpu(refuses=is_gemm)
    assert isinstance(chosen_call(gpu), Generated)
    assert gpu._tuner.declined == 3


def test_a_stored_winner_that_no_longer_runs_gives_way(open_gpu):
    assert is_gemm(chosen_call(open_gpu()))
    assert not is_gemm(chosen_call(open_gpu(refuses=is_gemm)))


def test_a_third_size_borrows_its_choice_and_a_far_one_is_timed(open_gpu):
    gpu = open_gpu()
    chosen_call(gpu, 16), chosen_call(gpu, 24)
    timed = gpu.device.timed
    assert chosen_call(gpu, 40).algorithm == 1 and gpu.device.timed == timed
    assert chosen_call(gpu, 1024).algorithm == 1 and gpu.device.timed > timed


def test_a_borrowed_choice_that_does_not_fit_gives_way(open_gpu):
    gpu = open_gpu(refuses=lambda call: is_gemm(call) and call.sizes[1] == 40)
    chosen_call(gpu, 16), chosen_call(gpu, 24)
    assert not is_gemm(chosen_call(gpu, 40))


def test_the_smallest_tile_runs_when_nothing_else_fits(open_gpu):
    gpu = open_gpu(refuses=lambda call: is_gemm(call) or "tl.arange(0, 16)" not in call.code.text)
    assert chosen_call(gpu).code.stages == 1


def test_a_kernel_with_no_candidate_that_runs_is_an_error(open_gpu):
    with pytest.raises(BackendError, match="does not fit"):
        chosen_call(open_gpu(refuses=lambda call: True))


def test_a_choice_is_borrowed_from_the_nearest_size_that_made_it():
    site = Site(choices={100: "small", 10**4: "middling", 10**8: "small"}, timed=frozenset("abc"))
    assert [site.borrowed(size) for size in (120, 9000, 10**6)] == ["small", "middling", None]
    assert site.borrowed(10**5 * 9, however_far=True) == "middling"


def test_a_kernel_whose_volume_never_changes_is_not_timed_for_ever(open_gpu):
    gpu, history, finals = open_gpu(), {}, []
    for rows, depth in (16, 64), (32, 32), (64, 16):
        graph, _ = build(dot, f16[rows, depth], f16[depth, 64])
        finals.append(gpu.plan(graph, Settings(), history, tuned=False).is_final)
        gpu.plan(graph, Settings(), history, tuned=True)
    assert finals == [False, False, True]


def test_a_plan_that_only_borrows_is_final_after_one_far_size(open_gpu):
    gpu = open_gpu()
    chosen_call(gpu, 16)
    timed, (graph, _) = gpu.device.timed, build(dot, f16[1024, 64], f16[64, 64])
    plan = gpu.plan(graph, Settings(only_borrows=True), gpu.history, tuned=False)
    assert plan.is_final and gpu.device.timed == timed
    assert [call.algorithm for call in plan.calls] == [1]


def test_a_routine_whose_library_cannot_run_is_an_error(open_gpu):
    open_gpu(refuses=lambda call: isinstance(call, Transform))
    model = bundle([("spectrum", "FFT", ["x"], {"Tcomplex": C64})], ["x"], dtype=C64)
    with pytest.raises(RuntimeError, match="does not fit"):
        model(c64[4, 8].draw(0))
