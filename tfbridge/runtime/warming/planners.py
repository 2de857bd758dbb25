"""Plans many of a cluster's programs in other processes."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from absl import logging

from tfbridge.backends.gpu.processes import python_program
from tfbridge.backends.gpu.versions import PACKAGE
from tfbridge.errors import BridgeError, InputError
from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.selection import open_backend
from tfbridge.translate import NeedsExact

MOST_PROCESSES = 16
LEAST_SHARE = 4
"""Fewer plans than this do not pay for starting a process."""
_MAIN = f"import sys; sys.path[:] = sys.argv[4:]; import {__name__} as it; it.plan_share(*sys.argv[1:4])"


def plan_elsewhere(compiler: Compiler, requests: Sequence[Request], granted: Collection[bytes]) -> None:
    """Put what they can into the store. They time nothing, but borrow the choices that have been tuned here.

    `granted` are the keys of the assumptions that the weights meet.
    """
    count = min(len(os.sched_getaffinity(0)), MOST_PROCESSES, len(requests) // LEAST_SHARE)
    if count < 2:
        return
    options = replace(compiler.options, backend=compiler.backend.name)
    settings = replace(compiler.settings, only_borrows=True)
    task = compiler.subgraph, options, settings, compiler.history, granted, requests
    with tempfile.NamedTemporaryFile() as file, contextlib.ExitStack() as running:
        pickle.dump(task, file)
        file.flush()
        processes = []
        for number in range(count):
            command = [python_program(), "-c", _MAIN, file.name, number, count, *sys.path, PACKAGE.parent]
            process = subprocess.Popen(
                list(map(str, command)), stdin=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            processes.append(running.enter_context(process))
            running.callback(process.kill)
        for process in processes:
            if (complaint := process.communicate()[1]) and process.returncode:
                message = "A process that plans for tfbridge failed, so warming takes longer: %s"
                logging.log_first_n(logging.WARNING, message, 1, complaint.decode(errors="replace")[-2000:])


def plan_share(path: str, number: str, count: str) -> None:
    subgraph, options, settings, history, granted, requests = pickle.loads(Path(path).read_bytes())
    compiler = Compiler(subgraph, options, open_backend(options), settings)
    compiler.history.update(history)
    for request in requests[int(number) :: int(count)]:
        with contextlib.suppress(NeedsExact, InputError, BridgeError):
            compiler.store_plan(request, lambda assumption: assumption.key in granted)
