"""Plans many of a cluster's programs in other processes. Run as a module, it is such a process."""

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

import tfbridge
from tfbridge.errors import BridgeError, InputError
from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.selection import open_backend
from tfbridge.translate import NeedsExact

MOST_PROCESSES = 16
LEAST_SHARE = 4
"""Fewer plans than this do not pay for starting a process."""


def plan_elsewhere(compiler: Compiler, requests: Sequence[Request], granted: Collection[bytes]) -> None:
    """Put what they can into the store. They time nothing, but borrow the choices that have been tuned here.

    `granted` are the keys of the assumptions that the weights meet.
    """
    count = min(len(os.sched_getaffinity(0)), MOST_PROCESSES, len(requests) // LEAST_SHARE)
    if count < 2:
        return
    options = replace(compiler.options, backend=compiler.backend.name)
    task = compiler.subgraph, options, compiler.settings, compiler.history, granted, requests
    path = os.pathsep.join([str(Path(tfbridge.__file__).parents[1]), *filter(None, sys.path)])
    with tempfile.NamedTemporaryFile() as file, contextlib.ExitStack() as running:
        pickle.dump(task, file)
        file.flush()
        processes = []
        for number in range(count):
            command = [sys.executable, "-m", __name__, file.name, str(number), str(count)]
            process = subprocess.Popen(command, env=os.environ | {"PYTHONPATH": path}, stderr=subprocess.PIPE)
            processes.append(running.enter_context(process))
            running.callback(process.kill)
        for process in processes:
            if (complaint := process.communicate()[1]) and process.returncode:
                message = "A process that plans for tfbridge failed, so warming takes longer: %s"
                logging.log_first_n(logging.WARNING, message, 1, complaint.decode(errors="replace")[-2000:])


def _plan_share(path: str, number: int, count: int) -> None:
    subgraph, options, settings, history, granted, requests = pickle.loads(Path(path).read_bytes())
    compiler = Compiler(subgraph, options, open_backend(options), settings)
    compiler.history.update(history)
    for request in requests[number::count]:
        with contextlib.suppress(NeedsExact, InputError, BridgeError):
            compiler.store_plan(request, lambda assumption: assumption.key in granted, tuned=False)


if __name__ == "__main__":
    _plan_share(sys.argv[1], *map(int, sys.argv[2:]))
