"""A pause of the garbage collector lasts as long as anyone needs it, and no longer."""

import gc
import subprocess
import sys

import pytest

from tfbridge.ir.collector import collector_paused


def test_overlapping_pauses_last_until_the_last_one_ends():
    first, second = collector_paused(), collector_paused()
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not gc.isenabled()
    assert gc.isenabled()


def test_an_error_ends_the_pause():
    with pytest.raises(KeyboardInterrupt), collector_paused():
        raise KeyboardInterrupt
    assert gc.isenabled()


def test_a_collector_that_the_user_stopped_stays_stopped():
    gc.disable()
    try:
        with collector_paused():
            pass
        assert not gc.isenabled()
    finally:
        gc.enable()


def test_a_forked_child_collects_again():
    script = """
import gc, os
from tfbridge.ir.collector import collector_paused
with collector_paused():
    if os.fork() == 0:
        print("child", gc.isenabled(), flush=True)
        os._exit(0)
    os.wait()
    print("parent", gc.isenabled())
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == ["child True", "parent False"]
