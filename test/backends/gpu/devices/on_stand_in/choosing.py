"""Which GPUs are touched, where GPU 0 is too old. Runs first, and in this order: an opened GPU stays open."""

import importlib.metadata

import numpy as np
import pytest

import tfbridge
from test.support.clusters import doubling
from test.support.stand_in import control
from tfbridge.backends import gpu
from tfbridge.errors import BackendError
from tfbridge.runtime import selection

X = np.arange(4, dtype="float32")


def test_a_device_is_used_without_a_look_at_any_other(monkeypatch):
    monkeypatch.setattr(selection, "_chosen", None)
    assert doubling(device=1)(X).tolist() == [0, 2, 4, 6]
    assert tfbridge.get_backend() == "GPU"
    tfbridge.set_backend("GPU")
    assert control.calls("cuLaunchKernelEx") == 1
    assert control.probed_gpus() == control.opened_gpus() == {1}


def test_a_gpu_that_is_too_old_is_not_opened(caplog):
    assert doubling()(X).tolist() == [0, 2, 4, 6]
    assert tfbridge.get_backend() == "CPU" and "compute capability 7.5" in caplog.text
    with pytest.raises(BackendError, match=r"GPU 0 has compute capability 7\.5"):
        doubling(backend="GPU")
    with pytest.raises(BackendError, match="no GPU 3"):
        doubling(backend="GPU", device=3)
    assert control.opened_gpus() == {1}


def test_the_backend_can_be_set_before_the_device_is_named(monkeypatch):
    monkeypatch.setattr(selection, "_chosen", None)
    tfbridge.set_backend("GPU")
    assert tfbridge.get_backend() == "GPU" and control.opened_gpus() == {1}


def test_opening_a_gpu_leaves_the_caller_s_context_current():
    with control.context_of(1) as context:
        assert doubling(device=2)(X).tolist() == [0, 2, 4, 6]
        assert control.current_context() == context
        with control.failing("cuMemPoolCreate", "NOT_SUPPORTED"), pytest.raises(BackendError):
            gpu.open_cuda(2)
        assert control.current_context() == context


@pytest.mark.parametrize("library", ["nvidia-cublas", "nvidia-cudnn-cu13"])
def test_timings_are_kept_apart_by_the_libraries_versions(library, monkeypatch):
    before, version = gpu.open_cuda(1).device.identity, importlib.metadata.version
    assert gpu.open_cuda(1).device.identity == before
    monkeypatch.setattr(
        importlib.metadata, "version", lambda name: "99" if name == library else version(name)
    )
    assert gpu.open_cuda(1).device.identity != before
