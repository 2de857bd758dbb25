"""These checks run in a process of their own, which has the device. test_resident.py starts it."""

import os

import pytest


@pytest.fixture(autouse=True)
def resident():
    import tfbridge

    tfbridge.enable(resident=True, backend=os.environ.get("RESIDENT_BACKEND", "CPU"))
