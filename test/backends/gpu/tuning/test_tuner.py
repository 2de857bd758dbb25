"""The tuner and the planner, on the interpreter with a clock that the test sets."""

from types import SimpleNamespace

import pytest

from test.support.kernels import build, dot
from test.support.numbers import assert_close, f16
from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.gpu.backend import GpuBackend
from tfbridge.backends.gpu.devices.interpreter.device import InterpreterDevice
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.calls import Gemm, Generated
from tfbridge.backends.gpu.tuning import tuner as tuning
from tfbridge.backends.gpu.tuning.sites import Site
from tfbridge.backends.gpu.tuning.tuner import Tuner
from tfbridge.errors import BackendError
from tfbridge.ir import evaluate


class Clocked(InterpreterDevice):
    def __init__(self, clock, refuses):
        super().__init__()
        self.clock, self.refuses, self.timed = clock, refuses, 0

    def time(self, launches, budget, limits):
        self.timed += 1
        for launch in launches:
            self.launcher(launch.call)
        return sum(self.clock(launch.call) for launch in launches)

    def launcher(self, call):
        if self.refuses(call):
            raise BackendError("it does not fit")
        return super().launcher(call)


def second_algorithm_wins(call):
    return 10 if isinstance(call, Gemm) and call.algorithm == 1 else 50


def is_gemm(call):
    return isinstance(call, Gemm)


@pytest.fixture
def open_gpu(tmp_path, monkeypatch):
    """Each is as a new process would open it, over the same disk cache."""
    monkeypatch.setattr(tuning, "LEAST_OPERATIONS", 0)

    def opened(clock=second_algorithm_wins, refuses=lambda call: False, identity="one chip"):
        device = Clocked(clock, refuses)
        device.identity = identity
        tuner = Tuner(device, DiskCache(tmp_path))
        return SimpleNamespace(
            device=device, tuner=tuner, backend=GpuBackend("GPU", device, tuner), history={}
        )

    return opened


def chosen_call(gpu, rows=64):
    graph, arrays = build(dot, f16[rows, 64], f16[64, 64])
    program = gpu.backend.compile(graph, Settings(), gpu.history)
    assert_close(program.run(arrays, WeightSet(), True)[0], evaluate(graph, arrays)[0])
    (launch,) = program.launches
    return launch.call


def test_the_fastest_candidate_runs(open_gpu):
    assert chosen_call(open_gpu()).algorithm == 1
    assert isinstance(chosen_call(open_gpu(lambda call: 1 + is_gemm(call), identity="other")), Generated)


def test_a_winner_is_kept_for_the_same_chip_only(open_gpu):
    chosen_call(open_gpu())
    same, other = open_gpu(), open_gpu(identity="another chip")
    assert chosen_call(same) == chosen_call(other)
    assert same.device.timed == 0 and other.device.timed > 0


def test_a_candidate_that_cannot_run_is_counted_and_passed_over(open_gpu):
    gpu = open_gpu(refuses=is_gemm)
    assert isinstance(chosen_call(gpu), Generated)
    assert gpu.tuner.declined == 3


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
    site = Site(choices={100: "small", 10**4: "middling", 10**8: "small"})
    assert [site.borrowed(size) for size in (120, 9000, 10**6)] == ["small", "middling", None]
