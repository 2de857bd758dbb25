"""For tests that go through TensorFlow's runtime."""

import contextlib
import os
import subprocess
import sys
import types
from pathlib import Path

import tfbridge

ROOT = Path(__file__).parents[2]
ON_CPU = {"backend": "CPU", "offload": "all"}


@contextlib.contextmanager
def counted(**expected):
    """Yield what the block adds to the counters. Asserts those named, and by default no fallback."""
    added, before = types.SimpleNamespace(), dict(tfbridge.stats())
    yield added
    vars(added).update({name: total - before[name] for name, total in dict(tfbridge.stats()).items()})
    expected = {"runtime_fallbacks": 0} | expected
    assert {name: vars(added)[name] for name in expected} == expected, added


def warnings_in(caplog, text):
    return [record.getMessage() for record in caplog.records if text in record.getMessage()]


def start_program(name, *arguments, **environment):
    """Start a script of test/bridge/programs, for what cannot be undone or seen within one process."""
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, ROOT / "test/bridge/programs" / name, *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": path} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(*processes):
    """Wait for the programs to succeed, and return all that they printed. A deadlock fails the test."""
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    output = "".join(outputs)
    assert [process.returncode for process in processes] == [0] * len(processes), output
    return output
