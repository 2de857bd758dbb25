"""Ctrl-C at any moment leaves no lock held, no capture open and no page locked."""

import numpy as np
import pytest

from test.support.clusters import doubling, perceptron
from test.support.interrupts import interrupted_everywhere, on_another_thread
from test.support.numbers import assert_close, f32
from test.support.stand_in import control
from tfbridge.backends.gpu.devices.base import Part
from tfbridge.backends.gpu.devices.cuda import staging
from tfbridge.ir import TensorType
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

X = np.arange(4, dtype="float32")


def sweep(call, check=lambda: True):
    """Returns where the interrupts fell."""
    places = []
    with control.context_of(2) as context, control.computing(False):
        for _ in range(3):
            call()
        for place in interrupted_everywhere(call):
            assert control.current_context() == context and not control.open_captures(), place
            assert check(), place
            on_another_thread(lambda: (call(), call()))  # Twice, to make a lost recording again.
            places.append(place)
    return " ".join(places)


def test_a_call_with_host_arrays():
    (model, reference), x = perceptron(device=1), f32[8, 64].draw(0)
    places = sweep(lambda: model(x))
    assert "call in Exclusive._leave" in places and "return in Device.__enter__" in places
    assert_close(model(x), reference(x))


def test_a_call_whose_result_is_finalised():
    model = doubling(device=1)
    resident = model._executable.backend.upload(X, model._executable.settings)
    assert "_take_turn_if_free" in sweep(lambda: model(resident).shape)
    assert np.asarray(model(resident)).tolist() == [0, 2, 4, 6]


def test_a_recording():
    device = open_backend(Options(device=1)).device

    def record():
        with device:
            device.record(lambda: None)()

    assert "Recorder.capture" in sweep(record)
    # Where it is not known whether a capture began, it is ended all the same.
    assert all("not being captured" in misuse for misuse in control.take_misuses())


def test_copies_of_large_arrays(monkeypatch):
    monkeypatch.setattr(staging, "LEAST_LOCKED_BYTES", 1 << 16)
    monkeypatch.setattr(staging, "CHUNK_BYTES", 1 << 15)
    device, x = open_backend(Options(device=1)).device, np.arange(1 << 15, dtype="int32")
    with device:
        memory = device.allocate(x.nbytes)
    halves = [(memory.address + n * half.nbytes, half) for n, half in enumerate(np.split(x, 2))]
    parts = [Part([half], lambda: None, hidden=bool(n)) for n, half in enumerate(halves)]

    def copy():
        with device:
            device.write(memory.address, x[::-1])
            (result,) = device.stream(parts, [(memory.address, TensorType.of(x))])
        assert np.array_equal(result, x)

    places = sweep(copy, lambda: not control.is_page_locked(x))
    assert "Staging._lock" in places and "Workers.map" in places
    # Where it is not known whether pages were locked, they are unlocked all the same.
    assert all("is not page-locked" in misuse for misuse in control.take_misuses())


def test_a_call_from_inside_a_call_is_refused_and_breaks_nothing():
    model = doubling(device=1)
    with model._executable.backend.device, pytest.raises(RuntimeError, match="in the middle"):
        model(X)
    assert on_another_thread(lambda: model(X)).tolist() == [0, 2, 4, 6]
