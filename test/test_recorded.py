"""Replays what `pytest --record=DIR` saved, given `--recorded=DIR`. Needs no TensorFlow."""

import pytest

from test.support.recordings import RUN, Recording


def pytest_generate_tests(metafunc):
    directory = metafunc.config.getoption("recorded")
    paths = sorted(directory.glob("*.npz")) if directory else []
    if directory and not paths:
        pytest.fail(f"There is no recording in {directory}.", pytrace=False)
    backends = RUN.backends if metafunc.config.getoption("backends") else ["GPU"]
    marks = {"GPU": [pytest.mark.gpu]}
    cases = [
        pytest.param(path, backend, id=f"{path.stem}-{backend}", marks=marks.get(backend, []))
        for path in paths
        for backend in backends
    ]
    metafunc.parametrize(("path", "backend"), cases)


def test_recording(path, backend):
    Recording.load(path).replay(backend)
