import pytest

from test.support.recordings import RUN


@pytest.fixture(autouse=True)
def interpret_too(pytestconfig, monkeypatch):
    """These graphs are small enough to run the GPU's kernels for all of them."""
    if not pytestconfig.getoption("backends"):
        monkeypatch.setattr(RUN, "backends", ["CPU", "INTERPRETER"])
