"""State under the real backend: replays, the verdict's flag, Ctrl-C and a fatal error."""

import itertools

import numpy as np
import pytest

from test.support.interrupts import interrupted_everywhere
from test.support.stand_in import control
from test.support.state import assert_whole, checked_step
from tfbridge.backends.gpu.devices.cuda.driver import Health
from tfbridge.backends.gpu.execution import replays
from tfbridge.errors import BackendError, InputError


@pytest.fixture
def step(monkeypatch):
    monkeypatch.setattr(replays, "LEAST_RECORDED_LAUNCHES", 1)
    return checked_step("GPU", device=1)


def test_a_step_is_replayed_and_a_failed_check_stops_it_before_the_writes(step):
    step(), step()
    graphs = control.calls("cuGraphLaunch")
    step()
    assert control.calls("cuGraphLaunch") - graphs == 2
    with pytest.raises(InputError):
        step(ids=np.int32([0, 3]))
    step()
    assert assert_whole(step) == 4


def test_ctrl_c_leaves_the_state_old_or_new():
    step = checked_step("GPU", device=1)
    step()
    # Not in the devices' code, which here would include every step of the interpreter that computes.
    places = "/execution/program.py", "/execution/replays.py"
    counts = [assert_whole(step) for where in places for _ in interrupted_everywhere(step, where)]
    assert {later - earlier for earlier, later in itertools.pairwise(counts)} >= {0, 1}


def test_a_launch_that_fails_before_the_writes_changes_nothing(step):
    step(), step()
    with control.failing("cuGraphLaunch", "OUT_OF_MEMORY"), pytest.raises(BackendError):
        step()
    assert assert_whole(step) == 2


def test_after_a_fatal_error_state_raises(step, monkeypatch):
    step(), step()
    monkeypatch.setattr(Health, "failure", Health.failure)
    with control.failing("cuGraphLaunch", "ILLEGAL_ADDRESS"), pytest.raises(BackendError):
        step()
    for use in step, step.values:
        with pytest.raises(BackendError, match="ILLEGAL_ADDRESS"):
            use()
