"""Ctrl-C in the interpreter, and in the threads' pool. on_stand_in/interrupts.py does the same to CUDA."""

import subprocess
import sys
import threading

import pytest

from test.support.interrupts import interrupted_everywhere, on_another_thread
from test.support.stand_in import ROOT
from tfbridge.backends.gpu.workers import Workers

PROGRAM = """
import numpy as np
from test.support.clusters import doubling
from test.support.interrupts import interrupted_everywhere, on_another_thread

model, x = doubling(backend="INTERPRETER"), np.arange(4, dtype="float32")
model(x)
for place in interrupted_everywhere(lambda: model(x)):
    assert on_another_thread(lambda: model(x)).tolist() == [0, 2, 4, 6], place
    print(place)
"""


def test_a_call_in_the_interpreter_works_after_any_interrupt():
    """In a process of its own, since Triton's interpreter patches the language that other tests compile."""
    places = subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=ROOT, text=True, timeout=300)
    assert "call in Exclusive._leave" in places and "InterpretedKernel.run" in places


def test_workers_answer_in_order_after_any_interrupt():
    workers = Workers(2, "test")
    for place in interrupted_everywhere(lambda: list(workers.map(abs, [-1, -2, -3]))):
        workers.abandon()
        assert on_another_thread(lambda: list(workers.map(abs, [-4, 5, -6]))) == [4, 5, 6], place
    assert "_answer" in place
    with pytest.raises(TypeError):
        list(workers.map(abs, ["text"]))
    workers.close()


def test_abandoned_jobs_do_not_start():
    workers, started, go_on, done = Workers(1, "test"), threading.Event(), threading.Event(), []

    def job(number):
        started.set()
        go_on.wait()
        done.append(number)

    workers.map(job, range(3))
    started.wait()
    closing = threading.Thread(target=workers.close)
    closing.start()
    while not workers._round:
        closing.join(0.001)
    go_on.set()
    closing.join()
    assert done == [0]
