import importlib.util
import sys

import pytest

# A machine that only runs bundles has no TensorFlow.
collect_ignore_glob = [] if importlib.util.find_spec("tensorflow") else ["*.py"]


@pytest.fixture(autouse=True)
def restore_switches():
    yield
    if switch := sys.modules.get("tfbridge.bridge.api.switch"):
        switch.switch_to(None)
        switch.state.disabled_ops = switch.state.log_placement = None
        switch.notices.warn_once.cache_clear()
        switch.notices._left_to_xla.clear()
