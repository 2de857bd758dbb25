"""Calls the `tfbridge` command, in this process or in one of its own."""

import contextlib
import io
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tfbridge.cli import main

ROOT = Path(__file__).parents[2]
_WITHOUT_TENSORFLOW = """
import runpy, sys
sys.modules["tensorflow"] = sys.modules["keras"] = None
runpy.run_module("tfbridge", run_name="__main__")
"""


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=_refuse_constant)


def _refuse_constant(name):
    raise AssertionError(f"{name} is not JSON")


def command(*arguments, code=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        outcome = Outcome(main(list(map(str, arguments))), out.getvalue(), err.getvalue())
    assert outcome.code == code, outcome.out + outcome.err
    return outcome


def result(*arguments, code=0):
    """What the command prints with --json."""
    return command(*arguments, "--json", code=code).json


def refusal(*arguments, code=1):
    """The one line with which the command refuses."""
    outcome = command(*arguments, code=code)
    assert not outcome.out
    (line,) = outcome.err.splitlines()
    assert line.startswith("tfbridge: ")
    return line


def process(*arguments, code=0, tensorflow=True, **environment):
    start = ["-m", "tfbridge"] if tensorflow else ["-c", _WITHOUT_TENSORFLOW]
    inherited = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    done = subprocess.run(
        [sys.executable, *start, *map(str, arguments)],
        env=inherited | {"PYTHONPATH": str(ROOT)} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == code, done.stdout + done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)
