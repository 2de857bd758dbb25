"""What fails around the backend costs speed, and not the call."""

from unittest import mock

import numpy as np
import pytest

from test.support.clusters import doubling, perceptron
from test.support.numbers import assert_close, f32
from test.support.stand_in import control
from tfbridge.backends.gpu.devices.cuda.driver import Health
from tfbridge.backends.gpu.devices.cuda.libraries import Library
from tfbridge.backends.gpu.tuning import tuner as tuning
from tfbridge.errors import BackendError, OutOfMemoryError
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

X = np.arange(4, dtype="float32")


def assert_repeated_calls_are_right():
    model, reference = perceptron(device=1)
    for seed in range(4):
        assert_close(model(x := f32[8, 64].draw(seed)), reference(x))


@pytest.mark.parametrize(
    "fault",
    [
        control.breaking_captures,
        lambda: control.failing("cuStreamBeginCapture", "STREAM_CAPTURE_UNSUPPORTED"),
        lambda: control.failing("cuGraphInstantiateWithFlags", "OUT_OF_MEMORY"),
    ],
    ids=["broken", "refused", "too large"],
)
def test_what_cannot_be_recorded_runs_unrecorded(fault):
    captures, replays = control.calls("cuStreamBeginCapture"), control.calls("cuGraphLaunch")
    with fault():
        assert_repeated_calls_are_right()
    assert control.calls("cuStreamBeginCapture") > captures and control.calls("cuGraphLaunch") == replays


def test_a_capture_that_breaks_once_is_made_again():
    replays = control.calls("cuGraphLaunch")
    with control.breaking_captures(1):
        assert_repeated_calls_are_right()
    assert control.calls("cuGraphLaunch") > replays


def test_tuning_goes_on_without_captures_and_without_cublas(monkeypatch, caplog):
    monkeypatch.setattr(tuning, "LEAST_OPERATIONS", 100_000)
    device = open_backend(Options(device=2)).device
    monkeypatch.setattr(device.libraries, "blas", Library("cuBLASLt", mock.Mock(side_effect=SystemError)))
    times = []
    monkeypatch.setattr(
        device, "time", lambda *args, time=device.time: times.append(time(*args)) or times[-1]
    )
    (model, reference), x = perceptron(depth=1, device=2, deterministic=True), f32[16, 64].draw(0)
    with control.breaking_captures(), control.computing(False):
        model(x)
    assert times and caplog.text.count("cuBLASLt cannot start") == 1
    assert_close(model(x), reference(x))


@pytest.mark.parametrize("error", [ImportError, OSError, AttributeError, Exception])
def test_a_library_that_cannot_start_is_tried_and_mentioned_once(error, caplog):
    start = mock.Mock(side_effect=error("the cause"))
    library = Library("cuDNN", start)
    for _ in range(2):
        with pytest.raises(BackendError, match=r"cuDNN cannot start .*the cause"):
            library.starter(None)
    assert start.call_count == caplog.text.count("the cause") == 1


def test_a_library_s_own_error_becomes_ours():
    library = Library("cuDNN", lambda: mock.Mock(starter=mock.Mock(side_effect=OSError("no engines"))))
    with pytest.raises(BackendError, match="no engines"):
        library.starter(None)


def test_a_full_gpu_is_an_error_and_the_next_call_works():
    model, x = doubling(device=1), np.ones(100_000, "float32")
    executable = model._executable
    with control.failing("cuMemAllocFromPoolAsync", "OUT_OF_MEMORY"), pytest.raises(OutOfMemoryError):
        executable.backend.upload(x, executable.settings)
    assert model(X).tolist() == [0, 2, 4, 6]


def test_after_a_fatal_error_the_driver_is_left_alone(monkeypatch):
    monkeypatch.setattr(Health, "failure", None)
    model = doubling(device=1)
    with control.failing("cuLaunchKernelEx", "ILLEGAL_ADDRESS", 1), pytest.raises(BackendError):
        model(X)
    launches = control.calls("cuLaunchKernelEx")
    with pytest.raises(BackendError, match="no longer uses the GPU"):
        model(X)
    assert control.calls("cuLaunchKernelEx") == launches
