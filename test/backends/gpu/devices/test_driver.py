"""Which of the driver's errors end the use of the GPU. Needs no GPU."""

import pytest

from tfbridge.errors import BackendError

cu = pytest.importorskip("cuda.bindings.driver")
driver = pytest.importorskip("tfbridge.backends.gpu.devices.cuda.driver")


@pytest.mark.parametrize(
    ("name", "fatal"),
    [
        ("ILLEGAL_ADDRESS", True),
        ("CONTAINED", True),
        ("TENSOR_MEMORY_LEAK", True),
        ("MPS_CLIENT_TERMINATED", True),
        ("EXTERNAL_DEVICE", True),
        ("INVALID_VALUE", False),
        ("LAUNCH_OUT_OF_RESOURCES", False),
    ],
)
def test_only_an_error_that_lasts_is_remembered(name, fatal, monkeypatch):
    monkeypatch.setattr(driver.Health, "failure", None)
    with pytest.raises(BackendError, match=name):
        driver.check((getattr(cu.CUresult, f"CUDA_ERROR_{name}"),))
    assert bool(driver.Health.failure) == fatal
