"""Loops under the real backend, on a driver that has no conditional nodes."""

import numpy as np

from test.backends.gpu.execution.test_control import counting_for_ever, halving
from test.support.kernels import build
from test.support.numbers import assert_close, f32
from test.support.stand_in import control
from tfbridge.backends.base import Settings, WeightSet
from tfbridge.ir import evaluate
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend


def checked_call(function, limit):
    graph, arrays = build(function, f32[8], limit)
    program = open_backend(Options(backend="GPU", device=1)).compile(graph, Settings(), {})

    def call():
        for result, wanted in zip(
            program.run(arrays, WeightSet(), True), evaluate(graph, arrays), strict=True
        ):
            assert_close(result, wanted)

    return call


def test_many_counted_turns_are_one_replay():
    call = checked_call(counting_for_ever, np.int32(16))
    call(), call()
    graphs = control.calls("cuGraphLaunch")
    call()
    assert control.calls("cuGraphLaunch") - graphs == 1


def test_the_host_goes_on_watching_a_loop_that_cannot_be_recorded():
    checked_call(halving, np.float32(2**-12))()
    assert control.calls("cuGraphCreate")
