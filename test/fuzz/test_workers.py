"""A run outlives a process that dies or hangs, and names the case."""

import os
import threading

from test.fuzz.workers import Died, run_cases


def square(case, announce):
    announce(f"squaring {case}")
    if case == 1:
        os._exit(7)
    return case * case


def divide(case, announce):
    return 1 / case


def hang(case, announce):
    threading.Event().wait()


def test_a_case_that_ends_its_process_is_named_and_the_rest_still_run():
    assert dict(run_cases(square, range(4))) == {0: 0, 1: Died("squaring 1", "exit code 7"), 2: 4, 3: 9}


def test_an_exception_is_told_from_a_crash():
    assert dict(run_cases(divide, [0]))[0].raised
    assert not Died(None, "exit code -6").raised


def test_a_case_that_hangs_is_given_up():
    assert dict(run_cases(hang, [5], patience=0.1)) == {5: Died(None, "no answer in 0.1 s")}
