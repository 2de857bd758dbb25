"""Work in the background gives way, and outlives neither an exit, a fork nor a fault."""

import os
import subprocess
import sys
import threading

import pytest

from tfbridge import wait_for_tuning
from tfbridge.backends import background
from tfbridge.errors import BackendError


def test_the_wait_covers_jobs_that_jobs_submit():
    done = []
    background.submit(lambda: background.submit_tuning(lambda: background.submit(lambda: done.append(1))))
    wait_for_tuning()
    assert done == [1]


def test_a_compile_overtakes_a_tuning_that_has_begun():
    order, begun, submitted = [], threading.Event(), threading.Event()

    def tuning():
        begun.set()
        submitted.wait()
        background.give_way()
        order.append("tuning")

    background.submit_tuning(tuning)
    begun.wait()
    background.submit(lambda: order.append("compile"))
    submitted.set()
    wait_for_tuning()
    assert order == ["compile", "tuning"]


def test_a_call_gets_the_gil_back_quickly_only_while_a_job_runs():
    usual, seen = sys.getswitchinterval(), []
    background.submit(lambda: seen.append(sys.getswitchinterval()))
    wait_for_tuning()
    assert seen[0] <= background.SWITCH_SECONDS < usual == sys.getswitchinterval()


def test_a_refusal_is_quiet_and_a_bug_reaches_whoever_waits():
    def fail(error):
        raise error

    background.submit(lambda: fail(BackendError("no room")))
    wait_for_tuning()
    background.submit_tuning(lambda: fail(KeyError("a bug")))
    with pytest.raises(KeyError, match="a bug"):
        wait_for_tuning()
    wait_for_tuning()


ENDLESS = """
import os, sys, threading
from tfbridge.backends import background

def endless():
    try:
        begun.set()
        while True:
            background.give_way()
    finally:
        print("unwound")

begun, usual = threading.Event(), sys.getswitchinterval()
background.submit_tuning(endless)
background.submit_tuning(lambda: print("never"))
begun.wait()
if not os.fork():
    assert sys.getswitchinterval() == usual
    background.submit_tuning(lambda: print("child", flush=True))
    background.wait_for_tuning()
    os._exit(0)
os.wait()
"""


def test_a_forked_child_starts_afresh_and_an_exit_ends_the_work():
    environment = os.environ | {"PYTHONWARNINGS": "ignore"}
    out = subprocess.check_output([sys.executable, "-c", ENDLESS], text=True, env=environment, timeout=60)
    assert out.split() == ["child", "unwound"]
