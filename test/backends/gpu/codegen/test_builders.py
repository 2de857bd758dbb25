"""Triton runs in other processes, whose loss costs a compile nothing."""

import os
import signal
import sys

import pytest

from tfbridge.backends.gpu.codegen import builders, compiler
from tfbridge.backends.gpu.kernel_ir.code import Argument, Binary, Code
from tfbridge.errors import BackendError


@pytest.fixture
def crews(monkeypatch):
    monkeypatch.setattr(compiler, "MOST_BUILDERS", 1)
    monkeypatch.setattr(compiler, "_crews", compiler._Crews())
    return compiler._crews


def compiled(number):
    code = Code(f"def kernel(p):\n    tl.store(p, {number})\n", (Argument("p", "*i32", True),), 1)
    return compiler.compile_all([code], 90)[code]


def test_builders_that_were_killed_are_started_again(crews):
    assert isinstance(compiled(1), Binary)
    forker = crews._builders._forker.process
    os.killpg(forker.pid, signal.SIGKILL)
    forker.wait()
    assert isinstance(compiled(2), Binary)


def test_idle_builders_end(crews, monkeypatch):
    compiled(1)
    forker = crews._builders._forker.process
    monkeypatch.setattr(compiler, "IDLE_SECONDS", 0.5)
    compiled(2)
    assert forker.wait(60) is not None


def test_builders_that_cannot_start_say_why(crews, monkeypatch):
    monkeypatch.setattr(builders, "command_for", lambda _: [sys.executable, "-m", "a_module_that_is_missing"])
    failure = compiled(1)
    assert isinstance(failure, BackendError) and "a_module_that_is_missing" in str(failure)
