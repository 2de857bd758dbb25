"""The suite's options, and the marker for tests that need a GPU. Needs no TensorFlow."""

import functools
import os
import signal
import sys
from pathlib import Path

import pytest

from test.support.declines import CANDIDATES, Tally
from tfbridge import wait_for_tuning

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
pytest.register_assert_rewrite("test.support.numbers", "test.support.oracle", "test.support.recordings")

DEFAULT_BACKENDS = "CPU"


def pytest_addoption(parser):
    group = parser.getgroup("tfbridge")
    group.addoption(
        "--backends",
        metavar="NAMES",
        help="Backends to hold to TensorFlow, with commas. "
        f"Default: {DEFAULT_BACKENDS}, and INTERPRETER too in test/translate; GPU for --recorded.",
    )
    group.addoption("--seeds", type=int, default=150, help="How many random graphs a property test tries.")
    group.addoption("--record", type=Path, metavar="DIR", help="Save each check with TensorFlow's answer.")
    group.addoption("--recorded", type=Path, metavar="DIR", help="Replay the checks that --record saved.")
    group.addoption("--target", metavar="SM", help="Keep the GPU to a smaller chip's limits, such as 89.")
    group.addoption(
        "--require-gpu", action="store_true", help="Fail tests that would skip for lack of a GPU."
    )


def pytest_configure(config):
    from test.support.recordings import RUN
    from tfbridge.runtime.options import backend_name

    config.addinivalue_line("markers", "gpu: needs a working GPU backend")
    config.addinivalue_line("markers", "stored_plans: may find the plans that earlier models have stored")
    if target := config.getoption("target"):
        os.environ["TFBRIDGE_TEST_TARGET"] = target
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(Tally())
    names = config.getoption("backends") or DEFAULT_BACKENDS
    try:
        RUN.backends = [backend_name(name.strip()) for name in names.split(",")]
    except ValueError as error:
        raise pytest.UsageError(f"--backends: {error}") from None
    RUN.record = config.getoption("record")
    if RUN.record:
        RUN.record = RUN.record.resolve()
        RUN.record.mkdir(parents=True, exist_ok=True)


@functools.cache
def _why_no_gpu():
    from tfbridge.errors import BackendError
    from tfbridge.runtime.options import Options
    from tfbridge.runtime.selection import open_backend

    try:
        open_backend(Options(backend="GPU")).device.poisons = True
    except BackendError as error:
        return str(error)
    return None


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := _why_no_gpu()):
        if item.config.getoption("require_gpu"):
            pytest.fail(reason, pytrace=False)
        pytest.skip(reason)


@pytest.fixture(autouse=True)
def verify_after_each_pass(monkeypatch):
    monkeypatch.setattr("tfbridge.passes.engine.checking.VERIFY", True)


@pytest.fixture(autouse=True)
def plan_afresh(request, monkeypatch):
    """A test may have changed how plans are made, which no stored plan's key shows."""
    if not request.node.get_closest_marker("stored_plans"):
        monkeypatch.setattr("tfbridge.runtime.stored_plans.StoredPlans.get", lambda *_: None)
    yield
    wait_for_tuning()


@pytest.fixture(autouse=True)
def forget_the_global_seed():
    """A seed that outlived its test would make a later test's random ops repeat."""
    yield
    context = sys.modules.get("tensorflow.python.eager.context")
    if context and context.context_safe() and context.global_seed() is not None:
        context.set_global_seed(None)


@pytest.fixture(autouse=True)
def report_candidates(record_property):
    yield
    if CANDIDATES:
        record_property("candidates", [[*key, count] for key, count in CANDIDATES.items()])
        CANDIDATES.clear()


@pytest.fixture
def open_gpu(tmp_path, monkeypatch):
    from test.support.clocked import opener

    return opener(tmp_path, monkeypatch)


@pytest.fixture
def default_handler():
    """A process that a shell starts in the background ignores Ctrl-C."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)
